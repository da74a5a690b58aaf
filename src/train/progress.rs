//! How far a training has got, and how long it may still take.

use std::iter::Sum;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Run;
use super::checkpoint::Position;
use crate::sync::lock;
use crate::task::Metric;
use crate::{Error, ErrorKind, Result};

/// The speed is not estimated from less than this.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// What a [`Trainer`](super::Trainer) tells its callback after each step.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// In a job of several stages, such as a search: this one's number from 1, and how many there are.
    pub stage: Option<(usize, usize)>,
    /// The number of runs in the job, or in this stage of it.
    pub runs: usize,
    /// How many of them have stopped.
    pub finished_runs: usize,
    /// How many are in the group that is training. The others have stopped or wait.
    pub group_runs: usize,
    /// The group's epoch, counting from 1. It is 0 while other processes do the training.
    pub epoch: usize,
    /// Once the runs have stopped: how many ridge heads have been solved, and how many there are.
    pub ridge_heads: Option<(usize, usize)>,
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

pub(super) type StatusObserver<'a> = dyn FnMut(&Status) -> ControlFlow<()> + 'a;

/// Unfinished runs, and the bounds on their work: whole numbers, so that sums are exact.
#[derive(Clone, Copy, Default)]
pub(super) struct Remaining {
    pub runs: usize,
    pub least: f64,
    pub most: f64,
}

impl Remaining {
    /// The diagrams that `run` has left to train on from `position`, up to the epoch `pause`.
    pub fn of(run: &Run, pause: usize, position: &Position) -> Self {
        let (epochs, rows) = (position.history.len(), run.split.train().len() as f64);
        let until = |last: usize| last.min(pause).saturating_sub(epochs) as f64 * rows;
        let (least, most) = (until(run.last_epoch(position.best_epoch)), until(run.settings.epochs));
        if position.diverged || least == 0.0 { Self::default() } else { Self { runs: 1, least, most } }
    }

    pub fn times(self, cost: f64) -> Self {
        Self { least: self.least * cost, most: self.most * cost, ..self }
    }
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

/// The progress of all devices together.
pub(super) struct ProgressTracker {
    totals: Mutex<WorkTotals>,
    is_cancelled: AtomicBool,
}

#[derive(Default)]
struct WorkTotals {
    status: Status,
    /// When the first step began, so that compiling does not count.
    start: Option<Instant>,
    done: f64,
    /// For each run of the stage, as of the start of its epoch.
    left: Vec<Remaining>,
    /// Their sum, less the steps since then.
    remaining: Remaining,
    /// Of the stages to come.
    later: Remaining,
}

impl ProgressTracker {
    pub fn new(runs: &[Run]) -> Self {
        let metric = runs.first().map(|run| run.settings.metric).unwrap_or_default();
        let totals = WorkTotals { status: Status { metric, ..Status::default() }, ..WorkTotals::default() };
        Self { totals: Mutex::new(totals), is_cancelled: false.into() }
    }

    pub fn announce(&self, stage: (usize, usize), later: Remaining) {
        let mut totals = lock(&self.totals);
        (totals.status.stage, totals.later) = (Some(stage), later);
    }

    pub fn begin_stage(&self, left: Vec<Remaining>) {
        let mut totals = lock(&self.totals);
        (totals.status.runs, totals.remaining, totals.left) = (left.len(), left.iter().copied().sum(), left);
    }

    /// Takes what some runs have left now, after steps that came to `spent`.
    pub fn revise(&self, runs: impl Iterator<Item = (usize, Remaining)>, spent: f64) {
        let WorkTotals { left, remaining, .. } = &mut *lock(&self.totals);
        (remaining.least, remaining.most) = (remaining.least + spent, remaining.most + spent);
        for (place, now) in runs {
            let before = std::mem::replace(&mut left[place], now);
            remaining.runs = remaining.runs + now.runs - before.runs;
            remaining.least += now.least - before.least;
            remaining.most += now.most - before.most;
        }
    }

    pub fn begin_epoch(&self, epoch: usize, group_runs: usize, validation_score: Option<f64>) {
        let mut totals = lock(&self.totals);
        totals.start.get_or_insert_with(Instant::now);
        totals.status = Status { epoch, group_runs, validation_score, ..totals.status };
    }

    pub fn step(&self, work: f64) {
        let mut totals = lock(&self.totals);
        totals.done += work;
        totals.remaining.least -= work;
        totals.remaining.most -= work;
    }

    /// Counts all that these runs had left as done, by another machine.
    pub fn complete(&self, places: impl Iterator<Item = usize> + Clone) {
        let work = places.clone().map(|place| lock(&self.totals).left[place].most).sum();
        self.step(work);
        self.revise(places.map(|place| (place, Remaining::default())), work);
    }

    /// As [`Self::tell`], when no group is training here.
    pub fn tell_while_waiting(&self, observer: &mut StatusObserver) {
        let status =
            Status { epoch: 0, group_runs: 0, validation_score: None, ..lock(&self.totals).status() };
        if self.check().is_ok() && observer(&status).is_break() {
            self.cancel();
        }
    }

    /// Tells the observer, who may cancel.
    pub fn tell(&self, observer: &mut StatusObserver) {
        let status = lock(&self.totals).status();
        if self.check().is_ok() && status.epoch > 0 && observer(&status).is_break() {
            self.cancel();
        }
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        match self.is_cancelled.load(Relaxed) {
            true => Err(cancelled()),
            false => Ok(()),
        }
    }
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "training was cancelled")
}

impl WorkTotals {
    fn status(&self) -> Status {
        let Remaining { runs, least, most } = [self.remaining, self.later].into_iter().sum();
        let elapsed = self.start.map(|start| start.elapsed()).filter(|&elapsed| elapsed >= SETTLING_TIME);
        let time = |work: f64| Duration::try_from_secs_f64(elapsed?.as_secs_f64() * work / self.done).ok();
        Status {
            finished_runs: self.status.runs - runs,
            fraction: self.done / (self.done + most).max(1.0),
            time_left: time(most),
            least_time_left: time(least),
            ..self.status
        }
    }
}
