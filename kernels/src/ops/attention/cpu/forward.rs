//! The online softmax: a block of keys with a new top score rescales what the blocks before it have summed.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::head::{Head, KEY_BLOCK, Keys, QUERY_BLOCK, Strips, blocks};
use super::readout;
use crate::ops::attention::Forward;
use crate::ops::cpu::math::{exp2, rough_exp2};
use crate::ops::cpu::{
    Block, LANES, Left, PANEL, Pass, Product, RunView, Scratch, Vector, factors, hashes, load, pair,
    pair_columns, pair_rows, splat, store, vectorised,
};
use crate::ops::dropout::Mask;

/// The rows of the state, which has a column for each query.
const MINUS_TOP: usize = 0;
const SUM: usize = 1;
const HASH: usize = 2;

/// In a long set, a query keeps its top until a score is this much higher, so that few blocks rescale anything.
const HEADROOM: f32 = 16.0;

/// What the scores of one block of keys are softened with.
#[derive(Clone, Copy)]
struct Softmax<'a> {
    keys: Keys<'a>,
    mask: Option<Mask>,
    /// For a bf16 product, which never has a mask.
    in_pairs: bool,
    headroom: f32,
}

/// Turns one vector of each key's scores, less the `top`, into dropped, unnormalised probabilities. Returns
/// their sum before dropout, and the highest exponent.
#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    [scores, state]: [Block; 2],
    vector: usize,
    Softmax { keys, mask, in_pairs, .. }: Softmax,
    top: Option<Vector<S>>,
) -> [Vector<S>; 2] {
    if in_pairs {
        return exponentiate_in_pairs(simd, scores, vector, top.unwrap_or(splat(simd, 0.0)));
    }
    let query_hashes = hashes(simd, &state.lanes(HASH)[vector]);
    let [mut sum, mut highest] = [splat(simd, 0.0); 2];
    for (score, (_, hash)) in scores.column(vector).zip(keys.iter()) {
        let exponent = if let Some(top) = top { load(simd, score) - top } else { load(simd, score) };
        let mut probability = exp2(exponent);
        (sum, highest) = (sum + probability, highest.max(exponent));
        if let Some(mask) = mask {
            probability *= factors(mask, query_hashes, hash);
        }
        store(score, probability);
    }
    [sum, highest]
}

/// As [`exponentiate`] to bf16's accuracy. It leaves the probabilities as [`pair_rows`] would.
#[inline(always)]
fn exponentiate_in_pairs<S: Simd>(simd: S, scores: Block, vector: usize, top: Vector<S>) -> [Vector<S>; 2] {
    let ([even, odd], zero) = (scores.even_and_odd_rows(), splat(simd, 0.0));
    let (mut sum, mut highest) = (zero, zero);
    for ((to, first), second) in scores.column(vector).zip(even.column(vector)).zip(odd.column(vector)) {
        let (first, second) = (load(simd, first) - top, load(simd, second) - top);
        highest = highest.max(first.max(second));
        let (first, second) = (rough_exp2(first), rough_exp2(second));
        sum += first + second;
        store(to, pair(first, second));
    }
    for row in odd.rows()..even.rows() {
        let exponent = load(simd, &even.lanes(row)[vector]) - top;
        store(&scores.lanes(row)[vector], pair(rough_exp2(exponent), zero));
        (sum, highest) = (sum + rough_exp2(exponent), highest.max(exponent));
    }
    [sum, highest]
}

/// As [`soften`] in one pass, for unweighted scores from which the old tops have been taken. If one of
/// those has to rise, it spoils the scores, leaves the state alone and returns false.
fn soften_under_old_tops(scores: Block, softmax: Softmax, state: Block) -> bool {
    vectorised!(|simd| {
        let mut sums = [splat(simd, 0.0); PANEL / LANES];
        for (vector, sum) in sums[..scores.cols() / LANES].iter_mut().enumerate() {
            // A loop of its own without dropout keeps its constants in registers.
            let [own, highest] = match softmax.mask {
                None => exponentiate(simd, [scores, state], vector, Softmax { mask: None, ..softmax }, None),
                Some(_) => exponentiate(simd, [scores, state], vector, softmax, None),
            };
            if highest.simd_gt(softmax.headroom).any_true() {
                return false;
            }
            *sum = own;
        }
        for (total, sum) in state.lanes(SUM).iter().zip(sums) {
            store(total, load(simd, total) + sum);
        }
        true
    })
}

