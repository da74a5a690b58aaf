//! Dicts to the library's configurations and search spaces, and its results to dicts.

use ppe::study::Space;
use ppe::{Config, Error};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use toml::{Table, Value};

use crate::errors::OrRaise;

/// A space is a dict of lists, or of dicts.
const MAX_DEPTH: usize = 2;

pub fn config(settings: &Bound<PyDict>) -> PyResult<Config> {
    let table = table(settings, 0)?;
    // One at a time, so that an error can name its key.
    for (key, value) in &table {
        let alone = Table::from_iter([(key.clone(), value.clone())]).try_into::<Config>();
        alone
            .map_err(|cause| Error::input(format!("the setting `{key}` is {value}: {}", cause.message())))
            .or_raise()?;
    }
    table.to_string().parse().or_raise()
}

pub fn space(space: &Bound<PyDict>) -> PyResult<Space> {
    table(space, 0)?.to_string().parse().or_raise()
}

/// Without the entries that are None.
fn table(entries: &Bound<PyDict>, depth: usize) -> PyResult<Table> {
    let entry = |(key, item): (Bound<PyAny>, Bound<PyAny>)| {
        let help = "use a number, a string or a bool";
        let refusal = || PyValueError::new_err(format!("the setting `{key}` is {item:?}\nhelp: {help}"));
        Ok((key.to_string(), value(&item, depth).ok_or_else(refusal)?))
    };
    entries.iter().filter(|(_, item)| !item.is_none()).map(entry).collect()
}

fn value(item: &Bound<PyAny>, depth: usize) -> Option<Value> {
    if item.is_instance_of::<PyString>() {
        return item.extract().ok().map(Value::String);
    }
    if item.len().is_err() {
        let flag = item.extract().map(Value::Boolean);
        return flag
            .or_else(|_| item.extract().map(Value::Integer))
            .or_else(|_| item.extract().map(Value::Float))
            .ok();
    }
    match item.cast::<PyDict>() {
        _ if depth == MAX_DEPTH => None,
        Ok(entries) => table(entries, depth + 1).ok().map(Value::Table),
        Err(_) => item
            .try_iter()
            .ok()?
            .map(|item| value(&item.ok()?, depth + 1))
            .collect::<Option<_>>()
            .map(Value::Array),
    }
}

/// What the command line prints under `--json`, as Python's values.
pub fn to_python<'py>(py: Python<'py>, value: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    let text = serde_json::to_string(value).map_err(|cause| PyValueError::new_err(cause.to_string()))?;
    py.import("json")?.call_method1("loads", (text,))
}
