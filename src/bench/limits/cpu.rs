//! The rates of fused multiply-adds and of a copy, on all threads.

use std::hint::black_box;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use rayon::prelude::*;

use super::{Limits, rate};
use crate::bench::noise;
use crate::{Device, Result};

const LANES: usize = 16;
/// The vector multiply-adds of one round, shared among its chains.
const ROUND: usize = 12 << 10;

pub(super) fn measure(device: &Device, copy_bytes: usize) -> Result<Limits> {
    let (threads, seeds) = (rayon::current_num_threads(), noise(16, 1.0));
    let operations = || {
        rate(threads * 2 * LANES * ROUND, |rounds| {
            let seeds = seeds.as_slice();
            rayon::broadcast(
                |_| dispatch!(Level::new(), simd => multiply_add(simd, black_box(seeds), rounds)),
            );
            Ok(())
        })
    };
    let at_first = operations()?;

    let _held = device.reserve(2 * copy_bytes)?;
    let from: Vec<f32> = seeds.iter().copied().cycle().take(copy_bytes / 4).collect();
    let (mut to, share) = (vec![0.0; from.len()], from.len().div_ceil(threads));
    let bytes = rate(2 * copy_bytes, |copies| {
        for _ in 0..copies {
            let pairs = to.par_chunks_mut(share).zip(from.par_chunks(share));
            pairs.for_each(|(to, from)| black_box(to).copy_from_slice(from));
        }
        Ok(())
    })?;
    // Early in a process, the rate is at times only half of the peak.
    Ok(Limits { operations: operations()?.max(at_first), exponentials: None, bytes })
}

/// Enough chains to hide the latency, and few enough to stay in registers.
#[inline(always)]
fn multiply_add<S: Simd>(simd: S, seeds: &[f32], rounds: u64) {
    if const { S::f32s::LEN == LANES } {
        chains::<S, 12>(simd, seeds, rounds);
    } else {
        chains::<S, 6>(simd, seeds, rounds);
    }
}

#[inline(always)]
fn chains<S: Simd, const CHAINS: usize>(simd: S, seeds: &[f32], rounds: u64) {
    let (factor, term) = (f32x16::splat(simd, seeds[CHAINS]), f32x16::splat(simd, seeds[CHAINS + 1]));
    let mut values = [term; CHAINS];
    for (value, &seed) in values.iter_mut().zip(seeds) {
        *value = f32x16::splat(simd, seed);
    }
    for _ in 0..rounds * (ROUND / CHAINS) as u64 {
        for value in &mut values {
            *value = value.mul_add(factor, term);
        }
    }
    // Every lane is kept, or the compiler would narrow the vectors.
    for value in values {
        black_box(value);
    }
}
