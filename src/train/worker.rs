//! One device's part of a job: group after group, with a save now and then.

use std::sync::Arc;
use std::time::Instant;

use rayon::prelude::*;

use super::checkpoint::{Key, Record, RunStore};
use super::compatible::CompatibleRuns;
use super::group::Group;
use super::learner::Learner;
use super::progress::{ProgressTracker, StatusObserver};
use super::{Run, mean};
use crate::ops::RunState;
use crate::{Device, Diagrams, ErrorKind, Result};

/// A run that has to go further.
#[derive(Clone, Copy)]
pub(super) struct PendingRun<'a> {
    pub run: &'a Run,
    pub key: Key,
    /// The epoch after which it waits, unless it has stopped by then.
    pub pause: usize,
    /// The work of one of its diagrams.
    pub cost: f64,
    /// Its number on the clock.
    pub place: usize,
}

/// What all devices share.
#[derive(Clone, Copy)]
pub(super) struct JobState<'a> {
    pub data: &'a Diagrams,
    pub store: &'a RunStore,
    pub progress: &'a ProgressTracker,
}

pub(super) struct DeviceWorker<'a, 'b> {
    work: JobState<'a>,
    device: &'a Device,
    observer: Option<&'a mut StatusObserver<'b>>,
    saved: Instant,
    /// The work done since the clock last heard what the group has left.
    spent: f64,
}

impl<'a, 'b> DeviceWorker<'a, 'b> {
    pub fn new(work: JobState<'a>, device: &'a Device, observer: Option<&'a mut StatusObserver<'b>>) -> Self {
        Self { work, device, observer, saved: work.store.flushed(), spent: 0.0 }
    }

    /// Trains related runs, as many at a time as fit.
    pub fn train(&mut self, pending: &[PendingRun]) -> Result<()> {
        let JobState { data, store, progress } = self.work;
        let runs: Vec<_> = pending.iter().map(|pending_run| pending_run.run).collect();
        let compatible = CompatibleRuns::new(data, &runs, self.device)?;
        let (mut done, mut limit) =
            (0, store.group_limit(RunState::bytes_for(compatible.network.parameters())));
        while done < pending.len() {
            progress.check()?;
            let end = done + compatible.group_size(&compatible.jobs[done..], limit)?;
            let group = Group::new(&compatible, &compatible.jobs[done..end]);
            match group.and_then(|group| self.train_group(group, &pending[done..end])) {
                Ok(()) => done = end,
                // Another process may have taken the memory since it was measured.
                Err(error) if error.kind() == ErrorKind::OutOfMemory && end - done > 1 => {
                    limit = (end - done) / 2;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn train_group(&mut self, mut group: Group, pending: &[PendingRun]) -> Result<()> {
        let JobState { store, progress, .. } = self.work;
        for (run, pending_run) in pending.iter().enumerate() {
            group.learners[run].pause = pending_run.pause;
            if let Some((position, state)) = store.resume(pending_run.key) {
                group.weights.set_state(run, &state)?;
                group.learners[run].resume(position);
            }
        }
        let mut saved_marks: Vec<_> = group.learners.iter().map(Learner::mark).collect();
        while self.report(&group, pending) {
            while let diagrams @ 1.. = group.queue_step()? {
                let work = diagrams as f64 * pending[0].cost;
                self.spent += work;
                progress.step(work);
                self.observer.iter_mut().for_each(|observer| progress.tell(*observer));
                let going_on = progress.check();
                if store.is_due(self.saved) || (going_on.is_err() && store.can_save()) {
                    self.save(&group, pending, &mut saved_marks)?;
                }
                going_on?;
            }
            group.end_epoch()?;
        }

        for (run, pending_run) in
            pending.iter().enumerate().filter(|&(run, _)| group.learners[run].is_paused())
        {
            let state = Arc::new(group.weights.state(run)?);
            store.record(pending_run.key, Record::Unfinished(group.learners[run].position(), Some(state)));
        }
        for (pending_run, outcome) in pending.iter().zip(group.finish()?) {
            outcome.into_iter().for_each(|outcome| store.record(pending_run.key, Record::Finished(outcome)));
        }
        Ok(())
    }

    /// Tells the clock what the group has left, and returns whether that is anything.
    fn report(&mut self, group: &Group, pending: &[PendingRun]) -> bool {
        let learners = &group.learners;
        let epoch = learners
            .iter()
            .filter(|learner| learner.is_live())
            .map(|learner| learner.history.len() + 1)
            .min();
        let best = |learner: &Learner| learner.history[learner.best_epoch? - 1].validation_score;
        let left = pending
            .iter()
            .zip(learners)
            .map(|(pending_run, learner)| (pending_run.place, learner.remaining().times(pending_run.cost)));
        self.work.progress.revise(left, std::mem::take(&mut self.spent));
        epoch
            .inspect(|&epoch| {
                self.work.progress.begin_epoch(epoch, pending.len(), mean(learners.iter().filter_map(best)))
            })
            .is_some()
    }

    /// Saves the records that wait, and each run that has moved since its mark.
    fn save(&mut self, group: &Group, pending: &[PendingRun], marks: &mut [(usize, usize)]) -> Result<()> {
        let (store, weights, learners) = (self.work.store, &group.weights, &group.learners);
        store.flush();
        marks.par_iter_mut().enumerate().try_for_each(|(run, mark)| {
            if *mark != learners[run].mark() {
                let record =
                    Record::Unfinished(learners[run].position(), Some(Arc::new(weights.state(run)?)));
                if store.save(pending[run].key, &record) {
                    *mark = learners[run].mark();
                }
            }
            Ok(())
        })?;
        self.saved = Instant::now();
        Ok(())
    }
}
