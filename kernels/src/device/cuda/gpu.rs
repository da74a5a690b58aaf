//! One opened GPU: its context and the kernels loaded into it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ScopedJoinHandle};
use std::{fmt, io, iter, ptr};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUfunction_attribute::*, CUstreamCaptureMode};

use super::api::{Api, build_of};
use super::cache::{Cache, key_of};
use super::driver;
use super::verdicts::Verdicts;
use super::{Capability, Card, Nvrtc, SOURCE_HASH, Source, Stream};
use crate::device::{Tuning, or_cpu};
use crate::sync::lock;
use crate::{Error, Result};

/// NVRTC recurses deeply on templates, and Rust's threads get only 2 MiB.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// A loaded kernel. It stays loaded until the process ends.
///
/// ```
/// use ppe_kernels::device::cuda::Source;
/// use ppe_kernels::Device;
///
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// let text = r#"struct Bytes { char* at; };
///     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// let source = Source { name: "fill".into(), text: text.into() };
/// let device = Device::cuda(0)?;
/// let gpu = device.gpu().unwrap();
/// let function = gpu.load(&[source])?.remove(0);
/// assert_eq!(function.name(), "fill");
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) handle: sys::CUfunction,
    name: Arc<str>,
}

// SAFETY: a function handle is valid on any thread, and its module is never unloaded.
unsafe impl Send for Function {}
// SAFETY: as above; launching does not change the function.
unsafe impl Sync for Function {}

impl Function {
    /// The name of the kernel's entry.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A GPU that can run the kernels. It is opened once and kept until the process ends.
///
/// ```
/// use ppe_kernels::device::cuda::Source;
/// use ppe_kernels::Device;
///
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// let device = Device::cuda(0)?;
/// let gpu = device.gpu().unwrap();
/// println!("{}: {}, {} multiprocessors", gpu.name(), gpu.capability(), gpu.multiprocessors());
/// println!("kernels for {} come from {}", gpu.card(), gpu.nvrtc());
/// let text = r#"struct Bytes { char* at; };
///     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// let source = Source { name: "fill".into(), text: text.into() };
/// assert_eq!(gpu.load(&[source])?.len(), 1);
/// gpu.stream()?.synchronize()?;
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
pub struct Gpu {
    api: &'static Api,
    card: Card,
    pub(super) context: sys::CUcontext,
    /// Keeps a caller's context alive, unless it is the primary one.
    _owner: Option<Arc<CudaContext>>,
    nvrtc: Nvrtc,
    target: Capability,
    cache: Cache,
    pub(in crate::device) verdicts: Verdicts,
    tuning: Mutex<Tuning>,
    kernels: Mutex<HashMap<Source, Arc<KernelEntry>>>,
}

// SAFETY: a context may be current on several threads at once, and the driver's calls are thread-safe.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

#[derive(Default)]
struct KernelEntry {
    function: OnceLock<Function>,
    /// Makes threads that want the same kernel wait for one compilation.
    building: Mutex<()>,
}

impl Gpu {
    /// In its primary context, or else in that of `owner`.
    pub(in crate::device) fn open(index: usize, owner: Option<&Arc<CudaContext>>) -> Result<Arc<Self>> {
        static OPENED: Mutex<BTreeMap<(usize, usize), Arc<Gpu>>> = Mutex::new(BTreeMap::new());
        let mut context = owner.map_or(ptr::null_mut(), |owner| owner.cu_ctx());
        let key = (index, context.addr());
        driver::check_process()?;
        let mut opened = lock(&OPENED);
        if let Some(gpu) = opened.get(&key) {
            return Ok(Arc::clone(gpu));
        }
        let card = Card::query(index)?;
        if card.capability < Capability::OLDEST {
            return Err(Error::device(format!("{card} is too old: the kernels need {}", Capability::OLDEST))
                .help(or_cpu("take an RTX 30 series, an A100 or a later card")));
        }
        let (api, version) = (driver::start()?, driver::version()?);
        let (nvrtc, target) = Nvrtc::find_for(version, card.capability)?;
        if owner.is_none() {
            // SAFETY: the handle came from the driver. The context is never released, so it outlives all uses.
            unsafe { api.cuDevicePrimaryCtxRetain(&mut context, card.handle) }
                .or_error(format_args!("open {card}"))?;
        }
        let (cache, kernels, _owner) = (Cache::from_environment(), Mutex::default(), owner.cloned());
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the handle came from the driver, and `uuid` outlives the call.
        unsafe { api.cuDeviceGetUuid_v2(&mut uuid, card.handle) }.or_error("name the GPU")?;
        let driver = (version.to_string(), api.file().as_deref().map(build_of));
        let verdicts = Verdicts::new(&cache, (uuid.bytes, driver, nvrtc.fingerprint(target), SOURCE_HASH));
        let tuning = cache.read(tuning_key(&card)).and_then(|places| Tuning::from_places(&places));
        let tuning = Mutex::new(tuning.unwrap_or_default());
        let gpu =
            Arc::new(Self { api, card, context, _owner, nvrtc, target, cache, verdicts, tuning, kernels });
        opened.insert(key, Arc::clone(&gpu));
        Ok(gpu)
    }

