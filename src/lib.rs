//! Persistence Positional Encoding: learn from persistence diagrams on a GPU or the CPU.
//!
//! |To|Start at|
//! |-|-|
//! |hold diagrams, or read them|[`Diagrams`]|
//! |encode or classify them with a trained model|[`Model`]|
//! |do so without allocating, or on your own GPU buffers|[`model::Workspace`], [`model::GpuWorkspace`]|
//! |train a model|[`Trainer`] and [`Config`]|
//! |get an honest score|[`CrossValidation`]|
//! |choose settings|[`study::Search`]|
//! |set methods against each other|[`study::Compare`]|
//! |compare with xPerT or Persformer|[`rivals`]|
//! |build another model on the kernels|[`tape`] and [`ops`]|

#![deny(missing_docs)]

// The command line uses the library by its public names, as any other program would.
#[cfg(feature = "cli")]
extern crate self as ppe;

// For `ppe bench` and the criterion benches; it may change in any version.
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
pub mod diagram;
mod doctor;
pub mod model;
mod names;
mod seed;
mod spreadsheet;
pub mod study;
mod sync;
pub mod task;
mod text_table;
pub mod train;

pub use config::Config;
pub use diagram::Diagrams;
pub use doctor::doctor;
pub use model::{Model, rivals};
#[doc(inline)]
pub use ppe_kernels::{
    Device, DeviceChoice, Error, ErrorKind, Flag, Message, Result, device, direct, ops, output, tape,
};
#[doc(hidden)]
pub use ppe_kernels::{flag, message};
pub use study::CrossValidation;
pub use train::Trainer;

/// Compiles the Rust examples of the manual.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/kernels.md"), include_str!("../docs/library.md"))]
struct Manual;
