//! One device's part of a job: group after group, with a save now and then.

use std::collections::HashMap;
use std::time::Instant;

use rayon::prelude::*;

use super::checkpoint::{Record, RunStore};
use super::compatible::CompatibleRuns;
use super::group::Group;
use super::learner::Learner;
use super::memory::GroupSizer;
use super::pending::PendingRun;
use super::progress::{ProgressTracker, Remaining, StatusObserver};
use crate::ops::RunState;
use crate::task::mean;
use crate::{Device, Diagrams, ErrorKind, Result};

/// The records of runs that have reached their goals, by their places. They hold no states.
pub(super) type Trained = HashMap<usize, Record>;

/// What all devices share.
#[derive(Clone, Copy)]
pub(super) struct JobState<'a> {
    pub data: &'a Diagrams,
    pub store: &'a RunStore,
    pub progress: &'a ProgressTracker,
}

pub(super) struct DeviceWorker<'a, 'b> {
    job: JobState<'a>,
    device: &'a Device,
    observer: Option<&'a mut StatusObserver<'b>>,
    saved: Instant,
    /// The work done since the tracker last heard what the group has left.
    spent: f64,
}

impl<'a, 'b> DeviceWorker<'a, 'b> {
    pub fn new(job: JobState<'a>, device: &'a Device, observer: Option<&'a mut StatusObserver<'b>>) -> Self {
        Self { job, device, observer, saved: job.store.flushed(), spent: 0.0 }
    }

    /// Trains compatible runs, as many at a time as fit.
    pub fn train(&mut self, mut pending: Vec<PendingRun>) -> Result<Trained> {
        let JobState { data, store, progress } = self.job;
        let compatible = CompatibleRuns::new(data, &mut pending, self.device)?;
        let sizer = GroupSizer::new(&compatible, &pending)?;
        let mut limit = store.group_limit(RunState::bytes_for(compatible.network.parameters()));
        let mut trained = Trained::new();
        while trained.len() < pending.len() {
            progress.check()?;
            let (runs, capacity) = sizer.next_group(&pending[trained.len()..], limit)?;
            match Group::new(&compatible, runs, &capacity, store)
                .and_then(|group| self.train_group(group, runs))
            {
                Ok(records) => trained.extend(records),
                // A batch was larger than most, or another process has taken the memory.
                Err(error) if error.kind() == ErrorKind::OutOfMemory && runs.len() > 1 => {
                    limit = runs.len() / 2
                }
                Err(error) => return Err(error),
            }
        }
        Ok(trained)
    }

    fn train_group(&mut self, mut group: Group, runs: &[PendingRun]) -> Result<Trained> {
        let JobState { store, progress, .. } = self.job;
        let mut saved_marks: Vec<_> = group.learners.iter().map(Learner::mark).collect();
        while self.report(&group.learners, runs) {
            while let diagrams @ 1.. = group.queue_step()? {
                let work = diagrams as f64 * runs[0].cost;
                self.spent += work;
                progress.step(work);
                self.observer.iter_mut().for_each(|observer| progress.tell(*observer));
                let going_on = progress.check();
                if store.is_due(self.saved) || (going_on.is_err() && store.folder().is_some()) {
                    self.save(&group, runs, &mut saved_marks)?;
                }
                going_on?;
            }
            group.end_epoch()?;
        }
        group.finish()?.zip(runs).map(|(record, own)| Ok((own.place, store.keep(own.key, record?)))).collect()
    }

    /// Tells the tracker what the group has left, and returns whether that is anything.
    fn report(&mut self, learners: &[Learner], runs: &[PendingRun]) -> bool {
        let left = runs.iter().zip(learners).map(|(own, learner)| {
            (own.place, Remaining::of(own.run, own.pause, &learner.position).times(own.cost))
        });
        self.job.progress.revise(left, std::mem::take(&mut self.spent));
        let live = learners.iter().filter(|learner| learner.is_live());
        let Some(epoch) = live.map(|learner| learner.position.history.len() + 1).min() else { return false };
        let scores = learners.iter().filter_map(|learner| learner.position.best()?.validation_score);
        self.job.progress.begin_epoch(epoch, runs.len(), mean(scores));
        true
    }

    /// Saves the records that wait, and each run that has moved since its mark.
    fn save(&mut self, group: &Group, runs: &[PendingRun], marks: &mut [(usize, usize)]) -> Result<()> {
        let (store, weights, learners) = (self.job.store, &group.weights, &group.learners);
        store.flush();
        marks.par_iter_mut().zip(learners).enumerate().try_for_each(|(run, (mark, learner))| {
            if *mark != learner.mark() && store.save(runs[run].key, &learner.record(weights.state(run)?)) {
                *mark = learner.mark();
            }
            Ok(())
        })?;
        self.saved = Instant::now();
        Ok(())
    }
}
