//! Persistence Positional Encoding: learn from persistence diagrams on a GPU or the CPU.

pub mod diagram;
mod error;
pub mod output;

pub use diagram::Diagrams;
pub use error::{Error, ErrorKind, Result};
