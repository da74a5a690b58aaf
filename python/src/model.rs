//! Trained models and pooled encoders, which outlive a pickle and a fork.

use std::path::PathBuf;
use std::process;
use std::sync::{Arc, Mutex, PoisonError};

use numpy::{PyArray1, PyArray2};
use ppe::model::{Explainer, Explanation, Matrix, PooledEncoder, PooledSettings, Predictions};
use ppe::study::Report;
use ppe::task::Task;
use ppe::{Device, Diagrams, Error, ErrorKind, flag, message};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use rayon::ThreadPool;
use serde_json::json;

use crate::call::{self, Call, within};
use crate::data::{Data, diagrams_of, matrix};
use crate::errors::{OrRaise, warn};
use crate::job::{Job, Placement};
use crate::settings::to_python;
use crate::study::inputs;

/// A call with up to this many points and diagrams ends too soon to need Ctrl-C, or a thread for it.
const BRIEF_TOKENS: usize = 1 << 11;

type Vectors<'py> = Bound<'py, PyArray2<f32>>;
/// The warnings about some diagrams, a row of values for each, and the length of a row.
type Rows = (Vec<String>, Vec<f32>, usize);

/// What one process runs a model with. A forked child can neither use it nor free it.
struct Live<T> {
    process: u32,
    model: T,
    pool: Option<ThreadPool>,
}

/// Its lock is taken only under the GIL, so never at the moment of a fork.
struct PerProcess<T>(Mutex<Option<Arc<Live<T>>>>);

impl<T> PerProcess<T> {
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn get(&self, threads: Option<usize>, make: impl FnOnce() -> PyResult<T>) -> PyResult<Arc<Live<T>>> {
        let (slot, process) = (|| self.0.lock().unwrap_or_else(PoisonError::into_inner), process::id());
        if let Some(live) = slot().as_ref().filter(|live| live.process == process) {
            return Ok(Arc::clone(live));
        }
        let live = Arc::new(Live { process, pool: call::pool(threads)?, model: make()? });
        let before = slot().replace(Arc::clone(&live));
        release(before);
        Ok(live)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        release(self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take());
    }
}

fn release<T>(live: Option<Arc<Live<T>>>) {
    std::mem::forget(live.filter(|live| live.process != process::id()));
}

/// Gives the rows that `work` makes of `x`, and issues its warnings. A brief call has no caller to tell.
fn apply<'py, T: Send + Sync + 'static>(
    x: &Bound<'py, PyAny>,
    live: Arc<Live<T>>,
    call: Call,
    work: impl Fn(&T, &Diagrams, Option<&call::Caller>) -> ppe::Result<Rows> + Send + Sync + 'static,
) -> PyResult<Vectors<'py>> {
    let (py, data) = (x.py(), diagrams_of(x)?);
    let (warnings, values, columns) = if data.len() + data.points().len() <= BRIEF_TOKENS {
        py.detach(|| within(live.pool.as_ref(), || work(&live.model, &data, None))).or_raise()?
    } else {
        call.run(py, move |caller| work(&live.model, &data, Some(caller)))?
    };
    warn(py, &warnings)?;
    matrix(py, values, columns)
}

fn rows_of(warnings: Vec<String>, values: Matrix) -> Rows {
    let columns = values.columns();
    (warnings, values.into_values(), columns)
}

/// With the warnings about `data`, and about its predictions.
fn predictions<'a>(
    model: &'a ppe::Model,
    data: &Diagrams,
    caller: Option<&call::Caller>,
) -> ppe::Result<(Vec<String>, Predictions<'a>)> {
    let mut warnings = model.warnings(data)?;
    let predictions = model.predict_with_progress(data, steady(caller))?;
    warnings.extend(predictions.warning(data));
    Ok((warnings, predictions))
}

#[pyclass(frozen, module = "ppe._native")]
pub struct Model {
    /// The model file.
    bytes: Arc<[u8]>,
    placement: Placement,
    /// Whether the CPU may stand in for a GPU that was asked for, as after unpickling.
    may_fall_back: bool,
    live: PerProcess<ppe::Model>,
}

impl Model {
    fn of(model: ppe::Model, bytes: Vec<u8>, placement: Placement) -> PyResult<Self> {
        let live = PerProcess::new();
        live.get(placement.threads, || Ok(model))?;
        Ok(Self { bytes: bytes.into(), placement, may_fall_back: false, live })
    }

    fn live(&self, py: Python) -> PyResult<Arc<Live<ppe::Model>>> {
        self.live.get(self.placement.threads, || {
            let (bytes, placement, may_fall_back) =
                (Arc::clone(&self.bytes), self.placement.clone(), self.may_fall_back);
            Call::default().run(py, move |caller| {
                let device = match placement.first(caller) {
                    Err(error) if may_fall_back && error.kind() == ErrorKind::Device => {
                        caller.warn(message!("the model runs on the CPU: {}", &error));
                        placement.limit(Device::cpu())
                    }
                    opened => opened,
                };
                ppe::Model::from_bytes(&bytes, device?)
            })
        })
    }

