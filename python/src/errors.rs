//! The library's errors and warnings, as Python's.

use ppe::{Error, ErrorKind, Message};
use pyo3::exceptions::{PyFloatingPointError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for ppe::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

pub fn exception(error: Error) -> PyErr {
    let text = in_python_terms(&error);
    match error.kind() {
        ErrorKind::Input => PyValueError::new_err(text),
        // With its number, Python chooses the subclass, such as FileNotFoundError.
        ErrorKind::Io => match os_error_number(&text) {
            Some(number) => PyOSError::new_err((number, text)),
            None => PyOSError::new_err(text),
        },
        ErrorKind::OutOfMemory => PyMemoryError::new_err(text),
        ErrorKind::Diverged => PyFloatingPointError::new_err(text),
        _ => PyRuntimeError::new_err(text),
    }
}

fn os_error_number(text: &str) -> Option<i32> {
    text.split_once("(os error ")?.1.split_once(')')?.0.parse().ok()
}

/// Issues each as a `ppe.PPEWarning`.
pub fn warn(py: Python, warnings: impl IntoIterator<Item = impl Into<Message>>) -> PyResult<()> {
    warnings.into_iter().try_for_each(|warning| {
        py.import("ppe._messages")?.call_method1("warn", (in_python_terms(warning),)).map(drop)
    })
}

/// The text, with the parameter that stands for each option of the command line.
pub fn in_python_terms(message: impl Into<Message>) -> String {
    message.into().spelled(|flag| {
        let spell = |py: Python| -> PyResult<String> {
            py.import("ppe._messages")?.call_method1("parameter", (flag.name, &flag.value))?.extract()
        };
        Python::attach(spell).unwrap_or_else(|_| flag.to_string())
    })
}
