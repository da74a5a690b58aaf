//! A group's weights in host memory, with a transposed copy of each matrix for the forward product.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Progress, RunState, Storage};
use crate::ops::cpu::{Bf16, Block, Buffer, LANES, PANEL, Product, Scratch, pair_columns, pair_rows};
use crate::ops::plan::TILE_ROWS;
use crate::ops::{Affine, Param, Parameters};
use crate::{Device, Result};

/// How much of a product's depth is rounded to bf16 at a time.
const PAIRED_DEPTH: usize = 256;

/// The arrays of one run, each as long as its flat weights. Frozen weights have the first two, and for
/// bf16 products half of one more: the strips, with their rows in pairs.
#[derive(Clone, Copy)]
pub(crate) enum Array {
    Values,
    /// In the place of each [`LANES`] rows of a matrix, their transpose.
    Strips,
    FirstMoments,
    SecondMoments,
    Snapshot,
}

pub(crate) struct Store {
    parameters: Parameters,
    pub bf16: Option<Bf16>,
    run_len: usize,
    buffer: Buffer,
    /// Each lock also guards that run's arrays.
    runs: Vec<RwLock<Progress>>,
}

/// One run's weights, which nothing changes meanwhile. Its blocks must only be read.
pub(crate) struct Values<'a> {
    arrays: Arrays<'a>,
    /// With room for a tile's left operand.
    bf16: Option<(Bf16, Block<'a>)>,
    _guard: RwLockReadGuard<'a, Progress>,
}

/// One run's arrays, which nothing else uses meanwhile.
pub(crate) struct Exclusive<'a> {
    arrays: Arrays<'a>,
    pub progress: RwLockWriteGuard<'a, Progress>,
}

#[derive(Clone, Copy)]
pub(crate) struct Arrays<'a> {
    cells: &'a [Cell<f32>],
    len: usize,
    has_pairs: bool,
}

impl<'a> Arrays<'a> {
    pub fn get(self, array: Array) -> &'a [Cell<f32>] {
        &self.cells[array as usize * self.len..][..self.len]
    }

    fn matrix(self, param: Param) -> Block<'a> {
        Block::new(&self.get(Array::Values)[param.range()], param.rows, param.cols)
    }

    fn strips(self, param: Param) -> Block<'a> {
        Block::new(&self.get(Array::Strips)[param.range()], param.rows / LANES * param.cols, LANES)
    }

    fn pairs(self, param: Param) -> Block<'a> {
        Block::new(&self.cells[2 * self.len + param.offset / 2..], param.rows / LANES * param.cols / 2, LANES)
    }

    /// Lets `change` work on the ranges of the flat weights that make up `param` and its gap, if they start
    /// in `share`, and refreshes each one's strips while it is in cache.
    pub fn update(self, param: Param, share: &Range<usize>, mut change: impl FnMut(Range<usize>)) {
        let len = if param.packed { PANEL * param.cols } else { param.padded_len() };
        let starts = (param.offset..param.range().end).step_by(len).enumerate();
        for (panel, start) in starts.filter(|(_, start)| share.contains(start)) {
            change(start..start + len);
            if !param.packed {
                continue;
            }
            let part = |block: Block<'a>, index: usize, rows: usize| {
                block.sub_rows(index * rows..(index + 1) * rows)
            };
            for strip in panel * PANEL / LANES..(panel + 1) * PANEL / LANES {
                let transposed = part(self.strips(param), strip, param.cols);
                transposed.set_transpose(part(self.matrix(param), strip, LANES));
                if self.has_pairs {
                    pair_rows(part(self.pairs(param), strip, param.cols / 2), transposed);
                }
            }
        }
    }
}

impl<'a> Values<'a> {
    /// What [`Self::multiplied_in`] takes for bf16.
    pub const SCRATCH_LEN: usize = TILE_ROWS * PAIRED_DEPTH / 2;

    /// Makes [`Self::project`] take bf16 operands, if `bf16` is the store's own.
    pub fn multiplied_in<'s: 'a>(self, bf16: Option<Bf16>, scratch: &mut Scratch<'s>) -> Self {
        Self { bf16: bf16.map(|bf16| (bf16, scratch.take(TILE_ROWS, PAIRED_DEPTH / 2))), ..self }
    }

    pub fn of(&self, param: Param) -> Block<'_> {
        self.arrays.matrix(param)
    }

    /// The values of `param`, with the gap that follows them.
    pub fn padded(&self, param: Param) -> &[Cell<f32>] {
        &self.arrays.get(Array::Values)[param.offset..][..param.padded_len()]
    }

    /// One vector of columns of `weightᵀ`, from a multiple of [`LANES`] on.
    pub fn transposed(&self, weight: Param, first: usize) -> Block<'_> {
        let top = first / LANES * weight.cols;
        self.arrays.strips(weight).sub_rows(top..top + weight.cols)
    }

    /// `y = x weightᵀ + addend + residual`, for the rows of one tile. Either of the last two may be `y`.
    pub fn project(&self, y: Block, x: Block, weight: Param, addend: Block, residual: Option<Block>) {
        let mut addends = [Some(addend), residual];
        let Some((bf16, room)) = self.bf16 else {
            return Product::of_strips(y, x, self.arrays.strips(weight), 0).plus(addends).compute_in(None);
        };
        for first in (0..x.cols()).step_by(PAIRED_DEPTH) {
            let x = pair_columns(room, x.sub_cols(first..x.cols().min(first + PAIRED_DEPTH)));
            Product::of_strips(y, x, self.arrays.pairs(weight), first / 2)
                .plus(addends)
                .compute_in(Some(bf16));
            addends = [Some(y), None];
        }
    }

    /// `y = x weightᵀ + bias + residual`.
    pub fn affine(&self, y: Block, x: Block, affine: Affine, residual: Option<Block>) {
        self.project(y, x, affine.weight, self.of(affine.bias).repeated(y.rows()), residual);
    }
}

