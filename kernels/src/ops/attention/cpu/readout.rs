//! One query for each set. Here a lane is a key, and the keys and values are read where they lie.

use std::cell::Cell;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::head::{
    HEAD_STEP, Head, KEY_BLOCK, Keys, blocks, dot, for_head_size, load_step, steps_of, store_step,
};
use crate::ops::Var;
use crate::ops::attention::Backward;
use crate::ops::cpu::math::exp2;
use crate::ops::cpu::{Block, Scratch, Vector, factors, hashes, load, splat, store, vectorised};
use crate::ops::dropout::Mask;

pub(super) const SCRATCH_LEN: usize = Keys::SCRATCH_LEN + 2 * KEY_BLOCK;

/// The dot product of `one` row with each key's row of `all`, then zeros up to a whole vector.
fn dots<'a>(one: Block, all: Block, keys: Keys, scratch: &mut Scratch<'a>) -> Block<'a> {
    let products = scratch.take(1, keys.biases.cols());
    products.sub_cols(keys.rows.len()..products.cols()).fill(0.0);
    vectorised!(|simd| for_head_size!(one.cols(), |steps| for (product, row) in
        products.row(0).iter().zip(keys.rows)
    {
        product.set(dot(simd, steps_of(one, 0, steps), steps_of(all, row.get() as usize, steps)));
    }));
    products
}

/// Adds each key's row of `all`, times its share, to the one row of `sums`.
fn add_shares(sums: Block, all: Block, keys: Keys, shares: &[Cell<f32>]) {
    vectorised!(|simd| for (step, sum) in sums.row(0).as_chunks().0.iter().enumerate() {
        // Two chains hide the latency of the additions.
        let mut chains = [load_step(simd, sum), f32x8::splat(simd, 0.0)];
        for (share, row) in shares.iter().zip(keys.rows) {
            let value = load_step(simd, &all.row(row.get() as usize).as_chunks().0[step]);
            chains = [chains[1], value.mul_add(share.get(), chains[0])];
        }
        store_step(sum, chains[0] + chains[1]);
    });
}

/// Sets each key's row of `all` to `one` row times its share.
fn set_shares(all: Block, one: Block, keys: Keys, shares: &[Cell<f32>]) {
    vectorised!(|simd| for_head_size!(
        one.cols(),
        |steps| for (share, row) in shares.iter().zip(keys.rows) {
            for (to, from) in steps_of(all, row.get() as usize, steps).iter().zip(steps_of(one, 0, steps)) {
                store_step(to, load_step(simd, from) * share.get());
            }
        }
    ));
}

fn rescale(row: Block, factor: f32) {
    row.row(0).iter().for_each(|cell| cell.set(cell.get() * factor));
}

/// One vector of scores, in powers of two.
#[inline(always)]
fn scores<S: Simd>(simd: S, products: Block, factor: f32, keys: Keys, vector: usize) -> Vector<S> {
    load(simd, &products.lanes(0)[vector]).mul_add(factor, load(simd, &keys.biases.lanes(0)[vector]))
}

#[inline(always)]
fn kept<S: Simd>(simd: S, mask: Option<Mask>, keys: Keys, vector: usize) -> Vector<S> {
    match mask {
        Some(mask) => factors(mask, hashes(simd, &keys.hashes.lanes(0)[vector]), mask.row(0)),
        None => splat(simd, 1.0),
    }
}

pub(super) fn attend(head: Head, scratch: Scratch) {
    let (y, [key_rows, value_rows]) = (head.of_queries(head.op.y), head.of_keys(head.op.inputs));
    let (query, factor, mask) = (head.queries(), head.score_factor(), head.mask());
    let (mut top, mut total) = (f32::NEG_INFINITY, 0.0);
    y.fill(0.0);
    for block in blocks(0..head.token_count(), KEY_BLOCK) {
        let mut scratch = scratch;
        let Some(keys) = head.keys(block, mask, &mut scratch) else { continue };
        let shares = dots(query, key_rows, keys, &mut scratch);
        let (fade, sum);
        (top, fade, sum) = vectorised!(|simd| {
            let (mut tops, mut sums) = (splat(simd, top), splat(simd, 0.0));
            for vector in 0..shares.lanes(0).len() {
                tops = tops.max(scores(simd, shares, factor, keys, vector));
            }
            let new_top = tops.reduce_max();
            for (vector, share) in shares.lanes(0).iter().enumerate() {
                let probabilities = exp2(scores(simd, shares, factor, keys, vector) - new_top);
                sums += probabilities;
                store(share, probabilities * kept(simd, mask, keys, vector));
            }
            (new_top, exp2(splat(simd, top - new_top))[0], sums.reduce_sum())
        });
        total = total * fade + sum;
        rescale(y, fade);
        add_shares(y, value_rows, keys, shares.row(0));
    }
    let has_keys = total != 0.0;
    if has_keys {
        rescale(y, total.recip());
    }
    if let Some(log_sums) = head.op.log_sums {
        head.statistic(log_sums).fill(if has_keys { top + total.log2() } else { f32::INFINITY });
    }
}

pub(super) fn differentiate(pass: &Backward, head: Head, log_sums: Var, scratch: Scratch) {
    let [key_rows, value_rows] = head.of_keys(head.op.inputs);
    let ([d_keys, d_values], d_query) = (head.of_keys(pass.gradients), head.of_queries(pass.gradients[0]));
    let (query, dy, mask) = (head.queries(), head.of_queries(pass.dy), head.mask());
    let [log_sum, overlap] = [log_sums, pass.overlaps].map(|var| head.statistic(var).row(0)[0].get());
    let (factor, scale) = (head.score_factor(), head.op.scale);
    d_query.fill(0.0);
    for block in blocks(0..head.token_count(), KEY_BLOCK) {
        let mut scratch = scratch;
        let Some(keys) = head.keys(block, mask, &mut scratch) else { continue };
        let (shares, slopes) =
            (dots(query, key_rows, keys, &mut scratch), dots(dy, value_rows, keys, &mut scratch));
        vectorised!(|simd| for (vector, (share, slope)) in
            shares.lanes(0).iter().zip(slopes.lanes(0)).enumerate()
        {
            let probabilities = exp2(scores(simd, shares, factor, keys, vector) - log_sum);
            let kept = kept(simd, mask, keys, vector);
            store(share, probabilities * kept);
            store(slope, probabilities * (load(simd, slope) * kept - overlap) * scale);
        });
        add_shares(d_query, key_rows, keys, slopes.row(0));
        set_shares(d_keys, query, keys, slopes.row(0));
        set_shares(d_values, dy, keys, shares.row(0));
    }
}
