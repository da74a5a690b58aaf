//! One job: its runs go to the devices in stages, and what is known of them is not computed again.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::checkpoint::{Key, Keys, Ledger, Record, kind_of};
use super::executor::{Delegation, PARCELS_FOR_EACH_WORKER};
use super::family::related;
use super::lane::{Lane, Leg, Work};
use super::learner::remaining;
use super::progress::{Clock, Observer, Remaining, cost};
use super::{Epoch, Outcome, Run, Shard, Trainer};
use crate::sync::lock;
use crate::{Device, Diagrams, Error, ErrorKind, Result};

/// How often the observer hears of the other devices, once the first has nothing left to do.
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Session<'s, 'a> {
    data: &'s Diagrams,
    devices: &'s [Device],
    delegation: Option<Delegation<'s, 'a>>,
    pub(super) shard: Option<Shard>,
    pub(super) observer: &'s mut Observer<'a>,
    pub(super) keys: Keys,
    pub(super) ledger: Ledger,
    pub(super) clock: Clock,
}

impl<'s, 'a> Session<'s, 'a> {
    /// `job` holds every run that may be asked for, and with `purpose` names the checkpoint.
    pub fn new(trainer: &'s mut Trainer<'a>, data: &'s Diagrams, job: &[Run], purpose: &str) -> Result<Self> {
        Self::of_shard(trainer, data, (job, purpose), None)
    }

    /// With a `shard`, the checkpoint is shared with the others: see [`Self::share`].
    pub fn of_shard(
        trainer: &'s mut Trainer<'a>,
        data: &'s Diagrams,
        (job, purpose): (&[Run], &str),
        shard: Option<Shard>,
    ) -> Result<Self> {
        job.iter().try_for_each(|run| run.settings.check().and_then(|()| run.split.check(data)))?;
        let Trainer { devices, observer, checkpoints, executor } = trainer;
        let keys = Keys::new(checkpoints.is_some().then_some(data), &devices[0]);
        let host = if devices[0].is_cuda() { Device::cpu() } else { devices[0].clone() };
        let room = host.available_memory()? / 4;
        let ledger = Ledger::open(checkpoints.as_ref(), &keys, (job, purpose), room, shard.is_some())?;
        let kind = checkpoints.is_some().then(|| kind_of(&devices[0]));
        let delegation = executor.as_mut().map(|executor| Delegation { executor: &mut **executor, kind });
        let (observer, clock) = (&mut **observer, Clock::new(job));
        Ok(Self { data, devices, delegation, shard, observer, keys, ledger, clock })
    }

    /// Says that the next call is stage `number` of `stages`, and that those after it will do about
    /// `later` times the work of training `typical` runs in full.
    pub fn announce(&mut self, (number, stages): (usize, usize), typical: &[Run], later: f64) {
        let whole = |run| remaining(run, usize::MAX, 0, None).times(cost(run, self.data));
        let Remaining { least, most, .. } = typical.iter().map(whole).sum();
        let later = later / self.shard.map_or(1, Shard::count) as f64;
        let [least, most] = [least, most].map(|work| (work * later).round());
        self.clock.announce((number, stages), Remaining { runs: 0, least, most });
    }

    /// Trains `runs` to their ends.
    pub fn finish(&mut self, runs: &[&Run]) -> Result<Vec<Outcome>> {
        let outcome = |record: Option<&Record>| match record {
            Some(Record::Finished(outcome)) => outcome.clone(),
            _ => unreachable!("a run with no pause is trained until it has finished"),
        };
        let keys = self.reach(&runs.iter().map(|&run| (run, usize::MAX)).collect::<Vec<_>>())?;
        Ok(keys.into_iter().map(|key| self.ledger.look(key, outcome)).collect())
    }

    /// Trains each run for at most its number of epochs, and returns the scores of just those,
    /// even if it has got further before. A later call goes on from there.
    pub fn advance(&mut self, goals: &[(&Run, usize)]) -> Result<Vec<Vec<Epoch>>> {
        let keys = self.reach(goals)?;
        let history = |(key, &(_, epochs)): (Key, &(&Run, usize))| {
            self.ledger.look(key, |record| {
                record.iter().flat_map(|known| known.history()).take(epochs).copied().collect()
            })
        };
        Ok(keys.into_iter().zip(goals).map(history).collect())
    }

    /// Frees the weights of paused runs that will not go on.
    pub fn retire(&mut self, runs: &[&Run]) {
        self.keys.of(runs.iter().copied()).into_iter().for_each(|key| self.ledger.retire(key));
    }

