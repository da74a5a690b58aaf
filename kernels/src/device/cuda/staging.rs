//! Uploads that do not make the host wait.

use std::{ptr, slice, sync::Arc};

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;

use super::event::Event;
use super::{Gpu, Memory, Stream};
use crate::device::{Bytes, Device};
use crate::{Error, Result};

/// How many uploads the host may be ahead of the GPU.
const MOST_SLOTS: usize = 8;
/// Pinning is slow, and large uploads come with long work, so their rings have fewer slots, down to two.
const RING_BYTES: usize = 4 << 20;

/// A ring of pinned host buffers, from which the GPU copies while the host goes on.
///
/// ```
/// use ppe_kernels::device::cuda::{Memory, Staging};
/// use ppe_kernels::Device;
///
/// # if ppe_kernels::Device::cuda(0).is_err() { return Ok(()); }
/// let device = Device::cuda(0)?;
/// let (stream, memory) = (device.gpu().unwrap().stream()?, Memory::new(&device, 4)?);
/// let mut staging = Staging::new(&device, 4)?;
/// staging.send(&stream, &memory, &[1, 2, 3, 4])?;
/// let mut bytes = [0; 4];
/// stream.download(&memory, 0, &mut bytes)?;
/// assert_eq!(bytes, [1, 2, 3, 4]);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Staging {
    gpu: Arc<Gpu>,
    pinned: *mut u8,
    slot_bytes: usize,
    /// For each slot, the end of its last upload.
    uploaded: Vec<Event>,
    next: usize,
}

// SAFETY: the pinned memory is this value's own, and any thread may use or free it.
unsafe impl Send for Staging {}

impl Staging {
    /// A ring for uploads of up to `slot_bytes` each.
    pub fn new(device: &Device, slot_bytes: usize) -> Result<Self> {
        let gpu = Arc::clone(device.require_gpu()?);
        let slots = (RING_BYTES / slot_bytes.max(1)).clamp(2, MOST_SLOTS);
        let uploaded =
            (0..slots).map(|_| Event::new(&gpu, CU_EVENT_DISABLE_TIMING)).collect::<Result<_>>()?;
        let bytes = slot_bytes.max(1).saturating_mul(slots);
        let mut pinned = ptr::null_mut();
        // SAFETY: `pinned` outlives the call.
        unsafe { gpu.bind()?.api.cuMemHostAlloc(&mut pinned, bytes, 0) }
            .or_error(format_args!("pin {} of host memory", Bytes(bytes)))?;
        Ok(Self { gpu, pinned: pinned.cast(), slot_bytes, uploaded, next: 0 })
    }

    /// Enqueues an upload of `bytes` to the start of `to`. Waits only if the ring is full.
    pub fn send(&mut self, stream: &Stream, to: &Memory, bytes: &[u8]) -> Result<()> {
        self.send_with(stream, to, bytes.len(), |slot| slot.copy_from_slice(bytes))
    }

    /// The same for `len` bytes that `fill` writes in place, over those of an earlier upload.
    pub(crate) fn send_with(
        &mut self,
        stream: &Stream,
        to: &Memory,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        if len > self.slot_bytes {
            let slot_bytes = self.slot_bytes;
            return Err(Error::input(format!("{len} bytes overrun a staging slot of {slot_bytes}")));
        }
        let uploaded = &self.uploaded[self.next];
        uploaded.wait()?;
        // SAFETY: the slot lies inside the allocation and its last upload is over. It is not written or
        // freed again before the event recorded below.
        unsafe {
            let slot = slice::from_raw_parts_mut(self.pinned.add(self.next * self.slot_bytes), len);
            fill(slot);
            stream.start_upload(to, 0, slot)?;
        }
        uploaded.record(stream)?;
        self.next = (self.next + 1) % self.uploaded.len();
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.uploaded.iter().all(|event| event.wait().is_ok())
            && let Ok(bound) = self.gpu.bind()
        {
            // SAFETY: the allocation is this value's own, and no upload still reads it.
            unsafe { bound.api.cuMemFreeHost(self.pinned.cast()) };
        }
    }
}
