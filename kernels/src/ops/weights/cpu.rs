//! A group's weights in host memory, with a transposed copy of each matrix for the forward product.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Progress, RunState, Storage};
use crate::ops::cpu::{Block, Buffer, LANES, PANEL, multiply_panels};
use crate::ops::{Affine, Param, Parameters};
use crate::{Device, Result};

/// The arrays of one run, each as long as its flat weights. Frozen weights have the first two.
#[derive(Clone, Copy)]
pub(crate) enum Array {
    Values,
    /// In the place of each [`PANEL`] rows of a matrix, their transpose.
    Panels,
    FirstMoments,
    SecondMoments,
    Snapshot,
}

pub(crate) struct Store {
    parameters: Parameters,
    run_len: usize,
    buffer: Buffer,
    /// Each lock also guards that run's arrays.
    runs: Vec<RwLock<Progress>>,
}

/// One run's weights, which nothing changes meanwhile. Its blocks must only be read.
pub(crate) struct Values<'a> {
    arrays: Arrays<'a>,
    _guard: RwLockReadGuard<'a, Progress>,
}

/// One run's arrays, which nothing else uses meanwhile.
pub(crate) struct Exclusive<'a> {
    arrays: Arrays<'a>,
    pub progress: RwLockWriteGuard<'a, Progress>,
}

#[derive(Clone, Copy)]
struct Arrays<'a> {
    cells: &'a [Cell<f32>],
    len: usize,
}

impl<'a> Arrays<'a> {
    fn get(self, array: Array) -> &'a [Cell<f32>] {
        &self.cells[array as usize * self.len..][..self.len]
    }

    fn matrix(self, param: Param) -> Block<'a> {
        Block::new(&self.get(Array::Values)[param.range()], param.rows, param.cols)
    }

    fn panels(self, param: Param) -> Block<'a> {
        Block::new(&self.get(Array::Panels)[param.range()], param.rows / PANEL * param.cols, PANEL)
    }
}

impl Values<'_> {
    pub fn of(&self, param: Param) -> Block<'_> {
        self.arrays.matrix(param)
    }

    /// The values of `param`, with the gap that follows them.
    pub fn padded(&self, param: Param) -> &[Cell<f32>] {
        &self.arrays.get(Array::Values)[param.offset..][..param.padded_len()]
    }

    /// One vector of columns of `weightᵀ`, from a multiple of [`LANES`] on.
    pub fn transposed(&self, weight: Param, first: usize) -> Block<'_> {
        let (top, left) = (first / PANEL * weight.cols, first % PANEL);
        self.arrays.panels(weight).sub_rows(top..top + weight.cols).sub_cols(left..left + LANES)
    }

    /// `y = x weightᵀ + addend`.
    pub fn project(&self, y: Block, x: Block, weight: Param, addend: Block) {
        multiply_panels(y, x, self.arrays.panels(weight), Some(addend));
    }

    /// `y = x weightᵀ + bias`.
    pub fn affine(&self, y: Block, x: Block, affine: Affine) {
        self.project(y, x, affine.weight, self.of(affine.bias).repeated(y.rows()));
    }
}

impl Exclusive<'_> {
    pub fn array(&self, array: Array) -> &[Cell<f32>] {
        self.arrays.get(array)
    }

    /// The moments, then the snapshot.
    fn training_arrays(&self) -> &[Cell<f32>] {
        &self.arrays.cells[Array::FirstMoments as usize * self.arrays.len..]
    }

    /// Lets `change` work on ranges of the flat weights that make up `param` and its gap, and
    /// refreshes each one's panel while it is in cache.
    pub fn update(&self, param: Param, mut change: impl FnMut(Range<usize>)) {
        if !param.packed {
            return change(param.offset..param.offset + param.padded_len());
        }
        let (matrix, panels, len) =
            (self.arrays.matrix(param), self.arrays.panels(param), PANEL * param.cols);
        for panel in 0..param.rows / PANEL {
            change(param.offset + panel * len..param.offset + (panel + 1) * len);
            let rows = matrix.sub_rows(panel * PANEL..(panel + 1) * PANEL);
            panels.sub_rows(panel * param.cols..(panel + 1) * param.cols).set_transpose(rows);
        }
    }
}

impl Store {
    /// The memory of one run.
    pub fn bytes(parameters: &Parameters, trainable: bool) -> usize {
        Buffer::bytes(Self::run_len(parameters, trainable))
    }

    fn run_len(parameters: &Parameters, trainable: bool) -> usize {
        let last = if trainable { Array::Snapshot } else { Array::Panels };
        parameters.len().saturating_mul(last as usize + 1)
    }

    pub fn new(device: &Device, parameters: &Parameters, runs: usize, trainable: bool) -> Result<Self> {
        let run_len = Self::run_len(parameters, trainable);
        let buffer = Buffer::new(device, run_len.saturating_mul(runs))?;
        let runs = (0..runs).map(|_| RwLock::default()).collect();
        Ok(Self { parameters: parameters.clone(), run_len, buffer, runs })
    }

    pub fn values(&self, run: usize) -> Values<'_> {
        let _guard = self.runs[run].read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock keeps writers out, and the holders of `Values` only read.
        Values { arrays: unsafe { self.arrays(run) }, _guard }
    }

    pub fn exclusive(&self, run: usize) -> Exclusive<'_> {
        let progress = self.runs[run].write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock keeps all others out.
        Exclusive { arrays: unsafe { self.arrays(run) }, progress }
    }

    /// # Safety
    /// The run's lock must be held while they are used, and held for writing if they are written.
    unsafe fn arrays(&self, run: usize) -> Arrays<'_> {
        // SAFETY: the lock rules out races.
        let cells = unsafe { self.buffer.cells(run * self.run_len..(run + 1) * self.run_len) };
        Arrays { cells, len: self.parameters.len() }
    }

    /// Lets `change` write any of a run's flat weights.
    pub fn change(&self, run: usize, change: impl FnOnce(&[Cell<f32>])) {
        let run = self.exclusive(run);
        change(run.array(Array::Values));
        self.parameters.all().iter().for_each(|&param| run.update(param, |_| ()));
    }

    fn replace(&self, run: &Exclusive, source: impl Fn(usize) -> f32) {
        let values = run.array(Array::Values);
        for &param in self.parameters.all() {
            run.update(param, |range| range.for_each(|index| values[index].set(source(index))));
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
