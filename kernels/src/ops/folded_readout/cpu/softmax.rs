//! The softmax down each set's scores, for a vector of heads at a time.

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use crate::ops::cpu::math::exp2;
use crate::ops::cpu::{Block, LANES, Pass, RunView, Vector, load, splat, store, vectorised};
use crate::ops::dropout::Mask;
use crate::ops::folded_readout::Softmax;

/// Long sums go in blocks of this many rows, which keeps their rounding small.
const BLOCK_ROWS: usize = 256;
/// A task takes sets until it has about this many tokens.
const TASK_TOKENS: usize = 1 << 10;

fn soften(scores: Block, factor: f32) {
    vectorised!(|simd| for vector in 0..scores.cols() / LANES {
        let mut top = splat(simd, f32::NEG_INFINITY);
        for row in 0..scores.rows() {
            top = top.max(load(simd, &scores.lanes(row)[vector]));
        }
        for row in 0..scores.rows() {
            let score = &scores.lanes(row)[vector];
            store(score, exp2((load(simd, score) - top) * factor));
        }
    });
}

fn set_totals(totals: Block, rows: Block) {
    vectorised!(|simd| for (vector, lanes) in totals.lanes(0).iter().enumerate() {
        let mut total = splat(simd, 0.0);
        for top in (0..rows.rows()).step_by(BLOCK_ROWS) {
            let mut sum = splat(simd, 0.0);
            for row in top..rows.rows().min(top + BLOCK_ROWS) {
                sum += load(simd, &rows.lanes(row)[vector]);
            }
            total += sum;
        }
        store(lanes, total);
    });
}

fn divide(rows: Block, totals: Block) {
    vectorised!(|simd| for (vector, total) in totals.lanes(0).iter().enumerate() {
        let share = splat(simd, 1.0) / load(simd, total);
        for row in 0..rows.rows() {
            let probability = &rows.lanes(row)[vector];
            store(probability, load(simd, probability) * share);
        }
    });
}

/// Each head has a mask of its own, in which a key is a column.
fn drop_chances(kept: Block, probabilities: Block, mask: Mask) {
    for first in (0..kept.cols()).step_by(LANES) {
        let masks: [Mask; LANES] = std::array::from_fn(|lane| mask.branch((first + lane) as u32));
        let queries = masks.map(|mask| mask.row(0));
        vectorised!(|simd| for row in 0..kept.rows() {
            let mut factors = [0.0; LANES];
            for ((factor, own), query) in factors.iter_mut().zip(&masks).zip(queries) {
                *factor =
                    if own.col(row as u32).wrapping_mul(query) >= mask.threshold { mask.scale } else { 0.0 };
            }
            let probability = load(simd, &probabilities.lanes(row)[first / LANES]);
            store(&kept.lanes(row)[first / LANES], probability * Vector::load_array(simd, factors));
        });
    }
}

impl Softmax {
    fn of_set(&self, run: &RunView, index: usize) {
        let set = &run.sets()[index];
        let rows = run.first_token(set)..run.first_token(set) + set.rows as usize;
        // SAFETY: each set belongs to one task, which touches only that set's rows.
        let [probabilities, kept, totals] =
            [self.probabilities, self.kept, self.totals].map(|var| unsafe { run.tensor(var) });
        let (probabilities, kept, totals) =
            (probabilities.sub_rows(rows.clone()), kept.sub_rows(rows), totals.sub_rows(index..index + 1));
        let skipped = usize::from(self.op.without_first).min(probabilities.rows());
        let live = probabilities.sub_rows(skipped..probabilities.rows());
        probabilities.sub_rows(0..skipped).fill(0.0);
        soften(live, self.op.scale * LOG2_E);
        set_totals(totals, live);
        divide(live, totals);
        if let Some(site) = self.site {
            let mask = run.record.attention_mask.of_set(index as u32).branch(site);
            drop_chances(kept, probabilities, mask);
        }
        set_totals(totals, kept);
    }
}

impl Pass for Softmax {
    fn compute(&self, run: &RunView) {
        let sets = run.sets().len();
        let tasks = (run.rows(self.probabilities.rows) / TASK_TOKENS).clamp(1, sets);
        run.spread(tasks, &|task| {
            (sets * task / tasks..sets * (task + 1) / tasks).for_each(|index| self.of_set(run, index))
        });
    }
}
