//! X as a tree of lists, objects and arrays. The library's reader says what they mean.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use numpy::{
    Element, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use ppe::Error;
use ppe::diagram::{Floats, Node, Parts, Reader, Reading};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

use crate::call;
use crate::errors::{OrRaise, in_python_terms, warn};

const ACCEPTED: &str = "X is a list of diagrams, even if there is only one. Each is an array of shape (n, 2) or \
    (n, 3), a data frame, a list of those for each dimension (ripser.py, Dionysus), a list of (dim, (birth, death)) \
    (GUDHI), or a dict of named diagrams. X may also be an array of shape (diagrams, n, 3) (giotto-tda), \
    (diagrams, n, 2) or (diagrams, dimensions, n, 2); a dict of such batches by name; or what ppe.read gives for files";
/// A batch of samples, each with its filtrations under a key and their dimensions in a list, is five levels deep.
const MAX_DEPTH: usize = 8;
/// From this many values in arrays on, starting threads to check and copy them pays.
const LEAST_SHARED_VALUES: usize = 1 << 20;
const ITEMS_BETWEEN_SIGNALS: usize = 1 << 12;

/// A reader with the options of `ppe.read`. Those that are None are not given.
pub fn reader(options: Option<&Bound<PyDict>>) -> PyResult<Reader> {
    let mut reader = Reader::new();
    for (key, value) in options.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let (key, text) = (key.to_string(), value.to_string());
        let choose = |[first, second]: [&str; 2]| match [first, second].contains(&&*text) {
            true => Ok(text == first),
            false => {
                Err(Error::input(format!("`{key}` is {text:?}")).help(format!("use {first} or {second}")))
                    .or_raise()
            }
        };
        // A list stands for its items with commas between them.
        let list = || -> PyResult<String> {
            let Some(items) = value.try_iter().ok().filter(|_| !value.is_instance_of::<PyString>()) else {
                return Ok(text.clone());
            };
            Ok(items.map(|item| Ok(item?.to_string())).collect::<PyResult<Vec<_>>>()?.join(","))
        };
        reader = match &*key {
            "labels" => reader.labels(value.extract::<PathBuf>()?),
            "columns" => reader.columns(list()?.parse().or_raise()?),
            "label_columns" => reader.label_columns(list()?.parse().or_raise()?),
            "parts" => reader.parts(if choose(["diagrams", "channels"])? {
                Parts::Diagrams
            } else {
                Parts::Channels
            }),
            "channels" => reader.channels(list()?.split(',')),
            "diagonal" => reader.keep_diagonal(choose(["keep", "drop"])?),
            "essential" => reader.essential(value.extract()?),
            "decimal_comma" => reader.decimal_comma(value.is_truthy()?),
            "decimal_point" => reader.decimal_point(value.is_truthy()?),
            "threads" => reader,
            _ => reader.encoding(&text).or_raise()?,
        };
    }
    Ok(reader)
}