    pub(super) fn reach(&mut self, goals: &[(&Run, usize)]) -> Result<Vec<Key>> {
        let keys = self.keys.of(goals.iter().map(|&(run, _)| run));
        self.ledger.load(&keys);
        let mut legs = self.legs(goals, &keys);
        let left: Vec<_> = legs.iter().map(|leg| self.left(leg).unwrap_or_default()).collect();
        legs.retain(|leg| left[leg.place].runs > 0);
        self.clock.begin_stage(left.len(), left.clone());
        self.train(legs, &left).map(|()| keys)
    }

    /// One for each distinct run.
    pub(super) fn legs<'r>(&self, goals: &[(&'r Run, usize)], keys: &[Key]) -> Vec<Leg<'r>> {
        let mut seen = HashSet::new();
        let distinct = goals.iter().zip(keys).filter(|&(_, key)| seen.insert(key)).enumerate();
        distinct
            .map(|(place, (&(run, pause), &key))| Leg { run, key, pause, cost: cost(run, self.data), place })
            .collect()
    }

    /// Absent if the run has got far enough.
    pub(super) fn left(&self, &Leg { run, key, pause, cost, .. }: &Leg) -> Option<Remaining> {
        let diagrams = self.ledger.look(key, |record| match record {
            None => Some(remaining(run, pause, 0, None)),
            Some(Record::Unfinished(at, _)) if at.history.len() < pause => {
                Some(remaining(run, pause, at.history.len(), at.best_epoch))
            }
            Some(_) => None,
        });
        diagrams.map(|diagrams| diagrams.times(cost))
    }

    /// `left` has the work of each place on the clock.
    pub(super) fn train(&mut self, legs: Vec<Leg>, left: &[Remaining]) -> Result<()> {
        let result = match &mut self.delegation {
            Some(delegation) => {
                let parcels = delegation.executor.workers().max(1).saturating_mul(PARCELS_FOR_EACH_WORKER);
                let work = Work { data: self.data, ledger: &self.ledger, clock: &self.clock };
                delegation.train(work, self.observer, portions(legs, left, parcels))
            }
            None => self.spread(portions(legs, left, self.devices.len())),
        };
        let is_worth_saving =
            |error: &Error| error.kind() == ErrorKind::Cancelled || self.delegation.is_some();
        if result.as_ref().is_err_and(is_worth_saving) {
            self.ledger.flush();
        }
        result
    }

    /// The first device works on this thread, which alone may call the observer.
    fn spread(&mut self, portions: Vec<Vec<Leg>>) -> Result<()> {
        let (first, others) = (&self.devices[0], &self.devices[1..]);
        let (clock, observer) = (&self.clock, &mut *self.observer);
        let (work, queue) =
            (Work { data: self.data, ledger: &self.ledger, clock }, Mutex::new(portions.into_iter()));
        let serve = |mut lane: Lane| {
            let mut mine = std::iter::from_fn(|| lock(&queue).next());
            // The other devices then save their runs and stop.
            mine.try_for_each(|portion| lane.train(&portion)).inspect_err(|_| clock.cancel())
        };
        let mut results = thread::scope(|scope| {
            let threads: Vec<_> =
                others.iter().map(|device| scope.spawn(|| serve(Lane::new(work, device, None)))).collect();
            let mut results = vec![serve(Lane::new(work, first, Some(&mut *observer)))];
            while !threads.iter().all(|thread| thread.is_finished()) {
                thread::sleep(POLL);
                clock.tell(&mut *observer);
            }
            results.extend(
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            );
            results
        });
        results.push(clock.check());
        let errors = results.into_iter().filter_map(Result::err);
        errors.min_by_key(|error: &Error| error.kind() == ErrorKind::Cancelled).map_or(Ok(()), Err)
    }
}

impl Drop for Session<'_, '_> {
    fn drop(&mut self) {
        self.ledger.close();
    }
}

/// Lists of related runs, for whichever device is free next. With several devices none has more than
/// one device's share of the work, and the largest come first, so that the devices end together.
pub(super) fn portions<'a>(mut legs: Vec<Leg<'a>>, left: &[Remaining], devices: usize) -> Vec<Vec<Leg<'a>>> {
    let work = |legs: &[Leg]| legs.iter().map(|leg| left[leg.place].most).sum::<f64>();
    let (share, mut portions) = (work(&legs).max(1.0) / devices as f64, Vec::new());
    while let Some(first) = legs.first().map(|leg| leg.run) {
        let family: Vec<_> = legs.extract_if(.., |leg| related(first, leg.run)).collect();
        let parts = ((work(&family) / share).ceil() as usize).clamp(1, devices);
        portions.extend(family.chunks(family.len().div_ceil(parts)).map(<[_]>::to_vec));
    }
    if devices > 1 {
        portions.sort_by(|a, b| work(b).total_cmp(&work(a)));
    }
    portions
}
