//! A caller's own place for work: its CUDA stream, or its threads.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use rayon::ThreadPool;

use super::Device;
use super::cuda::{Bound, Stream};
use crate::Result;

#[derive(Clone, Debug)]
pub(super) enum Queue {
    /// With cudarc's own, if it is one of its streams.
    Stream(Arc<Stream>, Option<Arc<CudaStream>>),
    Threads(Arc<ThreadPool>),
}

/// Threads of another runtime, such as OpenMP's, that are likely to be awake when its user calls.
pub trait Team: std::fmt::Debug + Send + Sync {
    /// Calls `work` on each of its threads, of which the calling one is one, and waits for them all.
    fn run(&self, work: &(dyn Fn() + Sync));
}

impl Device {
    /// The GPU of `stream`, as [`Self::in_context`] gives it. Programs and direct calls queue their work
    /// on that stream, and take buffers of its context.
    pub fn on_stream(stream: &Arc<CudaStream>) -> Result<Self> {
        let device = Self::in_context(stream.context())?;
        let own = Stream::borrowed(device.require_gpu()?, stream)?;
        Ok(Self { queue: Some(Queue::Stream(Arc::new(own), Some(Arc::clone(stream)))), ..device })
    }

    /// As [`Self::on_stream`], for another library's stream. The handle 0 is the default stream.
    ///
    /// # Safety
    /// As [`Stream::from_raw`], in the primary context of GPU `index`.
    pub unsafe fn on_raw_stream(index: usize, handle: usize) -> Result<Self> {
        let device = Self::cuda(index)?;
        // SAFETY: the caller's promise.
        let stream = unsafe { Stream::from_raw(device.require_gpu()?, handle as _) };
        Ok(Self { queue: Some(Queue::Stream(Arc::new(stream), None)), ..device })
    }

    /// The CPU, where programs and direct calls use `pool` in place of rayon's global one. Small ones
    /// still run on the calling thread, and it may take the place of one of the pool's in others.
    pub fn on_threads(pool: Arc<ThreadPool>) -> Self {
        Self { queue: Some(Queue::Threads(pool)), ..Self::cpu() }
    }

    /// On the CPU, direct calls on short sets use `team`, which has no more threads than the device's pool.
    #[must_use]
    pub fn with_team(self, team: Arc<dyn Team>) -> Self {
        Self { team: Some(team), ..self }
    }

    pub(crate) fn team(&self) -> Option<&Arc<dyn Team>> {
        self.team.as_ref()
    }

    /// The caller's stream, if it was given one.
    pub fn stream(&self) -> Option<&Arc<Stream>> {
        if let Some(Queue::Stream(stream, _)) = &self.queue { Some(stream) } else { None }
    }

    pub(crate) fn cudarc_stream(&self) -> Option<&Arc<CudaStream>> {
        if let Some(Queue::Stream(_, stream)) = &self.queue { stream.as_ref() } else { None }
    }

    /// A guard that must outlive any loan of cudarc's buffers, whose events leave their context current.
    pub(crate) fn guard_context(&self) -> Result<Option<Bound>> {
        self.cudarc_stream().and(self.gpu()).map(|gpu| gpu.bind()).transpose()
    }

    /// The caller's threads, if it was given them.
    pub fn pool(&self) -> Option<&Arc<ThreadPool>> {
        if let Some(Queue::Threads(pool)) = &self.queue { Some(pool) } else { None }
    }

    pub(crate) fn threads(&self) -> usize {
        self.pool().map_or_else(rayon::current_num_threads, |pool| pool.current_num_threads())
    }
}
