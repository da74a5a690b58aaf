//! Marks in a stream, to wait for and to time.

use std::{ptr, sync::Arc};

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult};

use super::driver::Status;
use super::{Gpu, Stream};
use crate::{Error, Result};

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
        gpu.bind()?;
        // SAFETY: the context is bound and `handle` outlives the call.
        unsafe { sys::cuEventCreate(&mut handle, flags as u32) }.or_error("create a GPU event")?;
        Ok(Self { gpu: Arc::clone(gpu), handle })
    }

    pub(super) fn record(&self, stream: &Stream) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: both handles are alive.
        unsafe { sys::cuEventRecord(self.handle, stream.handle) }.or_error("record a GPU event")
    }

    /// Returns at once if the event was never recorded.
    pub(super) fn wait(&self) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: the handle is alive.
        unsafe { sys::cuEventSynchronize(self.handle) }.or_error("finish the work on the GPU")
    }

    /// Waits for this event, then gives the time since `start`.
    pub(super) fn microseconds_since(&self, start: &Self) -> Result<f32> {
        type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: the type is that of cuda.h, and both events are alive. cudarc binds only the `_v2` of
        // this call, and would panic on drivers before 12.8, which lack it.
        unsafe {
            let elapsed_time = sys::culib()
                .get::<ElapsedTime>(b"cuEventElapsedTime")
                .map_err(|cause| Error::device(format!("cannot time the GPU: {cause}")))?;
            elapsed_time(&mut milliseconds, start.handle, self.handle).or_error("time the GPU")?;
        }
        Ok(1000.0 * milliseconds)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: the handle is this value's own; the driver keeps a pending event until it completes.
            unsafe { sys::cuEventDestroy_v2(self.handle) };
        }
    }
}
