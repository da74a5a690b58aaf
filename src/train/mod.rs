//! Training: one model, or any number of runs in groups that share each kernel launch.
//!
//! ```
//! use ppe::{Config, Device, Diagrams, Trainer};
//!
//! let lifetime = |row: u32| if row % 2 == 0 { 0.2 } else { 0.9 };
//! let data = Diagrams::from_diagrams((0..20).map(|row| [(0, 0.0, lifetime(row))]))?
//!     .with_labels((0..20).map(|row| if row % 2 == 0 { "short" } else { "long" }))?;
//! let config: Config = "width = 32\nlayers = 1\nepochs = 20".parse()?;
//! let model = Trainer::new(Device::cpu()).fit(&data, &config)?.model;
//! assert_eq!(model.predict(&Diagrams::single([(0, 0.0, 0.9)])?)?.class(0), "long");
//! # Ok::<(), ppe::Error>(())
//! ```

mod backbone;
mod calibration;
mod checkpoint;
mod compatible;
mod ensemble;
mod executor;
mod fit;
mod group;
mod leaks;
mod learner;
mod memory;
mod objective;
mod pending;
mod progress;
mod run;
mod scheduler;
mod shard;
mod split;
mod start;
mod starting_model;
#[cfg(feature = "cli")]
mod status_line;
mod strata;
mod warnings;
mod worker;

use std::ops::ControlFlow;

#[doc(hidden)]
pub use backbone::fresh_backbone;
pub(crate) use checkpoint::Job;
use checkpoint::kind_of;
pub use checkpoint::{Checkpoints, Notice};
pub(crate) use ensemble::{Combined, Ensemble};
pub use executor::Executor;
pub use fit::Fitted;
pub(crate) use leaks::{check_covariates, duplicate_warnings, group_warning};
pub(crate) use memory::{largest_fitting, worthwhile_runs};
pub use progress::Status;
use progress::StatusObserver;
pub use run::{Epoch, Outcome, Run};
pub(crate) use scheduler::{Scheduler, to_the_end};
pub(crate) use shard::Need;
pub use shard::Shard;
pub use split::Split;
pub(crate) use strata::Strata;
pub(crate) use warnings::data_warnings;

pub use crate::config::{Config, Recipe, Settings, Ties};
pub(crate) use crate::task::mean;
use crate::{Device, Diagrams, Error, ErrorKind, Result};

/// Where training runs, and who hears of its progress.
///
/// ```
/// use ppe::train::{Checkpoints, Run};
/// use ppe::{Config, Device, Diagrams, Trainer};
///
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path();
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let config: Config = "width = 32\nepochs = 3\nmembers = 1".parse()?;
/// let mut trainer = Trainer::on_devices(vec![Device::cpu()])?
///     .with_checkpoints(Checkpoints::under(folder))
///     .on_progress(|status| {
///         println!("epoch {}", status.epoch);
///         std::ops::ControlFlow::Continue(())
///     });
/// let fitted = trainer.fit(&data, &config)?;
///
/// let runs = [1, 2].map(|seed| Run::new(fitted.settings, fitted.split.clone(), seed));
/// assert_eq!(trainer.train(&data, &runs)?, Trainer::new(Device::cpu()).train(&data, &runs)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Trainer<'a> {
    /// At least one, all of one kind.
    devices: Vec<Device>,
    checkpoints: Option<Checkpoints>,
    executor: Option<Box<dyn Executor + 'a>>,
    observer: Box<StatusObserver<'a>>,
}

impl<'a> Trainer<'a> {
    /// Trains on `device`, within its memory limit, and tells no one.
    pub fn new(device: Device) -> Self {
        Self {
            devices: vec![device],
            checkpoints: None,
            executor: None,
            observer: Box::new(|_| ControlFlow::Continue(())),
        }
    }

    /// Spreads the groups over `devices`, each within its own memory limit. They must be of one
    /// kind, so that no result depends on which of them was free. Models are put on the first.
    pub fn on_devices(devices: Vec<Device>) -> Result<Self> {
        let first = devices.first().ok_or_else(|| Error::input("there is no device to train on"))?;
        if let Some(other) = devices.iter().find(|other| kind_of(other) != kind_of(first)) {
            return Err(Error::input(format!("{first} and {other} would not give the same results"))
                .help("use GPUs of one compute capability"));
        }
        let alone = Self::new(first.clone());
        Ok(Self { devices, ..alone })
    }

    /// Saves the runs as they go and when training is cancelled, and goes on from what is saved.
    /// That changes no bit of any outcome.
    #[must_use]
    pub fn with_checkpoints(self, checkpoints: Checkpoints) -> Self {
        Self { checkpoints: Some(checkpoints), ..self }
    }

    /// Sends the runs, in whole groups, to the workers of `executor`. If their devices are of this
    /// trainer's kind, that changes no bit of any outcome. They must all be of one kind.
    #[must_use]
    pub fn with_executor(self, executor: impl Executor + 'a) -> Self {
        Self { executor: Some(Box::new(executor)), ..self }
    }

    /// Calls `observer` after each step, which on a GPU is up to 10,000 times a second. If it
    /// breaks, training ends with an error of kind [`ErrorKind::Cancelled`].
    #[must_use]
    pub fn on_progress(self, observer: impl FnMut(&Status) -> ControlFlow<()> + 'a) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// How many runs have come from its checkpoints so far.
    pub(crate) fn resumed_runs(&self) -> usize {
        self.checkpoints.as_ref().map_or(0, Checkpoints::resumed_runs)
    }

    /// Trains `runs` on `data`, and returns their outcomes in the same order.
    ///
    /// Runs of one shape train together, as many at a time as fit in memory. How they are grouped
    /// changes no bit of any outcome. A run that diverges stops alone, and equal runs train once.
    pub fn train(&mut self, data: &Diagrams, runs: &[Run]) -> Result<Vec<Outcome>> {
        self.or_on_cpu(|trainer| {
            Scheduler::new(trainer, Job { data, runs, purpose: &[] }, None)?.finish(runs)
        })
    }

    /// Does `job`, and starts it afresh if `auto` goes over to the CPU, so that no result mixes the two.
    pub(crate) fn or_on_cpu<T>(&mut self, mut job: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        match &self.devices[..] {
            [only] => only.clone().or_on_cpu(|| job(self)),
            _ => job(self),
        }
    }
}

/// The host's free memory, within the limit of `device` if that is the CPU.
fn host_memory(device: &Device) -> Result<usize> {
    if device.is_cuda() { Device::cpu().available_memory() } else { device.available_memory() }
}

/// The error for a training in which no run has weights to keep.
pub(crate) fn all_diverged(settings: &Settings) -> Error {
    Error::new(
        ErrorKind::Diverged,
        "training diverged in its first epoch: a loss or an output was not finite",
    )
    .help(format!("lower the learning rate, which is {:e}", settings.rate))
}
