//! A network whose weights are PyTorch's.

use std::path::PathBuf;
use std::sync::Arc;

use numpy::PyArray2;
use ppe::Device;
use ppe::model::backbone::{self, Mode};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::dlpack::Tensor;
use super::{Guarded, Queue};
use crate::call::{self, Call, within};
use crate::data::{Data, diagrams_of, matrix};
use crate::errors::{OrRaise, warn};
use crate::settings::{self, to_python};

#[pyclass(frozen, module = "ppe._native")]
pub struct Backbone(Arc<backbone::Backbone>);

#[pymethods]
impl Backbone {
    /// From [`Self::to_bytes`]. Its weights are zeros.
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        backbone::Backbone::from_bytes(bytes).map(|own| Self(own.into())).or_raise()
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        let load = move |_: &_| backbone::Backbone::of(ppe::Model::load(path, Device::cpu())?);
        Call::default().run(py, load).map(|own| Self(own.into()))
    }

    #[staticmethod]
    fn fresh(data: &Data, settings: &Bound<PyDict>) -> PyResult<Self> {
        let (data, config) = (Arc::clone(&data.0), settings::config(settings)?);
        let call = Call { is_deaf: true, ..Call::default() };
        call.run(settings.py(), move |_| ppe::train::fresh_backbone(&data, &config))
            .map(|own| Self(own.into()))
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.to_bytes().or_raise()
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut description = crate::model::describe(self.0.model());
        description["members"] = self.0.model().members().into();
        description["shapes"] = serde_json::json!(self.0.shapes());
        to_python(py, &description)
    }

    /// Each has a row for each member.
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyArray2<f32>>>> {
        let (members, all) = (self.0.model().members(), self.0.values().or_raise()?);
        let rows = |values: Vec<f32>| match values.len() / members {
            0 => Ok(PyArray2::zeros(py, [members, 0], false)),
            columns => matrix(py, values, columns),
        };
        all.into_iter().map(rows).collect()
    }

    /// `training` is the dropout and its seed. Also says whether it issued a warning.
    fn prepare(
        &self,
        x: &Bound<PyAny>,
        training: Option<(f32, u64)>,
        warns: bool,
    ) -> PyResult<(BackboneBatch, bool)> {
        let (py, data, pool) = (x.py(), diagrams_of(x)?, call::pool(None)?);
        let prepare = || -> ppe::Result<_> {
            let warnings = if warns { self.0.model().warnings(&data)? } else { Vec::new() };
            Ok((self.0.prepare(&data, training)?, warnings))
        };
        let (batch, warnings) = py.detach(|| within(pool.as_ref(), prepare)).or_raise()?;
        warn(py, &warnings).map(|()| (BackboneBatch(batch.into()), !warnings.is_empty()))
    }
}

#[pyclass(frozen, module = "ppe._native")]
pub struct BackboneBatch(Arc<backbone::PreparedBatch>);

#[pymethods]
impl BackboneBatch {
    /// The diagrams, and the rows that each member has in a result.
    fn sizes(&self) -> (usize, usize) {
        self.0.sizes()
    }
}

#[pyclass(frozen, module = "ppe._native")]
pub struct BackboneRunner(Guarded<backbone::BackboneRunner>);

#[pymethods]
impl BackboneRunner {
    #[new]
    fn new(py: Python, backbone: &Backbone, queue: &Queue) -> PyResult<Self> {
        let device = queue.device(py)?;
        Guarded::new(py, || backbone::BackboneRunner::new(&backbone.0, &device)).map(Self)
    }

    /// `learns` is said of the weights and of the frequencies.
    fn forward(
        &self,
        py: Python,
        batch: &BackboneBatch,
        learns: [bool; 2],
        weights: [Tensor; 3],
        y: Tensor,
    ) -> PyResult<()> {
        let (weights, mut y) = (weights.each_ref().map(|own| own.buffer), y.buffer);
        self.0.with(py, |runner| {
            runner.forward(&batch.0, mode(learns), weights.each_ref().map(|own| own as _), &mut y)
        })
    }

    /// `results` are y and its gradient.
    fn backward(
        &self,
        py: Python,
        batch: &BackboneBatch,
        weights: [Tensor; 3],
        results: [Tensor; 2],
        gradients: [Option<Tensor>; 2],
    ) -> PyResult<()> {
        let (weights, [mut y, dy]) =
            (weights.each_ref().map(|own| own.buffer), results.each_ref().map(|own| own.buffer));
        let mut gradients = gradients.each_ref().map(|own| own.as_ref().map(|own| own.buffer));
        let mode = mode(gradients.map(|own| own.is_some()));
        self.0.with(py, |runner| {
            let gradients = gradients.each_mut().map(|own| own.as_mut().map(|own| own as _));
            runner.backward(&batch.0, mode, weights.each_ref().map(|own| own as _), (&mut y, &dy), gradients)
        })
    }
}

fn mode(learns: [bool; 2]) -> Mode {
    match learns {
        [false, false] => Mode::Forward,
        [true, false] => Mode::Weights,
        [_, true] => Mode::WeightsAndFrequencies,
    }
}
