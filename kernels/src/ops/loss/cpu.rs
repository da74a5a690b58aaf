//! A loss has one short row for each set, so it is plain f64 code.

use std::cell::Cell;

use super::{Backward, Forward, Kind, Loss};
use crate::ops::cpu::math::LEAST_EXPONENT;
use crate::ops::cpu::{Stage, Tile};
use crate::ops::plan::SetPlan;

fn values(cells: &[Cell<f32>]) -> impl Iterator<Item = f64> {
    cells.iter().map(|cell| f64::from(cell.get()))
}

/// Zero where a gradient would be too small to be a normal number.
fn chance(log_chance: f64) -> f64 {
    if log_chance < f64::from(LEAST_EXPONENT) * std::f64::consts::LN_2 { 0.0 } else { log_chance.exp() }
}

impl Loss {
    /// The loss of the set in `row`. Gives `slope` each output's column and derivative.
    fn of_row(self, tile: &Tile, row: usize, set: &SetPlan, mut slope: impl FnMut(usize, f64)) -> f64 {
        let (x, share) = (&tile.of(self.x).row(row)[..self.outputs], 1.0 / self.outputs as f64);
        let (mut loss, smoothing) = (0.0, f64::from(tile.plan.smoothing));
        if let Some(targets) = self.targets {
            for (col, (x, target)) in values(x).zip(values(tile.of(targets).row(row))).enumerate() {
                let (term, derivative) = match self.kind {
                    _ if target.is_nan() => continue,
                    Kind::SquaredError => ((x - target).powi(2), 2.0 * (x - target)),
                    _ => {
                        let target = smoothing / 2.0 + (1.0 - smoothing) * target;
                        let log_sum = x.max(0.0) + (-x.abs()).exp().ln_1p();
                        (log_sum - target * x, chance(x - log_sum) - target)
                    }
                };
                loss += term * share;
                slope(col, derivative * share);
            }
            return loss;
        }
        let top = values(x).fold(f64::NEG_INFINITY, f64::max);
        let log_sum = values(x).map(|x| (x - top).exp()).sum::<f64>().ln();
        for (col, x) in values(x).enumerate() {
            let target = smoothing * share + if col == set.label as usize { 1.0 - smoothing } else { 0.0 };
            let log_chance = x - top - log_sum;
            loss -= if target > 0.0 { target * log_chance } else { 0.0 };
            slope(col, chance(log_chance) - target);
        }
        loss
    }
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let y = tile.of(self.y);
        for (row, (_, set)) in (0..y.rows()).zip(tile.sets()) {
            y.row(row)[0].set(self.loss.of_row(tile, row, set, |_, _| ()) as f32 * set.share);
        }
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let dx = tile.of(self.dx.var);
        if !self.dx.accumulate {
            dx.fill(0.0);
        }
        for (row, (_, set)) in (0..dx.rows()).zip(tile.sets()) {
            let factor = set.share * self.dy.map_or(1.0, |dy| tile.of(dy).row(row)[0].get());
            self.loss.of_row(tile, row, set, |col, slope| {
                dx.row(row)[col].update(|dx| dx + factor * slope as f32)
            });
        }
    }
}
