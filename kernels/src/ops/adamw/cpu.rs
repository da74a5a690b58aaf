use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::prelude::*;

use super::{AdamW, BETAS, CLIP_EPSILON, EPSILON};
use crate::ops::cpu::{Pass, RunView, Vector, load, splat, store, vectorised};
use crate::ops::plan::RunPlan;
use crate::ops::weights::cpu::Array;
use crate::ops::{Param, Rows};

/// Smaller gradients and moments count as zero. Beside `EPSILON` they move no weight, and they
/// would decay into subnormal numbers, which are slow.
const LEAST_GRADIENT: f32 = 1e-17;
const LEAST_MOMENT: f32 = 1e-30;
/// The flat weights are cut into shares by their length alone, so the norm's bits do not depend on the threads.
const MOST_SHARES: usize = 64;
const LEAST_SHARE_LEN: usize = 1 << 14;

#[inline(always)]
fn flush<S: Simd>(x: Vector<S>, least: f32) -> Vector<S> {
    x.abs().simd_lt(least).select(splat(x.simd, 0.0), x)
}

/// The length is a multiple of 32.
fn sum_of_squares(values: &[Cell<f32>]) -> f64 {
    let mut total = 0.0;
    for chunk in values.as_chunks().0.as_chunks::<2>().0.chunks(64) {
        total += f64::from(vectorised!(|simd| {
            let mut sums = [splat(simd, 0.0); 2];
            for pair in chunk {
                for (sum, lanes) in sums.iter_mut().zip(pair) {
                    let value = flush(load(simd, lanes), LEAST_GRADIENT);
                    *sum = value.mul_add(value, *sum);
                }
            }
            (sums[0] + sums[1]).reduce_sum()
        }));
    }
    total
}

fn step(
    arrays: [&[Cell<f32>]; 3],
    gradient: &[Cell<f32>],
    clip_factor: f32,
    rate_factor: f32,
    plan: &RunPlan,
) {
    let [values, firsts, seconds] = arrays.map(|array| array.as_chunks().0);
    let [first_share, second_share] = BETAS.map(|beta| (1.0 - beta) as f32);
    let (shrink, rate, correction) =
        (1.0 - plan.rate * plan.decay, plan.rate * rate_factor * plan.corrections[0], plan.corrections[1]);
    vectorised!(|simd| {
        for (((value, first), second), gradient) in
            values.iter().zip(firsts).zip(seconds).zip(gradient.as_chunks().0)
        {
            let gradient = flush(load(simd, gradient) * clip_factor, LEAST_GRADIENT);
            let (mean, square) = (load(simd, first), load(simd, second));
            let mean = flush((gradient - mean).mul_add(first_share, mean), LEAST_MOMENT);
            let square =
                flush(gradient.mul_sub(gradient, square).mul_add(second_share, square), LEAST_MOMENT);
            let change = mean / ((square * correction).sqrt() + EPSILON) * rate;
            store(value, load(simd, value).mul_sub(shrink, change));
            store(first, mean);
            store(second, square);
        }
    });
}

impl Pass for AdamW {
    fn compute(&self, run: &RunView) {
        // SAFETY: this pass only reads them.
        let (gradient, losses) = (|param| unsafe { run.gradient(param) }, unsafe { run.tensor(self.loss) });
        let loss =
            (0..run.rows(Rows::Sets)).map(|set| f64::from(losses.row(set)[0].get())).sum::<f64>() as f32;
        let len = self.params.iter().map(|(param, _)| param.offset + param.padded_len()).max().unwrap_or(0);
        let share_len = len.div_ceil(MOST_SHARES).next_multiple_of(LEAST_SHARE_LEN).max(LEAST_SHARE_LEN);
        let (shares, share) =
            (len.div_ceil(share_len), |index: usize| index * share_len..(index + 1) * share_len);

        let squares = [const { AtomicU64::new(0) }; MOST_SHARES];
        run.spread(shares, &|index| {
            let parts = self.params.iter().map(|&(param, _)| {
                let own = |place: usize| place.saturating_sub(param.offset).min(param.padded_len());
                sum_of_squares(&gradient(param)[own(share(index).start)..own(share(index).end)])
            });
            squares[index].store(parts.sum::<f64>().to_bits(), Relaxed);
        });
        let norm = squares.map(|sum| f64::from_bits(sum.into_inner())).iter().sum::<f64>().sqrt() as f32;

        let mut state = run.store.exclusive(run.record.run as usize);
        state.progress.loss_sum += loss;
        state.progress.steps = state.progress.steps.saturating_add(1);
        state.progress.diverged |= u32::from(!(loss.is_finite() && norm.is_finite()));
        if !norm.is_finite() {
            return;
        }
        let clip_factor = (run.record.clip / (norm + CLIP_EPSILON)).min(1.0);
        run.spread_holding(shares, &|index| {
            // SAFETY: the run is locked for writing, and each range starts in one share.
            let arrays = unsafe { run.store.arrays(run.record.run as usize) };
            let share = share(index);
            let is_near =
                |(param, _): &&(Param, f32)| param.offset < share.end && share.start < param.range().end;
            for &(param, rate_factor) in self.params.iter().filter(is_near) {
                arrays.update(param, &share, |range| {
                    let own = [Array::Values, Array::FirstMoments, Array::SecondMoments]
                        .map(|array| &arrays.get(array)[range.clone()]);
                    let gradient = &gradient(param)[range.start - param.offset..];
                    step(own, gradient, clip_factor, rate_factor, run.record);
                });
            }
        });
    }
}
