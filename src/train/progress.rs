//! How far a training has got, and how long it may still take.

use std::iter::Sum;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::Run;
use crate::task::Metric;
use crate::{Error, ErrorKind, Result};

/// The speed is not estimated from less than this.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// What a [`Trainer`](super::Trainer) tells its callback after each step.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The number of runs in all.
    pub runs: usize,
    /// How many of them have stopped.
    pub finished_runs: usize,
    /// How many are in the group that is training. The others have stopped or wait.
    pub group_runs: usize,
    /// The group's epoch, counting from 1.
    pub epoch: usize,
    /// The mean over the group of each run's best validation score so far.
    pub validation_score: Option<f64>,
    /// What the first run's scores measure.
    pub metric: Metric,
    /// The share of the work that is done, if no further run stops early.
    pub fraction: f64,
    /// The time left if no further run stops early. Absent for the first seconds.
    pub time_left: Option<Duration>,
    /// The time left if every run stops as soon as it may.
    pub least_time_left: Option<Duration>,
}

pub(super) type Observer<'a> = dyn FnMut(&Status) -> ControlFlow<()> + 'a;

/// Unfinished runs, and the bounds on the diagrams that they will still train on.
#[derive(Clone, Copy, Default)]
pub(super) struct Remaining {
    pub runs: usize,
    pub least: f64,
    pub most: f64,
}

impl Sum for Remaining {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            runs: sum.runs + part.runs,
            least: sum.least + part.least,
            most: sum.most + part.most,
        })
    }
}

pub(super) struct Clock<'a, 'b> {
    observer: &'a mut Observer<'b>,
    status: Status,
    /// When the first step began, so that compiling does not count.
    start: Option<Instant>,
    done: f64,
    /// Of the runs outside the group.
    waiting: Remaining,
    remaining: Remaining,
}

impl<'a, 'b> Clock<'a, 'b> {
    pub fn new(observer: &'a mut Observer<'b>, runs: &[Run]) -> Self {
        let metric = runs.first().map(|run| run.settings.metric).unwrap_or_default();
        let (status, nothing) =
            (Status { runs: runs.len(), metric, ..Status::default() }, Remaining::default());
        Self { observer, status, start: None, done: 0.0, waiting: nothing, remaining: nothing }
    }

    pub fn begin_group(&mut self, runs: usize, waiting: Remaining) {
        (self.status.group_runs, self.waiting) = (runs, waiting);
    }

    pub fn begin_epoch(&mut self, epoch: usize, group: Remaining, validation_score: Option<f64>) {
        self.start.get_or_insert_with(Instant::now);
        self.remaining = [self.waiting, group].into_iter().sum();
        let finished_runs = self.status.runs - self.remaining.runs;
        self.status = Status { epoch, validation_score, finished_runs, ..self.status };
    }

    /// Counts a step over this many diagrams, and tells the observer, who may cancel.
    pub fn step(&mut self, diagrams: usize) -> Result<()> {
        let Self { done, remaining, status, .. } = self;
        *done += diagrams as f64;
        remaining.least -= diagrams as f64;
        remaining.most -= diagrams as f64;
        let elapsed = self.start.map(|start| start.elapsed()).filter(|&elapsed| elapsed >= SETTLING_TIME);
        let time = |work: f64| Duration::try_from_secs_f64(elapsed?.as_secs_f64() * work / *done).ok();
        (status.time_left, status.least_time_left) = (time(remaining.most), time(remaining.least));
        status.fraction = *done / (*done + remaining.most);
        match (self.observer)(status) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::new(ErrorKind::Cancelled, "training was cancelled")),
        }
    }
}
