//! A training's devices, checkpoints, report and executor.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ppe::ops::Precision;
use ppe::study::Report;
use ppe::train::{Checkpoints, Executor, Notice};
use ppe::{Config, Device, DeviceChoice, Diagrams, Error, ErrorKind, Trainer, message};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::call::{Call, Caller, is_forked};
use crate::errors::OrRaise;

/// Where work runs: `ppe._options.Placement`.
#[derive(Clone, FromPyObject)]
pub struct Placement {
    devices: Vec<String>,
    max_memory: Option<String>,
    pub threads: Option<usize>,
    /// Of a model; training takes no notice.
    pub precision: Option<String>,
}

impl Placement {
    fn open(&self, caller: &Caller) -> ppe::Result<Vec<Device>> {
        if self.devices.len() > 1 && is_forked() {
            return Err(Error::new(
                ErrorKind::Device,
                "a forked process cannot spread its work over devices",
            )
            .help("give it one device, or start it with `spawn`"));
        }
        self.devices.iter().map(|name| self.open_one(name, None, caller)).collect()
    }

    /// The device that holds a model.
    pub fn first(&self, caller: &Caller) -> ppe::Result<Device> {
        let precision = self.precision.as_deref().map(str::parse).transpose()?;
        self.open_one(self.devices.first().map_or("", String::as_str), precision, caller)
    }

    fn open_one(&self, name: &str, precision: Option<Precision>, caller: &Caller) -> ppe::Result<Device> {
        let caller = caller.clone();
        let warn = move |reason: &Error| caller.warn_at_any_time(message!("the GPU is not used: {}", reason));
        self.limit(name.parse::<DeviceChoice>()?.open_for_inference(precision)?.on_fallback(warn))
    }

    pub fn limit(&self, device: Device) -> ppe::Result<Device> {
        let Some(text) = &self.max_memory else { return Ok(device) };
        let bytes = parse_size::parse_size(text).map_err(|_| {
            Error::input(format!("`max_memory` is {text:?}")).help("use bytes, or a size such as \"8GB\"")
        })?;
        Ok(device.with_max_memory(usize::try_from(bytes).unwrap_or(usize::MAX)))
    }
}

/// `ppe._options.Job`.
#[derive(FromPyObject)]
pub struct Job {
    pub placement: Placement,
    progress: Option<Py<PyAny>>,
    checkpoint: Option<PathBuf>,
    report: Option<PathBuf>,
    executor: Option<Py<PyAny>>,
}

impl Job {
    /// The result of `work`, and where it ran. Its `report` is written if one is asked for.
    pub fn train<T: Send + 'static>(
        self,
        py: Python,
        (data, config): (Arc<Diagrams>, Config),
        work: impl FnOnce(&mut Trainer, &Diagrams, &Config) -> ppe::Result<T> + Send + 'static,
        report: fn(&T, &Diagrams, &Config) -> ppe::Result<Report>,
    ) -> PyResult<(T, String)> {
        let Self { placement, progress, checkpoint, report: folder, executor } = self;
        folder.as_deref().map(Report::check).transpose().or_raise()?;
        let failure = Arc::new(OnceLock::new());
        let remote = executor.map(|parcels| Remote::new(py, parcels, &failure)).transpose()?;
        let call = Call { threads: placement.threads, progress: progress.as_ref(), is_deaf: false };
        let outcome = call.run(py, move |caller| {
            let start = Instant::now();
            // An executor's workers open the devices, but checkpoints are named by their kind.
            let needs_none = remote.is_some() && checkpoint.is_none();
            let devices = if needs_none { vec![Device::cpu()] } else { placement.open(caller)? };
            let is_remote = remote.is_some();
            let mut trainer = Trainer::on_devices(devices.clone())?
                .on_progress(|status| caller.tell(status.fraction, || status.to_string()));
            trainer = checkpoint
                .map(|own| checkpoints(own, caller))
                .into_iter()
                .fold(trainer, Trainer::with_checkpoints);
            let result = work(&mut remote.into_iter().fold(trainer, Trainer::with_executor), &data, &config)?;
            // By now `auto` may have gone over to the CPU.
            let place = match is_remote {
                true => format!("{} on an executor's workers", placement.devices.join("; ")),
                false => devices.iter().map(Device::to_string).collect::<Vec<_>>().join("; "),
            };
            // A report that cannot be written must not cost the result.
            let save =
                |folder| report(&result, &data, &config)?.device(&place).time(start.elapsed()).save(folder);
            if let Some(Err(error)) = folder.map(save) {
                caller.warn(message!("the report was not written: {}", &error));
            }
            Ok((result, place))
        });
        outcome.map_err(|error| failure.get().map_or(error, |own: &PyErr| own.clone_ref(py)))
    }
}

fn checkpoints(folder: PathBuf, caller: &Caller) -> Checkpoints {
    let caller = caller.clone();
    Checkpoints::at(folder).on_notice(move |notice| {
        if !matches!(notice, Notice::Resuming(_)) {
            caller.warn(notice);
        }
    })
}

/// `ppe._parcels.Parcels`, which hands groups of runs to a `concurrent.futures.Executor`.
struct Remote {
    parcels: Py<PyAny>,
    workers: usize,
    /// The exception behind the library's error, which is raised in its place.
    failure: Arc<OnceLock<PyErr>>,
}

impl Remote {
    fn new(py: Python, parcels: Py<PyAny>, failure: &Arc<OnceLock<PyErr>>) -> PyResult<Self> {
        Ok(Self {
            workers: parcels.getattr(py, "workers")?.extract(py)?,
            parcels,
            failure: Arc::clone(failure),
        })
    }

    fn ask<T>(&self, question: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> ppe::Result<T> {
        let failed = || Error::new(ErrorKind::Device, "the executor failed");
        let answer = Python::try_attach(|py| question(self.parcels.bind(py))).ok_or_else(failed)?;
        answer.map_err(|exception| {
            self.failure.get_or_init(|| exception);
            failed()
        })
    }
}

impl Executor for Remote {
    fn workers(&self) -> usize {
        self.workers
    }

    fn submit(&mut self, parcel: Vec<u8>) -> ppe::Result<()> {
        self.ask(|parcels| parcels.call_method1("submit", (PyBytes::new(parcels.py(), &parcel),)).map(drop))
    }

    fn receive(&mut self, timeout: Duration) -> ppe::Result<Option<Vec<u8>>> {
        self.ask(|parcels| {
            let answer = parcels.call_method1("receive", (timeout.as_secs_f64(),))?;
            Ok(answer.extract::<Option<PyBackedBytes>>()?.map(|bytes| bytes.to_vec()))
        })
    }
}

/// A worker's side: trains the runs of a parcel, and gives the answer to send back.
#[pyfunction]
pub fn train_parcel<'py>(
    py: Python<'py>,
    parcel: PyBackedBytes,
    placement: Placement,
) -> PyResult<Bound<'py, PyBytes>> {
    let call = Call { threads: placement.threads, ..Call::default() };
    let answer = call.run(py, move |caller| {
        let trainer = Trainer::on_devices(placement.open(caller)?)?;
        trainer.on_progress(|status| caller.tell(status.fraction, String::new)).train_parcel(&parcel)
    })?;
    Ok(PyBytes::new(py, &answer))
}
