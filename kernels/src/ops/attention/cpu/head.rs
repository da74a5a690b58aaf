//! One head of one set, and the copies of its live rows that the products work on.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use crate::ops::attention::{Forward, Inputs};
use crate::ops::cpu::{Block, LANES, PANEL, RunView, Scratch, Vector, splat, store, vectorised};
use crate::ops::dropout::Mask;
use crate::ops::{Rows, Var};

/// Every head size is a multiple of this.
pub(super) const HEAD_STEP: usize = 8;
/// The queries that share one copy of the keys. They are worked on in strips of [`PANEL`].
pub(super) const QUERY_BLOCK: usize = 512;
/// The keys whose scores against one strip stay in the first-level cache.
pub(super) const KEY_BLOCK: usize = 64;

const LANE_NUMBERS: [f32; LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

pub(super) type Step = [Cell<f32>; HEAD_STEP];

#[inline(always)]
pub(super) fn load_step<S: Simd>(simd: S, step: &Step) -> f32x8<S> {
    f32x8::load_array(simd, step.each_ref().map(Cell::get))
}

#[inline(always)]
pub(super) fn store_step<S: Simd>(step: &Step, vector: f32x8<S>) {
    for (cell, value) in step.iter().zip(vector.to_array()) {
        cell.set(value);
    }
}

#[inline(always)]
pub(super) fn dot<S: Simd>(simd: S, a: &[Step], b: &[Step]) -> f32 {
    let mut sum = f32x8::splat(simd, 0.0);
    for (a, b) in a.iter().zip(b) {
        sum = load_step(simd, a).mul_add(load_step(simd, b), sum);
    }
    sum.reduce_sum()
}

pub(super) fn blocks(rows: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(size).map(move |top| top..rows.end.min(top + size))
}

/// The rows of `block` that are not masked.
fn live_rows<'a>(block: Range<usize>, weights: Option<Block>, scratch: &mut Scratch<'a>) -> &'a [Cell<u32>] {
    let slots = scratch.take_words(block.len());
    let Some(weights) = weights else {
        slots.iter().zip(block.start as u32..).for_each(|(slot, row)| slot.set(row));
        return slots;
    };
    let rows = block.filter(|&row| weights.row(row)[0].get() > 0.0);
    &slots[..slots.iter().zip(rows).fold(0, |count, (slot, row)| {
        slot.set(row as u32);
        count + 1
    })]
}

/// Runs the body with the number of steps in a head. Small numbers are constants, so loops unroll.
macro_rules! for_head_size {
    ($cols:expr, |$steps:ident| $body:expr) => {
        match $cols / HEAD_STEP {
            1 => {
                let $steps = 1;
                $body
            }
            2 => {
                let $steps = 2;
                $body
            }
            4 => {
                let $steps = 4;
                $body
            }
            $steps => $body,
        }
    };
}
pub(super) use for_head_size;

#[inline(always)]
pub(super) fn steps_of(block: Block<'_>, row: usize, count: usize) -> &[Step] {
    &block.row(row).as_chunks().0[..count]
}

/// Copies `rows` of `from`, times `factor`, to the first rows and columns of `to`.
pub(super) fn gather(to: Block, from: Block, rows: &[Cell<u32>], factor: f32) {
    vectorised!(|simd| for_head_size!(from.cols(), |steps| for (index, row) in rows.iter().enumerate() {
        for (to, from) in steps_of(to, index, steps).iter().zip(steps_of(from, row.get() as usize, steps)) {
            store_step(to, load_step(simd, from) * factor);
        }
    }));
}

/// The reverse of [`gather`], which may add to what `to` holds.
pub(super) fn scatter(to: Block, from: Block, rows: &[Cell<u32>], factor: f32, accumulate: bool) {
    vectorised!(|simd| for_head_size!(to.cols(), |steps| for (index, row) in rows.iter().enumerate() {
        for (to, from) in steps_of(to, row.get() as usize, steps).iter().zip(steps_of(from, index, steps)) {
            let value = load_step(simd, from) * factor;
            store_step(to, if accumulate { value + load_step(simd, to) } else { value });
        }
    }));
}

