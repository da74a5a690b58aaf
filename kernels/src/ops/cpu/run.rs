//! One run's share of a step, as stages and passes see it.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::helpers::with_helpers;
use super::{Bf16, Block, Buffer, LANES};
use crate::device::Team;
use crate::ops::norm::BAND_ROWS;
use crate::ops::plan::{Plan, RunPlan, SetPlan, TILE_ROWS, TilePlan};
use crate::ops::weights::cpu::{Store, Values};
use crate::ops::work::Chain;
use crate::ops::{Param, Point, Rows, Var};
use crate::sync::lock;

/// Each part of a tile reads all the weights, so smaller ones would wait for memory.
const MOST_PARTS: usize = 2;

/// Where a tensor starts in a program's buffer.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// It has the rows of every run, as the plan numbers them.
    Whole(usize),
    /// It has the rows of one run, this far into the workspace that the run was given.
    Workspace(usize),
    /// It has the rows of one tile, this far into the scratch of the thread that works on that.
    Tile(usize),
    /// As `Whole`, but in the caller's buffer with this number, which has no spare rows at its end.
    Bound(usize),
}

/// A piece of a program's buffer for each thread.
pub(crate) struct ScratchPool {
    pub start: usize,
    pub len: usize,
    /// How much of a piece holds a tile's tensors during a chain.
    pub tile_len: usize,
    pub locks: Vec<Mutex<()>>,
}

/// Stale memory that one task cuts its temporaries from.
#[derive(Clone, Copy)]
pub(crate) struct Scratch<'a>(&'a [Cell<f32>]);

impl<'a> Scratch<'a> {
    #[inline]
    pub fn take(&mut self, rows: usize, cols: usize) -> Block<'a> {
        let (own, rest) = self.0.split_at((rows * cols).next_multiple_of(LANES));
        self.0 = rest;
        Block::new(own, rows, cols)
    }

    #[inline]
    pub fn take_words(&mut self, len: usize) -> &'a [Cell<u32>] {
        let cells = self.take(1, len).cells();
        // SAFETY: both types have one layout, and any bits are a value of either.
        unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), len) }
    }
}

/// No other run touches its rows, its workspace or its gradient.
///
/// A thread that waits in [`Self::spread`] may start any other job of the pool, even another
/// program's on the same weights. So locks are taken inside tasks, or around those of
/// [`Self::spread_holding`].
pub(crate) struct RunView<'a> {
    pub plan: &'a Plan,
    pub record: &'a RunPlan,
    pub points: &'a [Point],
    pub store: &'a Store,
    pub buffer: &'a Buffer,
    /// By tensor id.
    pub places: &'a [Place],
    /// The addresses of the caller's buffers.
    pub bound: &'a [usize],
    pub workspace: usize,
    pub gradient: usize,
    pub scratch: &'a ScratchPool,
    /// The threads that it has to itself, on average; 0 keeps all work on the calling thread.
    pub threads: usize,
    /// The pool of those threads, unless it is the current one.
    pub pool: Option<&'a ThreadPool>,
    /// Takes the pool's place.
    pub team: Option<&'a dyn Team>,
    /// Whether it has no gradients, whose sums over bands need whole tiles.
    pub is_inference: bool,
    /// Present if its forward products take bf16 operands.
    pub bf16: Option<Bf16>,
}

