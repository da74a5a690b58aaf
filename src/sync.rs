//! Taking a mutex without a panic of our own.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poison: behind this crate's locks, either nothing can be left half-changed, or the panic
/// ends the whole job.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
