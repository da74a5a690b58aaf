//! Marks in a stream, to wait for and to time.

use std::{ptr, sync::Arc};

use cudarc::driver::sys::{CUevent, CUevent_flags};

use super::{Gpu, Stream};
use crate::Result;

#[derive(Debug)]
pub(super) struct Event {
    gpu: Arc<Gpu>,
    handle: CUevent,
}

// SAFETY: an event may be used on any thread that has bound its context, which every method does.
unsafe impl Send for Event {}

impl Event {
    pub(super) fn new(gpu: &Arc<Gpu>, flags: CUevent_flags) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` outlives the call.
        unsafe { gpu.bind()?.api.cuEventCreate(&mut handle, flags as u32) }.or_error("create a GPU event")?;
        Ok(Self { gpu: Arc::clone(gpu), handle })
    }

    pub(super) fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { self.gpu.bind()?.api.cuEventRecord(self.handle, stream.handle) }
            .or_error("record a GPU event")
    }

    /// Returns at once if the event was never recorded.
    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { self.gpu.bind()?.api.cuEventSynchronize(self.handle) }.or_error("finish the work on the GPU")
    }

    /// Waits for this event, then gives the time since `start`.
    pub(super) fn microseconds_since(&self, start: &Self) -> Result<f32> {
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive.
        unsafe { self.gpu.bind()?.api.cuEventElapsedTime(&mut milliseconds, start.handle, self.handle) }
            .or_error("time the GPU")?;
        Ok(1000.0 * milliseconds)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(bound) = self.gpu.bind() {
            // SAFETY: the handle is this value's own; the driver keeps a pending event until it completes.
            unsafe { bound.api.cuEventDestroy_v2(self.handle) };
        }
    }
}
