//! Where the work runs: the CPU or one CUDA GPU, and how much memory it may take there.

mod budget;
mod choice;
pub mod cuda;
pub mod diagnosis;
mod instructions;
mod queue;
mod trust;
mod tuning;

use std::{fmt, sync::Arc};

use budget::Budget;
pub use budget::{Bytes, Reservation};
pub use choice::DeviceChoice;
pub use cuda::cache::cache_folder;
use cudarc::driver::CudaContext;
pub use queue::Team;
use trust::Fallback;
pub use tuning::{Knob, Tuning};

use crate::ops::Precision;
use crate::ops::cpu::Bf16;
use crate::{Error, Message, Result, flag, message};

/// The CPU or one GPU. Clones share one account of the memory in use.
///
/// ```
/// use ppe_kernels::Device;
///
/// let device = Device::auto().with_max_memory(2 << 30);
/// match device.fallback_reason() {
///     Some(reason) => println!("running on {device}, because {reason}"),
///     None => assert!(device.is_cuda() && device.gpu().is_some()),
/// }
/// assert!(device.available_memory()? <= 2 << 30);
/// assert!(Device::cuda(1000).is_err());
///
/// let cpu = Device::cpu();
/// drop(cpu.reserve(64)?);
/// assert_eq!(cpu.peak_memory(), 64);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Device {
    gpu: Option<Arc<cuda::Gpu>>,
    budget: Arc<Budget>,
    queue: Option<queue::Queue>,
    team: Option<Arc<dyn Team>>,
    /// Present if it came from [`Self::auto`].
    fallback: Option<Arc<Fallback>>,
    /// Whether known verdicts count for nothing.
    checks_again: bool,
    /// Present if the CPU is to take bf16 operands, and can.
    bf16: Option<Bf16>,
    /// Takes the place of the card's.
    tuning: Option<Tuning>,
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self {
            gpu: None,
            budget: Arc::new(Budget::new(usize::MAX)),
            fallback: None,
            checks_again: false,
            queue: None,
            team: None,
            bf16: None,
            tuning: None,
        }
    }

    /// The GPU with this index, or the reason why it cannot be used. Never falls back to the CPU.
    pub fn cuda(index: usize) -> Result<Self> {
        Self::open(index, None, false)
    }

    /// The GPU of a caller's context, for work on its buffers. Kernels are
    /// loaded into that context, which is therefore kept until the process ends.
    ///
    /// ```
    /// use ppe_kernels::Device;
    ///
    /// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
    /// let context = ppe_kernels::device::cuda::cudarc::driver::CudaContext::new(0)?;
    /// assert!(Device::in_context(&context)?.is_cuda());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn in_context(context: &Arc<CudaContext>) -> Result<Self> {
        Self::open(context.ordinal(), Some(context).filter(|context| !context.is_primary()), false)
    }

    fn open(index: usize, owner: Option<&Arc<CudaContext>>, checks_again: bool) -> Result<Self> {
        let device = Self { gpu: Some(cuda::Gpu::open(index, owner)?), checks_again, ..Self::cpu() };
        instructions::check(&device).map(|()| device)
    }

    /// The first usable GPU, or else the CPU with a [`fallback_reason`](Self::fallback_reason). If the
    /// GPU fails a later [check](Self::check), this device and its clones become the CPU.
    pub fn auto() -> Self {
        let others = || (1..cuda::driver::card_count().unwrap_or(0)).find_map(|index| Self::cuda(index).ok());
        let fallback = Fallback::default();
        let device = Self::cuda(0).or_else(|reason| others().ok_or(reason)).unwrap_or_else(|reason| {
            fallback.reason.get_or_init(|| reason);
            Self::cpu()
        });
        Self { fallback: Some(Arc::new(fallback)), ..device }
    }

    /// The same device with a new, empty memory account that is limited to `bytes`.
    #[must_use]
    pub fn with_max_memory(self, bytes: usize) -> Self {
        Self { budget: Arc::new(Budget::new(bytes)), ..self }
    }

    /// With [`Precision::Half`], a CPU that has AVX-512's bf16 instructions rounds the operands of its large
    /// products to bf16, as a GPU always does. That holds for programs without a backward pass on frozen
    /// weights, so for a model's encodings and predictions. Any other CPU stays with f32.
    ///
    /// ```
    /// use ppe_kernels::Device;
    /// use ppe_kernels::ops::Precision;
    ///
    /// assert_eq!(Device::cpu().precision(), Precision::Full);
    /// println!("this processor gives {:?}", Device::cpu().with_precision(Precision::Half).precision());
    /// ```
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { bf16: Bf16::detect().filter(|_| precision == Precision::Half), ..self }
    }

    /// For tests: bf16 products on any CPU, through a slow model of the instruction.
    #[doc(hidden)]
    #[must_use]
    pub fn with_modelled_bf16(self) -> Self {
        Self { bf16: Some(Bf16::Model), ..self }
    }

    /// The precision that the operands of its products have in inference.
    pub fn precision(&self) -> Precision {
        if self.is_cuda() || self.bf16.is_some() { Precision::Half } else { Precision::Full }
    }

    pub(crate) fn bf16(&self) -> Option<Bf16> {
        self.bf16
    }

    /// The bytes that are free on the device, or left under the limit if that is less.
    pub fn available_memory(&self) -> Result<usize> {
        let free = match self.gpu() {
            Some(gpu) => gpu.free_memory()?,
            None => free_host_memory(),
        };
        Ok(free.min(self.budget.left()))
    }

    /// The most bytes that this device and its clones have held at once.
    pub fn peak_memory(&self) -> usize {
        self.budget.peak()
    }

    /// Counts `bytes` against the limit until the reservation is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.budget.reserve(bytes)
    }

    /// Whether this is a GPU.
    pub fn is_cuda(&self) -> bool {
        self.gpu().is_some()
    }

    /// The GPU, unless this is the CPU.
    pub fn gpu(&self) -> Option<&Arc<cuda::Gpu>> {
        self.gpu.as_ref().filter(|_| self.fallback_reason().is_none())
    }

    pub(crate) fn require_gpu(&self) -> Result<&Arc<cuda::Gpu>> {
        let on_cpu = || Error::device("GPU memory was asked of the CPU device");
        self.gpu().ok_or_else(|| self.fallback_reason().cloned().unwrap_or_else(on_cpu))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu() {
            Some(gpu) => write!(f, "{}", gpu.card()),
            None => write!(f, "cpu ({}{})", cpu_threads(), self.bf16.map_or("", |_| ", bf16")),
        }
    }
}

fn cpu_threads() -> String {
    match rayon::current_num_threads() {
        1 => "1 thread".into(),
        threads => format!("{threads} threads"),
    }
}

fn free_host_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    // A cgroup's own "free" counts the page cache as used, though the kernel gives that back.
    let in_cgroup =
        system.cgroup_limits().map_or(u64::MAX, |group| group.total_memory.saturating_sub(group.rss));
    usize::try_from(system.available_memory().min(in_cgroup)).unwrap_or(usize::MAX)
}

/// `advice` for a GPU that fails, and the way out that always works.
fn or_cpu(advice: impl Into<Message>) -> Message {
    message!("{}, or use {}", advice.into(), flag("device").with("cpu"))
}