    /// What the driver says about this GPU.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// The product name.
    pub fn name(&self) -> &str {
        &self.card.name
    }

    /// The compute capability.
    pub fn capability(&self) -> Capability {
        self.card.capability
    }

    /// The number of streaming multiprocessors.
    pub fn multiprocessors(&self) -> usize {
        self.card.multiprocessors
    }

    /// The compiler that builds this GPU's kernels.
    pub fn nvrtc(&self) -> &Nvrtc {
        &self.nvrtc
    }

    pub(in crate::device) fn kept_tuning(&self) -> Tuning {
        *lock(&self.tuning)
    }

    pub(in crate::device) fn keep_tuning(&self, tuning: Tuning) -> Result<()> {
        self.cache
            .try_write(tuning_key(&self.card), &tuning.places)
            .map_err(|error| error.help("the tuning was not kept; set PPE_CACHE_DIR to a writable folder"))?;
        *lock(&self.tuning) = tuning;
        Ok(())
    }

    /// A new stream that does not wait for the default stream.
    pub fn stream(self: &Arc<Self>) -> Result<Stream> {
        Stream::new(Arc::clone(self))
    }

    /// The kernel of each source: from memory, else from the disk cache, else compiled, in parallel.
    pub fn load(&self, sources: &[Source]) -> Result<Vec<Function>> {
        let kernels: Vec<Arc<KernelEntry>> = {
            let mut known = lock(&self.kernels);
            sources.iter().map(|source| Arc::clone(known.entry(source.clone()).or_default())).collect()
        };
        let loaded = || kernels.iter().map(|kernel| kernel.function.get().cloned()).collect::<Option<_>>();
        if let Some(functions) = loaded() {
            return Ok(functions);
        }
        let queue = Mutex::new(sources.iter().zip(&kernels));
        let next = || lock(&queue).next();
        let compile = || iter::from_fn(next).try_for_each(|(source, kernel)| self.load_once(source, kernel));
        // Not a rayon pool: a rayon worker that waits for one runs other jobs meanwhile, and those
        // may need a lock that its caller holds.
        thread::scope(|scope| {
            let start =
                |_| thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, compile);
            let compilers = (0..sources.len().min(rayon::current_num_threads()))
                .map(start)
                .collect::<io::Result<Vec<_>>>()
                .map_err(|cause| {
                    Error::device(format!("cannot start threads to compile kernels: {cause}"))
                })?;
            let finish = |compiler: ScopedJoinHandle<_>| compiler.join().unwrap_or_else(|p| resume_unwind(p));
            compilers.into_iter().try_for_each(finish)
        })?;
        loaded().ok_or_else(|| Error::device("a compiled kernel was not kept"))
    }

