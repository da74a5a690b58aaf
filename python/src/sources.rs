//! Data sets from files, graphs and orbits.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ppe::diagram::{GraphDataset, HeatFiltration, OgbChoice, Orbits};
use ppe::train::Recipe;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{Call, Caller};
use crate::data::Data;
use crate::errors::{in_python_terms, warn};
use crate::gather::reader;

/// The diagrams, and notes on how they were read.
#[pyfunction]
pub fn read(paths: Vec<PathBuf>, options: &Bound<PyDict>) -> PyResult<(Data, Vec<String>)> {
    let (py, reader) = (options.py(), reader(Some(options))?);
    let reading = Call { is_deaf: true, ..Call::default() }.run(py, move |_| reader.read(&paths))?;
    warn(py, &reading.warning)?;
    let notes = reading.notes.iter().map(in_python_terms).collect();
    Ok((Data(Arc::new(reading.diagrams), reading.is_bare), notes))
}

#[pyfunction]
pub fn orbits(py: Python, choice: (usize, usize, u64, f64), progress: Option<Py<PyAny>>) -> PyResult<Data> {
    let (per_class, points, seed, noise) = choice;
    Call { progress: progress.as_ref(), ..Call::default() }.run(py, move |caller| {
        let orbits = Orbits::new(per_class, points, seed)?.with_noise(noise)?;
        orbits.diagrams(counter(caller, orbits.count())).map(Data::from)
    })
}

#[pyfunction]
pub fn graphs(
    py: Python,
    path: PathBuf,
    filtration: (String, Option<Vec<f64>>, bool),
    ogb: (Option<usize>, Option<String>),
    progress: Option<Py<PyAny>>,
) -> PyResult<Data> {
    let ((recipe, times, node_labels), (task, split)) = (filtration, ogb);
    Call { progress: progress.as_ref(), ..Call::default() }.run(py, move |caller| {
        let is_paper = recipe.parse::<Recipe>()? == Recipe::Paper;
        let filtration = HeatFiltration::chosen(is_paper, times.as_deref(), node_labels)?;
        let dataset = GraphDataset::read_for(path, &OgbChoice { task, split }, &filtration)?;
        dataset.warnings.iter().for_each(|warning| caller.warn(warning.clone()));
        dataset.diagrams(&filtration, counter(caller, dataset.graphs.len())).map(Data::from)
    })
}

/// Counts diagrams as they are made. That callback has no way to say stop, so it unwinds, without a message.
fn counter(caller: &Caller, all: usize) -> impl Fn() + Sync {
    let count = AtomicUsize::new(0);
    move || {
        let done = count.fetch_add(1, Relaxed) + 1;
        if caller.tell(done as f64 / all as f64, || format!("{done}/{all} diagrams")).is_break() {
            resume_unwind(Box::new(()));
        }
    }
}
