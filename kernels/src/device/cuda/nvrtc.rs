//! Compiles kernels to cubins with one chosen copy of NVRTC.
//!
//! cudarc opens NVRTC by bare file name, so any `libnvrtc.so` on the loader's path would beat the copy
//! that suits the driver. The functions are therefore looked up here, with cudarc's types.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::{error::Error as _, fmt, mem::ManuallyDrop, ptr};

use cudarc::nvrtc::sys::nvrtcProgram;
use libloading::Library;

use super::api::{build_of, library_of};
use super::cache::key_of;
use super::{Capability, Version};
use crate::{Error, Result};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// A translation unit that may `#include` any file of `kernels/cuda/` by name.
///
/// ```
/// use ppe_kernels::device::cuda::Source;
///
/// let text = r#"struct Bytes { char* at; };
///     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// let source = Source { name: "fill".into(), text: text.into() };
/// assert!(source.text.contains(&source.name));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The one `extern "C" __global__` function of `text`. It takes one `const` struct by value.
    pub name: String,
    /// CUDA C++17.
    pub text: String,
}

/// What NVRTC made of a [`Source`].
///
/// ```
/// use ppe_kernels::device::cuda::{Capability, Nvrtc};
///
/// # use ppe_kernels::device::cuda::Source;
/// let Ok(nvrtc) = Nvrtc::find() else { return Ok(()) };
/// # let text = r#"struct Bytes { char* at; };
/// #     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// # let source = Source { name: "fill".into(), text: text.into() };
/// let compiled = nvrtc.compile(&source, Capability(86))?;
/// println!("{} bytes of code; {:?}", compiled.cubin.len(), compiled.resources());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// Warnings, and the report of ptxas.
    pub log: String,
}

/// What one thread of a kernel needs, as ptxas reports it.
///
/// ```
/// use ppe_kernels::device::cuda::Compiled;
///
/// let log = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\nUsed 40 registers";
/// let resources = Compiled { cubin: Vec::new(), log: log.into() }.resources().unwrap();
/// assert_eq!((resources.registers, resources.spill_store_bytes), (40, 0));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// 32-bit registers.
    pub registers: u32,
    /// Local memory, for spills and for arrays indexed at run time.
    pub stack_bytes: u32,
    /// Stores of registers to local memory.
    pub spill_store_bytes: u32,
    /// Loads of them back.
    pub spill_load_bytes: u32,
}

impl Compiled {
    /// The report in the log, taking the largest figures if functions were not inlined.
    pub fn resources(&self) -> Option<Resources> {
        let number_before = |label| {
            let word_before = |(at, _)| self.log[..at].split_whitespace().next_back()?.parse().ok();
            self.log.match_indices(label).filter_map(word_before).max()
        };
        Some(Resources {
            registers: number_before(" registers")?,
            stack_bytes: number_before(" bytes stack frame")?,
            spill_store_bytes: number_before(" bytes spill stores")?,
            spill_load_bytes: number_before(" bytes spill loads")?,
        })
    }
}

