//! `ppe._native`: converts Python's values and calls the library. `ppe/_native.pyi` gives its types.

mod call;
mod compare;
mod data;
mod errors;
mod gather;
mod job;
mod model;
mod settings;
mod sources;
mod study;
mod torch;

use std::ffi::OsString;

use ppe::device::cuda::Nvrtc;
use pyo3::prelude::*;

/// Runs the `ppe` command, and gives its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| ppe::cli::main(arguments))
}

#[pyfunction]
fn doctor(py: Python) -> PyResult<String> {
    call::Call::default().run(py, |_| Ok(ppe::doctor().to_string()))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        compare::Comparison,
        data::Data,
        doctor,
        job::train_parcel,
        main,
        model::{Model, Pooled, is_known_filtration},
        sources::{graphs, orbits, read},
        study::{cross_validate, folds, marked_tests, score, search},
        torch::{AttentionPlan, Backbone, BackboneBatch, BackboneRunner, EmbedPlan, Queue, SetLengths},
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        super::call::note_process();
        let entries = module.py().import("sys")?.getattr("path")?.try_iter()?;
        super::Nvrtc::use_python_path(entries.filter_map(|entry| entry.ok()?.extract().ok()).collect());
        module.add("HEAD_SIZES", pyo3::types::PyTuple::new(module.py(), ppe::ops::HEAD_SIZES)?)?;
        module.add("COLUMN_MULTIPLE", ppe::ops::COLUMN_MULTIPLE)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
