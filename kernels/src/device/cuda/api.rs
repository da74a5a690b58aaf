//! The driver's library and its functions.
//!
//! cudarc opens `libcuda.so`, which may be the toolkit's stub, and panics on a missing function. The
//! functions are therefore looked up here, with cudarc's types.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt, fs, ptr};

use cudarc::driver::sys::*;
use libloading::Library;

use crate::device::or_cpu;
use crate::{Error, ErrorKind, Result, flag, message};

/// The driver installs this name. The toolkit's stub is a `libcuda.so`.
const FILE_NAME: &str = "libcuda.so.1";
const SYSTEM_FOLDERS: [&str; 5] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib"];

pub(super) const UPDATE_DRIVER: &str = "install NVIDIA driver 525 or newer";

static FOUND: OnceLock<Api> = OnceLock::new();

/// Declares functions of cuda.h that every supported driver has, as methods of [`Api`].
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
            _library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            fn open(file: &Path) -> Option<Self> {
                // SAFETY: loading NVIDIA's library runs only its own initialisers. Its functions have
                // these types, and are not called once it is dropped.
                unsafe {
                    let library = Library::new(file).ok()?;
                    Some(Self { $($name: library.get(stringify!($name)).ok().map(|own| *own),)* _library: library })
                }
            }

            $(
                /// # Safety
                /// As cuda.h says.
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    // SAFETY: the caller answers for the arguments.
                    self.$name.map_or(Status::NOT_FOUND, |function| unsafe { function($($argument),*) })
                }
            )*
        }

        // cudarc's bindings are generated from cuda.h, so the tests do not compile if a type is wrong.
        #[cfg(test)]
        const _: () = {
            type Status = CUresult;
            $(let _: unsafe fn($($type),*) -> CUresult = $name;)*
        };
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorString(status: Status, text: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, index: c_int);
    cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, which: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, which: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    cuStreamDestroy_v2(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventDestroy_v2(event: CUevent);

    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        launch: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(executable: CUgraphExec);
}

impl Api {
    /// The first library that `start` does not find to be a stub.
    pub(super) fn find(start: impl Fn(&Self) -> Status) -> Result<&'static Self> {
        if let Some(api) = FOUND.get() {
            return Ok(api);
        }
        // A stub may have been given the driver's name too, and then only a whole path gets past it.
        let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = env::split_paths(&listed).filter(|folder| folder.is_absolute());
        let paths = folders.chain(SYSTEM_FOLDERS.map(PathBuf::from)).map(|folder| folder.join(FILE_NAME));
        let files = [FILE_NAME.into()].into_iter().chain(paths).chain(["libcuda.so".into()]);
        let mut stub = None;
        for api in files.filter_map(|file| Self::open(&file)) {
            if !Status::OF_STUBS.contains(&start(&api)) {
                return Ok(FOUND.get_or_init(|| api));
            }
            stub = stub.or(api.file());
        }
        let missing = format!("no NVIDIA driver was found ({FILE_NAME})");
        let only = stub.map(|file| format!(", only the CUDA toolkit's stub {}", file.display()));
        Err(Error::device(missing + &only.unwrap_or_default()).help(or_cpu(UPDATE_DRIVER)))
    }

    pub(super) fn file(&self) -> Option<PathBuf> {
        library_of(self.cuInit? as *const c_void)
    }
}

/// Patch releases of a library report one version, so its file's size and date tell them apart.
pub(super) fn build_of(library: &Path) -> impl Hash + use<> {
    fs::metadata(library).map(|file| (file.len(), file.modified().ok())).ok()
}

/// The file of the loaded library that has this function.
#[cfg(unix)]
pub(super) fn library_of(function: *const c_void) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: `Dl_info` is plain data, and its file name lives as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(function, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| std::ffi::OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

#[cfg(not(unix))]
pub(super) fn library_of(_: *const c_void) -> Option<PathBuf> {
    None
}

/// What a call returns. It is no enum, since a newer driver has more codes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Status(u32);

impl Status {
    pub(super) const SUCCESS: Self = Self(0);
    pub(super) const NO_DEVICE: Self = Self(CUresult::CUDA_ERROR_NO_DEVICE as u32);
    const OUT_OF_MEMORY: Self = Self(CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);
    const NOT_FOUND: Self = Self(CUresult::CUDA_ERROR_NOT_FOUND as u32);
    /// The stubs of older toolkits return -1.
    const OF_STUBS: [Self; 2] = [Self(CUresult::CUDA_ERROR_STUB_LIBRARY as u32), Self(u32::MAX)];

    /// `action` completes "cannot ...".
    pub(super) fn or_error(self, action: impl fmt::Display) -> Result<()> {
        if self == Self::SUCCESS {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: `text` outlives the call, and is then null or a string of the library's.
        let cause = unsafe {
            FOUND.get().map(|api| api.cuGetErrorString(self, &mut text));
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let message = format!("cannot {action}: {} (CUDA error {})", cause.to_string_lossy(), self.0);
        Err(match self {
            Self::OUT_OF_MEMORY => Error::new(ErrorKind::OutOfMemory, message).help(or_cpu(message!(
                "lower {} or {}, stop other programs on the GPU",
                flag("batch"),
                flag("width")
            ))),
            _ => Error::device(message),
        })
    }
}
