//! The weights of a group of runs on a device, and what training keeps beside them.

pub(crate) mod cpu;
pub(crate) mod cuda;

use std::sync::Arc;

use super::{Param, Parameters};
use crate::{Device, Error, Result};

/// A grid's second dimension counts the runs.
pub const MAX_RUNS: usize = 65_535;

/// What a run's optimiser steps have met since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Progress {
    pub(crate) loss_sum: f32,
    pub(crate) steps: u32,
    pub(crate) diverged: u32,
}

impl Progress {
    /// The mean of the steps' losses, if there was a step and the run did not diverge.
    pub fn mean_loss(&self) -> Option<f32> {
        (self.steps > 0 && !self.diverged()).then(|| self.loss_sum / self.steps as f32)
    }

    /// Whether a loss or a gradient was not finite.
    pub fn diverged(&self) -> bool {
        self.diverged != 0
    }
}

/// All that a device holds of a run in training. Its later steps depend on nothing else there.
///
/// ```
/// use ppe_kernels::ops::{Parameters, Weights};
/// use ppe_kernels::Device;
///
/// let mut parameters = Parameters::new();
/// parameters.matrix(32, 32)?;
/// let weights = Weights::trainable(&Device::cpu(), &parameters, 2)?;
/// weights.write(0, &[0.5; 1024])?;
/// weights.set_state(1, &weights.state(0)?)?;
/// assert_eq!(weights.state(1)?.weights, [0.5; 1024]);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct RunState {
    /// The flat weights.
    pub weights: Vec<f32>,
    /// Adam's first moments, then its second.
    pub moments: Vec<f32>,
    /// The last [`Weights::snapshot`].
    pub snapshot: Vec<f32>,
    /// What [`Weights::take_progress`] would return.
    pub progress: Progress,
}

impl RunState {
    fn zeros(len: usize) -> Self {
        let [weights, moments, snapshot] = [len, 2 * len, len].map(|len| vec![0.0; len]);
        Self { weights, moments, snapshot, progress: Progress::default() }
    }

    fn lengths(&self) -> [usize; 3] {
        [self.weights.len(), self.moments.len(), self.snapshot.len()]
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.lengths().iter().sum::<usize>() * size_of::<f32>()
    }

    /// The memory that the state of a run with these parameters takes.
    pub fn bytes_for(parameters: &Parameters) -> usize {
        4 * parameters.len() * size_of::<f32>()
    }
}

/// One flat vector of f32 weights for each run of a group, zeros at first. Clones share them.
///
/// ```
/// use ppe_kernels::ops::{Parameters, RunState, Weights};
/// use ppe_kernels::Device;
///
/// let mut parameters = Parameters::new();
/// parameters.matrix(32, 32)?;
/// let weights = Weights::trainable(&Device::cpu(), &parameters, 2)?;
/// weights.write(0, &[0.5; 1024])?;
/// weights.snapshot(0)?;
/// weights.set_state(0, &RunState { weights: vec![9.0; 1024], ..weights.state(0)? })?;
/// weights.restore(0)?;
/// assert_eq!(weights.read(0)?, [0.5; 1024]);
/// assert_eq!(weights.take_progress()?.len(), weights.runs());
///
/// let device = weights.device();
/// println!("a run takes {} bytes", Weights::trainable_bytes(device, &parameters));
/// assert!(Weights::frozen(device, &parameters, 1)?.snapshot(0).is_err());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct Weights {
    pub(crate) device: Device,
    pub(crate) parameters: Parameters,
    pub(crate) runs: usize,
    pub(crate) trainable: bool,
    pub(crate) store: Store,
}

#[derive(Clone)]
pub(crate) enum Store {
    Cpu(Arc<cpu::Store>),
    Cuda(Arc<cuda::Store>),
}

/// What each device's store does. Runs and lengths have been checked.
pub(crate) trait Storage {
    fn write(&self, run: usize, values: &[f32]) -> Result<()>;
    /// Only for values that have no packed copy.
    fn write_at(&self, run: usize, offset: usize, values: &[f32]) -> Result<()>;
    fn read(&self, run: usize, values: &mut [f32]) -> Result<()>;
    fn snapshot(&self, run: usize) -> Result<()>;
    fn restore(&self, run: usize) -> Result<()>;
    fn take_progress(&self, progress: &mut [Progress]) -> Result<()>;
    /// These two leave the weights themselves to `read` and `write`.
    fn read_training(&self, run: usize, state: &mut RunState) -> Result<()>;
    fn write_training(&self, run: usize, state: &RunState) -> Result<()>;
}

impl Weights {
    /// Weights that programs only read.
    pub fn frozen(device: &Device, parameters: &Parameters, runs: usize) -> Result<Self> {
        Self::new(device, parameters, runs, false)
    }

    /// Weights with Adam's moments, and room for one snapshot of each run.
    pub fn trainable(device: &Device, parameters: &Parameters, runs: usize) -> Result<Self> {
        Self::new(device, parameters, runs, true)
    }

