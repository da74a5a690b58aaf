//! Persistence Positional Encoding: learn from persistence diagrams on a GPU or the CPU.

mod error;

pub use error::{Error, ErrorKind, Result};
