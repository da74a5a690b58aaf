//! One job: its runs go to the devices in stages, and what is known of them is not computed again.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::checkpoint::{Key, Record, RunKeys, RunStore, kind_of};
use super::compatible::related;
use super::executor::{PARCELS_FOR_EACH_WORKER, RemoteWorkers};
use super::learner::remaining;
use super::progress::{ProgressTracker, Remaining, StatusObserver, cost};
use super::worker::{DeviceWorker, JobState, PendingRun};
use super::{Epoch, Outcome, Run, Shard, Trainer};
use crate::sync::lock;
use crate::{Device, Diagrams, Error, ErrorKind, Result};

/// How often the observer hears of the other devices, once the first has nothing left to do.
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Scheduler<'s, 'a> {
    data: &'s Diagrams,
    devices: &'s [Device],
    remote: Option<RemoteWorkers<'s, 'a>>,
    pub(super) shard: Option<Shard>,
    pub(super) observer: &'s mut StatusObserver<'a>,
    pub(super) keys: RunKeys,
    pub(super) store: RunStore,
    pub(super) progress: ProgressTracker,
}

impl<'s, 'a> Scheduler<'s, 'a> {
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
        let keys = RunKeys::new(checkpoints.is_some().then_some(data), &devices[0]);
        let host = if devices[0].is_cuda() { Device::cpu() } else { devices[0].clone() };
        let room = host.available_memory()? / 4;
        let store = RunStore::open(checkpoints.as_ref(), &keys, (job, purpose), room, shard.is_some())?;
        let kind = checkpoints.is_some().then(|| kind_of(&devices[0]));
        let remote = executor.as_mut().map(|executor| RemoteWorkers { executor: &mut **executor, kind });
        let (observer, progress) = (&mut **observer, ProgressTracker::new(job));
        Ok(Self { data, devices, remote, shard, observer, keys, store, progress })
    }

    /// Says that the next call is stage `number` of `stages`, and that those after it will do about
    /// `later` times the work of training `typical` runs in full.
    pub fn announce(&mut self, (number, stages): (usize, usize), typical: &[Run], later: f64) {
        let whole = |run| remaining(run, usize::MAX, 0, None).times(cost(run, self.data));
        let Remaining { least, most, .. } = typical.iter().map(whole).sum();
        let later = later / self.shard.map_or(1, Shard::count) as f64;
        let [least, most] = [least, most].map(|work| (work * later).round());
        self.progress.announce((number, stages), Remaining { runs: 0, least, most });
    }

    /// Trains `runs` to their ends.
    pub fn finish(&mut self, runs: &[&Run]) -> Result<Vec<Outcome>> {
        let outcome = |record: Option<&Record>| match record {
            Some(Record::Finished(outcome)) => outcome.clone(),
            _ => unreachable!("a run with no pause is trained until it has finished"),
        };
        let keys = self.reach(&runs.iter().map(|&run| (run, usize::MAX)).collect::<Vec<_>>())?;
        Ok(keys.into_iter().map(|key| self.store.look(key, outcome)).collect())
    }

    /// Trains each run for at most its number of epochs, and returns the scores of just those,
    /// even if it has got further before. A later call goes on from there.
    pub fn advance(&mut self, goals: &[(&Run, usize)]) -> Result<Vec<Vec<Epoch>>> {
        let keys = self.reach(goals)?;
        let history = |(key, &(_, epochs)): (Key, &(&Run, usize))| {
            self.store.look(key, |record| {
                record.iter().flat_map(|known| known.history()).take(epochs).copied().collect()
            })
        };
        Ok(keys.into_iter().zip(goals).map(history).collect())
    }

    /// Frees the weights of paused runs that will not go on.
    pub fn retire(&mut self, runs: &[&Run]) {
        self.keys.of(runs.iter().copied()).into_iter().for_each(|key| self.store.retire(key));
    }

    pub(super) fn reach(&mut self, goals: &[(&Run, usize)]) -> Result<Vec<Key>> {
        let keys = self.keys.of(goals.iter().map(|&(run, _)| run));
        self.store.load(&keys);
        let mut pending = self.pending(goals, &keys);
        let left: Vec<_> =
            pending.iter().map(|pending_run| self.left(pending_run).unwrap_or_default()).collect();
        pending.retain(|pending_run| left[pending_run.place].runs > 0);
        self.progress.begin_stage(left.len(), left.clone());
        self.train(pending, &left).map(|()| keys)
    }

    /// One for each distinct run.
    pub(super) fn pending<'r>(&self, goals: &[(&'r Run, usize)], keys: &[Key]) -> Vec<PendingRun<'r>> {
        let mut seen = HashSet::new();
        let distinct = goals.iter().zip(keys).filter(|&(_, key)| seen.insert(key)).enumerate();
        distinct
            .map(|(place, (&(run, pause), &key))| PendingRun {
                run,
                key,
                pause,
                cost: cost(run, self.data),
                place,
            })
            .collect()
    }

    /// Absent if the run has got far enough.
    pub(super) fn left(&self, &PendingRun { run, key, pause, cost, .. }: &PendingRun) -> Option<Remaining> {
        let diagrams = self.store.look(key, |record| match record {
            None => Some(remaining(run, pause, 0, None)),
            Some(Record::Unfinished(at, _)) if at.history.len() < pause => {
                Some(remaining(run, pause, at.history.len(), at.best_epoch))
            }
            Some(_) => None,
        });
        diagrams.map(|diagrams| diagrams.times(cost))
    }

    /// `left` has the work of each place on the clock.
    pub(super) fn train(&mut self, pending: Vec<PendingRun>, left: &[Remaining]) -> Result<()> {
        let result = match &mut self.remote {
            Some(remote) => {
                let parcels = remote.executor.workers().max(1).saturating_mul(PARCELS_FOR_EACH_WORKER);
                let work = JobState { data: self.data, store: &self.store, progress: &self.progress };
                remote.train(work, self.observer, portions(pending, left, parcels))
            }
            None => self.spread(portions(pending, left, self.devices.len())),
        };
        let is_worth_saving = |error: &Error| error.kind() == ErrorKind::Cancelled || self.remote.is_some();
        if result.as_ref().is_err_and(is_worth_saving) {
            self.store.flush();
        }
        result
    }

    /// The first device works on this thread, which alone may call the observer.
    fn spread(&mut self, portions: Vec<Vec<PendingRun>>) -> Result<()> {
        let (first, others) = (&self.devices[0], &self.devices[1..]);
        let (progress, observer) = (&self.progress, &mut *self.observer);
        let (work, queue) =
            (JobState { data: self.data, store: &self.store, progress }, Mutex::new(portions.into_iter()));
        let serve = |mut worker: DeviceWorker| {
            let mut mine = std::iter::from_fn(|| lock(&queue).next());
            // The other devices then save their runs and stop.
            mine.try_for_each(|portion| worker.train(&portion)).inspect_err(|_| progress.cancel())
        };
        let mut results = thread::scope(|scope| {
            let threads: Vec<_> = others
                .iter()
                .map(|device| scope.spawn(|| serve(DeviceWorker::new(work, device, None))))
                .collect();
            let mut results = vec![serve(DeviceWorker::new(work, first, Some(&mut *observer)))];
            while !threads.iter().all(|thread| thread.is_finished()) {
                thread::sleep(POLL);
                progress.tell(&mut *observer);
            }
            results.extend(
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            );
            results
        });
        results.push(progress.check());
        let errors = results.into_iter().filter_map(Result::err);
        errors.min_by_key(|error: &Error| error.kind() == ErrorKind::Cancelled).map_or(Ok(()), Err)
    }
}

impl Drop for Scheduler<'_, '_> {
    fn drop(&mut self) {
        self.store.close();
    }
}

/// Lists of related runs, for whichever device is free next. With several devices none has more than
/// one device's share of the work, and the largest come first, so that the devices end together.
pub(super) fn portions<'a>(
    mut pending: Vec<PendingRun<'a>>,
    left: &[Remaining],
    devices: usize,
) -> Vec<Vec<PendingRun<'a>>> {
    let work =
        |pending: &[PendingRun]| pending.iter().map(|pending_run| left[pending_run.place].most).sum::<f64>();
    let (share, mut portions) = (work(&pending).max(1.0) / devices as f64, Vec::new());
    while let Some(first) = pending.first().map(|pending_run| pending_run.run) {
        let compatible: Vec<_> =
            pending.extract_if(.., |pending_run| related(first, pending_run.run)).collect();
        let parts = ((work(&compatible) / share).ceil() as usize).clamp(1, devices);
        portions.extend(compatible.chunks(compatible.len().div_ceil(parts)).map(<[_]>::to_vec));
    }
    if devices > 1 {
        portions.sort_by(|a, b| work(b).total_cmp(&work(a)));
    }
    portions
}
