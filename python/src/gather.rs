//! Walks X, in any of the forms in which Python's libraries give diagrams.

use numpy::{PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use ppe::Diagrams;
use ppe::diagram::{Gatherer, Part, Rows};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

use crate::errors::OrRaise;

const ACCEPTED: &str = "X is a list of diagrams, even if there is only one. Each is an array of shape (n, 2), \
    a list of those for each dimension (ripser.py), a list of (dim, (birth, death)) (GUDHI), or a dict of \
    named diagrams. X may also be an array of shape (diagrams, n, 3) with the columns birth, death and \
    dimension (giotto-tda), (diagrams, n, 2) or (diagrams, dimensions, n, 2); a dict of such batches by \
    name; or what ppe.read gives for files";
/// A named filtration's list of dimensions is two levels deep.
const MAX_DEPTH: usize = 4;
const DIAGRAMS_BETWEEN_SIGNALS: usize = 1 << 12;

pub fn gather(x: &Bound<PyAny>) -> PyResult<Diagrams> {
    let mut walk = Walk::default();
    if x.is_instance_of::<PyList>() || x.is_instance_of::<PyTuple>() {
        walk.batch(x)?;
    } else if x.cast::<PyMapping>().is_ok() || x.hasattr(intern!(x.py(), "columns"))? {
        walk.named_batches(x)?;
    } else {
        match as_array(x)? {
            Some(array) if array.dtype().kind() != b'O' => walk.rectangular_batch(&array)?,
            Some(array) => walk.batch(&array)?,
            None => walk.batch(x)?,
        }
    }
    walk.gatherer.finish().or_raise()
}

#[derive(Default)]
struct Walk {
    gatherer: Gatherer,
    /// The number of diagrams begun.
    count: usize,
    /// Rows that are not float64 in C order.
    values: Vec<f64>,
}

impl Walk {
    fn begin_diagram(&mut self, py: Python) -> PyResult<()> {
        self.count += 1;
        if self.count.is_multiple_of(DIAGRAMS_BETWEEN_SIGNALS) {
            py.check_signals()?;
        }
        self.gatherer.begin_diagram().or_raise()
    }

    fn batch(&mut self, x: &Bound<PyAny>) -> PyResult<()> {
        let is_text = x.is_instance_of::<PyString>() || x.is_instance_of::<PyBytes>();
        for item in x.try_iter().ok().filter(|_| !is_text).ok_or_else(|| self.refusal(x))? {
            self.begin_diagram(x.py())?;
            self.part(&item?, Part::default(), 0)?;
        }
        Ok(())
    }

    fn rectangular_batch(&mut self, array: &Bound<PyUntypedArray>) -> PyResult<()> {
        if !matches!(array.shape(), [0] | [_, 0] | [_, _, 2 | 3] | [_, _, _, 2]) {
            return Err(self.refusal(array));
        }
        let floats = self.floats(array)?;
        let floats = floats.try_readonly()?;
        let (values, shape) = (floats.as_slice()?, array.shape());
        let size = shape[1..].iter().product::<usize>();
        for diagram in 0..shape[0] {
            self.begin_diagram(array.py())?;
            self.grid(&shape[1..], &values[diagram * size..][..size], Part::default().padded())?;
        }
        Ok(())
    }

    /// A dict or a data frame, each of whose entries has one named part of every diagram.
    fn named_batches(&mut self, x: &Bound<PyAny>) -> PyResult<()> {
        let mut batches = Vec::new();
        for entry in x.call_method0("items")?.try_iter()? {
            let (key, batch): (Bound<PyAny>, Bound<PyAny>) = entry?.extract()?;
            let is_rectangular = batch.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() > 2);
            let items = batch.try_iter().map_err(|_| self.refusal(&batch))?.collect::<PyResult<Vec<_>>>()?;
            batches.push((key.str()?.to_string(), is_rectangular, items));
        }
        let count = batches.first().map_or(0, |(.., items)| items.len());
        if let Some((key, _, other)) = batches.iter().find(|(.., items)| items.len() != count) {
            let (first, other) = (&batches[0].0, other.len());
            return Err(refusal(&format!(
                "X[{first:?}] has length {count}, but X[{key:?}] has length {other}"
            )));
        }
        for diagram in 0..count {
            self.begin_diagram(x.py())?;
            for (key, is_rectangular, items) in &batches {
                let part = Part::default().under_key(key).or_raise()?;
                self.part(&items[diagram], if *is_rectangular { part.padded() } else { part }, 1)?;
            }
        }
        Ok(())
    }

    /// Anything that holds points of the latest diagram.
    fn part(&mut self, item: &Bound<PyAny>, part: Part, depth: usize) -> PyResult<()> {
        if let Ok(array) = item.cast_exact::<PyUntypedArray>()
            && array.dtype().kind() != b'O'
        {
            return self.array(array, part);
        }
        if depth == MAX_DEPTH {
            return Err(self.refusal(item));
        }
        if is_sequence(item) {
            return self.sequence(item, part, depth);
        }
        if let Ok(map) = item.cast::<PyMapping>() {
            return self.map(map, part, depth);
        }
        match as_array(item)?.map(|array| self.in_column_order(item, array)).transpose()? {
            Some(array) if array.dtype().kind() != b'O' => self.array(&array, part),
            Some(array) if array.ndim() > 0 => self.sequence(&array, part, depth),
            _ => Err(self.refusal(item)),
        }
    }

    /// The values of `item`. A data frame's names, not their order, say which are the births.
    fn in_column_order<'py>(
        &self,
        item: &Bound<'py, PyAny>,
        array: Bound<'py, PyUntypedArray>,
    ) -> PyResult<Bound<'py, PyUntypedArray>> {
        let Some(columns) = item.getattr_opt(intern!(item.py(), "columns"))? else { return Ok(array) };
        let names = columns.try_iter()?.map(|name| Ok(name?.str()?.to_string()));
        let places = Rows::places(&names.collect::<PyResult<Vec<_>>>()?);
        match places.map_err(|error| error.at(format_args!("X[{}]", self.count - 1))).or_raise()? {
            Some(places) => Ok(array.call_method1("take", (places, 1))?.cast_into()?),
            None => Ok(array),
        }
    }

    fn map(&mut self, map: &Bound<PyMapping>, part: Part, depth: usize) -> PyResult<()> {
        // The rest of ripser.py's result is distances and cocycles.
        if map.contains(intern!(map.py(), "dperm2all"))? {
            return self.part(&map.get_item("dgms")?, part, depth + 1);
        }
        map.items()?.iter().try_for_each(|entry| {
            let (key, value): (Bound<PyAny>, Bound<PyAny>) = entry.extract()?;
            let key = key.str()?;
            self.part(&value, part.under_key(key.to_str()?).or_raise()?, depth + 1)
        })
    }

    /// The rows of one array, or one array for each dimension.
    fn sequence(&mut self, items: &Bound<PyAny>, part: Part, depth: usize) -> PyResult<()> {
        self.values.clear();
        let mut kind = None;
        for (index, item) in items.try_iter()?.enumerate() {
            let item = item?;
            match (self.row(&item), kind) {
                (Some(own), None) if index == 0 => kind = Some(own),
                (Some(own), Some(kind)) if own == kind => {}
                (None, None) if number(&item).is_none() => {
                    self.part(&item, part.at_index(index).or_raise()?, depth + 1)?
                }
                _ => return Err(self.refusal(items)),
            }
        }
        let values = std::mem::take(&mut self.values);
        let added = match kind {
            Some(kind) => self.rows(kind, &values, part),
            None if items.len()? == 0 => self.rows(Rows::Pairs, &[], part),
            None => Ok(()),
        };
        self.values = values;
        added
    }

    /// Appends the values of `item`, if it is a row.
    fn row(&mut self, item: &Bound<PyAny>) -> Option<Rows> {
        let first = number(&cell(item, 0)?)?;
        let second = cell(item, 1)?;
        let (kind, rest) = match (item.len().ok()?, number(&second)) {
            (2, Some(second)) => (Rows::Pairs, [second, 0.0]),
            (3, Some(second)) => (Rows::DimensionLast, [second, number(&cell(item, 2)?)?]),
            (2, None) if second.len().ok()? == 2 => {
                (Rows::DimensionFirst, [number(&cell(&second, 0)?)?, number(&cell(&second, 1)?)?])
            }
            _ => return None,
        };
        self.values.extend_from_slice(&[first, rest[0], rest[1]][..kind.width()]);
        Some(kind)
    }

    fn array(&mut self, array: &Bound<PyUntypedArray>, part: Part) -> PyResult<()> {
        let shape = array.shape();
        if !matches!(shape, [0] | [_, 2 | 3] | [_, _, 2]) {
            return Err(self.refusal(array));
        }
        let is_plain = array.is_c_contiguous() && array.is_exact_instance_of::<PyUntypedArray>();
        // SAFETY: in each case no Python code runs, and so none writes, while the slice is in use.
        unsafe {
            if is_plain
                && let Some(values) = array.cast::<PyArrayDyn<f64>>().ok().and_then(|own| own.as_slice().ok())
            {
                return self.grid(shape, values, part);
            }
            if is_plain
                && let Some(narrow) = array.cast::<PyArrayDyn<f32>>().ok().and_then(|own| own.as_slice().ok())
            {
                let mut values = std::mem::take(&mut self.values);
                values.clear();
                values.extend(narrow.iter().copied().map(f64::from));
                let added = self.grid(shape, &values, part);
                self.values = values;
                return added;
            }
            let floats = self.floats(array)?;
            self.grid(floats.shape(), floats.as_slice()?, part)
        }
    }

    /// `array` as aligned float64 in C order.
    fn floats<'py>(&self, array: &Bound<'py, PyUntypedArray>) -> PyResult<Bound<'py, PyArrayDyn<f64>>> {
        if !b"fiub".contains(&array.dtype().kind()) {
            return Err(self.refusal(array));
        }
        let py = array.py();
        let options = PyDict::new(py);
        options.set_item(intern!(py, "order"), intern!(py, "C"))?;
        options.set_item(intern!(py, "copy"), !array.is_aligned())?;
        let mut floats =
            array.call_method(intern!(py, "astype"), (numpy::dtype::<f64>(py),), Some(&options))?;
        // A masked row is padding, as a row of NaN is.
        if !array.is_exact_instance_of::<PyUntypedArray>() && floats.hasattr(intern!(py, "filled"))? {
            floats = floats.call_method1(intern!(py, "filled"), (f64::NAN,))?;
        }
        Ok(floats.cast_into()?)
    }

    fn grid(&mut self, shape: &[usize], values: &[f64], part: Part) -> PyResult<()> {
        match *shape {
            [dimensions, points, 2] => (0..dimensions).try_for_each(|dim| {
                let part = part.padded().at_index(dim).or_raise()?;
                self.rows(Rows::Pairs, &values[dim * 2 * points..][..2 * points], part)
            }),
            [_, 3] => self.rows(Rows::DimensionLast, values, part),
            _ => self.rows(Rows::Pairs, values, part),
        }
    }

    fn rows(&mut self, kind: Rows, values: &[f64], part: Part) -> PyResult<()> {
        if !kind.suit(values) {
            let (place, rows) = (self.place(), values.len() / 3);
            return Err(refusal(&format!(
                "{place} an array of shape ({rows}, 3) whose last column is not homology dimensions, as a point \
                 cloud would be"
            )));
        }
        self.gatherer.add(part, kind, values).or_raise()
    }

    fn place(&self) -> String {
        self.count.checked_sub(1).map_or("X is".into(), |row| format!("X[{row}] is or holds"))
    }

    #[cold]
    fn refusal(&self, item: &Bound<PyAny>) -> PyErr {
        let described =
            item.py().import("ppe._messages").and_then(|own| own.call_method1("describe", (item,)));
        described.map_or_else(|error| error, |found| refusal(&format!("{} {found}", self.place())))
    }
}

