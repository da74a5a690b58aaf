//! A case made ready on a device, to be run again and again.

use std::time::Duration;

use super::recorded::Recorded;
use super::repeated::{Encoding, Repeatable, Replay};
use super::timing::clock;
use super::{Case, Cost, Direction, Sample, Work};
use crate::{Device, Error, ErrorKind, Result};

/// One [`Case`] on its typical batch. Its kernels are compiled and it has run once.
pub struct Workload {
    job: Box<dyn Repeatable>,
    /// Work that `job` cannot leave out, and whose time is taken off.
    overhead: Option<Box<dyn Repeatable>>,
    lengths: Vec<usize>,
    cost: Cost,
}

impl Workload {
    /// Allocates, compiles and runs once.
    pub fn new(device: &Device, sample: &Sample, case: &Case) -> Result<Self> {
        let rows = sample.typical_rows(case)?;
        let job = |recorded: Result<Recorded>| -> Result<Box<dyn Repeatable>> {
            Ok(Box::new(Replay::new(device, sample, case, &rows, recorded?)?))
        };
        let op = |part, direction| job(Recorded::op(sample, case, part, direction));
        let step = |learns| job(Recorded::step(device, sample, case, learns));
        let (job, overhead) = match case.work {
            Work::Train => (step(true)?, None),
            Work::Encode => (job(Recorded::encoding(device, sample, case))?, None),
            Work::Model => (Box::new(Encoding::new(device, sample, case, &rows)?) as _, None),
            Work::Optimiser => (step(true)?, Some(step(false)?)),
            Work::Op(part, Direction::Backward) => {
                (op(part, Direction::Both)?, Some(op(part, Direction::Forward)?))
            }
            Work::Op(part, direction) => (op(part, direction)?, None),
        };
        let lengths: Vec<usize> = rows.iter().map(|&row| sample.lengths[row]).collect();
        let tokens: Vec<usize> = sample.sets(case, &rows)?.1.iter().map(|set| set.rows()).collect();
        let half_bytes = if device.is_cuda() { 2 } else { 4 };
        let sizes = [rows.len(), lengths.iter().sum::<usize>() - rows.len(), sample.channels.len()];
        let cost = Cost::of(case, &tokens, half_bytes) + Cost::of_summary(case, sizes, half_bytes);
        let mut workload = Self { job, overhead, lengths, cost };
        workload.time(1)?;
        Ok(workload)
    }

    /// The diagrams of one repeat, over all runs.
    pub fn diagrams(&self) -> usize {
        self.lengths.len()
    }

    /// Their points and CLS tokens.
    pub fn tokens(&self) -> usize {
        self.lengths.iter().sum()
    }

    /// What one repeat cannot avoid.
    pub fn cost(&self) -> Cost {
        self.cost
    }

    /// The wall time of `repeats` repeats, back to back. The backward pass of an op and the
    /// optimiser are differences of two times, and zero if noise outweighs them.
    pub fn time(&mut self, repeats: u64) -> Result<Duration> {
        let whole = clock(|| self.job.repeat(repeats))?;
        let overhead = self.overhead.as_mut().map(|job| clock(|| job.repeat(repeats))).transpose()?;
        Ok(whole.saturating_sub(overhead.unwrap_or_default()))
    }

    /// Each launch's name and microseconds, overhead included. A model's launches are its own, so
    /// that case has none.
    pub fn profile(&mut self, repeats: usize) -> Result<Vec<(String, f32)>> {
        self.job.profile(repeats)
    }

    /// Runs once more, and fails if the results are not finite or all zero: such work may run at another speed.
    pub fn check(&mut self) -> Result<()> {
        self.job.repeat(1)?;
        let results = self.job.results()?;
        if results.iter().all(|value| value.is_finite()) && results.iter().any(|&value| value != 0.0) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Diverged,
            "the results are not finite, or all zero, so the time means nothing",
        ))
    }
}
