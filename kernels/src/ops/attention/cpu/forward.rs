//! The online softmax: each block of keys rescales what the blocks before it have summed.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::head::{Head, KEY_BLOCK, Keys, QUERY_BLOCK, Strips, blocks};
use super::readout;
use crate::ops::attention::Forward;
use crate::ops::cpu::math::exp2;
use crate::ops::cpu::{
    Block, LANES, Left, PANEL, Pass, RunView, Scratch, factors, hashes, load, multiply, splat, store,
    vectorised,
};
use crate::ops::dropout::Mask;

/// The rows of the state, which has a column for each query.
const TOP: usize = 0;
const SUM: usize = 1;
const HASH: usize = 2;

/// Turns a strip's scores into dropped, unnormalised probabilities, and brings the state and the
/// weighted sums so far, if there are any, to the new top score.
fn soften(scores: Block, keys: Keys, mask: Option<Mask>, state: Block, sums: Option<Block>) {
    vectorised!(|simd| for vector in 0..scores.cols() / LANES {
        let (old_top, total) = (&state.lanes(TOP)[vector], &state.lanes(SUM)[vector]);
        // Two chains hide the latency of the maximum.
        let mut tops = [load(simd, old_top); 2];
        for (key, (bias, _)) in keys.iter().enumerate() {
            tops = [tops[1], tops[0].max(load(simd, &scores.lanes(key)[vector]) + bias)];
        }
        let (top, query_hashes) = (tops[0].max(tops[1]), hashes(simd, &state.lanes(HASH)[vector]));
        let mut sum = splat(simd, 0.0);
        for (key, (bias, hash)) in keys.iter().enumerate() {
            let score = &scores.lanes(key)[vector];
            let mut probability = exp2(load(simd, score) + bias - top);
            sum += probability;
            if let Some(mask) = mask {
                probability *= factors(mask, query_hashes, hash);
            }
            store(score, probability);
        }
        let fade = exp2(load(simd, old_top) - top);
        store(total, load(simd, total).mul_add(fade, sum));
        store(old_top, top);
        if let Some(sums) = sums {
            for row in 0..sums.rows() {
                let sum = &sums.lanes(row)[vector];
                store(sum, load(simd, sum) * fade);
            }
        }
    });
}

fn divide(sums: Block, totals: Block) {
    vectorised!(|simd| for (vector, total) in totals.lanes(0).iter().enumerate() {
        let share = splat(simd, 1.0) / load(simd, total);
        for row in 0..sums.rows() {
            let sum = &sums.lanes(row)[vector];
            store(sum, load(simd, sum) * share);
        }
    });
}

fn attend(head: Head, block: Range<usize>, mut scratch: Scratch) {
    let (op, rows, mask) = (head.op, head.live_queries(block.clone(), &mut scratch), head.mask());
    let (y, log_sums) = (head.of_queries(op.y), op.log_sums.map(|var| head.statistic(var)));
    if rows.len() < block.len() {
        y.sub_rows(block.clone()).fill(0.0);
        log_sums.inspect(|log_sums| log_sums.sub_rows(block).fill(f32::INFINITY));
    }
    // A live query is its own live key, so the others have a denominator.
    if rows.is_empty() {
        return;
    }
    let [queries, sums] = [(); 2].map(|()| Strips::new(rows.len(), op.head_size, &mut scratch));
    queries.gather(head.queries(), rows, head.score_factor());
    let (state, scores) = (scratch.take(3, queries.rows.rows()), scratch.take(KEY_BLOCK, PANEL));
    state.sub_rows(TOP..TOP + 1).fill(f32::NEG_INFINITY);
    state.sub_rows(SUM..SUM + 1).fill(0.0);
    if let Some(mask) = mask {
        Head::hash_queries(mask, rows, state.row(HASH));
    }

    let mut has_keys = false;
    for key_block in blocks(head.token_count(), KEY_BLOCK) {
        let mut scratch = scratch;
        let Some(keys) = head.keys(key_block, mask, &mut scratch) else { continue };
        let [key_rows, value_rows] = head.copy(keys, &mut scratch);
        for lanes in queries.lanes() {
            let scores = scores.sub_rows(0..keys.rows.len()).sub_cols(0..lanes.len());
            let (sums, state) = (sums.strip(&lanes), state.sub_cols(lanes.clone()));
            multiply(scores, Left::Plain(key_rows), queries.strip(&lanes), None);
            soften(scores, keys, mask, state, has_keys.then_some(sums));
            multiply(sums, Left::Transposed(value_rows), scores, has_keys.then_some(sums));
        }
        has_keys = true;
    }

    sums.lanes().for_each(|lanes| divide(sums.strip(&lanes), state.sub_rows(SUM..SUM + 1).sub_cols(lanes)));
    sums.scatter(y, rows, 1.0);
    if let Some(log_sums) = log_sums {
        for ((row, top), sum) in rows.iter().zip(state.row(TOP)).zip(state.row(SUM)) {
            log_sums.row(row.get() as usize)[0].set(top.get() + sum.get().log2());
        }
    }
}

impl Pass for Forward {
    fn compute(&self, run: &RunView) {
        if self.is_readout() {
            return self.spread(run, |_| 1, |head, _, scratch| readout::attend(head, scratch));
        }
        self.spread(
            run,
            |head| head.token_count().div_ceil(QUERY_BLOCK),
            |head, part, scratch| {
                attend(head, part * QUERY_BLOCK..head.token_count().min((part + 1) * QUERY_BLOCK), scratch);
            },
        );
    }

    fn scratch_len(&self) -> usize {
        if self.is_readout() {
            return readout::SCRATCH_LEN;
        }
        let of_keys = Keys::SCRATCH_LEN + KEY_BLOCK * (2 * self.head_size + PANEL);
        2 * Strips::scratch_len(self.head_size) + 4 * QUERY_BLOCK + of_keys
    }
}