/// One row for each live query, and the same transposed, strip by strip.
///
/// Rows are padded to whole vectors.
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
        blocks(0..self.rows.rows(), PANEL)
    }

    /// `[head size, lanes]`.
    #[inline]
    pub fn strip(self, lanes: &Range<usize>) -> Block<'a> {
        self.padded_strip(lanes).sub_rows(0..self.head_size)
    }

    fn padded_strip(self, lanes: &Range<usize>) -> Block<'a> {
        let top = lanes.start / PANEL * self.rows.cols();
        self.transposed.sub_rows(top..top + self.rows.cols()).sub_cols(0..lanes.len())
    }

    /// Fills both forms from `rows` of `from`, times `factor`. Spare queries and the padding are
    /// zeros, since stale bits may be subnormal numbers, which are slow to multiply.
    pub fn gather(self, from: Block, rows: &[Cell<u32>], factor: f32) {
        let filled = if self.head_size == self.rows.cols() { rows.len() } else { 0 };
        self.rows.sub_rows(filled..self.rows.rows()).fill(0.0);
        gather(self.rows, from, rows, factor);
        self.lanes().for_each(|lanes| self.padded_strip(&lanes).set_transpose(self.rows.sub_rows(lanes)));
    }

    /// Writes the strips, times `factor`, to `rows` of `to`.
    pub fn scatter(self, to: Block, rows: &[Cell<u32>], factor: f32, accumulate: bool) {
        self.lanes()
            .for_each(|lanes| self.rows.sub_rows(lanes.clone()).set_transpose(self.padded_strip(&lanes)));
        scatter(to, self.rows, rows, factor, accumulate);
    }
}

/// The live keys of one block.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub rows: &'a [Cell<u32>],
    /// log2 of each one's weight, then -∞ up to a whole vector.
    pub biases: Block<'a>,
    /// Whether any live key's bias is not 0.
    pub are_weighted: bool,
    /// Stale without a mask.
    pub hashes: Block<'a>,
}

impl Keys<'_> {
    pub const SCRATCH_LEN: usize = 3 * KEY_BLOCK;

    /// Each one's bias and hash.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (f32, u32)> {
        let pairs = self.biases.row(0)[..self.rows.len()].iter().zip(self.hashes.row(0));
        pairs.map(|(bias, hash)| (bias.get(), hash.get().to_bits()))
    }
}

/// One head of one set. Its task writes only that head's columns of that set's rows.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub op: &'a Forward,
    pub run: &'a RunView<'a>,
    /// The set's number in the run.
    pub set: usize,
    pub index: usize,
}

impl<'a> Head<'a> {
    pub fn token_count(self) -> usize {
        self.run.sets()[self.set].rows as usize
    }

    /// Into how many blocks its queries are cut.
    pub fn parts(self) -> usize {
        if self.op.is_readout() { 1 } else { self.token_count().div_ceil(QUERY_BLOCK) }
    }

    pub fn block(self, part: usize) -> Range<usize> {
        part * QUERY_BLOCK..self.token_count().min((part + 1) * QUERY_BLOCK)
    }

