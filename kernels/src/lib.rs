//! CUDA kernels for sets of points, their CPU twins, and a small autograd tape that runs either.
//!
//! The kernels are compiled by NVRTC at run time, so building needs no CUDA.
//!
//! |To|Start at|
//! |-|-|
//! |choose the CPU or a GPU|[`Device`]|
//! |run the embedding or attention on your own buffers|[`direct`]|
//! |build and train a model|[`tape`] and [`ops`]|
//! |add an op of your own|[`ops::custom`]|

#![deny(missing_docs)]

pub mod device;
pub mod direct;
mod error;
mod message;
pub mod ops;
pub mod output;
mod sync;
pub mod tape;

pub use device::{Device, DeviceChoice};
pub use error::{Error, ErrorKind, Result};
pub use message::{Flag, Message, flag};
