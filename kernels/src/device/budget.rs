//! The account of memory held against the user's limit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result, flag, message};

#[derive(Debug)]
pub(super) struct Budget {
    limit: usize,
    held: AtomicUsize,
    peak: AtomicUsize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, held: AtomicUsize::new(0), peak: AtomicUsize::new(0) }
    }

    pub(super) fn left(&self) -> usize {
        self.limit - self.held.load(Relaxed)
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        self.reserve_for(bytes, || Ok(()))
    }

    /// Reserves `bytes` and calls `allocate`. If that fails, the bytes do not count towards the peak.
    pub(super) fn reserve_for(
        self: &Arc<Self>,
        bytes: usize,
        allocate: impl FnOnce() -> Result<()>,
    ) -> Result<Reservation> {
        let add = |held: usize| held.checked_add(bytes).filter(|&total| total <= self.limit);
        let before = self.held.fetch_update(Relaxed, Relaxed, add).map_err(|held| {
            let (bytes, held, limit) = (Bytes(bytes), Bytes(held), Bytes(self.limit));
            let message = format!("{bytes} more would pass the memory limit of {limit}, with {held} in use");
            Error::new(ErrorKind::OutOfMemory, message).help(message!(
                "raise {}, or lower {} or {}",
                flag("max-memory"),
                flag("batch"),
                flag("width")
            ))
        })?;
        let reservation = Reservation { budget: Arc::clone(self), bytes };
        allocate()?;
        self.peak.fetch_max(before + bytes, Relaxed);
        Ok(reservation)
    }
}

/// Bytes that count against a device's memory limit until this is dropped.
///
/// ```
/// use ppe_kernels::Device;
///
/// let device = Device::cpu().with_max_memory(1000);
/// let held = device.reserve(800)?;
/// assert!(device.reserve(800).is_err());
/// drop(held);
/// assert_eq!((device.available_memory()?, device.peak_memory()), (1000, 800));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.bytes, Relaxed);
    }
}

/// A size that displays in binary units, such as `1.5 GiB`.
///
/// ```
/// use ppe_kernels::device::Bytes;
///
/// assert_eq!(Bytes(3 << 29).to_string(), "1.5 GiB");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() / 10).min(4) {
            0 => write!(f, "{} bytes", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
                write!(f, "{:.1} {unit}", self.0 as f64 / 1024f64.powi(power as i32))
            }
        }
    }
}
