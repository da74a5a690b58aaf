//! Host memory that is counted against the device's limit.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Zeroable;

use super::LANES;
use crate::device::{Bytes, Reservation};
use crate::{Device, Error, ErrorKind, Result};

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
        .help("lower --batch or --width")
    };
    // A system may promise more than it has, and end the process once that is used.
    let is_free = bytes < LARGE_BYTES || bytes <= device.available_memory()?;
    let reservation = device.reserve(bytes)?;
    let values = is_free.then(|| bytemuck::try_zeroed_slice_box(len).ok()).flatten().ok_or_else(refusal)?;
    Ok((values, reservation))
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