/// Reads X with the options of [`reader`] and `threads`, and issues any warning about it.
pub fn gather(x: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Reading> {
    let threads = options.map(|own| own.get_item(intern!(x.py(), "threads"))).transpose()?.flatten();
    let (reader, converter) = (reader(options)?, Converter::default());
    let root = converter.node(x, Position::default())?;
    if matches!(&root, Node::Number(_) | Node::Text(_)) {
        return Err(refusal(x, Position::default()));
    }
    let is_large = converter.values.get() >= LEAST_SHARED_VALUES;
    // The GIL stays held, so this must not wait behind the work of a shared pool.
    let pool = is_large.then(|| call::own_pool(threads.and_then(|own| own.extract().ok()))).transpose()?;
    let reading = call::within(pool.as_ref(), || reader.read_node(&root)).map_err(|error| {
        let text = in_python_terms(&error);
        let names_a_keyword = text != error.to_string();
        PyValueError::new_err(
            text + if names_a_keyword { "\nThe keywords are those of `ppe.Diagrams(X, ...)`" } else { "" },
        )
    })?;
    warn(x.py(), &reading.warning).map(|()| reading)
}

#[derive(Default)]
struct Converter<'py> {
    /// The arrays whose memory the tree borrows.
    held: RefCell<Vec<Bound<'py, PyAny>>>,
    /// How many values they have.
    values: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Position {
    depth: usize,
    /// The place in X, if that is a list.
    index: Option<usize>,
    /// Whether the item comes from an iterator, which may fill the same array again for the next.
    is_fleeting: bool,
}

impl<'py> Converter<'py> {
    fn node(&self, item: &Bound<'py, PyAny>, at: Position) -> PyResult<Node<'_>> {
        let py = item.py();
        if at.depth == MAX_DEPTH || item.is_instance_of::<PyBytes>() {
            return Err(refusal(item, at));
        }
        if let Ok(array) = item.cast::<PyUntypedArray>() {
            return self.array(array, at);
        }
        if is_sequence(item) {
            return self.list(item, at);
        }
        // The rest of ripser.py's result is distances and cocycles.
        let is_ripsers = || item.contains(intern!(py, "dperm2all"));
        if let Ok(dict) = item.cast_exact::<PyDict>()
            && !is_ripsers()?
        {
            // The walk may run Python code, which may change the dict.
            let entries: Vec<_> = dict.iter().collect();
            return self.entries(entries.into_iter().map(Ok), at);
        }
        if let Ok(text) = item.cast::<PyString>() {
            return Ok(Node::Text(text.to_cow()?.into()));
        }
        if let Some(number) = number(item) {
            let whole = item.is_instance_of::<PyInt>().then(|| item.extract().ok()).flatten();
            return Ok(whole.map_or(Node::Number(number), Node::integer));
        }
        if let Ok(map) = item.cast::<PyMapping>() {
            let keys = if is_ripsers()? { PyList::new(py, ["dgms"])? } else { map.keys()? };
            return self.map(item, &keys, at);
        }
        if item.hasattr(intern!(py, "__array__"))? {
            let array =
                py.import("numpy")?.call_method1("asarray", (item,))?.cast_into::<PyUntypedArray>()?;
            let Some(columns) = item.getattr_opt(intern!(py, "columns"))? else {
                return self.array(&array, at);
            };
            // X may be a long table, whose ids would not all survive as floats.
            if at.depth == 0 || array.dtype().kind() == b'O' {
                return self.map(item, &columns, at);
            }
            let names = columns.try_iter()?.map(|name| Ok(name?.str()?.to_string()));
            return Ok(self.array(&array, at)?.named(names.collect::<PyResult<_>>()?));
        }
        if item.try_iter().is_err() || item.hasattr(intern!(py, "shape"))? {
            return Err(refusal(item, at));
        }
        self.list(item, Position { is_fleeting: true, ..at })
    }

    fn map(&self, map: &Bound<'py, PyAny>, keys: &Bound<'py, PyAny>, at: Position) -> PyResult<Node<'_>> {
        self.entries(
            keys.try_iter()?.map(|key| key.and_then(|key| Ok((key.clone(), map.get_item(key)?)))),
            at,
        )
    }

    fn entries(
        &self,
        entries: impl Iterator<Item = PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)>>,
        at: Position,
    ) -> PyResult<Node<'_>> {
        let mut nodes = Vec::with_capacity(entries.size_hint().0.min(ITEMS_BETWEEN_SIGNALS));
        for entry in entries {
            let (key, value) = entry?;
            nodes.push((
                key.str()?.to_cow()?.into(),
                self.node(&value, Position { depth: at.depth + 1, ..at })?,
            ));
        }
        Ok(Node::Map(nodes))
    }

    /// The rows of one array, or anything else in order.
    fn list(&self, items: &Bound<'py, PyAny>, at: Position) -> PyResult<Node<'_>> {
        let (mut values, mut form, mut nodes) = (Vec::new(), None, Vec::new());
        for (index, item) in items.try_iter()?.enumerate() {
            let item = item?;
            let own = if nodes.is_empty() { row(&item, &mut values) } else { None };
            match (own, form) {
                (Some((width, _)), None) => {
                    values.reserve(width * items.len().unwrap_or(0));
                    form = own;
                }
                (None, None) => {
                    let inner = Position {
                        depth: at.depth + 1,
                        index: at.index.or((at.depth == 0).then_some(index)),
                        ..at
                    };
                    if index == 0 && is_sequence(items) {
                        nodes.reserve_exact(items.len()?);
                    }
                    nodes.push(self.node(&item, inner)?);
                }
                _ if own == form => {}
                _ => return Err(refusal(items, at)),
            }
            if (index + 1).is_multiple_of(ITEMS_BETWEEN_SIGNALS) {
                items.py().check_signals()?;
            }
        }
        Ok(form.map_or(Node::List(nodes), |(width, is_gudhi)| {
            Node::rows(Floats::Owned(values), width, is_gudhi)
        }))
    }

    fn array(&self, array: &Bound<'py, PyUntypedArray>, at: Position) -> PyResult<Node<'_>> {
        let (py, shape) = (array.py(), array.shape());
        let floats = match (array.dtype().kind(), shape) {
            // The fields of a structured array would lose their names.
            (b'V', _) => return Err(refusal(array, at)),
            (b'O', [_, ..]) => return self.list(array, at),
            (_, [] | [_]) => {
                return self.node(
                    &array.call_method0(intern!(py, "tolist"))?,
                    Position { depth: at.depth + 1, ..at },
                );
            }
            (_, &[count, 0]) if at.depth == 0 => {
                return Ok(Node::array(Floats::Owned(Vec::new()), &[count, 0, 2]));
            }
            (b'f' | b'i' | b'u' | b'b', _)
                if shape.len() + at.depth.min(1) <= 4 || shape.len() == 4 && at.index.is_none() =>
            {
                self.borrowed(array, at)
                    .map(Floats::Double)
                    .or_else(|| self.borrowed(array, at).map(Floats::Single))
            }
            _ => return Err(refusal(array, at)),
        };
        if let Some(floats) = floats {
            return Ok(Node::array(floats, shape));
        }
        let options = PyDict::new(py);
        options.set_item(intern!(py, "order"), intern!(py, "C"))?;
        let mut copy =
            array.call_method(intern!(py, "astype"), (numpy::dtype::<f64>(py),), Some(&options))?;
        if !array.is_exact_instance_of::<PyUntypedArray>() {
            // A masked row is padding, as a row of NaN is.
            copy = py.import("numpy.ma")?.call_method1("filled", (copy, f64::NAN))?;
            copy = py.import("numpy")?.call_method1("ascontiguousarray", (copy,))?;
        }
        let values = self.borrowed(copy.cast()?, Position::default()).ok_or_else(|| refusal(array, at))?;
        Ok(Node::array(Floats::Double(values), shape))
    }

    /// The memory of a plain array of `T` in C order.
    fn borrowed<T: Element>(&self, array: &Bound<'py, PyUntypedArray>, at: Position) -> Option<&[T]> {
        let is_plain =
            !at.is_fleeting && array.is_c_contiguous() && array.is_exact_instance_of::<PyUntypedArray>();
        let typed = array.cast::<PyArrayDyn<T>>().ok().filter(|_| is_plain)?;
        // SAFETY: `held` keeps the array alive for as long as `self`, and NumPy does not resize an array
        // that has other references. The values are read only after the walk, while no Python code runs.
        let values = unsafe { &*std::ptr::from_ref(typed.as_slice().ok()?) };
        self.held.borrow_mut().push(array.clone().into_any());
        self.values.set(self.values.get() + values.len());
        Some(values)
    }
}

/// Appends the values of `item`, if it is a row. Gives their number, and whether they are GUDHI's.
fn row(item: &Bound<PyAny>, values: &mut Vec<f64>) -> Option<(usize, bool)> {
    let (start, py) = (values.len(), item.py());
    let is_flat_array = |array: &Bound<PyUntypedArray>| array.ndim() == 1;
    if !is_sequence(item) && !item.cast::<PyUntypedArray>().is_ok_and(is_flat_array) {
        // Dionysus has an object for each point.
        let value = |name| number(&item.getattr_opt(name).ok()??);
        let may_be_point = !item.is_instance_of::<PyUntypedArray>()
            && !item.is_instance_of::<PyDict>()
            && !item.hasattr(intern!(py, "__len__")).ok()?;
        values.extend(
            may_be_point.then(|| Some([value(intern!(py, "birth"))?, value(intern!(py, "death"))?]))??,
        );
        return Some((2, false));
    }
    let width = item.len().ok()?;
    let mut push = |cell: Option<Bound<PyAny>>| number(&cell?).map(|value| values.push(value));
    push(cell(item, 0).filter(|_| width > 1))?;
    let form = match cell(item, 1).filter(|second| {
        width == 2 && !second.is_instance_of::<PyFloat>() && second.len().is_ok_and(|own| own == 2)
    }) {
        Some(pair) => push(cell(&pair, 0)).and_then(|()| push(cell(&pair, 1))).map(|()| (3, true)),
        None => (1..width).try_for_each(|index| push(cell(item, index))).map(|()| (width, false)),
    };
    if form.is_none() {
        values.truncate(start);
    }
    form
}

fn is_sequence(item: &Bound<PyAny>) -> bool {
    item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>()
}

fn cell<'py>(row: &Bound<'py, PyAny>, index: usize) -> Option<Bound<'py, PyAny>> {
    match (row.cast::<PyTuple>(), row.cast::<PyList>()) {
        (Ok(tuple), _) => (index < tuple.len()).then(|| tuple.get_item(index).ok())?,
        (_, Ok(list)) => (index < list.len()).then(|| list.get_item(index).ok())?,
        _ => row.get_item(index).ok(),
    }
}

/// Python's and NumPy's scalars. An array of one value also converts to a float, but has a length.
fn number(item: &Bound<PyAny>) -> Option<f64> {
    if let Ok(float) = item.cast::<PyFloat>() {
        return Some(float.value());
    }
    let is_container = || is_sequence(item) || item.is_instance_of::<PyUntypedArray>() || item.len().is_ok();
    (item.is_instance_of::<PyInt>() || !is_container()).then(|| item.extract().ok())?
}

#[cold]
fn refusal(item: &Bound<PyAny>, at: Position) -> PyErr {
    let place = at.index.map_or("X is".into(), |index| format!("X[{index}] is or holds"));
    let described = item.py().import("ppe._messages").and_then(|own| own.call_method1("describe", (item,)));
    described.map_or_else(
        |error| error,
        |found| PyValueError::new_err(format!("{place} {found}\nhelp: {ACCEPTED}")),
    )
}
