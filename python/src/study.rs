//! Cross-validation, search, and their folds and scores.

use std::sync::Arc;

use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use ppe::study::{Folds, Partition, Report, Scores, Search};
use ppe::task::{Metric, Task, Truth};
use ppe::train::Split;
use ppe::{Config, CrossValidation, Diagrams, Message, Trainer};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Call;
use crate::data::{Data, matrix};
use crate::errors::{OrRaise, in_python_terms, warn};
use crate::job::Job;
use crate::settings::{self, to_python};

/// The number of folds and their scheme.
pub type FoldChoice = (Option<usize>, Option<String>);

pub fn folds_of((count, scheme): FoldChoice) -> PyResult<Folds> {
    Ok(Folds { count, scheme: parsed(scheme)? })
}

/// What a thread of its own needs of a call.
pub fn inputs(data: &Data, settings: &Bound<PyDict>) -> PyResult<(Arc<Diagrams>, Config)> {
    Ok((Arc::clone(&data.0), settings::config(settings)?))
}

pub fn parsed<T: std::str::FromStr<Err = ppe::Error>>(name: Option<String>) -> PyResult<Option<T>> {
    name.map(|name| name.parse()).transpose().or_raise()
}

#[pyfunction]
pub fn cross_validate<'py>(
    data: &Data,
    settings: &Bound<'py, PyDict>,
    folds: FoldChoice,
    seeds: usize,
    job: Job,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, study) = (settings.py(), CrossValidation::over(folds_of(folds)?, seeds));
    let work = move |trainer: &mut Trainer, data: &_, config: &_| study.run(trainer, data, config);
    let (scores, _) = job.train(py, inputs(data, settings)?, work, Report::of_cross_validation)?;
    with_predictions(to_python(py, &scores)?, &scores, scores.to_string())
}

/// What a search adds to a cross-validation.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Trials<'py> {
    trials: usize,
    space: Option<Bound<'py, PyDict>>,
    strategy: Option<String>,
    selection: Option<String>,
}

#[pyfunction]
pub fn search<'py>(
    data: &Data,
    settings: &Bound<'py, PyDict>,
    folds: FoldChoice,
    seeds: usize,
    trials: Trials,
    job: Job,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut search) = (settings.py(), Search::default());
    (search.trials, search.folds, search.seeds) = (trials.trials, folds_of(folds)?, seeds);
    (search.strategy, search.selection) = (parsed(trials.strategy)?, parsed(trials.selection)?);
    search.space = trials.space.as_ref().map(settings::space).transpose()?;
    let work = move |trainer: &mut Trainer, data: &_, config: &_| search.run(trainer, data, config);
    let (findings, _) = job.train(py, inputs(data, settings)?, work, Report::of_search)?;
    with_predictions(to_python(py, &findings)?, &findings.scores, findings.to_string())
}

/// Adds to the JSON of a study what it leaves out.
fn with_predictions<'py>(
    result: Bound<'py, PyAny>,
    scores: &Scores,
    table: String,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, tested) = (result.py(), &scores.out_of_fold);
    result.set_item("outputs", tested.truth().names())?;
    result.set_item("rows", row_array(py, tested.rows()))?;
    result.set_item("row_folds", row_array(py, tested.folds()))?;
    result
        .set_item("predictions", matrix(py, tested.values().values().into(), tested.values().columns())?)?;
    with_words(result, table, &scores.warnings)
}

/// Adds the `table` and the `warnings` to the JSON of a study, and issues those.
pub fn with_words<'py>(
    result: Bound<'py, PyAny>,
    table: String,
    warnings: &[Message],
) -> PyResult<Bound<'py, PyAny>> {
    result.set_item("table", table)?;
    result.set_item("warnings", warnings.iter().map(in_python_terms).collect::<Vec<_>>())?;
    warn(result.py(), warnings).map(|()| result)
}

fn row_array<'py>(py: Python<'py>, rows: &[usize]) -> Bound<'py, PyArray1<isize>> {
    PyArray1::from_iter(py, rows.iter().map(|&row| row as isize))
}

/// The folds that a study would use, and what it would predict and score.
#[pyfunction]
pub fn folds<'py>(
    data: &Data,
    settings: &Bound<'py, PyDict>,
    folds: FoldChoice,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, folds) = (settings.py(), folds_of(folds)?);
    let (data, config) = inputs(data, settings)?;
    let (settings, truth, partition) = Call { is_deaf: true, ..Call::default() }.run(py, move |_| {
        let settings = config.settings(&data)?;
        Ok((settings, Truth::of(&data, settings.task)?, folds.partition(&data, &settings, config.seed)?))
    })?;
    let result = folds_to_python(py, (settings.task, settings.metric), &truth, &partition)?;
    warn(py, &partition.warnings).map(|()| result)
}

pub fn folds_to_python<'py>(
    py: Python<'py>,
    (task, metric): (Task, Metric),
    truth: &Truth,
    partition: &Partition,
) -> PyResult<Bound<'py, PyDict>> {
    let rows = partition
        .splits
        .iter()
        .map(|own| [own.train(), own.validation(), own.test()].map(|rows| row_array(py, rows)));
    let result = PyDict::new(py);
    result.set_item("task", task.to_string())?;
    result.set_item("metric", metric.to_string())?;
    result.set_item("scheme", partition.scheme.to_string())?;
    result.set_item("outputs", truth.names())?;
    result.set_item("folds", partition.names.iter().zip(rows).collect::<Vec<_>>())?;
    match truth {
        Truth::Classes { codes, .. } => result.set_item("truth", PyArray1::from_slice(py, codes))?,
        Truth::Values(own) | Truth::Labels(own) => {
            result.set_item("truth", matrix(py, own.values().into(), own.names().len())?)?
        }
    }
    Ok(result)
}

/// How many diagrams are marked as test rows.
#[pyfunction]
pub fn marked_tests(data: &Data) -> usize {
    Split::marked_tests(&data.0)
}

/// Every metric that suits `task`, for the `predictions` of `rows`.
#[pyfunction]
pub fn score(
    data: &Data,
    task: &str,
    rows: PyReadonlyArray1<usize>,
    predictions: PyReadonlyArray2<f32>,
) -> PyResult<Vec<(String, Option<f64>)>> {
    let (data, task): (&Diagrams, Task) = (&data.0, task.parse().or_raise()?);
    let (truth, rows, values) =
        (Truth::of(data, task).or_raise()?, rows.as_slice()?, predictions.as_slice()?);
    Ok(Metric::all_for(task)
        .iter()
        .map(|metric| (metric.to_string(), metric.score(&truth, rows, values)))
        .collect())
}