/// Turns a strip's scores into probabilities, and brings the state and the
/// weighted sums so far, if there are any, to the new top score.
fn soften(scores: Block, softmax: Softmax, state: Block, sums: Option<Block>) {
    let Softmax { keys, headroom, .. } = softmax;
    vectorised!(|simd| for vector in 0..scores.cols() / LANES {
        let (minus_top, total) = (&state.lanes(MINUS_TOP)[vector], &state.lanes(SUM)[vector]);
        let old_top = -load(simd, minus_top);
        // Two chains hide the latency of the maximum.
        let mut tops = [old_top; 2];
        if keys.are_weighted {
            for (score, (bias, _)) in scores.column(vector).zip(keys.iter()) {
                store(score, load(simd, score) + bias);
            }
        }
        for score in scores.column(vector) {
            tops = [tops[1], tops[0].max(load(simd, score))];
        }
        let highest = tops[0].max(tops[1]);
        let rises = (highest - old_top).simd_gt(headroom);
        let top = rises.select(highest, old_top);
        let [sum, _] = exponentiate(simd, [scores, state], vector, softmax, Some(top));
        if !rises.any_true() {
            store(total, load(simd, total) + sum);
            continue;
        }
        let fade = exp2(old_top - top);
        store(total, load(simd, total).mul_add(fade, sum));
        store(minus_top, -top);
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
    state.sub_rows(MINUS_TOP..MINUS_TOP + 1).fill(f32::INFINITY);
    state.sub_rows(SUM..SUM + 1).fill(0.0);
    if let Some(mask) = mask {
        Head::hash_queries(mask, rows, state.row(HASH));
    }

    // A backward pass would make other probabilities of f32 operands.
    let (size, bf16) = (op.head_size, head.run.bf16.filter(|_| log_sums.is_none() && mask.is_none()));
    if bf16.is_some() {
        for strip in queries.lanes().map(|lanes| queries.strip(&lanes)) {
            pair_rows(strip, strip);
        }
    }

    let (headroom, mut has_keys) = (if head.parts() > 1 { HEADROOM } else { 0.0 }, false);
    for key_block in blocks(0..head.token_count(), KEY_BLOCK) {
        let mut scratch = scratch;
        head.prefetch_keys(key_block.end);
        let Some(keys) = head.keys(key_block, mask, &mut scratch) else { continue };
        let softmax = Softmax { keys, mask, in_pairs: bf16.is_some(), headroom };
        let [mut key_rows, mut value_rows] =
            head.copy(keys, bf16.map_or(size, |_| size.next_multiple_of(PANEL)), &mut scratch);
        if bf16.is_some() {
            key_rows = pair_columns(key_rows, key_rows).sub_cols(0..size / 2);
            value_rows = pair_rows(value_rows, value_rows).sub_cols(0..size);
        }
        let (depth, key_rows) = (key_rows.cols(), Left::Plain(key_rows));
        for lanes in queries.lanes() {
            let scores = scores.sub_rows(0..keys.rows.len()).sub_cols(0..lanes.len());
            let (queries, sums) = (queries.strip(&lanes).sub_rows(0..depth), sums.strip(&lanes));
            let (so_far, state) = (has_keys.then_some(sums), state.sub_cols(lanes));
            let score = |addend| Product::new(scores, key_rows, queries, addend).compute_in(bf16);
            let tops_hold = has_keys && headroom > 0.0 && !keys.are_weighted && {
                score(Some(state.sub_rows(MINUS_TOP..MINUS_TOP + 1).repeated(scores.rows())));
                soften_under_old_tops(scores, softmax, state)
            };
            if !tops_hold {
                score(None);
                soften(scores, softmax, state, so_far);
            }
            Product::new(sums, Left::Transposed(value_rows), scores.sub_rows(0..value_rows.rows()), so_far)
                .compute_in(bf16);
        }
        has_keys = true;
    }

    sums.lanes().for_each(|lanes| divide(sums.strip(&lanes), state.sub_rows(SUM..SUM + 1).sub_cols(lanes)));
    sums.scatter(y, rows, 1.0, false);
    if let Some(log_sums) = log_sums {
        for ((row, minus_top), sum) in rows.iter().zip(state.row(MINUS_TOP)).zip(state.row(SUM)) {
            log_sums.row(row.get() as usize)[0].set(sum.get().log2() - minus_top.get());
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
