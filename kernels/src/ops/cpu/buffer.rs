//! Host memory that is counted against the device's limit.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Zeroable;

use super::LANES;
use crate::device::{Bytes, Reservation};
use crate::{Device, Error, ErrorKind, Result, flag, message};

/// From this size on, asking the system what is free costs little beside filling the memory.
const LARGE_BYTES: usize = 64 << 20;

/// `len` zeros, or an out-of-memory error.
pub(crate) fn zeroed<T: Zeroable>(device: &Device, len: usize) -> Result<(Box<[T]>, Reservation)> {
    let bytes = len.saturating_mul(size_of::<T>());
    let refusal = || {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the system does not have {} of free memory", Bytes(bytes)),
        )
        .help(message!("lower {} or {}", flag("batch"), flag("width")))
    };
    // A system may promise more than it has, and end the process once that is used.
    let is_free = bytes < LARGE_BYTES || bytes <= device.available_memory()?;
    let reservation = device.reserve(bytes)?;
    let values = is_free.then(|| bytemuck::try_zeroed_slice_box(len).ok()).flatten().ok_or_else(refusal)?;
    Ok((values, reservation))
}

/// Tiles read a few values from each of many rows, which with small pages overflows the TLB.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(cells: &[Cell<f32>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = cells.as_ptr().cast::<u8>().cast_mut();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    if let Some(len) = size_of_val(cells).checked_sub(skipped).filter(|&len| len >= HUGE_PAGE) {
        // SAFETY: the range lies within `cells`, and this advice changes no value. It may be refused.
        unsafe { libc::madvise(start.add(skipped).cast(), len / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

/// Values that start on a cache line, zeros at first, which threads divide among themselves.
pub(crate) struct Buffer {
    cells: Box<[Cell<f32>]>,
    start: usize,
    _held: Reservation,
}

// SAFETY: the cells are reached only through `cells`, whose callers rule out races.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn bytes(len: usize) -> usize {
        len.saturating_add(LANES).saturating_mul(size_of::<f32>())
    }

    pub fn new(device: &Device, len: usize) -> Result<Self> {
        let (cells, _held) = zeroed::<Cell<f32>>(device, len.saturating_add(LANES))?;
        let start = (cells.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LANES;
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(&cells);
        Ok(Self { cells, start, _held })
    }

    /// # Safety
    /// No cell may be written by one thread while another reads or writes it.
    pub unsafe fn cells(&self, range: Range<usize>) -> &[Cell<f32>] {
        &self.cells[self.start..][range]
    }

    pub fn own_cells(&mut self, range: Range<usize>) -> &[Cell<f32>] {
        // SAFETY: the borrow is exclusive, and cells cannot be sent to another thread.
        unsafe { self.cells(range) }
    }
}
