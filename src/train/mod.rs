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

mod config;
mod family;
mod fit;
mod group;
mod learner;
mod objective;
mod progress;
mod run;
mod seed;
mod settings;
mod split;
mod strata;
mod warnings;

use std::ops::ControlFlow;

pub use config::{Config, Recipe};
use family::Family;
pub use fit::Fitted;
use group::Group;
pub use progress::Status;
use progress::{Clock, Observer};
pub use run::{Epoch, Outcome, Run};
pub(crate) use seed::Seed;
pub use settings::{Settings, Ties};
pub use split::Split;
pub(crate) use strata::Strata;
pub(crate) use warnings::data_warnings;

pub(crate) use crate::task::mean;
use crate::{Device, Diagrams, Error, ErrorKind, Result};

/// Where training runs, and who hears of its progress.
pub struct Trainer<'a> {
    device: Device,
    observer: Box<Observer<'a>>,
}

impl<'a> Trainer<'a> {
    /// Trains on `device`, within its memory limit, and tells no one.
    pub fn new(device: Device) -> Self {
        Self { device, observer: Box::new(|_| ControlFlow::Continue(())) }
    }

    /// Calls `observer` after each step, which on a GPU is up to 10,000 times a second. If it
    /// breaks, training ends with an error of kind [`ErrorKind::Cancelled`].
    #[must_use]
    pub fn on_progress(self, observer: impl FnMut(&Status) -> ControlFlow<()> + 'a) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Trains `runs` on `data`, and returns their outcomes in the same order.
    ///
    /// Runs of one shape train together, as many at a time as fit in memory. How they are grouped
    /// changes no bit of any outcome. A run that diverges stops alone.
    pub fn train(&mut self, data: &Diagrams, runs: &[Run]) -> Result<Vec<Outcome>> {
        runs.iter().try_for_each(|run| run.settings.check().and_then(|()| run.split.check(data)))?;
        let mut clock = Clock::new(&mut *self.observer, runs);
        let mut waiting: Vec<_> = runs.iter().enumerate().collect();
        let mut outcomes = Vec::new();
        while let Some(&(_, first)) = waiting.first() {
            let (places, related): (Vec<_>, Vec<_>) =
                waiting.extract_if(.., |(_, run)| family::related(first, run)).unzip();
            let family = Family::new(data, &related, &self.device)?;
            let (mut done, mut limit) = (0, usize::MAX);
            while done < related.len() {
                let end = done + family.group_size(&family.jobs[done..], limit)?;
                let later = related[end..].iter().chain(waiting.iter().map(|(_, run)| run));
                clock.begin_group(end - done, later.map(|run| learner::remaining(run, 0, None)).sum());
                let group = Group::new(&family, &family.jobs[done..end]);
                match group.and_then(|group| group.train(&mut clock)) {
                    Ok(finished) => {
                        outcomes.extend(places[done..end].iter().copied().zip(finished));
                        done = end;
                    }
                    // Another process may have taken the memory since it was measured.
                    Err(error) if error.kind() == ErrorKind::OutOfMemory && end - done > 1 => {
                        limit = (end - done) / 2;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        outcomes.sort_by_key(|&(place, _)| place);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }
}

/// The error for a training in which no run has weights to keep.
pub(crate) fn all_diverged(settings: &Settings) -> Error {
    Error::new(
        ErrorKind::Diverged,
        "training diverged in its first epoch: a loss or an output was not finite",
    )
    .help(format!("lower the learning rate, which is {:e}", settings.rate))
}
