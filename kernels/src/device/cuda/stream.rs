//! A queue of copies and kernel launches.

use std::{ptr, sync::Arc};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUevent_flags, CUstream_flags, CUstreamCaptureStatus};

use super::api::Status;
use super::event::Event;
use super::{Function, Gpu, Memory};
use crate::{Error, Result};

/// This handle names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// One call of a kernel. An empty grid does nothing.
///
/// ```
/// use ppe_kernels::device::cuda::{Launch, Memory, Source};
/// use ppe_kernels::Device;
///
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// let text = r#"struct Bytes { char* at; };
///     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// let source = Source { name: "fill".into(), text: text.into() };
/// let device = Device::cuda(0)?;
/// let gpu = device.gpu().unwrap();
/// let function = gpu.load(&[source])?.remove(0);
/// let (stream, memory) = (gpu.stream()?, Memory::new(&device, 32)?);
/// let arguments = vec![memory.address()];
/// let launch = Launch { function, grid: [1; 3], threads: 32, shared_bytes: 0, arguments };
/// // SAFETY: the kernel takes one address, and `memory` has a byte for each thread.
/// let microseconds = unsafe { stream.time_each(&[launch], 10) }?;
/// assert_eq!(microseconds.len(), 1);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub function: Function,
    /// The number of blocks along x, y and z.
    pub grid: [u32; 3],
    /// The threads of a block, all along x.
    pub threads: u32,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The bytes of the one struct that the kernel takes by value.
    pub arguments: Vec<u64>,
}

impl Launch {
    /// Hands the driver's form of it to `call`, unless the grid is empty.
    pub(super) fn submit(&self, call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> Status) -> Result<()> {
        let Self { ref function, grid: [x, y, z], threads, shared_bytes, ref arguments } = *self;
        if self.grid.contains(&0) {
            return Ok(());
        }
        let mut parameters = [arguments.as_ptr().cast_mut().cast()];
        call(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: function.handle,
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            kernelParams: parameters.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        })
        .or_error(format_args!(
            "launch {} on {x} x {y} x {z} blocks of {threads} threads and {shared_bytes} shared bytes",
            function.name()
        ))
    }
}

/// Work on one GPU, done in the order in which it is enqueued.
///
/// ```
/// use ppe_kernels::device::cuda::{Launch, Memory, Source};
/// use ppe_kernels::Device;
///
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// let text = r#"struct Bytes { char* at; };
///     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// let source = Source { name: "fill".into(), text: text.into() };
/// let device = Device::cuda(0)?;
/// let gpu = device.gpu().unwrap();
/// let function = gpu.load(&[source])?.remove(0);
/// let (stream, memory) = (gpu.stream()?, Memory::new(&device, 32)?);
/// let arguments = vec![memory.address()];
/// let launch = Launch { function, grid: [1; 3], threads: 32, shared_bytes: 0, arguments };
/// let launches = [launch];
/// // SAFETY: the kernel takes one address, and `memory` has a byte for each thread.
/// unsafe {
///     stream.time_each(&launches, 1)?;
///     stream.replay(&stream.capture(&launches)?)?;
///     stream.launch(&launches[0])?;
/// }
/// stream.upload(&memory, 0, &[9])?;
/// stream.zero(&memory, 1, 1)?;
/// stream.copy(&memory, 2, &memory, 31, 1)?;
/// stream.synchronize()?;
/// let mut bytes = [0; 4];
/// stream.download(&memory, 0, &mut bytes)?;
/// assert_eq!(bytes, [9, 0, 31, 3]);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream {
    pub(super) gpu: Arc<Gpu>,
    pub(super) handle: sys::CUstream,
    is_own: bool,
    /// Keeps a caller's stream alive.
    _owner: Option<Arc<CudaStream>>,
}

// SAFETY: a stream may be used on any thread that has bound its context, which every method does.
unsafe impl Send for Stream {}
// SAFETY: the driver serialises calls on one stream, and `Stream` has no state of its own.
unsafe impl Sync for Stream {}

