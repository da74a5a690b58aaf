//! Training on other machines, through an engine that the caller brings.

use std::collections::HashMap;
use std::time::Duration;

use super::checkpoint::{Record, WorkRequest, WorkResponse, checksum, kind_of};
use super::progress::StatusObserver;
use super::worker::{JobState, PendingRun};
use super::{Scheduler, Trainer};
use crate::{Error, Result};

/// How long the observer may go without a word.
const POLL: Duration = Duration::from_millis(100);
/// Past this, the weights of paused runs stay out of a parcel or an answer. Those runs start again,
/// which gives the same bits and costs less than the traffic would.
const MAX_STATE_BYTES: usize = 256 << 20;
/// A worker has one parcel to train and one waiting. Each holds the data, so no more are made.
pub(super) const PARCELS_FOR_EACH_WORKER: usize = 2;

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
    ///
    /// ```
    /// use ppe::{Device, Trainer};
    ///
    /// let answer = Trainer::new(Device::cpu()).train_parcel(b"not from an executor");
    /// assert!(answer.unwrap_err().to_string().contains("cannot read the parcel"));
    /// ```
    pub fn train_parcel(&mut self, parcel: &[u8]) -> Result<Vec<u8>> {
        let ((WorkRequest { kind: wanted, runs }, data), kind) =
            (WorkRequest::from_bytes(parcel)?, kind_of(&self.devices[0]));
        check_kind(wanted.as_deref(), &kind)?;
        let job: Vec<_> = runs.iter().map(|(run, ..)| run.clone()).collect();
        let goals: Vec<_> = job.iter().zip(&runs).map(|(run, &(_, pause, _))| (run, pause)).collect();
        let mut scheduler = Scheduler::new(self, &data, &job, "parcel")?;
        for (key, (.., record)) in scheduler.keys.of(&job).into_iter().zip(runs) {
            record.into_iter().for_each(|record| scheduler.store.record(key, record));
        }
        let (keys, mut room) = (scheduler.reach(&goals)?, MAX_STATE_BYTES);
        let records = keys.into_iter().filter_map(|key| scheduler.store.export(key, &mut room)).collect();
        WorkResponse { parcel: checksum(parcel), kind, records }.to_bytes()
    }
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
        work: JobState,
        observer: &mut StatusObserver,
        portions: Vec<Vec<PendingRun>>,
    ) -> Result<()> {
        let JobState { data, store, progress } = work;
        let most = self.executor.workers().max(1).saturating_mul(PARCELS_FOR_EACH_WORKER);
        let (mut waiting, mut sent) = (portions.into_iter(), HashMap::new());
        progress.begin_epoch(0, 0, None);
        loop {
            for pending in waiting.by_ref().take(most - sent.len()) {
                let mut room = MAX_STATE_BYTES;
                let run = |pending_run: &PendingRun| {
                    (pending_run.run.clone(), pending_run.pause, store.export(pending_run.key, &mut room))
                };
                let parcel = WorkRequest { kind: self.kind.clone(), runs: pending.iter().map(run).collect() };
                let bytes = parcel.to_bytes(data)?;
                sent.insert(checksum(&bytes), pending);
                self.executor.submit(bytes)?;
            }
            if sent.is_empty() {
                return Ok(());
            }
            let answer =
                self.executor.receive(POLL)?.map(|bytes| WorkResponse::from_bytes(&bytes)).transpose()?;
            // An engine may answer twice, or answer a job that was cancelled.
            if let Some((pending, answer)) = answer.and_then(|own| Some((sent.remove(&own.parcel)?, own))) {
                self.take(work, &pending, answer)?;
            }
            if store.is_due(store.flushed()) {
                store.flush();
            }
            progress.tell_while_waiting(observer);
            progress.check()?;
        }
    }

    fn take(
        &mut self,
        work: JobState,
        pending: &[PendingRun],
        WorkResponse { kind, records, .. }: WorkResponse,
    ) -> Result<()> {
        check_kind(self.kind.as_deref(), &kind)?;
        self.kind = Some(kind);
        let has_arrived =
            |(pending_run, record): (&PendingRun, &Record)| record.has_reached(pending_run.pause);
        if records.len() != pending.len() || !pending.iter().zip(&records).all(has_arrived) {
            return Err(Error::input("a worker's answer leaves out some of its runs"));
        }
        pending
            .iter()
            .zip(records)
            .for_each(|(pending_run, record)| work.store.record(pending_run.key, record));
        work.progress.complete(pending.iter().map(|pending_run| pending_run.place));
        Ok(())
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
