//! Hands a job's runs to the devices, stage after stage. What is known of a run is not computed again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rayon::prelude::*;

use super::checkpoint::{Access, Job, Record, RunStore, kind_of};
use super::executor::RemoteWorkers;
use super::pending::{PendingRun, portions};
use super::progress::{ProgressTracker, Remaining, StatusObserver};
use super::worker::{DeviceWorker, JobState, Trained};
use super::{Epoch, Outcome, Run, Shard, Trainer};
use crate::sync::lock;
use crate::{Device, Diagrams, Error, ErrorKind, Result};

/// How often the observer hears of the other devices, once the first has nothing left to do.
const POLL: Duration = Duration::from_millis(20);

/// A run, and the epoch after which it waits unless it has stopped by then.
pub(crate) type Goal<'a> = (&'a Run, usize);

pub(crate) fn to_the_end(runs: &[Run]) -> Vec<Goal<'_>> {
    runs.iter().map(|run| (run, usize::MAX)).collect()
}

pub(crate) struct Scheduler<'s, 'a> {
    data: &'s Diagrams,
    devices: &'s [Device],
    remote: Option<RemoteWorkers<'s, 'a>>,
    pub(super) shard: Option<Shard>,
    pub(super) observer: &'s mut StatusObserver<'a>,
    pub(super) store: RunStore,
    pub(super) progress: ProgressTracker,
}

impl<'s, 'a> Scheduler<'s, 'a> {
    /// With a `shard`, the checkpoint is shared with the others: see [`Self::share`].
    pub fn new(trainer: &'s mut Trainer<'a>, job: Job<'s>, shard: Option<Shard>) -> Result<Self> {
        job.runs.iter().try_for_each(|run| run.settings.check().and_then(|()| run.split.check(job.data)))?;
        let Trainer { devices, observer, checkpoints, executor } = trainer;
        let access = if shard.is_some() { Access::Shared } else { Access::Sole };
        let store = RunStore::open(checkpoints.as_ref(), job, &devices[0], access)?;
        let kind = checkpoints.is_some().then(|| kind_of(&devices[0]));
        let remote = executor.as_mut().map(|executor| RemoteWorkers { executor: &mut **executor, kind });
        let progress = ProgressTracker::new(job.runs);
        Ok(Self { data: job.data, devices, remote, shard, observer: &mut **observer, store, progress })
    }

    /// Says that the next call is stage `number` of `stages`, and that those after it will do about
    /// `later` times the work of training `typical` runs in full.
    pub fn announce(&mut self, (number, stages): (usize, usize), typical: &[Run], later: f64) {
        let whole = |run| Remaining::of(run, usize::MAX, &Default::default()).times(run.cost(self.data));
        let Remaining { least, most, .. } = typical.iter().map(whole).sum();
        let later = later / self.shard.map_or(1, Shard::count) as f64;
        let [least, most] = [least, most].map(|work| (work * later).round());
        self.progress.announce((number, stages), Remaining { runs: 0, least, most });
    }

    /// Trains `runs` to their ends, and with that ends the job.
    pub fn finish(mut self, runs: &[Run]) -> Result<Vec<Outcome>> {
        let records = self.reach(&to_the_end(runs))?;
        // Without the store's copies, the outcomes' weights need no cloning.
        drop(self);
        let outcome = |record| match record {
            Record::Finished(outcome) => Arc::unwrap_or_clone(outcome),
            Record::Unfinished(..) => unreachable!("a run with no pause is trained until it has finished"),
        };
        Ok(records.into_iter().map(outcome).collect())
    }

    /// Trains each run for at most its number of epochs, and returns the scores of just those,
    /// even if it has got further before. A later call goes on from there.
    pub fn advance(&mut self, goals: &[Goal]) -> Result<Vec<Vec<Epoch>>> {
        let records = self.reach(goals)?.into_iter().zip(goals);
        Ok(records
            .map(|(record, &(_, epochs))| record.history().iter().take(epochs).copied().collect())
            .collect())
    }