    fn call<'a>(&self, progress: &'a Option<Py<PyAny>>) -> Call<'a> {
        Call { threads: self.placement.threads, progress: progress.as_ref(), is_deaf: false }
    }
}

/// The options of an explanation.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Question {
    output: Option<String>,
    evaluations: Option<usize>,
    seed: u64,
    csv: Option<PathBuf>,
    plot: Option<PathBuf>,
}

#[pymethods]
impl Model {
    /// Opens no device until the model is used.
    #[new]
    fn new(bytes: &[u8], placement: Placement, may_fall_back: bool) -> Self {
        Self { bytes: bytes.into(), placement, may_fall_back, live: PerProcess::new() }
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf, placement: Placement) -> PyResult<Self> {
        let own = placement.clone();
        let (bytes, model) = Call::default().run(py, move |caller| {
            let model = ppe::Model::load(path, own.first(caller)?)?;
            Ok((model.to_bytes()?, model))
        })?;
        Self::of(model, bytes, placement)
    }

    /// The model, and how its training went.
    #[staticmethod]
    fn fit<'py>(
        data: &Data,
        settings: &Bound<'py, PyDict>,
        job: Job,
        start: Option<&Self>,
    ) -> PyResult<(Self, Bound<'py, PyAny>)> {
        let (py, placement) = (settings.py(), job.placement.clone());
        if placement.precision.as_deref() == Some("f32") {
            // A GPU is refused now, and not after the training.
            let own = placement.clone();
            Call::default().run(py, move |caller| own.first(caller))?;
        }
        let start = start.map(|model| Arc::clone(&model.bytes));
        let (fitted, _) = job.train(
            py,
            inputs(data, settings)?,
            |own, data, config| match start {
                Some(bytes) => own.fit_from(&ppe::Model::from_bytes(&bytes, Device::cpu())?, data, config),
                None => own.fit(data, config),
            },
            Report::of_training,
        )?;
        let pool = call::pool(placement.threads)?;
        let bytes = py.detach(|| within(pool.as_ref(), || fitted.model.to_bytes())).or_raise()?;
        warn(py, &fitted.warnings)?;
        let history: Vec<_> = fitted.outcomes.iter().map(|run| &run.history).collect();
        let summary = json!({ "validation": fitted.validation_score(), "history": history });
        let model = match placement.precision {
            // After an executor's work, this machine may have no GPU.
            Some(_) => Self::new(&bytes, placement, true),
            None => Self::of(fitted.model, bytes, placement)?,
        };
        Ok((model, to_python(py, &summary)?))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.bytes)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| ppe::output::write(&path, |out| std::io::Write::write_all(out, &self.bytes))).or_raise()
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &describe(&self.live(py)?.model))
    }

    fn device(&self, py: Python) -> PyResult<String> {
        let live = self.live(py)?;
        Ok(py.detach(|| within(live.pool.as_ref(), || live.model.device().to_string())))
    }

    fn predict<'py>(&self, x: &Bound<'py, PyAny>, progress: Option<Py<PyAny>>) -> PyResult<Vectors<'py>> {
        apply(x, self.live(x.py())?, self.call(&progress), |model, data, caller| {
            predictions(model, data, caller).map(|(warnings, own)| rows_of(warnings, own.values().clone()))
        })
    }

    /// The ends of each interval, or 1 for each member of a set and 0 for the others.
    fn conformal<'py>(
        &self,
        level: f64,
        x: &Bound<'py, PyAny>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Vectors<'py>> {
        apply(x, self.live(x.py())?, self.call(&progress), move |model, data, caller| {
            let (conformal, (mut warnings, predictions)) =
                (model.conformal(level)?, predictions(model, data, caller)?);
            warnings.extend_from_slice(conformal.warnings());
            let row = |own| {
                let ends = conformal.intervals(own).into_flattened();
                ends.into_iter().chain(conformal.set(own).into_iter().map(f32::from))
            };
            let columns = predictions.values().columns() * if model.task() == Task::Classes { 1 } else { 2 };
            Ok((warnings, predictions.values().iter().flat_map(row).collect(), columns))
        })
    }

    fn novelty<'py>(&self, x: &Bound<'py, PyAny>, progress: Option<Py<PyAny>>) -> PyResult<Vectors<'py>> {
        apply(x, self.live(x.py())?, self.call(&progress), |model, data, caller| {
            let predictions = model.predict_with_progress(data, steady(caller))?;
            let novelty = predictions.novelty().or(data.is_empty().then_some(&[])).ok_or_else(|| {
                Error::input("the model has no scale of novelty")
                    .help(message!("train it again with {} on", flag("calibrate")))
            })?;
            Ok((Vec::new(), novelty.into(), 1))
        })
    }

    fn encode<'py>(&self, x: &Bound<'py, PyAny>, progress: Option<Py<PyAny>>) -> PyResult<Vectors<'py>> {
        apply(x, self.live(x.py())?, self.call(&progress), |model, data, caller| {
            Ok(rows_of(model.warnings(data)?, model.encode_with_progress(data, steady(caller))?))
        })
    }

    fn explain<'py>(
        &self,
        py: Python<'py>,
        data: &Data,
        question: Question,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let Question { output, evaluations, seed, csv, plot } = question;
        csv.as_deref().map(ppe::output::check).transpose().or_raise()?;
        plot.as_deref().map(ppe::diagram::check_plot_path).transpose().or_raise()?;
        let explainer = evaluations.into_iter().fold(Explainer::new().seed(seed), Explainer::evaluations);
        let explainer = output.into_iter().fold(explainer, Explainer::output);
        let (live, data) = (self.live(py)?, Arc::clone(&data.0));
        let each = self.call(&progress).run(py, move |caller| {
            live.model.warnings(&data)?.into_iter().for_each(|warning| caller.warn(warning));
            let explanations = explainer.run_with_progress(&live.model, &data, steady(Some(caller)))?;
            csv.iter().try_for_each(|csv| ppe::output::write(csv, |out| explanations.write_csv(out)))?;
            plot.iter().try_for_each(|plot| explanations.plot(plot))?;
            Ok(explanations.each().to_vec())
        })?;
        each.iter().map(|one| explanation(py, one)).collect()
    }
}

