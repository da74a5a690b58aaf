//! Starts the NVIDIA driver, asks it about the cards and words its errors.

use std::ffi::{CStr, c_int};
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cudarc::driver::sys::{self, CUdevice_attribute};
use serde::Serialize;

use super::api::{Api, Status, UPDATE_DRIVER};
use crate::device::or_cpu;
use crate::{Error, Result};

/// The oldest major CUDA version, of the driver and of NVRTC, that is supported.
pub(super) const OLDEST_CUDA: u32 = 12;

/// A CUDA version, of the driver or of NVRTC.
///
/// ```
/// use ppe_kernels::device::cuda::Version;
///
/// assert_eq!(Version { major: 12, minor: 4 }.to_string(), "12.4");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Version {
    /// 12 in CUDA 12.8.
    pub major: u32,
    /// 8 in CUDA 12.8.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A compute capability or compilation target: `Capability(86)` is sm_86.
///
/// ```
/// use ppe_kernels::device::cuda::Capability;
///
/// assert!(Capability(86) >= Capability::OLDEST);
/// assert_eq!(Capability(86).to_string(), "sm_86");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Capability(pub u32);

impl Capability {
    /// The first with bf16 `mma.sync` and `cp.async`.
    pub const OLDEST: Self = Self(80);
    /// The targets that the kernels are checked for.
    pub const TARGETS: [Self; 5] = [Self(80), Self(86), Self(89), Self(90), Self(120)];

    /// A card runs the cubins of its own generation, up to its own minor version.
    pub(super) fn runs(self, target: Self) -> bool {
        self.0 / 10 == target.0 / 10 && target <= self
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

/// What the driver says about one GPU.
///
/// ```
/// use ppe_kernels::Device;
///
/// if let Some(gpu) = Device::auto().gpu() {
///     let card = gpu.card();
///     println!("{} has {} multiprocessors", card.name, card.multiprocessors);
/// }
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Card {
    /// The N of `cuda:N`.
    pub index: usize,
    /// The product name.
    pub name: String,
    /// The compute capability.
    pub capability: Capability,
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The size of the L2 cache.
    pub l2_bytes: usize,
    /// The most shared memory that one block may use.
    pub shared_bytes_per_block: usize,
    #[serde(skip)]
    pub(super) handle: sys::CUdevice,
}

impl Card {
    pub(in crate::device) fn query(index: usize) -> Result<Self> {
        use CUdevice_attribute::*;

        let (api, count) = (start()?, card_count()?);
        if index >= count {
            return Err(Error::device(format!("there is no GPU cuda:{index}: the driver sees {count}"))
                .help("GPUs are numbered from 0; `ppe doctor` lists them"));
        }
        let (mut handle, mut name) = (0, [0u8; 256]);
        // SAFETY: the driver is started, and the outputs are as large as the calls are told.
        unsafe {
            api.cuDeviceGet(&mut handle, index as c_int).or_error("open the GPU")?;
            api.cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle).or_error("name the GPU")?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: `handle` came from the driver and `value` outlives the call.
            unsafe { api.cuDeviceGetAttribute(&mut value, which, handle) }.or_error("describe the GPU")?;
            Ok::<_, Error>(value as u32)
        };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            index,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: Capability(10 * major + minor),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
            shared_bytes_per_block: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
            handle,
        })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{} ({}, {})", self.index, self.name, self.capability)
    }
}

/// The id of the process that started the driver, or 0.
static STARTED_BY: AtomicU32 = AtomicU32::new(0);

/// Whether this library has started a driver that sees a card, here or in a process that this one was forked from.
///
/// ```
/// let device = ppe_kernels::Device::auto();
/// assert!(ppe_kernels::device::cuda::has_started() || !device.is_cuda());
/// ```
pub fn has_started() -> bool {
    STARTED_BY.load(Relaxed) != 0
}

/// Refuses a forked child of the process that started the driver, where a call to it may never return.
pub(super) fn check_process() -> Result<()> {
    match STARTED_BY.load(Relaxed) {
        starter if starter == 0 || starter == std::process::id() => Ok(()),
        _ => {
            Err(Error::device("CUDA was started before this process was forked, and does not survive a fork")
                .help(or_cpu("start child processes with `spawn` or `forkserver`")))
        }
    }
}

/// The driver, started.
pub(super) fn start() -> Result<&'static Api> {
    check_process()?;
    let init = |api: &Api| {
        STARTED_BY.store(std::process::id(), Relaxed);
        // SAFETY: this call may be repeated.
        let status = unsafe { api.cuInit(0) };
        if status != Status::SUCCESS {
            STARTED_BY.store(0, Relaxed);
        }
        status
    };
    let api = Api::find(init)?;
    match init(api) {
        Status::NO_DEVICE => Err(no_card()),
        status => status
            .or_error("start the NVIDIA driver")
            .map(|()| api)
            .map_err(|error| error.help(or_cpu("check that nvidia-smi works"))),
    }
}

/// The CUDA version that the driver supports, unless that is too old.
pub(in crate::device) fn version() -> Result<Version> {
    let mut number = 0;
    // SAFETY: `number` outlives the call.
    unsafe { start()?.cuDriverGetVersion(&mut number) }.or_error("read the driver's version")?;
    let version = Version { major: number as u32 / 1000, minor: number as u32 % 1000 / 10 };
    if version.major < OLDEST_CUDA {
        let message = format!("the NVIDIA driver supports CUDA {version}, but {OLDEST_CUDA}.0 is needed");
        return Err(Error::device(message).help(or_cpu(UPDATE_DRIVER)));
    }
    Ok(version)
}

/// The number of GPUs, which is at least one.
pub(in crate::device) fn card_count() -> Result<usize> {
    version()?;
    let mut count = 0;
    // SAFETY: the driver is started and `count` outlives the call.
    unsafe { start()?.cuDeviceGetCount(&mut count) }.or_error("count the GPUs")?;
    if count > 0 { Ok(count as usize) } else { Err(no_card()) }
}

fn no_card() -> Error {
    Error::device("the NVIDIA driver sees no GPU").help(or_cpu("check nvidia-smi and CUDA_VISIBLE_DEVICES"))
}
