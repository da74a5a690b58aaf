//! A data set that Python holds, and its columns.

use std::path::PathBuf;
use std::sync::Arc;

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use ppe::Diagrams;
use ppe::diagram::{Categories, Reading, Variables};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Call;
use crate::errors::OrRaise;
use crate::gather::gather;
use crate::settings::to_python;

/// Names, and a float64 array in C order with a column for each.
type Table<'py> = (Vec<String>, PyReadonlyArray2<'py, f64>);
type Packed<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray1<u16>>, Bound<'py, PyArray1<usize>>);

/// Diagrams, and whether they were read from bare pairs.
#[pyclass(frozen, module = "ppe._native")]
pub struct Data(pub Arc<Diagrams>, pub bool);

/// All that a set knows beside its points.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Columns<'py> {
    labels: Option<Vec<String>>,
    targets: Option<Table<'py>>,
    covariates: Option<Table<'py>>,
    sample_weight: Option<PyReadonlyArray1<'py, f64>>,
    ids: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    splits: Option<Vec<String>>,
    channel_names: Option<Vec<String>>,
    origin: Option<String>,
}

impl Columns<'_> {
    fn attach(self, mut set: Diagrams) -> PyResult<Diagrams> {
        let variables = |table: Option<Table>, kind: &str| {
            let convert = |(names, values): Table| {
                Variables::new(names, values.to_vec()?).map_err(|error| error.at(kind)).or_raise()
            };
            table.map(convert).transpose()
        };
        set = self.labels.into_iter().try_fold(set, Diagrams::with_labels).or_raise()?;
        set = variables(self.targets, "targets")?
            .into_iter()
            .try_fold(set, Diagrams::with_targets)
            .or_raise()?;
        let covariates = variables(self.covariates, "covariates")?;
        set = covariates.into_iter().try_fold(set, Diagrams::with_covariates).or_raise()?;
        set = self.ids.into_iter().try_fold(set, Diagrams::with_ids).or_raise()?;
        if let Some(weights) = self.sample_weight {
            set = set.with_weights(weights.to_vec()?).or_raise()?;
        }
        set = self.groups.into_iter().try_fold(set, Diagrams::with_groups).or_raise()?;
        set = self.splits.into_iter().try_fold(set, Diagrams::with_splits).or_raise()?;
        set = self.channel_names.into_iter().try_fold(set, Diagrams::with_channel_names).or_raise()?;
        Ok(self.origin.into_iter().fold(set, Diagrams::with_origin))
    }
}

impl From<Diagrams> for Data {
    fn from(diagrams: Diagrams) -> Self {
        Self(Arc::new(diagrams), false)
    }
}

/// The diagrams of a [`Data`], or of any other X.
pub fn diagrams_of(x: &Bound<PyAny>) -> PyResult<Arc<Diagrams>> {
    Data::new(x, None, None).map(|data| data.0)
}

/// `values` as an array of rows, without a copy.
pub fn matrix<T: numpy::Element>(py: Python, values: Vec<T>, columns: usize) -> PyResult<Bound<PyArray2<T>>> {
    let rows = values.len() / columns;
    PyArray1::from_vec(py, values).reshape([rows, columns])
}

#[pymethods]
impl Data {
    /// `x` as read with `options`. The `columns` of a [`Data`] take the place of all its own.
    #[new]
    #[pyo3(signature = (x, columns=None, options=None))]
    fn new(x: &Bound<PyAny>, columns: Option<Columns>, options: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let (set, is_bare) = match x.cast::<Self>().map(Bound::get) {
            Ok(Self(set, is_bare)) if columns.is_none() => return Ok(Self(Arc::clone(set), *is_bare)),
            Ok(Self(set, is_bare)) => (
                Diagrams::from_packed(set.points().into(), set.channels().into(), set.offsets().into())
                    .or_raise()?,
                *is_bare,
            ),
            Err(_) => gather(x, options).map(|reading| (reading.diagrams, reading.is_bare))?,
        };
        Ok(Self(Arc::new(columns.into_iter().try_fold(set, |set, columns| columns.attach(set))?), is_bare))
    }

