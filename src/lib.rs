//! Persistence Positional Encoding: learn from persistence diagrams on a GPU or the CPU.

pub mod device;
pub mod diagram;
mod error;
pub mod output;

pub use device::{Device, DeviceChoice};
pub use diagram::Diagrams;
pub use error::{Error, ErrorKind, Result};