    /// The memory that [`Self::trainable`] takes for each run.
    pub fn trainable_bytes(device: &Device, parameters: &Parameters) -> usize {
        Self::bytes(device, parameters, true)
    }

    /// The memory that [`Self::frozen`] takes for each run.
    pub fn frozen_bytes(device: &Device, parameters: &Parameters) -> usize {
        Self::bytes(device, parameters, false)
    }

    fn bytes(device: &Device, parameters: &Parameters, trainable: bool) -> usize {
        if device.is_cuda() {
            cuda::Store::bytes(parameters, trainable)
        } else {
            cpu::Store::bytes(device, parameters, trainable)
        }
    }

    fn new(device: &Device, parameters: &Parameters, runs: usize, trainable: bool) -> Result<Self> {
        if !(1..=MAX_RUNS).contains(&runs) {
            return Err(Error::input(format!("a group has {runs} runs; it must have from 1 to {MAX_RUNS}")));
        }
        let store = match device.gpu() {
            Some(gpu) => Store::Cuda(Arc::new(cuda::Store::new(device, gpu, parameters, runs, trainable)?)),
            None => Store::Cpu(Arc::new(cpu::Store::new(device, parameters, runs, trainable)?)),
        };
        Ok(Self { device: device.clone(), parameters: parameters.clone(), runs, trainable, store })
    }

    /// The device that holds them.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of runs in the group.
    pub fn runs(&self) -> usize {
        self.runs
    }

    /// Replaces a run's flat weights.
    pub fn write(&self, run: usize, values: &[f32]) -> Result<()> {
        if values.len() != self.parameters.len() {
            let wanted = self.parameters.len();
            return Err(Error::input(format!(
                "{} weights were given for parameters of length {wanted}",
                values.len()
            )));
        }
        self.storage(run, false)?.write(run, values)
    }

    /// Replaces one [table](Parameters::table) of a run, and moves none of its other weights.
    pub fn write_table(&self, run: usize, table: Param, values: &[f32]) -> Result<()> {
        if table.packed || !self.parameters.all().contains(&table) || values.len() != table.range().len() {
            return Err(Error::input(format!(
                "{} values do not fill a table of these weights",
                values.len()
            )));
        }
        self.storage(run, false)?.write_at(run, table.offset, values)
    }

    /// A run's flat weights, after all queued steps.
    pub fn read(&self, run: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.parameters.len()];
        self.storage(run, false)?.read(run, &mut values)?;
        Ok(values)
    }

    /// Keeps a copy of a run's weights on the device, in place of the last one.
    pub fn snapshot(&self, run: usize) -> Result<()> {
        self.storage(run, true)?.snapshot(run)
    }

    /// Puts a run's weights back to its snapshot, which is zeros if none was taken.
    pub fn restore(&self, run: usize) -> Result<()> {
        self.storage(run, true)?.restore(run)
    }

    /// Waits for the queued steps, and returns and clears each run's progress.
    pub fn take_progress(&self) -> Result<Vec<Progress>> {
        let mut progress = vec![Progress::default(); self.runs];
        self.storage(0, true)?.take_progress(&mut progress)?;
        Ok(progress)
    }

    /// A run's whole state, after all queued steps. Nothing on the device changes.
    pub fn state(&self, run: usize) -> Result<RunState> {
        let (storage, mut state) = (self.storage(run, true)?, RunState::zeros(self.parameters.len()));
        storage.read(run, &mut state.weights)?;
        storage.read_training(run, &mut state).map(|()| state)
    }

    /// Replaces a run's whole state, which may come from any run of any group with these parameters.
    pub fn set_state(&self, run: usize, state: &RunState) -> Result<()> {
        let (storage, given, len) = (self.storage(run, true)?, state.lengths(), self.parameters.len());
        if given != [len, 2 * len, len] {
            return Err(Error::input(format!(
                "a state of lengths {given:?} was given for parameters of length {len}"
            )));
        }
        storage.write(run, &state.weights)?;
        storage.write_training(run, state)
    }

    /// Whether both are clones of one.
    pub(crate) fn are(&self, other: &Self) -> bool {
        match (&self.store, &other.store) {
            (Store::Cpu(own), Store::Cpu(other)) => Arc::ptr_eq(own, other),
            (Store::Cuda(own), Store::Cuda(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    pub(crate) fn expect_run(&self, run: usize) -> Result<()> {
        if run < self.runs {
            return Ok(());
        }
        Err(Error::input(format!("there is no run {run} in a group of {}", self.runs)))
    }

    pub(crate) fn expect_trainable(&self) -> Result<()> {
        if self.trainable {
            return Ok(());
        }
        Err(Error::input("these weights are frozen").help("make them with Weights::trainable"))
    }

    fn storage(&self, run: usize, for_training: bool) -> Result<&dyn Storage> {
        self.expect_run(run)?;
        if for_training {
            self.expect_trainable()?;
        }
        Ok(match &self.store {
            Store::Cpu(store) => store.as_ref(),
            Store::Cuda(store) => store.as_ref(),
        })
    }
}