    /// For a model of several channels, which cannot tell where bare pairs belong.
    fn refuse_bare(&self) -> PyResult<()> {
        if self.1 { Err(Reading::refusal_of_bare(self.0.len())).or_raise() } else { Ok(()) }
    }

    #[staticmethod]
    fn from_packed(
        points: PyReadonlyArray2<f64>,
        channels: PyReadonlyArray1<u16>,
        offsets: PyReadonlyArray1<usize>,
        columns: Columns,
    ) -> PyResult<Self> {
        let points = points.as_slice()?.as_chunks().0.into();
        columns
            .attach(Diagrams::from_packed(points, channels.to_vec()?, offsets.to_vec()?).or_raise()?)
            .map(Self::from)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn equals(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn packed<'py>(&self, py: Python<'py>) -> PyResult<Packed<'py>> {
        let points = matrix(py, self.0.points().as_flattened().into(), 2)?;
        Ok((points, PyArray1::from_slice(py, self.0.channels()), PyArray1::from_slice(py, self.0.offsets())))
    }

    /// In the form of [`Columns`].
    fn columns<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (set, columns) = (&self.0, PyDict::new(py));
        for (key, column) in [("labels", set.labels()), ("groups", set.groups()), ("splits", set.splits())] {
            columns.set_item(key, column.map(|own| Categories::iter(own).collect::<Vec<_>>()))?;
        }
        for (key, table) in [("targets", set.targets()), ("covariates", set.covariates())] {
            let values = table.map(|own| matrix(py, own.values().into(), own.names().len())).transpose()?;
            columns.set_item(key, table.map(Variables::names).zip(values))?;
        }
        columns.set_item("sample_weight", set.weights().map(|own| PyArray1::from_slice(py, own)))?;
        columns.set_item("ids", set.ids())?;
        columns.set_item("channel_names", set.channel_names())?;
        columns.set_item("origin", set.origin())?;
        Ok(columns)
    }

    /// The named channels, or else those up to the highest in use.
    fn channel_count(&self) -> usize {
        let in_use = || self.0.channels().iter().max().map_or(0, |&highest| usize::from(highest) + 1);
        self.0.channel_names().map_or_else(in_use, <[_]>::len)
    }

    /// One diagram's points in each of the first `count` channels.
    fn channels_of<'py>(
        &self,
        py: Python<'py>,
        row: usize,
        count: usize,
    ) -> PyResult<Vec<Bound<'py, PyArray2<f64>>>> {
        let mut channels = vec![Vec::new(); count];
        for (channel, birth, death) in self.0.diagram(row).iter() {
            channels.get_mut(usize::from(channel)).into_iter().for_each(|own| own.extend([birth, death]));
        }
        channels.into_iter().map(|values| matrix(py, values, 2)).collect()
    }

    fn subset(&self, rows: PyReadonlyArray1<usize>) -> PyResult<Self> {
        self.0.subset(rows.as_slice()?).map(|set| Self(Arc::new(set), self.1)).or_raise()
    }

    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.summary())
    }

    fn plot(&self, py: Python, path: PathBuf) -> PyResult<()> {
        let set = Arc::clone(&self.0);
        let plot = move |_: &_| ppe::diagram::check_plot_path(&path).and_then(|()| set.plot(&path));
        Call { is_deaf: true, ..Call::default() }.run(py, plot)
    }

    fn write(&self, py: Python, path: PathBuf, compress: bool) -> PyResult<()> {
        let set = Arc::clone(&self.0);
        Call { is_deaf: true, ..Call::default() }
            .run(py, move |_| Diagrams::writer_for(&path, compress)?(&set, path))
    }
}
