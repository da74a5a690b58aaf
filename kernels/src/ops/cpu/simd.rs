//! Vectors of 16 lanes on the best instructions that the processor has.

use std::cell::Cell;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

/// The values in a [`Vector`].
pub const LANES: usize = 16;

/// One register with AVX-512, two with AVX2 and four with NEON.
pub type Vector<S> = f32x16<S>;
/// A vector's place in memory.
pub(crate) type Lanes = [Cell<f32>; LANES];

/// Compiles the body for each instruction set and runs the best one. Whatever the body calls on
/// vectors must be `#[inline(always)]`, which rules out closures.
macro_rules! vectorised {
    (|$simd:pat_param| $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => {
            // Moved captures stay in registers; borrowed ones would be read again after each store.
            $crate::ops::cpu::inlined(#[inline(always)] move || $body)
        })
    };
}
pub(crate) use vectorised;

#[inline(always)]
pub fn inlined<T>(body: impl FnOnce() -> T) -> T {
    body()
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::splat(simd, value)
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, lanes: &Lanes) -> Vector<S> {
    // SAFETY: a cell has the layout of its value.
    Vector::load_array(simd, unsafe { lanes.as_ptr().cast::<[f32; LANES]>().read() })
}

/// Starts to fetch its cache line, on processors that can be told to.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch(lanes: &Lanes) {
    // SAFETY: every such processor has the instruction, and it changes nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(lanes.as_ptr().cast());
    }
}

#[inline(always)]
pub(crate) fn store<S: Simd>(lanes: &Lanes, vector: Vector<S>) {
    // SAFETY: a cell has the layout of its value, and may be written through a shared reference.
    unsafe { lanes.as_ptr().cast::<[f32; LANES]>().cast_mut().write(vector.to_array()) }
}