impl Exclusive<'_> {
    fn array(&self, array: Array) -> &[Cell<f32>] {
        self.arrays.get(array)
    }

    /// The moments, then the snapshot.
    fn training_arrays(&self) -> &[Cell<f32>] {
        &self.arrays.cells[Array::FirstMoments as usize * self.arrays.len..]
    }
}

impl Store {
    /// The memory of one run.
    pub fn bytes(device: &Device, parameters: &Parameters, trainable: bool) -> usize {
        Buffer::bytes(Self::run_len(device, parameters, trainable))
    }

    fn run_len(device: &Device, parameters: &Parameters, trainable: bool) -> usize {
        let last = if trainable { Array::Snapshot } else { Array::Strips };
        let pairs = if !trainable && device.bf16().is_some() { parameters.len() / 2 } else { 0 };
        parameters.len().saturating_mul(last as usize + 1).saturating_add(pairs)
    }

    pub fn new(device: &Device, parameters: &Parameters, runs: usize, trainable: bool) -> Result<Self> {
        let (run_len, bf16) =
            (Self::run_len(device, parameters, trainable), device.bf16().filter(|_| !trainable));
        let buffer = Buffer::new(device, run_len.saturating_mul(runs))?;
        let runs = (0..runs).map(|_| RwLock::default()).collect();
        Ok(Self { parameters: parameters.clone(), bf16, run_len, buffer, runs })
    }

    pub fn values(&self, run: usize) -> Values<'_> {
        let _guard = self.runs[run].read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock keeps writers out, and the holders of `Values` only read.
        Values { arrays: unsafe { self.arrays(run) }, bf16: None, _guard }
    }

    pub fn exclusive(&self, run: usize) -> Exclusive<'_> {
        let progress = self.runs[run].write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock keeps all others out.
        Exclusive { arrays: unsafe { self.arrays(run) }, progress }
    }

    /// # Safety
    /// The run's lock must be held while they are used, and held for writing if they are written.
    pub unsafe fn arrays(&self, run: usize) -> Arrays<'_> {
        // SAFETY: the lock rules out races.
        let cells = unsafe { self.buffer.cells(run * self.run_len..(run + 1) * self.run_len) };
        Arrays { cells, len: self.parameters.len(), has_pairs: self.bf16.is_some() }
    }

    /// Lets `change` write any of a run's flat weights.
    pub fn change(&self, run: usize, change: impl FnOnce(&[Cell<f32>])) {
        let run = self.exclusive(run);
        change(run.array(Array::Values));
        self.parameters.all().iter().for_each(|&param| run.arrays.update(param, &param.range(), |_| ()));
    }

    fn replace(&self, run: &Exclusive, source: impl Fn(usize) -> f32) {
        let values = run.array(Array::Values);
        for &param in self.parameters.all() {
            run.arrays.update(param, &param.range(), |range| {
                range.for_each(|index| values[index].set(source(index)))
            });
        }
    }
}

impl Storage for Store {
    fn write(&self, run: usize, values: &[f32]) -> Result<()> {
        self.replace(&self.exclusive(run), |index| values[index]);
        Ok(())
    }

    fn write_at(&self, run: usize, offset: usize, values: &[f32]) -> Result<()> {
        let run = self.exclusive(run);
        run.array(Array::Values)[offset..].iter().zip(values).for_each(|(cell, &value)| cell.set(value));
        Ok(())
    }

    fn read(&self, run: usize, values: &mut [f32]) -> Result<()> {
        let run = self.values(run);
        values.iter_mut().zip(run.arrays.get(Array::Values)).for_each(|(value, cell)| *value = cell.get());
        Ok(())
    }

    fn snapshot(&self, run: usize) -> Result<()> {
        let run = self.exclusive(run);
        let pairs = run.array(Array::Snapshot).iter().zip(run.array(Array::Values));
        pairs.for_each(|(copy, value)| copy.set(value.get()));
        Ok(())
    }

    fn restore(&self, run: usize) -> Result<()> {
        let run = self.exclusive(run);
        let snapshot = run.array(Array::Snapshot);
        self.replace(&run, |index| snapshot[index].get());
        Ok(())
    }

    fn read_training(&self, run: usize, state: &mut RunState) -> Result<()> {
        let run = self.exclusive(run);
        let values = state.moments.iter_mut().chain(&mut state.snapshot);
        values.zip(run.training_arrays()).for_each(|(value, cell)| *value = cell.get());
        state.progress = *run.progress;
        Ok(())
    }

    fn write_training(&self, run: usize, state: &RunState) -> Result<()> {
        let mut run = self.exclusive(run);
        let values = state.moments.iter().chain(&state.snapshot);
        values.zip(run.training_arrays()).for_each(|(&value, cell)| cell.set(value));
        *run.progress = state.progress;
        Ok(())
    }

    fn take_progress(&self, progress: &mut [Progress]) -> Result<()> {
        for (run, progress) in progress.iter_mut().enumerate() {
            *progress = std::mem::take(&mut self.exclusive(run).progress);
        }
        Ok(())
    }
}
