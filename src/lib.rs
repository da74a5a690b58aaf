//! Persistence Positional Encoding: learn from persistence diagrams on a GPU or the CPU.

pub mod bench;
pub mod device;
pub mod diagram;
mod error;
pub mod model;
pub mod ops;
pub mod output;
pub mod study;
pub mod tape;
pub mod train;

pub use device::{Device, DeviceChoice};
pub use diagram::Diagrams;
pub use error::{Error, ErrorKind, Result};
pub use model::Model;
pub use study::CrossValidation;
pub use train::{Config, Trainer};
