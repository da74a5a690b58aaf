//! Training on other machines, through an engine that the caller brings.

use std::collections::HashMap;
use std::time::Duration;

use super::checkpoint::{Job, Key, Record, RunStore, WorkRequest, WorkResponse, checksum, kind_of};
use super::pending::{PendingRun, portions};
use super::progress::StatusObserver;
use super::worker::{JobState, Trained};
use super::{Scheduler, Trainer};
use crate::{Error, Result};

/// How long the observer may go without a word.
const POLL: Duration = Duration::from_millis(100);
/// Past this, the weights of paused runs stay out of a parcel or an answer. Those runs start again,
/// which gives the same bits and costs less than the traffic would.
const MAX_STATE_BYTES: usize = 256 << 20;
/// A worker has one parcel to train and one waiting. Each holds the data, so no more are made.
const PARCELS_FOR_EACH_WORKER: usize = 2;

/// Carries parcels of runs to workers, and their answers back: see [`Trainer::with_executor`].
///
/// A parcel holds its runs and the data, so a worker needs no file and no earlier parcel. It calls
/// [`Trainer::train_parcel`]. To outlive a worker, give its parcel to another.
///
/// ```
/// use std::sync::mpsc::{Receiver, Sender, channel};
/// use std::time::Duration;
///
/// use ppe::train::Executor;
/// use ppe::{Config, CrossValidation, Device, Diagrams, Result, Trainer};
///
/// struct Threads((Sender<Result<Vec<u8>>>, Receiver<Result<Vec<u8>>>));
///
/// impl Executor for Threads {
///     fn workers(&self) -> usize {
///         2
///     }
///
///     fn submit(&mut self, parcel: Vec<u8>) -> Result<()> {
///         let answers = self.0.0.clone();
///         std::thread::spawn(move || answers.send(Trainer::new(Device::cpu()).train_parcel(&parcel)));
///         Ok(())
///     }
///
///     fn receive(&mut self, timeout: Duration) -> Result<Option<Vec<u8>>> {
///         self.0.1.recv_timeout(timeout).ok().transpose()
///     }
/// }
///
/// let data = Diagrams::from_diagrams((0..12).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..12).map(|row| row % 2))?;
/// let (study, config) = (CrossValidation::new(3, 1), "width = 32\nepochs = 2".parse::<Config>()?);
/// let mut trainer = Trainer::new(Device::cpu()).with_executor(Threads(channel()));
/// let scores = study.run(&mut trainer, &data, &config)?;
/// assert_eq!(scores, study.run(&mut Trainer::new(Device::cpu()), &data, &config)?);
/// # Ok::<(), ppe::Error>(())
/// ```
pub trait Executor {
    /// About how many parcels can be trained at once. At most twice as many are ever unanswered.
    fn workers(&self) -> usize;

    /// Starts a parcel on its way.
    fn submit(&mut self, parcel: Vec<u8>) -> Result<()>;

    /// The answer to any parcel, or nothing if none comes within `timeout`. An error ends the job.
    fn receive(&mut self, timeout: Duration) -> Result<Option<Vec<u8>>>;
}

impl Trainer<'_> {
    /// A worker's part: trains the runs of a parcel from an [`Executor`], and returns the answer.
    pub fn train_parcel(&mut self, parcel: &[u8]) -> Result<Vec<u8>> {
        self.or_on_cpu(|trainer| trainer.answer(parcel))
    }

    fn answer(&mut self, parcel: &[u8]) -> Result<Vec<u8>> {
        let (request, data) = WorkRequest::from_bytes(parcel)?;
        let kind = kind_of(&self.devices[0]);
        check_kind(request.kind.as_deref(), &kind)?;
        let runs: Vec<_> = request.runs.iter().map(|(run, ..)| run.clone()).collect();
        let goals: Vec<_> =
            runs.iter().zip(&request.runs).map(|(run, &(_, pause, _))| (run, pause)).collect();
        let mut scheduler = Scheduler::new(self, Job { data: &data, runs: &runs, purpose: &[] }, None)?;
        for (run, _, record) in request.runs {
            if let Some(record) = record {
                scheduler.store.keep(scheduler.store.key(&run), record);
            }
        }
        let (mut records, mut room) = (scheduler.reach(&goals)?, MAX_STATE_BYTES);
        for (record, &(run, pause)) in records.iter_mut().zip(&goals) {
            if let Record::Unfinished(..) = record
                && let Some(whole) = with_state(&scheduler.store, scheduler.store.key(run), &mut room)
                && whole.has_reached(pause)
            {
                *record = whole;
            }
        }
        WorkResponse { parcel: checksum(parcel), kind, records }.to_bytes()
    }
}

