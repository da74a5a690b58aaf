//! A device's peak rates, measured by small probes.

mod cpu;
mod cuda;

use std::time::Duration;

use serde::Serialize;

use super::timing::{clock, samples};
use crate::tape::Kernel;
use crate::{Device, Result};

const PROBE_TIME: Duration = Duration::from_millis(60);
/// Each side of the copy is several times any cache.
const COPY_BYTES: usize = 256 << 20;

/// What a device does in one second at best.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Limits {
    /// Multiplications and additions: by `mma.sync` on bf16, or by the CPU's widest f32 FMA.
    pub operations: f64,
    /// Exponentials or sines. A CPU has no unit for them.
    pub exponentials: Option<f64>,
    /// The bytes that a large copy reads and writes.
    pub bytes: f64,
}

impl Limits {
    /// Runs the probes, which takes well under a second. The device should be idle.
    pub fn measure(device: &Device) -> Result<Self> {
        let copy_bytes = COPY_BYTES.min(device.available_memory()? / 4).max(1 << 12) / 4 * 4;
        match device.gpu() {
            Some(gpu) => cuda::measure(device, gpu, copy_bytes),
            None => cpu::measure(device, copy_bytes),
        }
    }

    /// The probes' kernels. Needs no GPU.
    pub fn kernels() -> Vec<Kernel> {
        cuda::kernels()
    }
}

/// The best rate at which `work` gets through rounds of `amount`.
fn rate(amount: usize, mut work: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    // The first call pays for loading code and touching pages.
    work(1)?;
    Ok(amount as f64 / samples(PROBE_TIME, |rounds| clock(|| work(rounds)))?[0])
}
