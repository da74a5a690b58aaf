//! The library's errors and warnings, as Python's.

use ppe::{Error, ErrorKind};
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

pub fn input(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, message)
}

pub fn exception(error: Error) -> PyErr {
    let text = in_python_terms(&error.to_string());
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
pub fn warn(py: Python, warnings: &[String]) -> PyResult<()> {
    warnings.iter().try_for_each(|warning| {
        py.import("ppe._messages")?.call_method1("warn", (in_python_terms(warning),)).map(drop)
    })
}

/// The library's messages name options of the command line. `--max-points` is `max_points` here.
pub fn in_python_terms(text: &str) -> String {
    let mut pieces = text.split(" --");
    let mut reworded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
        match piece.split_at(end.unwrap_or(piece.len())) {
            ("", rest) => reworded.extend([" --", rest]),
            (option, rest) => reworded.extend([" `", &option.replace('-', "_"), "`", rest]),
        }
    }
    reworded
}
