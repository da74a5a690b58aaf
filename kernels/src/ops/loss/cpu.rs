//! A loss has one short row for each set, so it is plain f64 code.

use std::cell::Cell;

use super::{Backward, Forward, Loss};
use crate::ops::cpu::math::LEAST_EXPONENT;
use crate::ops::cpu::{Stage, Tile};
use crate::ops::plan::SetPlan;

fn values(cells: &[Cell<f32>]) -> impl Iterator<Item = f64> {
    cells.iter().map(|cell| f64::from(cell.get()))
}

impl Loss {
    /// The loss of the set in `row`. Gives `slope` each output's column and derivative.
    fn of_row(self, tile: &Tile, row: usize, set: &SetPlan, mut slope: impl FnMut(usize, f64)) -> f64 {
        let (x, share) = (&tile.of(self.x).row(row)[..self.outputs], 1.0 / self.outputs as f64);
        let mut loss = 0.0;
        if let Some(targets) = self.targets {
            for (col, (x, target)) in values(x).zip(values(tile.of(targets).row(row))).enumerate() {
                loss += (x - target).powi(2) * share;
                slope(col, 2.0 * (x - target) * share);
            }
            return loss;
        }
        let (top, smoothing) = (values(x).fold(f64::NEG_INFINITY, f64::max), f64::from(tile.plan.smoothing));
        let log_sum = values(x).map(|x| (x - top).exp()).sum::<f64>().ln();
        for (col, x) in values(x).enumerate() {
            let target = smoothing * share + if col == set.label as usize { 1.0 - smoothing } else { 0.0 };
            let log_chance = x - top - log_sum;
            loss -= if target > 0.0 { target * log_chance } else { 0.0 };
            let is_negligible = log_chance < f64::from(LEAST_EXPONENT) * std::f64::consts::LN_2;
            slope(col, if is_negligible { 0.0 } else { log_chance.exp() } - target);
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