    fn load_once(&self, source: &Source, kernel: &KernelEntry) -> Result<()> {
        let _building = lock(&kernel.building);
        if kernel.function.get().is_none() {
            let function = self.build(source)?;
            kernel.function.get_or_init(|| function);
        }
        Ok(())
    }

    fn build(&self, source: &Source) -> Result<Function> {
        let key = key_of((self.nvrtc.fingerprint(self.target), source));
        if let Some(function) = self.cache.read(key).and_then(|cubin| self.load_cubin(source, &cubin).ok()) {
            return Ok(function);
        }
        let cubin = self.nvrtc.compile(source, self.target)?.cubin;
        self.cache.write(key, &cubin);
        self.load_cubin(source, &cubin)
    }

    fn load_cubin(&self, source: &Source, cubin: &[u8]) -> Result<Function> {
        let name = CString::new(&*source.name).map_err(|cause| Error::input(cause.to_string()))?;
        let action = format!("load kernel {}", source.name);
        let (mut module, mut handle, mut static_bytes) = (ptr::null_mut(), ptr::null_mut(), 0);
        let (_bound, api) = (self.bind()?, self.api);
        // SAFETY: `cubin` is NVRTC's whole output, and each handle comes from the call before.
        unsafe {
            api.cuModuleLoadData(&mut module, cubin.as_ptr().cast()).or_error(&action)?;
            api.cuModuleGetFunction(&mut handle, module, name.as_ptr()).or_error(&action)?;
            api.cuFuncGetAttribute(&mut static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle)
                .or_error(&action)?;
            let dynamic_bytes = self.card.shared_bytes_per_block as i32 - static_bytes;
            api.cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes)
                .or_error(&action)?;
        }
        Ok(Function { handle, name: source.name.as_str().into() })
    }

    pub(in crate::device) fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the outputs outlive the call.
        unsafe { self.bind()?.api.cuMemGetInfo_v2(&mut free, &mut total) }
            .or_error("read the GPU's free memory")?;
        Ok(free)
    }

    /// Makes this GPU's context current on the calling thread, until the guard is dropped.
    ///
    /// Meanwhile the thread may allocate and wait for other streams without spoiling a stream capture
    /// that the caller, or another thread, has begun.
    pub fn bind(&self) -> Result<Bound> {
        driver::check_process()?;
        let (api, mut context) = (self.api, ptr::null_mut());
        let mut capture_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the outputs outlive the calls, and this GPU's context is never released.
        unsafe {
            api.cuCtxGetCurrent(&mut context).or_error("use the GPU")?;
            if context != self.context {
                api.cuCtxSetCurrent(self.context).or_error("use the GPU")?;
            }
            api.cuThreadExchangeStreamCaptureMode(&mut capture_mode);
        }
        Ok(Bound { api, callers_context: (context != self.context).then_some(context), capture_mode })
    }
}

/// Cards of one kind share a tuning, for as long as the kernels stay the same.
fn tuning_key(card: &Card) -> u128 {
    key_of(("tuning", &card.name, card.multiprocessors, card.l2_bytes, SOURCE_HASH))
}

/// From [`Gpu::bind`]. Dropping it gives the thread back the context that it had, or none.
#[must_use]
pub struct Bound {
    pub(super) api: &'static Api,
    /// Absent if it is the GPU's own.
    callers_context: Option<sys::CUcontext>,
    capture_mode: CUstreamCaptureMode,
}

impl Drop for Bound {
    fn drop(&mut self) {
        // SAFETY: this is the thread that had both, since the type is not `Send`.
        unsafe {
            self.api.cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
            if let Some(context) = self.callers_context {
                self.api.cuCtxSetCurrent(context);
            }
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gpu").field("card", &self.card).field("nvrtc", &self.nvrtc).finish_non_exhaustive()
    }
}