    /// Frees the weights of a paused run that will not go on.
    pub fn retire(&mut self, run: &Run) {
        self.store.retire(self.store.key(run));
    }

    /// The record of each goal, once it has been reached.
    pub(super) fn reach(&mut self, goals: &[Goal]) -> Result<Vec<Record>> {
        let (mut pending, places) = self.distinct(goals);
        let mut reached = self.find_reached(&mut pending);
        self.progress.begin_stage(pending.iter().map(|run| run.left).collect());
        pending.retain(|run| !reached.contains_key(&run.place));
        reached.extend(self.train(pending)?);
        Ok(places.iter().map(|place| reached[place].clone()).collect())
    }

    /// Equal runs train once. Gives each of them as if from its start, and each goal's place among them.
    pub(super) fn distinct<'r>(&self, goals: &[Goal<'r>]) -> (Vec<PendingRun<'r>>, Vec<usize>) {
        let (mut pending, mut known) = (Vec::new(), HashMap::new());
        let store = &self.store;
        let keys: Vec<_> = goals.par_iter().map(|(run, _)| store.key(run)).collect();
        let place = |(&(run, pause), key): (&Goal<'r>, _)| {
            *known.entry(key).or_insert_with_key(|&key| {
                pending.push(PendingRun::new(run, key, pause, run.cost(self.data), pending.len()));
                pending.len() - 1
            })
        };
        let places = goals.iter().zip(keys).map(place).collect();
        (pending, places)
    }

    /// Takes earlier work off what each run has left, and gives the records of those with nothing left.
    pub(super) fn find_reached(&self, pending: &mut [PendingRun]) -> Trained {
        let store = &self.store;
        let find = |own: &mut PendingRun| {
            let record = store.find(own.key, own.run, own.pause)?;
            own.go_on_from(&record);
            record.has_reached(own.pause).then_some((own.place, record))
        };
        pending.par_iter_mut().filter_map(find).collect()
    }

    pub(super) fn train(&mut self, pending: Vec<PendingRun>) -> Result<Trained> {
        let state = JobState { data: self.data, store: &self.store, progress: &self.progress };
        let result = match &mut self.remote {
            Some(remote) => remote.train(state, self.observer, pending),
            None => spread(state, self.devices, self.observer, pending),
        };
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled || self.remote.is_some()) {
            self.store.flush();
        }
        result
    }
}

/// The first device works on this thread, which alone may call the observer.
fn spread(
    state: JobState,
    devices: &[Device],
    observer: &mut StatusObserver,
    pending: Vec<PendingRun>,
) -> Result<Trained> {
    let queue = Mutex::new(portions(pending, devices.len()).into_iter());
    let serve = |mut worker: DeviceWorker| {
        let mine = std::iter::from_fn(|| lock(&queue).next());
        // After a failure, the other devices save their runs and stop.
        mine.map(|portion| worker.train(portion))
            .collect::<Result<Vec<_>>>()
            .inspect_err(|_| state.progress.cancel())
    };
    let results = thread::scope(|scope| {
        let spawn = |device| scope.spawn(move || serve(DeviceWorker::new(state, device, None)));
        let threads: Vec<_> = devices[1..].iter().map(spawn).collect();
        let first = serve(DeviceWorker::new(state, &devices[0], Some(&mut *observer)));
        while !threads.iter().all(|thread| thread.is_finished()) {
            thread::sleep(POLL);
            state.progress.tell(observer);
        }
        let others = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        others.chain([first]).collect::<Vec<_>>()
    });
    let errors = results.iter().filter_map(|result| result.as_ref().err());
    match errors.min_by_key(|error: &&Error| error.kind() == ErrorKind::Cancelled) {
        Some(cause) => Err(cause.clone()),
        None => state.progress.check().map(|()| results.into_iter().flatten().flatten().flatten().collect()),
    }
}
