//! What `ppe.torch` calls. Tensors come through DLPack, so nothing here knows PyTorch.

mod direct;
mod dlpack;
mod encoder;
mod openmp;

use std::mem::ManuallyDrop;
use std::process;
use std::sync::{Arc, Mutex, PoisonError};

pub use direct::{AttentionPlan, EmbedPlan, SetLengths};
pub use encoder::{Backbone, BackboneBatch, BackboneRunner};
use openmp::OpenMp;
use ppe::Device;
use pyo3::prelude::*;

use crate::call;
use crate::errors::OrRaise;

/// A value for one call at a time, in the process that made it. A forked child has neither its threads
/// nor its GPU, and so must not free it.
struct Guarded<T> {
    process: u32,
    value: ManuallyDrop<Mutex<T>>,
}

impl<T: Send> Guarded<T> {
    fn new(py: Python, make: impl FnOnce() -> ppe::Result<T> + Send) -> PyResult<Self> {
        Ok(Self { process: process::id(), value: ManuallyDrop::new(Mutex::new(py.detach(make).or_raise()?)) })
    }

    /// Works without the GIL.
    fn with<R: Send>(&self, py: Python, work: impl FnOnce(&mut T) -> ppe::Result<R> + Send) -> PyResult<R> {
        py.detach(|| work(&mut self.value.lock().unwrap_or_else(PoisonError::into_inner))).or_raise()
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.process == process::id() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// Where calls run: on some threads of the CPU, or on a CUDA stream.
#[pyclass(frozen, module = "ppe._native")]
pub struct Queue(Guarded<Device>);

impl Queue {
    fn device(&self, py: Python) -> PyResult<Device> {
        self.0.with(py, |device| Ok(device.clone()))
    }
}

#[pymethods]
impl Queue {
    /// `openmp` is the address of PyTorch's `GOMP_parallel`.
    #[staticmethod]
    #[pyo3(signature = (threads, openmp=None))]
    fn cpu(py: Python, threads: usize, openmp: Option<usize>) -> PyResult<Self> {
        let pool = call::pool(Some(threads))?.map(Arc::new);
        let mut device = pool.map_or_else(Device::cpu, Device::on_threads);
        // OpenMP's threads do not survive a fork.
        if let Some(address) = openmp.filter(|_| !call::is_forked()) {
            // SAFETY: `ppe.torch` has looked it up, and Python never unloads an extension's libraries.
            device = device.with_team(Arc::new(unsafe { OpenMp::new(address, threads) }));
        }
        Guarded::new(py, || Ok(device)).map(Self)
    }

    #[staticmethod]
    fn cuda(py: Python, index: usize, stream: usize) -> PyResult<Self> {
        // SAFETY: PyTorch's streams are of the primary context, and it never destroys them.
        Guarded::new(py, || unsafe { Device::on_raw_stream(index, stream) }).map(Self)
    }

    /// Whether its stream is recording a graph.
    fn is_capturing(&self, py: Python) -> PyResult<bool> {
        self.0.with(py, |device| device.stream().map_or(Ok(false), |stream| stream.is_capturing()))
    }
}
