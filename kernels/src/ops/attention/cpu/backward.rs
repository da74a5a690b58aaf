//! The probabilities are computed again from the saved denominators.
//!
//! A head's tokens are cut into blocks. In round `r`, the task of block `i` takes its queries against the
//! keys of block `i + r`. So no two tasks of a round add to one row, and every gradient is summed in one order.

use std::ops::Range;

use super::head::{Head, KEY_BLOCK, Keys, QUERY_BLOCK, Strips, blocks, scatter};
use super::readout;
use crate::ops::Var;
use crate::ops::attention::Backward;
use crate::ops::cpu::math::exp2;
use crate::ops::cpu::{
    Block, LANES, Left, PANEL, Pass, RunView, Scratch, factors, hashes, load, multiply, store, vectorised,
};
use crate::ops::dropout::Mask;

/// The rows of the state, which has a column for each query.
const LOG_SUM: usize = 0;
const OVERLAP: usize = 1;
const HASH: usize = 2;

/// Turns a strip's scores into dropped probabilities, and the gradient of those into the scores'.
fn differentiate(scores: Block, slopes: Block, keys: Keys, mask: Option<Mask>, state: Block) {
    vectorised!(|simd| for vector in 0..scores.cols() / LANES {
        let (log_sum, overlap) =
            (load(simd, &state.lanes(LOG_SUM)[vector]), load(simd, &state.lanes(OVERLAP)[vector]));
        let query_hashes = hashes(simd, &state.lanes(HASH)[vector]);
        for ((score, slope), (bias, hash)) in
            scores.column(vector).zip(slopes.column(vector)).zip(keys.iter())
        {
            let biased = if keys.are_weighted { load(simd, score) + bias } else { load(simd, score) };
            let probability = exp2(biased - log_sum);
            let (mut dropped, mut d_chance) = (probability, load(simd, slope));
            if let Some(mask) = mask {
                let factors = factors(mask, query_hashes, hash);
                (dropped, d_chance) = (dropped * factors, d_chance * factors);
            }
            store(score, dropped);
            store(slope, probability * (d_chance - overlap));
        }
    });
}

impl Backward {
    fn of_part(&self, head: Head, [part, round]: [usize; 2], scratch: Scratch) {
        let (is_readout, own) = (head.op.is_readout(), head.block(part));
        // Masked rows get no other gradient.
        if head.weights().is_some() && round == 0 {
            let [keys, values] = head.of_keys(self.gradients);
            for gradient in [head.of_queries(self.gradients[0]), keys, values] {
                if is_readout { gradient } else { gradient.sub_rows(own.clone()) }.fill(0.0);
            }
        }
        let Some(log_sums) = head.op.log_sums else { return };
        if is_readout {
            return readout::differentiate(self, head, log_sums, scratch);
        }
        self.of_blocks(head, [own, head.block((part + round) % head.parts())], log_sums, scratch);
    }

    fn of_blocks(&self, head: Head, [own, others]: [Range<usize>; 2], log_sums: Var, mut scratch: Scratch) {
        let (op, accumulate) = (head.op, own != others);
        let (rows, mask) = (head.live_queries(own, &mut scratch), head.mask());
        if rows.is_empty() {
            return;
        }
        let [queries, dy, d_queries] = [(); 3].map(|()| Strips::new(rows.len(), op.head_size, &mut scratch));
        queries.gather(head.queries(), rows, head.score_factor());
        dy.gather(head.of_queries(self.dy), rows, 1.0);
        let state = scratch.take(3, queries.rows.rows());
        state.sub_cols(rows.len()..state.cols()).fill(f32::INFINITY);
        for (own, var) in [(LOG_SUM, log_sums), (OVERLAP, self.overlaps)] {
            let from = head.statistic(var);
            state
                .row(own)
                .iter()
                .zip(rows)
                .for_each(|(cell, row)| cell.set(from.row(row.get() as usize)[0].get()));
        }
        if let Some(mask) = mask {
            Head::hash_queries(mask, rows, state.row(HASH));
        }

        let mut has_keys = false;
        for key_block in blocks(others, KEY_BLOCK) {
            let mut scratch = scratch;
            let Some(keys) = head.keys(key_block, mask, &mut scratch) else { continue };
            let [key_rows, value_rows] = head.copy(keys, op.head_size, &mut scratch);
            let [scores, slopes] = [(); 2].map(|()| scratch.take(keys.rows.len(), PANEL));
            let [d_keys, d_values] = [(); 2].map(|()| scratch.take(keys.rows.len(), queries.rows.cols()));
            for lanes in queries.lanes() {
                let [scores, slopes] = [scores, slopes].map(|block| block.sub_cols(0..lanes.len()));
                multiply(scores, Left::Plain(key_rows), queries.strip(&lanes), None);
                multiply(slopes, Left::Plain(value_rows), dy.strip(&lanes), None);
                differentiate(scores, slopes, keys, mask, state.sub_cols(lanes.clone()));
                let d_queries = d_queries.strip(&lanes);
                multiply(d_queries, Left::Transposed(key_rows), slopes, has_keys.then_some(d_queries));
                let own = lanes.start..lanes.end.min(rows.len());
                for (sums, left, right) in [(d_keys, slopes, queries), (d_values, scores, dy)] {
                    let (left, right) = (left.sub_cols(0..own.len()), right.rows.sub_rows(own.clone()));
                    multiply(sums, Left::Plain(left), right, (own.start > 0).then_some(sums));
                }
            }
            let [to_keys, to_values] = head.of_keys(self.gradients);
            // The copied queries hold the scale, and log2(e) with it.
            scatter(to_keys, d_keys, keys.rows, std::f32::consts::LN_2, accumulate);
            scatter(to_values, d_values, keys.rows, 1.0, accumulate);
            has_keys = true;
        }
        if has_keys {
            d_queries.scatter(head.of_queries(self.gradients[0]), rows, op.scale, accumulate);
        }
    }
}

impl Pass for Backward {
    fn compute(&self, run: &RunView) {
        self.forward.spread(
            run,
            |head| head.parts(),
            |head, task, scratch| self.of_part(head, task, scratch),
        );
    }

    fn scratch_len(&self) -> usize {
        if self.forward.is_readout() {
            return readout::SCRATCH_LEN;
        }
        let size = self.forward.head_size;
        let of_keys = Keys::SCRATCH_LEN + 2 * KEY_BLOCK * (size + PANEL + size.next_multiple_of(LANES));
        3 * Strips::scratch_len(size) + 4 * QUERY_BLOCK + of_keys
    }
}
