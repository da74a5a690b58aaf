//! PyTorch's own CPU threads, through the OpenMP runtime that it has loaded.
//!
//! They spin for milliseconds after each of its ops, so threads of ours would have to fight them for the cores.

use std::any::Any;
use std::ffi::{c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

use ppe::device::Team;

/// `GOMP_parallel`, which the runtimes of GCC, LLVM and Intel all have: a body, its argument, the threads and flags.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

#[derive(Debug)]
pub struct OpenMp {
    parallel: Parallel,
    /// Always as many as PyTorch takes, or the runtime would end some and start them again.
    threads: c_uint,
}

struct Region<'a> {
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl OpenMp {
    /// # Safety
    /// `address` must be that of `GOMP_parallel`, in a library that stays loaded.
    pub unsafe fn new(address: usize, threads: usize) -> Self {
        let function = std::ptr::with_exposed_provenance::<c_void>(address);
        // SAFETY: the caller's promise.
        let parallel = unsafe { std::mem::transmute::<*const c_void, Parallel>(function) };
        Self { parallel, threads: threads as c_uint }
    }
}

extern "C" fn enter(region: *mut c_void) {
    // SAFETY: `run` passes a region, which outlives the call.
    let region = unsafe { &*region.cast::<Region>() };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(region.work)) {
        *region.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}

impl Team for OpenMp {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        let region = Region { work, panic: Mutex::default() };
        // SAFETY: it returns when every thread has left `enter`.
        unsafe { (self.parallel)(enter, (&raw const region).cast_mut().cast(), self.threads, 0) };
        if let Some(panic) = region.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}