    /// The set's rows of `var`.
    #[inline]
    fn rows(self, var: Var) -> Block<'a> {
        let first = self.run.first_token(&self.run.sets()[self.set]);
        let rows = match var.rows {
            Rows::Tokens => first..first + self.token_count(),
            Rows::Sets => self.set..self.set + 1,
        };
        // SAFETY: tasks write disjoint heads or rows, of tensors that no other task reads.
        unsafe { self.run.tensor(var) }.sub_rows(rows)
    }

    /// Its columns of a tensor whose heads start at column `first`.
    #[inline]
    fn part(self, var: Var, first: usize) -> Block<'a> {
        let start = first + self.index * self.op.head_size;
        self.rows(var).sub_cols(start..start + self.op.head_size)
    }

    /// Its part of the queries, the result, or the gradient of either.
    #[inline]
    pub fn of_queries(self, var: Var) -> Block<'a> {
        self.part(var, 0)
    }

    /// Its keys and values, or their gradients.
    #[inline]
    pub fn of_keys(self, [_, keys, values]: Inputs) -> [Block<'a>; 2] {
        let inner = self.op.y.cols;
        [self.part(keys, keys.cols.saturating_sub(2 * inner)), self.part(values, values.cols - inner)]
    }

    /// Its column of a `[queries, heads]` tensor.
    #[inline]
    pub fn statistic(self, var: Var) -> Block<'a> {
        self.rows(var).sub_cols(self.index..self.index + 1)
    }

    pub fn queries(self) -> Block<'a> {
        self.of_queries(self.op.inputs[0])
    }

    #[inline]
    pub fn weights(self) -> Option<Block<'a>> {
        self.op.weights.map(|var| self.rows(var))
    }

    pub fn live_queries<'s>(self, block: Range<usize>, scratch: &mut Scratch<'s>) -> &'s [Cell<u32>] {
        live_rows(block, self.weights(), scratch)
    }

    /// What turns a dot product into a score in powers of two.
    pub fn score_factor(self) -> f32 {
        self.op.scale * std::f32::consts::LOG2_E
    }

    /// `None` if nothing is dropped.
    pub fn mask(self) -> Option<Mask> {
        let of_run = Some(self.run.record.attention_mask).filter(|mask| mask.threshold > 0)?;
        Some(of_run.of_set(self.set as u32).branch(self.op.site?).branch(self.index as u32))
    }

    /// Writes the hashes of `queries` to the start of `cells`.
    pub fn hash_queries(mask: Mask, queries: &[Cell<u32>], cells: &[Cell<f32>]) {
        vectorised!(|_| for (cell, row) in cells.iter().zip(queries) {
            cell.set(f32::from_bits(mask.row(row.get())));
        });
    }

    /// The live keys of `block`, if there are any.
    #[inline]
    pub fn keys<'s>(
        self,
        block: Range<usize>,
        mask: Option<Mask>,
        scratch: &mut Scratch<'s>,
    ) -> Option<Keys<'s>> {
        let weights = self.weights();
        let rows = Some(live_rows(block, weights, scratch)).filter(|rows| !rows.is_empty())?;
        let [biases, hashes] = [(); 2].map(|()| scratch.take(1, rows.len().next_multiple_of(LANES)));
        vectorised!(|simd| {
            for (lanes, first) in biases.lanes(0).iter().zip((0..).step_by(LANES)) {
                let is_live = Vector::load_array(simd, LANE_NUMBERS).simd_lt((rows.len() - first) as f32);
                store(lanes, is_live.select(splat(simd, 0.0), splat(simd, f32::NEG_INFINITY)));
            }
            if let Some(mask) = mask {
                for (hash, row) in hashes.row(0).iter().zip(rows) {
                    hash.set(f32::from_bits(mask.col(row.get())));
                }
            }
        });
        let mut are_weighted = false;
        if let Some(weights) = weights {
            for (bias, row) in biases.row(0).iter().zip(rows) {
                let weight = weights.row(row.get() as usize)[0].get();
                if weight != 1.0 {
                    are_weighted = true;
                    bias.set(weight.log2());
                }
            }
        }
        Some(Keys { rows, biases, are_weighted, hashes })
    }

    /// Starts to fetch the block of keys and values from `top` on. The processor does not foresee such short rows.
    pub fn prefetch_keys(self, top: usize) {
        if top < self.token_count() {
            let rows = top..self.token_count().min(top + KEY_BLOCK);
            self.of_keys(self.op.inputs).iter().for_each(|all| all.sub_rows(rows.clone()).prefetch());
        }
    }

    /// Starts to fetch the first rows of the head that follows it, in this set or the next.
    fn prefetch_next(self) {
        let (heads, index) = (self.op.heads, self.index + 1);
        let next = Self { set: self.set + index / heads, index: index % heads, ..self };
        if next.set < self.run.sets().len() && !self.op.is_readout() {
            next.prefetch_keys(0);
            for all in [next.queries(), next.of_queries(self.op.y)] {
                all.sub_rows(0..all.rows().min(KEY_BLOCK)).prefetch();
            }
        }
    }

    /// Copies of these keys and of their values, which unlike the originals do not collide in cache.
    /// Each row has `pitch` columns, of which those past the head's are stale.
    #[inline]
    pub fn copy<'s>(self, keys: Keys, pitch: usize, scratch: &mut Scratch<'s>) -> [Block<'s>; 2] {
        self.of_keys(self.op.inputs).map(|from| {
            let copy = scratch.take(keys.rows.len(), pitch);
            gather(copy, from, keys.rows, 1.0);
            copy
        })
    }
}

impl Forward {
    /// Calls `task` for each part of each head of each set, in each of the head's `rounds` in turn.
    pub(super) fn spread(
        &self,
        run: &RunView,
        rounds: impl Fn(Head) -> usize + Sync,
        task: impl Fn(Head, [usize; 2], Scratch) + Sync,
    ) {
        run.spread(run.sets().len(), &|set| {
            let head = |index: usize| Head { op: self, run, set, index };
            let parts = head(0).parts();
            if parts == 0 {
                return;
            }
            // The heads of a small set share cache lines, and are not worth a task each unless it is alone.
            if self.is_readout() || (head(0).token_count() <= 2 * KEY_BLOCK && run.sets().len() > 1) {
                return run.with_scratch(|scratch| {
                    for index in 0..self.heads {
                        head(index).prefetch_next();
                        task(head(index), [0, 0], scratch);
                    }
                });
            }
            run.spread(self.heads, &|index| {
                for round in 0..rounds(head(index)) {
                    run.spread(parts, &|part| {
                        run.with_scratch(|scratch| task(head(index), [part, round], scratch))
                    });
                }
            });
        });
    }
}
