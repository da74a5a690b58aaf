//! The online softmax: a block of keys with a new top score rescales what the blocks before it have summed.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::head::{Head, KEY_BLOCK, Keys, QUERY_BLOCK, Strips, blocks};
use super::readout;
use crate::ops::attention::Forward;
use crate::ops::cpu::math::exp2;
use crate::ops::cpu::{
    Block, LANES, Left, PANEL, Pass, RunView, Scratch, factors, hashes, load, multiply, pair_columns,
    pair_rows, splat, store, vectorised,
};
use crate::ops::dropout::Mask;

/// The rows of the state, which has a column for each query.
const TOP: usize = 0;
const SUM: usize = 1;
const HASH: usize = 2;

/// In a long set, a query keeps its top until a score is this much higher, so that few blocks rescale anything.
const HEADROOM: f32 = 4.0;

/// Turns a strip's scores into dropped, unnormalised probabilities, and brings the state and the
/// weighted sums so far, if there are any, to the new top score.
fn soften(scores: Block, keys: Keys, mask: Option<Mask>, state: Block, sums: Option<Block>, headroom: f32) {
    vectorised!(|simd| for vector in 0..scores.cols() / LANES {
        let (old_top, total) = (&state.lanes(TOP)[vector], &state.lanes(SUM)[vector]);
        // Two chains hide the latency of the maximum.
        let mut tops = [load(simd, old_top); 2];
        if keys.are_weighted {
            for (score, (bias, _)) in scores.column(vector).zip(keys.iter()) {
                store(score, load(simd, score) + bias);
            }
        }
        for score in scores.column(vector) {
            tops = [tops[1], tops[0].max(load(simd, score))];
        }
        let (highest, query_hashes) = (tops[0].max(tops[1]), hashes(simd, &state.lanes(HASH)[vector]));
        let rises = (highest - load(simd, old_top)).simd_gt(headroom);
        let top = rises.select(highest, load(simd, old_top));
        let mut sum = splat(simd, 0.0);
        for (score, (_, hash)) in scores.column(vector).zip(keys.iter()) {
            let mut probability = exp2(load(simd, score) - top);
            sum += probability;
            if let Some(mask) = mask {
                probability *= factors(mask, query_hashes, hash);
            }
            store(score, probability);
        }
        if !rises.any_true() {
            store(total, load(simd, total) + sum);
            continue;
        }
        let fade = exp2(load(simd, old_top) - top);
        store(total, load(simd, total).mul_add(fade, sum));
        store(old_top, top);
        if let Some(sums) = sums {
            for sum in sums.column(vector) {
                store(sum, load(simd, sum) * fade);
            }
        }
    });
}

fn divide(sums: Block, totals: Block) {
    vectorised!(|simd| for (vector, total) in totals.lanes(0).iter().enumerate() {
        let share = splat(simd, 1.0) / load(simd, total);
        for sum in sums.column(vector) {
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

    // A backward pass would make other probabilities of f32 operands.
    let (size, bf16) = (op.head_size, head.run.bf16.filter(|_| log_sums.is_none()));
    if bf16.is_some() {
        for strip in queries.lanes().map(|lanes| queries.strip(&lanes)) {
            pair_rows(strip, strip);
        }
    }

    let (headroom, mut has_keys) = (if head.parts() > 1 { HEADROOM } else { 0.0 }, false);
    for key_block in blocks(0..head.token_count(), KEY_BLOCK) {
        let mut scratch = scratch;
        let Some(keys) = head.keys(key_block, mask, &mut scratch) else { continue };
        let [mut key_rows, mut value_rows] =
            head.copy(keys, bf16.map_or(size, |_| size.next_multiple_of(PANEL)), &mut scratch);
        if bf16.is_some() {
            key_rows = pair_columns(key_rows, key_rows).sub_cols(0..size / 2);
            value_rows = pair_rows(value_rows, value_rows).sub_cols(0..size);
        }
        let (depth, key_rows, value_rows) =
            (key_rows.cols(), Left::Plain(key_rows), Left::Transposed(value_rows));
        for lanes in queries.lanes() {
            let scores = scores.sub_rows(0..keys.rows.len()).sub_cols(0..lanes.len());
            let (queries, sums) = (queries.strip(&lanes).sub_rows(0..depth), sums.strip(&lanes));
            let so_far = has_keys.then_some(sums);
            match bf16 {
                None => multiply(scores, key_rows, queries, None),
                Some(bf16) => bf16.multiply(scores, key_rows, queries, None),
            }
            soften(scores, keys, mask, state.sub_cols(lanes), so_far, headroom);
            match bf16 {
                None => multiply(sums, value_rows, scores, so_far),
                Some(bf16) => bf16.multiply(sums, value_rows, pair_rows(scores, scores), so_far),
            }
        }
        has_keys = true;
    }

    sums.lanes().for_each(|lanes| divide(sums.strip(&lanes), state.sub_rows(SUM..SUM + 1).sub_cols(lanes)));
    sums.scatter(y, rows, 1.0, false);
    if let Some(log_sums) = log_sums {
        for ((row, top), sum) in rows.iter().zip(state.row(TOP)).zip(state.row(SUM)) {
            log_sums.row(row.get() as usize)[0].set(top.get() + sum.get().log2());
        }
    }
}

impl Pass for Forward {
    fn compute(&self, run: &RunView) {
        self.spread(
            run,
            |_| 1,
            |head, [part, _], scratch| match self.is_readout() {
                true => readout::attend(head, scratch),
                false => attend(head, head.block(part), scratch),
            },
        );
    }

    fn scratch_len(&self) -> usize {
        if self.is_readout() {
            return readout::SCRATCH_LEN;
        }
        let of_keys = Keys::SCRATCH_LEN + KEY_BLOCK * (2 * self.head_size.next_multiple_of(PANEL) + PANEL);
        2 * Strips::scratch_len(self.head_size) + 4 * QUERY_BLOCK + of_keys
    }
}
