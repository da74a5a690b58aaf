//! One head of one set, and the copies of its live rows that the products work on.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::HEAD_STEP;
use crate::ops::attention::Forward;
use crate::ops::cpu::{Block, LANES, PANEL, Run, Scratch, vectorised};
use crate::ops::dropout::Mask;
use crate::ops::{Rows, Var};

/// The queries that share one copy of the keys. They are worked on in strips of [`PANEL`].
pub(super) const QUERY_BLOCK: usize = 256;
/// The keys whose scores against one strip stay in the first-level cache.
pub(super) const KEY_BLOCK: usize = 64;

type Step = [Cell<f32>; HEAD_STEP];

#[inline(always)]
pub(super) fn load_step<S: Simd>(simd: S, step: &Step) -> f32x8<S> {
    f32x8::load_array(simd, step.each_ref().map(Cell::get))
}

#[inline(always)]
fn store_step<S: Simd>(step: &Step, vector: f32x8<S>) {
    for (cell, value) in step.iter().zip(vector.to_array()) {
        cell.set(value);
    }
}

pub(super) fn blocks(rows: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(size).map(move |top| top..rows.min(top + size))
}

/// The rows of a block that are not masked.
pub(super) struct Live<const MOST: usize> {
    rows: [u32; MOST],
    count: usize,
}

impl<const MOST: usize> Live<MOST> {
    pub fn new(block: Range<usize>, weights: Option<Block>) -> Self {
        let mut live = Self { rows: [0; MOST], count: block.len() };
        if let Some(weights) = weights {
            let rows = block.filter(|&row| weights.row(row)[0].get() > 0.0);
            live.count = live.rows.iter_mut().zip(rows).map(|(slot, row)| *slot = row as u32).count();
        } else {
            live.rows
                .iter_mut()
                .zip(block.start as u32..block.end as u32)
                .for_each(|(slot, row)| *slot = row);
        }
        live
    }

    pub fn rows(&self) -> &[u32] {
        &self.rows[..self.count]
    }
}

/// Copies `rows` of `from`, times `factor`, to the first rows and columns of `to`.
pub(super) fn gather(to: Block, from: Block, rows: &[u32], factor: f32) {
    vectorised!(|simd| for (index, &row) in rows.iter().enumerate() {
        for (to, from) in to.row(index).as_chunks().0.iter().zip(from.row(row as usize).as_chunks().0) {
            store_step(to, load_step(simd, from) * factor);
        }
    });
}

/// The reverse of [`gather`], which may add to what `to` holds.
pub(super) fn scatter(to: Block, from: Block, rows: &[u32], factor: f32, accumulate: bool) {
    vectorised!(|simd| for (index, &row) in rows.iter().enumerate() {
        for (to, from) in to.row(row as usize).as_chunks().0.iter().zip(from.row(index).as_chunks().0) {
            let value = load_step(simd, from) * factor;
            store_step(to, if accumulate { value + load_step(simd, to) } else { value });
        }
    });
}

/// One row for each live query, and the same transposed, strip by strip.
///
/// Rows are padded to whole vectors. The padding is stale, and reaches only other padding.
#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub rows: Block<'a>,
    transposed: Block<'a>,
    head_size: usize,
}

impl<'a> Strips<'a> {
    pub fn scratch_len(head_size: usize) -> usize {
        2 * QUERY_BLOCK * head_size.next_multiple_of(LANES)
    }

    pub fn new(queries: usize, head_size: usize, scratch: &mut Scratch<'a>) -> Self {
        let pitch = head_size.next_multiple_of(LANES);
        let rows = scratch.take(queries.next_multiple_of(LANES), pitch);
        Self { rows, transposed: scratch.take(queries.div_ceil(PANEL) * pitch, PANEL), head_size }
    }

    /// The queries of each strip, with the spare ones that fill its last vector.
    pub fn lanes(self) -> impl Iterator<Item = Range<usize>> {
        blocks(self.rows.rows(), PANEL)
    }

    /// `[head size, lanes]`.
    pub fn strip(self, lanes: &Range<usize>) -> Block<'a> {
        self.padded_strip(lanes).sub_rows(0..self.head_size)
    }

    fn padded_strip(self, lanes: &Range<usize>) -> Block<'a> {
        let top = lanes.start / PANEL * self.rows.cols();
        self.transposed.sub_rows(top..top + self.rows.cols()).sub_cols(0..lanes.len())
    }

    /// Fills both forms from `rows` of `from`, times `factor`. Spare queries are zeros.
    pub fn gather(self, from: Block, rows: &[u32], factor: f32) {
        gather(self.rows, from, rows, factor);
        self.rows.sub_rows(rows.len()..self.rows.rows()).fill(0.0);
        self.lanes().for_each(|lanes| self.padded_strip(&lanes).set_transpose(self.rows.sub_rows(lanes)));
    }

    /// Writes the strips, times `factor`, to `rows` of `to`.
    pub fn scatter(self, to: Block, rows: &[u32], factor: f32) {
        self.lanes()
            .for_each(|lanes| self.rows.sub_rows(lanes.clone()).set_transpose(self.padded_strip(&lanes)));
        scatter(to, self.rows, rows, factor, false);
    }
}

/// The live keys of one block.
pub(super) struct Keys<'a> {
    pub live: Live<KEY_BLOCK>,
    pub keys: Block<'a>,
    pub values: Block<'a>,
    /// log2 of each one's weight.
    pub biases: [f32; KEY_BLOCK],
    pub hashes: [u32; KEY_BLOCK],
}