/// Whether `name` is another dimension of a filtration that one of the `known` channels belongs to.
#[pyfunction]
pub fn is_known_filtration(name: &str, known: Vec<String>) -> bool {
    ppe::diagram::is_known_filtration(name, known.iter().map(String::as_str))
}

pub fn describe(model: &ppe::Model) -> serde_json::Value {
    json!({
        "task": model.task(),
        "classes": model.classes(),
        "targets": model.targets(),
        "covariates": model.covariates(),
        "channels": model.channels().names(),
        "origin": model.origin(),
        "width": model.encoding_width(),
        "training": model.training().as_object().cloned().unwrap_or_default(),
    })
}

fn steady(caller: Option<&call::Caller>) -> impl FnMut(f64) -> std::ops::ControlFlow<()> {
    move |fraction| caller.map_or(std::ops::ControlFlow::Continue(()), |own| own.tell(fraction, String::new))
}

fn explanation<'py>(py: Python<'py>, one: &Explanation) -> PyResult<Bound<'py, PyDict>> {
    let (fields, points) = (PyDict::new(py), || one.points.iter());
    fields.set_item("output", &one.output)?;
    fields.set_item("value", one.value)?;
    fields.set_item("baseline", one.baseline)?;
    fields.set_item("scores", PyArray1::from_iter(py, points().map(|point| point.score)))?;
    fields
        .set_item("ranks", PyArray1::from_iter(py, points().map(|point| point.rank.unwrap_or(0) as isize)))?;
    fields.set_item("shared", PyArray1::from_iter(py, points().map(|point| point.shared as isize)))?;
    let dropped = points().map(|point| point.dropped.map(|reason| reason.to_string()));
    fields.set_item("dropped", dropped.collect::<Vec<_>>())?;
    Ok(fields)
}

/// An encoder that needs no labels.
#[pyclass(frozen, module = "ppe._native")]
pub struct Pooled {
    encoder: PooledEncoder,
    threads: Option<usize>,
    live: PerProcess<PooledEncoder>,
}

#[pymethods]
impl Pooled {
    /// From [`Self::to_bytes`].
    #[new]
    fn new(bytes: PyBackedBytes, threads: Option<usize>) -> PyResult<Self> {
        let damaged =
            |cause| Error::input(format!("the pickled encoder is damaged: {cause}")).help("fit it again");
        Ok(Self {
            encoder: serde_json::from_slice(&bytes).map_err(damaged).or_raise()?,
            threads,
            live: PerProcess::new(),
        })
    }

    #[staticmethod]
    fn fit(data: &Data, settings: &Bound<PyDict>, pooling: &str, threads: Option<usize>) -> PyResult<Self> {
        let ((data, config), mut own) = (inputs(data, settings)?, PooledSettings::default());
        let unknown = |cause| Error::input(format!("`pool`: {cause}"));
        own.pooling = serde_json::from_value(pooling.into()).map_err(unknown).or_raise()?;
        own.frequencies = config.frequencies.unwrap_or(own.frequencies);
        (own.seed, own.max_points) = (config.seed, config.max_points);
        let call = Call { threads, is_deaf: true, ..Call::default() };
        let encoder = call.run(settings.py(), move |_| PooledEncoder::fit(&data, &own))?;
        Ok(Self { encoder, threads, live: PerProcess::new() })
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, json!(self.encoder).to_string().as_bytes())
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (channels, origin) = (self.encoder.channels().names(), self.encoder.origin());
        let (width, names) = (self.encoder.encoding_width(), self.encoder.column_names());
        to_python(py, &json!({ "channels": channels, "origin": origin, "width": width, "names": names }))
    }

    fn encode<'py>(&self, x: &Bound<'py, PyAny>, progress: Option<Py<PyAny>>) -> PyResult<Vectors<'py>> {
        let live = self.live.get(self.threads, || Ok(self.encoder.clone()))?;
        let call = Call { threads: self.threads, progress: progress.as_ref(), is_deaf: true };
        apply(x, live, call, |encoder, data, _| Ok(rows_of(encoder.warnings(data)?, encoder.encode(data)?)))
    }
}