impl RunView<'_> {
    pub fn rows(&self, rows: Rows) -> usize {
        self.record.rows[rows as usize] as usize
    }

    pub fn tiles(&self, rows: Rows) -> &[TilePlan] {
        let range = self.record.range(rows);
        &self.plan.tiles[rows as usize][range.start / TILE_ROWS..range.end.div_ceil(TILE_ROWS)]
    }

    pub fn sets(&self) -> &[SetPlan] {
        &self.plan.sets[self.record.range(Rows::Sets)]
    }

    /// Where one of its sets starts, counted from the run's first token.
    pub fn first_token(&self, set: &SetPlan) -> usize {
        (set.first_row - self.record.first_row[Rows::Tokens as usize]) as usize
    }

    /// The points at these places of a set. Place 0 is CLS, and has none.
    pub fn points_at(&self, set: &SetPlan, places: Range<usize>) -> &[Point] {
        &self.points[set.first_point as usize..][places.start.max(1) - 1..places.end - 1]
    }

    /// The run's rows of `var`, with the spare ones of its last tile unless the tensor is bound.
    ///
    /// # Safety
    /// No cell may be written by one task while another reads or writes it.
    #[inline]
    pub unsafe fn tensor(&self, var: Var) -> Block<'_> {
        let start = match self.places[var.id] {
            Place::Whole(start) => start + self.record.range(var.rows).start * var.cols,
            Place::Workspace(start) => self.workspace + start,
            Place::Bound(buffer) => {
                let rows = self.record.range(var.rows);
                let first = std::ptr::with_exposed_provenance::<Cell<f32>>(self.bound[buffer]);
                assert!(!first.is_null());
                // SAFETY: the program has checked that the buffer has the plan's rows.
                let cells = unsafe { std::slice::from_raw_parts(first, rows.end * var.cols) };
                return Block::new(&cells[rows.start * var.cols..], rows.len(), var.cols);
            }
            Place::Tile(_) => unreachable!("a tensor of one chain is reached through its tiles"),
        };
        let rows = self.rows(var.rows).next_multiple_of(TILE_ROWS);
        // SAFETY: the caller's promise covers this run, and no other has these cells.
        Block::new(unsafe { self.buffer.cells(start..start + rows * var.cols) }, rows, var.cols)
    }

    /// The gradient of `param`, with the zeros that follow it.
    ///
    /// # Safety
    /// As [`Self::tensor`].
    pub unsafe fn gradient(&self, param: Param) -> &[Cell<f32>] {
        let start = self.gradient + param.offset;
        // SAFETY: the caller's promise covers this run, and no other has these cells.
        unsafe { self.buffer.cells(start..start + param.padded_len()) }
    }

    /// Locks the run's weights for reading.
    pub fn weights(&self) -> Values<'_> {
        self.store.values(self.record.run as usize)
    }

    /// Calls `task` with each number below `count`, on any threads.
    pub fn spread(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if self.threads == 0 || count == 1 {
            (0..count).for_each(task);
        } else if rayon::current_thread_index().is_none() {
            self.spread_holding(count, task);
        } else {
            (0..count).into_par_iter().with_max_len(1).for_each(task);
        }
    }

    /// As [`Self::spread`], for tasks that do not spread. This thread takes part and starts no other job, so it
    /// may hold locks.
    pub fn spread_holding(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if self.threads <= 1 || count <= 1 {
            return (0..count).for_each(task);
        }
        let next = AtomicUsize::new(0);
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            numbers.take_while(|&number| number < count).for_each(task);
        };
        match self.team {
            Some(team) => team.run(&work),
            None => with_helpers(self.pool, self.threads.min(count) - 1, &work),
        }
    }

    /// Lends this thread's scratch memory to `task`, which must not spread.
    pub fn with_scratch(&self, task: impl FnOnce(Scratch)) {
        let ScratchPool { start, len, locks, .. } = self.scratch;
        let own = rayon::current_thread_index().unwrap_or(0) % locks.len();
        // A caller that works beside a pool shares its piece with one of the pool's threads.
        let free =
            (own..locks.len()).chain(0..own).find_map(|index| Some((index, locks[index].try_lock().ok()?)));
        let (index, _guard) = free.unwrap_or_else(|| (own, lock(&locks[own])));
        // SAFETY: the lock guards this piece.
        task(Scratch(unsafe { self.buffer.cells(start + index * len..start + (index + 1) * len) }));
    }

    /// Takes each tile through all the stages. With fewer tiles than threads, it cuts them if the stages allow.
    pub fn compute_chain(&self, chain: &Chain) {
        let tiles = self.tiles(chain.rows);
        let can_cut = self.is_inference && chain.rows == Rows::Tokens && !chain.pinned.contains(&true);
        let parts = if can_cut { (self.threads / tiles.len().max(1)).clamp(1, MOST_PARTS) } else { 1 };
        self.spread(tiles.len() * parts, &|index| {
            let whole = &tiles[index / parts];
            let [top, end] = [0, 1].map(|next| whole.rows * (index % parts + next) as u32 / parts as u32);
            if top == end {
                return;
            }
            let plan = &TilePlan { row_in_run: whole.row_in_run + top, rows: end - top, ..*whole };
            self.with_scratch(|mut scratch| {
                let tile_local = scratch.take(1, self.scratch.tile_len).cells();
                let weights = self.weights().multiplied_in(self.bf16, &mut scratch);
                let tile = Tile { run: self, plan, weights, scratch, tile_local };
                chain.stages.iter().for_each(|stage| stage.compute(&tile));
            });
        });
    }
}

