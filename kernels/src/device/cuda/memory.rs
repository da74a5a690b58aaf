//! Memory on the GPU.

use std::sync::Arc;

use super::{Gpu, Stream};
use crate::device::{Bytes, Device, Reservation};
use crate::{Error, Result};

/// Uninitialised bytes on a GPU, aligned to 256. Dropping them waits for the work that is under way.
///
/// ```
/// use ppe_kernels::device::cuda::Memory;
/// use ppe_kernels::Device;
///
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// let memory = Memory::new(&Device::cuda(0)?, 1024)?;
/// assert_eq!((memory.len(), memory.is_empty(), memory.address() % 256), (1024, false, 0));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Memory {
    gpu: Arc<Gpu>,
    address: u64,
    len: usize,
    _reservation: Reservation,
}

impl Memory {
    /// Allocates `bytes`, which may be zero, and counts them against the device's limit.
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        let gpu = Arc::clone(device.require_gpu()?);
        let mut address = 0;
        let reservation = device.budget.reserve_for(bytes, || {
            if bytes == 0 {
                return Ok(());
            }
            // SAFETY: `address` outlives the call.
            unsafe { gpu.bind()?.api.cuMemAlloc_v2(&mut address, bytes) }.or_error(format_args!(
                "allocate {} on {}",
                Bytes(bytes),
                gpu.card()
            ))
        })?;
        Ok(Self { gpu, address, len: bytes, _reservation: reservation })
    }

    /// Allocates a copy of `contents`, and waits for `stream` to upload it.
    pub fn holding(device: &Device, stream: &Stream, contents: &[u8]) -> Result<Self> {
        let memory = Self::new(device, contents.len())?;
        stream.upload(&memory, 0, contents).map(|()| memory)
    }

    pub(crate) fn is_on(&self, device: &Device) -> bool {
        device.gpu().is_some_and(|gpu| Arc::ptr_eq(gpu, &self.gpu))
    }

    /// The device address of the first byte; 0 if there are none.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the `bytes` at `offset`, if they all lie inside.
    pub(super) fn span(&self, offset: usize, bytes: usize) -> Result<u64> {
        if offset > self.len || bytes > self.len - offset {
            let len = self.len;
            return Err(Error::input(format!(
                "{bytes} bytes at offset {offset} overrun a GPU buffer of {len}"
            )));
        }
        Ok(self.address + offset as u64)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.len > 0
            && let Ok(bound) = self.gpu.bind()
        {
            // SAFETY: the allocation is this value's own, and the driver lets enqueued work finish first.
            unsafe { bound.api.cuMemFree_v2(self.address) };
        }
    }
}