impl Stream {
    pub(super) fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` outlives the call.
        unsafe { gpu.bind()?.api.cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) }
            .or_error("create a GPU stream")?;
        Ok(Self { gpu, handle, is_own: true, _owner: None })
    }

    /// A stream of another library, such as PyTorch. Null is the default stream.
    ///
    /// # Safety
    /// `handle` must belong to the context of `gpu` and outlive the result. The handle of the per-thread
    /// stream must be used on one thread.
    pub unsafe fn from_raw(gpu: &Arc<Gpu>, handle: sys::CUstream) -> Self {
        Self { gpu: Arc::clone(gpu), handle, is_own: false, _owner: None }
    }

    /// A caller's cudarc stream, which must belong to the context of `gpu`.
    pub fn borrowed(gpu: &Arc<Gpu>, stream: &Arc<CudaStream>) -> Result<Self> {
        if stream.context().cu_ctx() != gpu.context {
            return Err(Error::input("the stream belongs to another CUDA context than the model")
                .help("load the model on Device::in_context(stream.context())"));
        }
        if stream.cu_stream().addr() == PER_THREAD_STREAM {
            return Err(Error::input(
                "the per-thread stream would not order a workspace's calls between threads",
            )
            .help("use CudaContext::new_stream or default_stream"));
        }
        let (handle, _owner) = (stream.cu_stream(), Some(Arc::clone(stream)));
        Ok(Self { gpu: Arc::clone(gpu), handle, is_own: false, _owner })
    }

    /// Writes `bytes` at `offset`, after the work enqueued so far. Complete on return.
    pub fn upload(&self, to: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `bytes` stays borrowed until the stream has been waited for.
        unsafe { self.start_upload(to, offset, bytes) }?;
        self.synchronize()
    }

    /// # Safety
    /// `bytes` must stay alive and unchanged until the stream has done the copy.
    pub(super) unsafe fn start_upload(&self, to: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = to.span(offset, bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the span was checked, and the caller keeps `bytes`.
        unsafe {
            self.gpu.bind()?.api.cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), self.handle)
        }
        .or_error("copy to the GPU")
    }

    /// Fills `bytes` from `offset`, after the work enqueued so far. Complete on return.
    pub fn download(&self, from: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = from.span(offset, bytes.len())?;
        if !bytes.is_empty() {
            // SAFETY: the span was checked, and `bytes` stays borrowed until the stream has been waited for.
            unsafe {
                self.gpu.bind()?.api.cuMemcpyDtoHAsync_v2(
                    bytes.as_mut_ptr().cast(),
                    from,
                    bytes.len(),
                    self.handle,
                )
            }
            .or_error("copy from the GPU")?;
        }
        self.synchronize()
    }

    /// Enqueues a copy between two spans that do not overlap.
    pub fn copy(
        &self,
        to: &Memory,
        to_offset: usize,
        from: &Memory,
        from_offset: usize,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: both spans are checked.
        unsafe { self.copy_between(to.span(to_offset, bytes)?, from.span(from_offset, bytes)?, bytes) }
    }

    /// # Safety
    /// Both addresses must have `bytes` until the stream has done the copy.
    pub(crate) unsafe fn copy_between(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.gpu.bind()?.api.cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle) }
            .or_error("copy on the GPU")
    }

    /// Enqueues setting `bytes` at `offset` to zero.
    pub fn zero(&self, memory: &Memory, offset: usize, bytes: usize) -> Result<()> {
        let address = memory.span(offset, bytes)?;
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the span was checked.
        unsafe { self.gpu.bind()?.api.cuMemsetD8Async(address, 0, bytes, self.handle) }
            .or_error("clear GPU memory")
    }

    /// Waits for all enqueued work. A kernel's fault is reported here.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { self.gpu.bind()?.api.cuStreamSynchronize(self.handle) }
            .or_error("finish the work on the GPU")
    }

    /// Waits before buffers are freed. A wait would spoil its owner's capture, and the driver lets earlier
    /// work finish anyway. An error here has no one left to hear it.
    pub(crate) fn settle(&self) {
        if self.is_capturing().is_ok_and(|is_capturing| !is_capturing) {
            let _ = self.synchronize();
        }
    }

    /// Enqueues one kernel.
    ///
    /// # Safety
    /// `arguments` must hold the kernel's whole struct. With this grid, block and shared memory, the kernel
    /// must touch only memory that is alive and that no other stream is writing.
    pub unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let bound = self.gpu.bind()?;
        // SAFETY: the driver copies the arguments before it returns; the caller answers for the kernel.
        launch.submit(|own| unsafe {
            let sys::CUDA_KERNEL_NODE_PARAMS { func, gridDimX: x, gridDimY: y, gridDimZ: z, .. } = *own;
            let (threads, bytes, stream) = (own.blockDimX, own.sharedMemBytes, self.handle);
            bound.api.cuLaunchKernel(func, x, y, z, threads, 1, 1, bytes, stream, own.kernelParams, own.extra)
        })
    }

    /// Whether its owner is capturing it. It then takes launches, but no wait and no [`Graph`](super::Graph).
    pub fn is_capturing(&self) -> Result<bool> {
        const NONE: CUstreamCaptureStatus = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = NONE;
        // SAFETY: the handle is alive and `status` outlives the call.
        unsafe { self.gpu.bind()?.api.cuStreamIsCapturing(self.handle, &mut status) }
            .or_error("use the stream")?;
        Ok(status != NONE)
    }

    /// The mean time of each launch in microseconds, for profiling.
    ///
    /// The whole list runs in order, once to warm up and then `repeats` times, so each kernel meets the
    /// cache as the one before left it. A time includes the few microseconds that an event costs.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), for every pass.
    pub unsafe fn time_each(&self, launches: &[Launch], repeats: usize) -> Result<Vec<f32>> {
        let event = |_| Event::new(&self.gpu, CUevent_flags::CU_EVENT_DEFAULT);
        let marks = (0..=launches.len()).map(event).collect::<Result<Vec<_>>>()?;
        let mut means = vec![0.0; launches.len()];
        for pass in 0..=repeats {
            marks[0].record(self)?;
            for (launch, end) in launches.iter().zip(&marks[1..]) {
                // SAFETY: the caller answers for the launch.
                unsafe { self.launch(launch) }?;
                end.record(self)?;
            }
            if pass > 0 {
                for (mean, pair) in means.iter_mut().zip(marks.windows(2)) {
                    *mean += pair[1].microseconds_since(&pair[0])? / repeats as f32;
                }
            }
        }
        self.synchronize()?;
        Ok(means)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_own
            && let Ok(bound) = self.gpu.bind()
        {
            // SAFETY: the handle is this value's own; the driver lets enqueued work finish.
            unsafe { bound.api.cuStreamDestroy_v2(self.handle) };
        }
    }
}
