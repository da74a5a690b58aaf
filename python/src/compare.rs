//! A comparison in progress. The library trains its own methods, and chooses and scores Python's.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use ppe::study::{self, Candidate, Compare, Method, Report};
use ppe::task::Truth;
use ppe::{Config, Diagrams};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Call;
use crate::data::Data;
use crate::errors::OrRaise;
use crate::job::Job;
use crate::settings::to_python;
use crate::study::{FoldChoice, folds_of, folds_to_python, inputs, parsed, with_words};

/// A method's name, the text that [`Method::parse`] reads, and its trials.
type Named = (String, String, Option<usize>);
/// For each fold and seed, a row of values for each diagram, or None for a run that failed.
type Predictions<'py> = Vec<Vec<Option<PyReadonlyArray2<'py, f32>>>>;
/// A candidate's values as JSON, and its validation and test predictions.
type Outside<'py> = (String, Predictions<'py>, Predictions<'py>);

#[pyclass(module = "ppe._native")]
pub struct Comparison {
    scored: study::Comparison,
    data: Arc<Diagrams>,
    config: Config,
    truth: Truth,
    /// Where the library's methods ran.
    place: Option<String>,
}

#[pymethods]
impl Comparison {
    #[new]
    fn new(
        data: &Data,
        settings: &Bound<PyDict>,
        folds: FoldChoice,
        seeds: usize,
        search: (Option<String>, Option<String>),
    ) -> PyResult<Self> {
        let mut compare = Compare::default();
        (compare.folds, compare.seeds) = (folds_of(folds)?, seeds);
        (compare.strategy, compare.selection) = (parsed(search.0)?, parsed(search.1)?);
        let (data, config) = inputs(data, settings)?;
        Call { is_deaf: true, ..Call::default() }.run(settings.py(), move |_| {
            let scored = compare.begin(&data, &config)?;
            Ok(Self { truth: Truth::of(&data, scored.task)?, scored, data, config, place: None })
        })
    }

    /// The names of the library's own methods.
    #[staticmethod]
    fn names() -> Vec<&'static str> {
        Method::ALL.into()
    }

    #[staticmethod]
    fn parts(name: &str) -> Vec<&str> {
        Method::parts(name)
    }

    #[staticmethod]
    fn check_report(folder: PathBuf) -> PyResult<()> {
        Report::check(&folder).map(drop).or_raise()
    }

    /// As [`crate::study::folds`] gives them.
    fn folds<'py>(&self, py: Python<'py>, for_judging: bool) -> PyResult<Bound<'py, PyDict>> {
        let tested =
            (!for_judging).then(|| self.scored.tested_partition(&self.data)).transpose().or_raise()?;
        let partition = tested.as_ref().unwrap_or(self.scored.partition());
        folds_to_python(py, (self.scored.task, self.scored.metric), &self.truth, partition)
    }

    fn judging_seeds(&self) -> usize {
        self.scored.judging_seeds()
    }

    /// What the recipe came to.
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.config.settings(&self.data).or_raise()?)
    }

    /// The comparison's metric, with the sign by which more is better.
    fn merit(
        &self,
        rows: PyReadonlyArray1<usize>,
        predictions: PyReadonlyArray2<f32>,
    ) -> PyResult<Option<f64>> {
        let metric = self.scored.metric;
        Ok(metric.score(&self.truth, rows.as_slice()?, predictions.as_slice()?).map(|own| metric.merit(own)))
    }

    fn check(&self, methods: Vec<Named>) -> PyResult<()> {
        let methods = methods.into_iter().map(|own| self.method(own)).collect::<PyResult<Vec<_>>>()?;
        self.scored.check(&self.data, &methods).or_raise()
    }

    fn train(&mut self, py: Python, method: Named, job: Job) -> PyResult<()> {
        let (method, mut scored) = (self.method(method)?, self.scored.clone());
        let (scored, place) = job.train(
            py,
            (Arc::clone(&self.data), self.config.clone()),
            move |trainer, data, _| scored.train(trainer, data, &method).map(|()| scored),
            |scored, data, _| Report::of_comparison(scored, data),
        )?;
        (self.scored, self.place) = (scored, Some(place));
        Ok(())
    }

    fn choose(&self, candidates: Vec<Outside>) -> PyResult<Vec<usize>> {
        self.scored.choose(&converted(candidates)?).or_raise()
    }

    fn add(
        &mut self,
        name: &str,
        candidates: Vec<Outside>,
        time: Duration,
        parameters: &str,
    ) -> PyResult<()> {
        self.scored.add(name, &converted(candidates)?, time).or_raise()?;
        if let Some(entry) = self.scored.methods.last_mut() {
            entry.parameters = Some(from_json(parameters)?);
        }
        Ok(())
    }

    fn note(&mut self, warning: String) {
        self.scored.warnings.push(warning.into());
    }

    fn save_report(&self, folder: PathBuf, time: Duration) -> PyResult<()> {
        let report = Report::of_comparison(&self.scored, &self.data).or_raise()?;
        self.place.iter().fold(report, Report::device).time(time).save(folder).or_raise()
    }

    /// The JSON of `ppe compare`, and its table. It issues the warnings.
    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        with_words(to_python(py, &self.scored)?, self.scored.to_string(), &self.scored.warnings)
    }
}

impl Comparison {
    fn method(&self, (name, text, trials): Named) -> PyResult<Method> {
        let mut method = Method::parse(&text, &self.config).or_raise()?;
        (method.name, method.trials) = (name, trials);
        Ok(method)
    }
}

fn from_json(text: &str) -> PyResult<serde_json::Value> {
    serde_json::from_str(text).map_err(|cause| PyValueError::new_err(cause.to_string()))
}

fn converted(candidates: Vec<Outside>) -> PyResult<Vec<Candidate>> {
    let flat = |folds: Predictions| {
        let values = |run: Option<PyReadonlyArray2<f32>>| {
            run.map_or_else(Vec::new, |own| own.as_array().iter().copied().collect())
        };
        folds.into_iter().map(|seeds| seeds.into_iter().map(values).collect()).collect()
    };
    let candidate = |(values, validation, test): Outside| {
        Ok(Candidate { values: from_json(&values)?, validation: flat(validation), test: flat(test) })
    };
    candidates.into_iter().map(candidate).collect()
}