/// The rows that a tile of tokens has of one set; at least one.
pub(crate) struct SetRows<'a> {
    /// The set's number in the run.
    pub index: usize,
    pub set: &'a SetPlan,
    /// Counted from the tile's first row.
    pub rows: Range<usize>,
    /// The same rows, counted from the set's first.
    pub places: Range<usize>,
}

/// The rows that one task takes through a chain.
pub(crate) struct Tile<'a> {
    pub run: &'a RunView<'a>,
    pub plan: &'a TilePlan,
    pub weights: Values<'a>,
    pub scratch: Scratch<'a>,
    /// The tensors that no other chain uses, which so never leave the cache.
    tile_local: &'a [Cell<f32>],
}

impl Tile<'_> {
    /// The number of live rows.
    pub fn rows(&self) -> usize {
        self.plan.rows as usize
    }

    /// Its live rows of a tensor whose rows are the chain's.
    pub fn of(&self, var: Var) -> Block<'_> {
        self.with_spare_rows(var).sub_rows(0..self.rows())
    }

    pub fn with_spare_rows(&self, var: Var) -> Block<'_> {
        if let Place::Tile(start) = self.run.places[var.id] {
            return Block::new(&self.tile_local[start..], TILE_ROWS, var.cols);
        }
        let first = self.plan.row_in_run as usize;
        // SAFETY: within a chain, these rows are this tile's alone.
        let all = unsafe { self.run.tensor(var) };
        all.sub_rows(first..all.rows().min(first + TILE_ROWS))
    }

    /// One row for each of its live [bands](crate::ops::Recording::bands).
    pub fn bands(&self, var: Var) -> Block<'_> {
        Block::new(self.with_spare_rows(var).cells(), self.rows().div_ceil(BAND_ROWS), var.cols * BAND_ROWS)
    }

    /// How a tile of tokens is divided among the sets.
    pub fn set_rows(&self) -> impl Iterator<Item = SetRows<'_>> {
        let top = self.plan.row_in_run as usize;
        let sets = self.sets().map(|(index, set)| (index, set, self.run.first_token(set)));
        sets.take_while(move |&(.., first)| first < top + self.rows()).filter_map(
            move |(index, set, first)| {
                let (start, end) = (first.max(top), (first + set.rows as usize).min(top + self.rows()));
                (start < end).then(|| SetRows {
                    index,
                    set,
                    rows: start - top..end - top,
                    places: start - first..end - first,
                })
            },
        )
    }

    /// The sets from the one that holds its first row on, each with its number in the run.
    pub fn sets(&self) -> impl Iterator<Item = (usize, &SetPlan)> {
        let first = self.plan.first_set as usize - self.run.record.range(Rows::Sets).start;
        (first..).zip(&self.run.sets()[first..])
    }

    /// For each live row of a tile of tokens: its set, and its place in that set.
    pub fn tokens(&self) -> impl Iterator<Item = (&SetPlan, usize)> {
        self.set_rows().flat_map(|share| share.places.map(move |place| (share.set, place)))
    }
}
