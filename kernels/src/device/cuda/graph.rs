//! A list of launches, recorded once and replayed with one call.

use std::{ptr, sync::Arc};

use cudarc::driver::sys;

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
    /// Records `launches` without running them. The stream is not touched, so nothing that
    /// other threads do meanwhile can spoil the graph.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), whenever the graph is replayed.
    pub unsafe fn capture(&self, launches: &[Launch]) -> Result<Graph> {
        const ACTION: &str = "make a CUDA graph";
        let (bound, mut graph, mut handle) = (self.gpu.bind()?, ptr::null_mut(), ptr::null_mut());
        let (api, mut last) = (bound.api, None);
        // SAFETY: the caller answers for the launches, whose arguments the driver copies. The
        // instantiated graph does not depend on the one that describes it.
        unsafe {
            api.cuGraphCreate(&mut graph, 0).or_error(ACTION)?;
            let added = launches.iter().try_for_each(|launch| {
                launch.submit(|parameters| {
                    let (mut node, after) = (ptr::null_mut(), last.as_slice());
                    let first = after.first().map_or(ptr::null(), ptr::from_ref);
                    let status =
                        api.cuGraphAddKernelNode_v2(&mut node, graph, first, after.len(), parameters);
                    last = Some(node);
                    status
                })
            });
            let made =
                added.and_then(|()| api.cuGraphInstantiateWithFlags(&mut handle, graph, 0).or_error(ACTION));
            api.cuGraphDestroy(graph);
            made?;
        }
        Ok(Graph { gpu: Arc::clone(&self.gpu), handle })
    }

    /// Enqueues all launches of `graph`.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are alive, and the caller of `capture` answers for every replay.
        unsafe { self.gpu.bind()?.api.cuGraphLaunch(graph.handle, self.handle) }
            .or_error("replay a CUDA graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(bound) = self.gpu.bind() {
            // SAFETY: the handle is this value's own; the driver lets a running graph finish.
            unsafe { bound.api.cuGraphExecDestroy(self.handle) };
        }
    }
}