/// The record from which a run can go on, if its state fits in what is left of `room`.
fn with_state(store: &RunStore, key: Key, room: &mut usize) -> Option<Record> {
    let (position, state) = store.resume(key)?;
    *room = room.checked_sub(state.bytes())?;
    Some(Record::Unfinished(position, Some(state)))
}

/// An executor during one job.
pub(super) struct RemoteWorkers<'s, 'a> {
    pub executor: &'s mut (dyn Executor + 'a),
    /// The workers' kind of device. Unless checkpoints are named by it, the first answer settles it.
    pub kind: Option<String>,
}

impl RemoteWorkers<'_, '_> {
    pub fn train(
        &mut self,
        job: JobState,
        observer: &mut StatusObserver,
        pending: Vec<PendingRun>,
    ) -> Result<Trained> {
        let JobState { data, store, progress } = job;
        let most = self.executor.workers().max(1).saturating_mul(PARCELS_FOR_EACH_WORKER);
        let (mut waiting, mut sent, mut trained) =
            (portions(pending, most).into_iter(), HashMap::new(), Trained::new());
        progress.begin_epoch(0, 0, None);
        loop {
            for portion in waiting.by_ref().take(most - sent.len()) {
                let mut room = MAX_STATE_BYTES;
                let runs = portion
                    .iter()
                    .map(|own| (own.run.clone(), own.pause, with_state(store, own.key, &mut room)));
                let parcel = WorkRequest { kind: self.kind.clone(), runs: runs.collect() }.to_bytes(data)?;
                sent.insert(checksum(&parcel), portion);
                self.executor.submit(parcel)?;
            }
            if sent.is_empty() {
                return Ok(trained);
            }
            if let Some(bytes) = self.executor.receive(POLL)? {
                let response = WorkResponse::from_bytes(&bytes)?;
                // An engine may answer twice, or answer a job that was cancelled.
                if let Some(portion) = sent.remove(&response.parcel) {
                    trained.extend(self.take(job, &portion, response)?);
                }
            }
            if store.is_due(store.flushed()) {
                store.flush();
            }
            progress.tell_while_waiting(observer);
            progress.check()?;
        }
    }

    fn take(&mut self, job: JobState, portion: &[PendingRun], response: WorkResponse) -> Result<Trained> {
        let WorkResponse { kind, records, .. } = response;
        check_kind(self.kind.as_deref(), &kind)?;
        self.kind = Some(kind);
        let arrived = portion.iter().zip(&records).filter(|(own, record)| record.has_reached(own.pause));
        if arrived.count() < portion.len() {
            return Err(Error::input("a worker's answer leaves out some of its runs"));
        }
        job.progress.complete(portion.iter().map(|own| own.place));
        Ok(portion
            .iter()
            .zip(records)
            .map(|(own, record)| (own.place, job.store.keep(own.key, record)))
            .collect())
    }
}

fn check_kind(wanted: Option<&str>, found: &str) -> Result<()> {
    match wanted.filter(|&wanted| wanted != found) {
        Some(wanted) => Err(Error::input(format!(
            "a worker trains on {found}, whose results differ from those of this job's {wanted}"
        ))
        .help("give every worker one kind of device, and with checkpoints the caller too")),
        None => Ok(()),
    }
}
