//! One device's part of a job: group after group, with a save now and then.

use std::sync::Arc;
use std::time::Instant;

use rayon::prelude::*;

use super::checkpoint::{Key, Ledger, Record};
use super::family::Family;
use super::group::Group;
use super::learner::Learner;
use super::progress::{Clock, Observer};
use super::{Run, mean};
use crate::ops::RunState;
use crate::{Device, Diagrams, ErrorKind, Result};

/// A run that has to go further.
#[derive(Clone, Copy)]
pub(super) struct Leg<'a> {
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
pub(super) struct Work<'a> {
    pub data: &'a Diagrams,
    pub ledger: &'a Ledger,
    pub clock: &'a Clock,
}

pub(super) struct Lane<'a, 'b> {
    work: Work<'a>,
    device: &'a Device,
    observer: Option<&'a mut Observer<'b>>,
    saved: Instant,
    /// The work done since the clock last heard what the group has left.
    spent: f64,
}

impl<'a, 'b> Lane<'a, 'b> {
    pub fn new(work: Work<'a>, device: &'a Device, observer: Option<&'a mut Observer<'b>>) -> Self {
        Self { work, device, observer, saved: work.ledger.flushed(), spent: 0.0 }
    }

    /// Trains related runs, as many at a time as fit.
    pub fn train(&mut self, legs: &[Leg]) -> Result<()> {
        let Work { data, ledger, clock } = self.work;
        let runs: Vec<_> = legs.iter().map(|leg| leg.run).collect();
        let family = Family::new(data, &runs, self.device)?;
        let (mut done, mut limit) = (0, ledger.group_limit(RunState::bytes_for(family.network.parameters())));
        while done < legs.len() {
            clock.check()?;
            let end = done + family.group_size(&family.jobs[done..], limit)?;
            let group = Group::new(&family, &family.jobs[done..end]);
            match group.and_then(|group| self.train_group(group, &legs[done..end])) {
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

    fn train_group(&mut self, mut group: Group, legs: &[Leg]) -> Result<()> {
        let Work { ledger, clock, .. } = self.work;
        for (run, leg) in legs.iter().enumerate() {
            group.learners[run].pause = leg.pause;
            if let Some((position, state)) = ledger.resume(leg.key) {
                group.weights.set_state(run, &state)?;
                group.learners[run].resume(position);
            }
        }
        let mut saved_marks: Vec<_> = group.learners.iter().map(Learner::mark).collect();
        while self.report(&group, legs) {
            while let diagrams @ 1.. = group.queue_step()? {
                let work = diagrams as f64 * legs[0].cost;
                self.spent += work;
                clock.step(work);
                self.observer.iter_mut().for_each(|observer| clock.tell(*observer));
                let going_on = clock.check();
                if ledger.is_due(self.saved) || (going_on.is_err() && ledger.can_save()) {
                    self.save(&group, legs, &mut saved_marks)?;
                }
                going_on?;
            }
            group.end_epoch()?;
        }

        for (run, leg) in legs.iter().enumerate().filter(|&(run, _)| group.learners[run].is_paused()) {
            let state = Arc::new(group.weights.state(run)?);
            ledger.record(leg.key, Record::Unfinished(group.learners[run].position(), Some(state)));
        }
        for (leg, outcome) in legs.iter().zip(group.finish()?) {
            outcome.into_iter().for_each(|outcome| ledger.record(leg.key, Record::Finished(outcome)));
        }
        Ok(())
    }

    /// Tells the clock what the group has left, and returns whether that is anything.
    fn report(&mut self, group: &Group, legs: &[Leg]) -> bool {
        let learners = &group.learners;
        let epoch = learners
            .iter()
            .filter(|learner| learner.is_live())
            .map(|learner| learner.history.len() + 1)
            .min();
        let best = |learner: &Learner| learner.history[learner.best_epoch? - 1].validation_score;
        let left =
            legs.iter().zip(learners).map(|(leg, learner)| (leg.place, learner.remaining().times(leg.cost)));
        self.work.clock.revise(left, std::mem::take(&mut self.spent));
        epoch
            .inspect(|&epoch| {
                self.work.clock.begin_epoch(epoch, legs.len(), mean(learners.iter().filter_map(best)))
            })
            .is_some()
    }

    /// Saves the records that wait, and each run that has moved since its mark.
    fn save(&mut self, group: &Group, legs: &[Leg], marks: &mut [(usize, usize)]) -> Result<()> {
        let (ledger, weights, learners) = (self.work.ledger, &group.weights, &group.learners);
        ledger.flush();
        marks.par_iter_mut().enumerate().try_for_each(|(run, mark)| {
            if *mark != learners[run].mark() {
                let record =
                    Record::Unfinished(learners[run].position(), Some(Arc::new(weights.state(run)?)));
                if ledger.save(legs[run].key, &record) {
                    *mark = learners[run].mark();
                }
            }
            Ok(())
        })?;
        self.saved = Instant::now();
        Ok(())
    }
}