fn refusal(found: &str) -> PyErr {
    PyValueError::new_err(format!("{found}\nhelp: {ACCEPTED}"))
}

fn is_sequence(item: &Bound<PyAny>) -> bool {
    item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>()
}

/// An entry of a list, a tuple or a flat array.
fn cell<'py>(row: &Bound<'py, PyAny>, index: usize) -> Option<Bound<'py, PyAny>> {
    if let Ok(tuple) = row.cast::<PyTuple>() {
        return (index < tuple.len()).then(|| tuple.get_item(index).ok())?;
    }
    if let Ok(list) = row.cast::<PyList>() {
        return (index < list.len()).then(|| list.get_item(index).ok())?;
    }
    let array = row.cast::<PyUntypedArray>().ok()?;
    matches!(array.shape(), &[length] if index < length).then(|| array.get_item(index).ok())?
}

/// Python's and NumPy's scalars. An array of one value also converts to a float, but has a length.
fn number(item: &Bound<PyAny>) -> Option<f64> {
    if let Ok(float) = item.cast::<PyFloat>() {
        return Some(float.value());
    }
    let is_container = || is_sequence(item) || item.is_instance_of::<PyUntypedArray>() || item.len().is_ok();
    let is_scalar = item.is_instance_of::<PyInt>() || !is_container();
    is_scalar.then(|| item.extract().ok())?
}

/// An array, or what a tensor, a series or a data frame converts to.
fn as_array<'py>(item: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyUntypedArray>>> {
    if let Ok(array) = item.cast::<PyUntypedArray>() {
        return Ok(Some(array.clone()));
    }
    if !item.hasattr(intern!(item.py(), "__array__"))? {
        return Ok(None);
    }
    Ok(Some(item.py().import("numpy")?.call_method1("asarray", (item,))?.cast_into()?))
}
