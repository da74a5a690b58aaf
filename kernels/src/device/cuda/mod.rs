//! The CUDA driver and NVRTC, both loaded at run time.
//!
//! Buffers are plain device addresses, so cudarc's event tracking, which is switched for a whole
//! context, is never involved. Every call [binds](Gpu::bind) the GPU, and leaves the thread as it was.

mod api;
pub(super) mod cache;
mod discovery;
pub(super) mod driver;
mod event;
mod gpu;
mod graph;
mod memory;
mod nvrtc;
mod staging;
mod stream;
mod verdicts;

/// The version of cudarc whose contexts, streams and buffers this crate takes.
pub use cudarc;
pub use driver::{Capability, Card, Version, has_started};
pub use gpu::{Bound, Function, Gpu};
pub use graph::Graph;
pub use memory::Memory;
pub use nvrtc::SOURCE_HASH;
pub use nvrtc::{Compiled, Nvrtc, Resources, Source};
pub use staging::Staging;
pub use stream::{Launch, Stream};