type Texts = *const *const c_char;
type GetSize = unsafe extern "C" fn(nvrtcProgram, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> c_int;

/// The functions of nvrtc.h that are used. All return 0 on success.
struct Api {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int,
    target_count: unsafe extern "C" fn(*mut c_int) -> c_int,
    targets: unsafe extern "C" fn(*mut c_int) -> c_int,
    create:
        unsafe extern "C" fn(*mut nvrtcProgram, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(nvrtcProgram, c_int, Texts) -> c_int,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> c_int,
}

impl Api {
    fn load(file: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the file is NVRTC, whose functions have these types. It is never unloaded.
        unsafe {
            let library = ManuallyDrop::new(Library::new(file)?);
            Ok(Self {
                version: *library.get("nvrtcVersion")?,
                target_count: *library.get("nvrtcGetNumSupportedArchs")?,
                targets: *library.get("nvrtcGetSupportedArchs")?,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                destroy: *library.get("nvrtcDestroyProgram")?,
            })
        }
    }
}

/// One loaded copy of NVIDIA's run-time compiler. It needs no GPU or driver.
///
/// ```
/// use ppe_kernels::device::cuda::{Capability, Nvrtc, Source};
///
/// let Ok(nvrtc) = Nvrtc::find() else { return Ok(()) };
/// assert_eq!(Nvrtc::open(nvrtc.file())?.version(), nvrtc.version());
/// assert!(nvrtc.targets().contains(&Capability(86)));
/// let text = r#"struct Bytes { char* at; };
///     extern "C" __global__ void fill(const Bytes bytes) { bytes.at[threadIdx.x] = threadIdx.x; }"#;
/// let source = Source { name: "fill".into(), text: text.into() };
/// assert!(!nvrtc.compile(&source, Capability(86))?.cubin.is_empty());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
pub struct Nvrtc {
    api: Api,
    file: PathBuf,
    version: Version,
}

impl Nvrtc {
    /// Loads the library `file`. A bare name is looked up on the loader's path.
    pub fn open(file: &Path) -> Result<Self> {
        let api = Api::load(file).map_err(|error| {
            let cause = error.source().map_or(error.to_string(), ToString::to_string);
            Error::device(format!("cannot load NVRTC from {}: {cause}", file.display()))
        })?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the outputs outlive the call.
        unsafe { (api.version)(&mut major, &mut minor) };
        let version = Version { major: major as u32, minor: minor as u32 };
        let file = library_of(api.version as *const _).unwrap_or_else(|| file.to_owned());
        // NVRTC opens its builtins by bare name when it first compiles. Off the loader's path, that
        // works only if they are loaded already.
        let builtins = file.with_file_name(format!("libnvrtc-builtins.so.{version}"));
        // SAFETY: the file is part of NVRTC, and holds only data.
        std::mem::forget(unsafe { Library::new(&builtins) });
        Ok(Self { api, file, version })
    }

    /// The library's file.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The CUDA version that it belongs to.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The targets that it can compile for.
    pub fn targets(&self) -> Vec<Capability> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { (self.api.target_count)(&mut count) };
        let mut targets = vec![0; count as usize];
        // SAFETY: `targets` has the length that NVRTC asked for.
        unsafe { (self.api.targets)(targets.as_mut_ptr()) };
        targets.into_iter().map(|number| Capability(number as u32)).collect()
    }

    /// Compiles `source` for `target`. An error holds NVRTC's log.
    pub fn compile(&self, source: &Source, target: Capability) -> Result<Compiled> {
        let failure = |cause: &str| {
            Error::device(format!("{self} cannot compile {} for {target}: {cause}", source.name))
        };
        let c_string = |text: &str| CString::new(text).map_err(|cause| failure(&cause.to_string()));
        let (text, name) = (c_string(&source.text)?, c_string(&format!("{}.entry.cu", source.name))?);
        let options =
            self.options(target).iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (names, headers): (Vec<_>, Vec<_>) =
            KERNEL_FILES.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();

        let (api, mut program) = (&self.api, ptr::null_mut());
        // SAFETY: the strings outlive the program, the counts are the arrays' lengths, and the program is
        // destroyed after its last use.
        let (status, log, cubin) = unsafe {
            let count = names.len() as c_int;
            match (api.create)(
                &mut program,
                text.as_ptr(),
                name.as_ptr(),
                count,
                headers.as_ptr(),
                names.as_ptr(),
            ) {
                0 => {}
                status => return Err(failure(&format!("error {status}"))),
            }
            let status = (api.compile)(program, options.len() as c_int, options.as_ptr());
            let log = output(program, api.log);
            let cubin = if status == 0 { output(program, api.cubin) } else { Vec::new() };
            (api.destroy)(&mut program);
            (status, log, cubin)
        };
        let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
        if cubin.is_empty() {
            return Err(failure(&format!("error {status}\n{log}")));
        }
        Ok(Compiled { cubin, log })
    }

    /// All that decides a cubin, beside its source.
    pub(super) fn fingerprint(&self, target: Capability) -> u128 {
        key_of((KERNEL_HASH, self.options(target), self.version.to_string(), build_of(&self.file)))
    }

    fn options(&self, target: Capability) -> Vec<String> {
        let mut options = vec![
            format!("--gpu-architecture={target}"),
            "--std=c++17".into(),
            // The kernels call fmaf themselves, so that their bits do not depend on the tile shape.
            "--fmad=false".into(),
            "--device-as-default-execution-space".into(),
            "--generate-line-info".into(),
            "--ptxas-options=-v".into(),
        ];
        // NVRTC's own cache would start the driver, and store every kernel a second time.
        if self.version >= (Version { major: 12, minor: 9 }) {
            options.push("--no-cache".into());
        }
        options
    }
}

/// The log or the cubin of `program`; empty if there is none.
///
/// # Safety
/// `program` must be alive, and come from the library of the two functions.
unsafe fn output(program: nvrtcProgram, (get_size, get_bytes): (GetSize, GetBytes)) -> Vec<u8> {
    let mut size = 0;
    // SAFETY: the caller answers for `program`, and `bytes` has the size that NVRTC asked for.
    unsafe {
        get_size(program, &mut size);
        let mut bytes = vec![0u8; size];
        if size > 0 && get_bytes(program, bytes.as_mut_ptr().cast()) == 0 { bytes } else { Vec::new() }
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {} ({})", self.version, self.file.display())
    }
}

impl fmt::Debug for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
