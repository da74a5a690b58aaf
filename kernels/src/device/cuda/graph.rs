//! A list of launches, recorded once and replayed with one call.

use std::{ptr, sync::Arc};

use cudarc::driver::sys::{self, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL};

use super::driver::Status;
use super::{Gpu, Launch, Stream};
use crate::Result;

/// Launches with their grids and arguments fixed, from [`Stream::capture`].
///
/// ```
/// # use ppe_kernels::device::cuda::{Launch, Memory, Source};
/// # use ppe_kernels::Device;
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// # let text = r#"struct Bytes { char* at; };
/// #     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// # let source = Source { name: "fill".into(), text: text.into() };
/// # let device = Device::cuda(0)?;
/// # let gpu = device.gpu().unwrap();
/// # let function = gpu.load(&[source])?.remove(0);
/// # let (stream, memory) = (gpu.stream()?, Memory::new(&device, 32)?);
/// # let arguments = vec![memory.address()];
/// # let launch = Launch { function, grid: [1; 3], threads: 32, shared_bytes: 0, arguments };
/// // SAFETY: `memory` outlives the replay, and has a byte for each thread.
/// let graph = unsafe { stream.capture(&[launch]) }?;
/// stream.replay(&graph)?;
/// let mut bytes = [0; 32];
/// stream.download(&memory, 0, &mut bytes)?;
/// assert_eq!(bytes[31], 31);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Graph {
    gpu: Arc<Gpu>,
    handle: sys::CUgraphExec,
}

// SAFETY: the driver forbids only simultaneous use of a graph, and this type is not `Sync`.
unsafe impl Send for Graph {}

impl Stream {
    /// Records `launches` without running them. Other threads may go on using the GPU.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), whenever the graph is replayed.
    pub unsafe fn capture(&self, launches: &[Launch]) -> Result<Graph> {
        const ACTION: &str = "capture a CUDA graph";
        let (mut recording, mut handle) = (ptr::null_mut(), ptr::null_mut());
        let _bound = self.gpu.bind_for_capture()?;
        // SAFETY: the caller answers for the launches. The capture is ended whether or not they fail, and
        // the instantiated graph does not depend on the recording.
        unsafe {
            sys::cuStreamBeginCapture_v2(self.handle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                .or_error(ACTION)?;
            let launched = launches.iter().try_for_each(|launch| self.launch(launch));
            let ended = sys::cuStreamEndCapture(self.handle, &mut recording).or_error(ACTION);
            let instantiated = launched
                .and(ended)
                .and_then(|()| sys::cuGraphInstantiateWithFlags(&mut handle, recording, 0).or_error(ACTION));
            if !recording.is_null() {
                sys::cuGraphDestroy(recording);
            }
            instantiated?;
        }
        Ok(Graph { gpu: Arc::clone(&self.gpu), handle })
    }

    /// Enqueues all launches of `graph`.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: both handles are alive, and the caller of `capture` answers for every replay.
        unsafe { sys::cuGraphLaunch(graph.handle, self.handle) }.or_error("replay a CUDA graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_bound) = self.gpu.bind_between_captures() {
            // SAFETY: the handle is this value's own; the driver lets a running graph finish.
            unsafe { sys::cuGraphExecDestroy(self.handle) };
        }
    }
}