impl Keys<'_> {
    pub fn scratch_len(head_size: usize) -> usize {
        2 * KEY_BLOCK * head_size
    }
}

/// One head of one set. Its task writes only that head's columns of that set's rows.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub op: &'a Forward,
    pub run: &'a Run<'a>,
    /// The set's number in the run.
    pub set: usize,
    pub index: usize,
}

impl<'a> Head<'a> {
    pub fn token_count(self) -> usize {
        self.run.sets()[self.set].rows as usize
    }

    pub fn query_count(self) -> usize {
        if self.op.queries.is_some() { 1 } else { self.token_count() }
    }

    /// The set's rows of `var`.
    fn rows(self, var: Var) -> Block<'a> {
        let first = self.run.first_token(&self.run.sets()[self.set]);
        let rows = match var.rows {
            Rows::Tokens => first..first + self.token_count(),
            Rows::Sets => self.set..self.set + 1,
        };
        // SAFETY: tasks write disjoint heads or queries, of tensors that no other task reads.
        unsafe { self.run.tensor(var) }.sub_rows(rows)
    }

    /// Its columns of a tensor whose heads start at column `first`.
    fn part(self, var: Var, first: usize) -> Block<'a> {
        let start = first + self.index * self.op.head_size;
        self.rows(var).sub_cols(start..start + self.op.head_size)
    }

    /// Its part of the queries, the result, or the gradient of either.
    pub fn of_queries(self, var: Var) -> Block<'a> {
        self.part(var, 0)
    }

    /// Its keys and values, or their gradients.
    pub fn of_keys(self, var: Var) -> [Block<'a>; 2] {
        [2, 1].map(|parts| self.part(var, var.cols - parts * self.op.y.cols))
    }

    /// Its column of a `[queries, heads]` tensor.
    pub fn statistic(self, var: Var) -> Block<'a> {
        self.rows(var).sub_cols(self.index..self.index + 1)
    }

    pub fn queries(self) -> Block<'a> {
        self.of_queries(self.op.queries.unwrap_or(self.op.tokens))
    }

    pub fn weights(self) -> Option<Block<'a>> {
        self.op.weights.map(|var| self.rows(var))
    }

    pub fn live_queries(self, block: Range<usize>) -> Live<QUERY_BLOCK> {
        Live::new(block, self.weights().filter(|_| self.op.queries.is_none()))
    }

    /// What turns a dot product into a score in powers of two.
    pub fn score_factor(self) -> f32 {
        self.op.scale * std::f32::consts::LOG2_E
    }

    /// `None` if nothing is dropped.
    pub fn mask(self) -> Option<Mask> {
        let of_run = Some(self.run.tiles(Rows::Sets)[0].mask).filter(|mask| mask.threshold > 0)?;
        Some(of_run.of_set(self.set as u32).branch(self.op.site?).branch(self.index as u32))
    }

    /// Writes the hashes of `queries` to the start of `cells`.
    pub fn hash_queries(mask: Mask, queries: &[u32], cells: &[Cell<f32>]) {
        vectorised!(|_| for (cell, &row) in cells.iter().zip(queries) {
            cell.set(f32::from_bits(mask.row(row)));
        });
    }

    /// Copies the live keys of `block`, if there are any.
    pub fn keys<'s>(
        self,
        block: Range<usize>,
        mask: Option<Mask>,
        scratch: &mut Scratch<'s>,
    ) -> Option<Keys<'s>> {
        let live = Live::new(block, self.weights());
        let rows = Some(live.rows()).filter(|rows| !rows.is_empty())?;
        let [keys, values] = self.of_keys(self.op.tokens).map(|from| {
            let copy = scratch.take(rows.len(), from.cols());
            gather(copy, from, rows, 1.0);
            copy
        });
        let mut biases = [0.0; KEY_BLOCK];
        if let Some(weights) = self.weights() {
            biases
                .iter_mut()
                .zip(rows)
                .for_each(|(bias, &row)| *bias = weights.row(row as usize)[0].get().log2());
        }
        let mut hashes = [0; KEY_BLOCK];
        if let Some(mask) = mask {
            let hashes = &mut hashes;
            vectorised!(|_| for (hash, &row) in hashes.iter_mut().zip(rows) {
                *hash = mask.col(row);
            });
        }
        Some(Keys { live, keys, values, biases, hashes })
    }
}

impl Forward {
    /// Calls `task` for each head of each set, with each of the `parts` that it is cut into.
    pub(super) fn spread(
        &self,
        run: &Run,
        parts: impl Fn(Head) -> usize + Sync,
        task: impl Fn(Head, usize, Scratch) + Sync,
    ) {
        run.spread(run.sets().len(), &|set| {
            let first = Head { op: self, run, set, index: 0 };
            let count = self.heads * parts(first);
            let part = |number: usize, scratch: Scratch| {
                task(Head { index: number % self.heads, ..first }, number / self.heads, scratch);
            };
            // The heads of a small set share cache lines, and are not worth a task each.
            if first.query_count() * first.token_count() <= 4 * KEY_BLOCK * KEY_BLOCK {
                run.with_scratch(|scratch| (0..count).for_each(|number| part(number, scratch)));
            } else {
                run.spread(count, &|number| run.with_scratch(|scratch| part(number, scratch)));
            }
        });
    }
}
