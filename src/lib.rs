//! Persistence Positional Encoding: learn from persistence diagrams on a GPU or the CPU.

pub mod device;
pub mod diagram;
mod error;
pub mod model;
pub mod ops;
pub mod output;
pub mod tape;

pub use device::{Device, DeviceChoice};
pub use diagram::Diagrams;
pub use error::{Error, ErrorKind, Result};
