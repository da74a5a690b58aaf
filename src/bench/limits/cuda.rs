//! Launches the probes of `kernels/cuda/limits.cu`, and times a copy.

use std::sync::Arc;

use super::{Limits, rate};
use crate::bench::noise;
use crate::device::cuda::{Gpu, Memory};
use crate::ops::cuda::{Call, Functor};
use crate::tape::Kernel;
use crate::{Device, Result};

const PROBES: [&str; 2] = ["ProductProbe", "ExponentialProbe"];
const THREADS: usize = 256;
const CHAINS: usize = 8;
const RESIDENT_BLOCKS: usize = 4;
/// Of one m16n8k16 product, which a warp of 32 threads shares.
const OPERATIONS_PER_THREAD: usize = 2 * 16 * 8 * 16 / 32;

fn call(probe: &str, blocks: usize, fields: [u64; 3]) -> Call {
    Functor::new("limits.cu", probe, &[], fields).call([blocks, 1], THREADS, RESIDENT_BLOCKS, 0)
}

pub(super) fn kernels() -> Vec<Kernel> {
    PROBES.map(|probe| call(probe, 1, [0; 3]).kernel).into()
}

pub(super) fn measure(device: &Device, gpu: &Arc<Gpu>, copy_bytes: usize) -> Result<Limits> {
    let (stream, blocks) = (gpu.stream()?, RESIDENT_BLOCKS * gpu.multiprocessors());
    let values = noise(THREADS * CHAINS, 1.0);
    let values: &[u8] = bytemuck::cast_slice(&values);
    let (seeds, sums) = (Memory::new(device, values.len())?, Memory::new(device, 4 * blocks * THREADS)?);
    stream.upload(&seeds, 0, values)?;
    let functions = gpu.load(&kernels().into_iter().map(|kernel| kernel.source).collect::<Vec<_>>())?;
    let steps_per_second = |probe: usize| {
        rate(blocks * THREADS * CHAINS, |rounds| {
            let call = call(PROBES[probe], blocks, [seeds.address(), sums.address(), rounds]);
            // SAFETY: the source asserts the fields and the block size. A thread reads its eight
            // seeds and writes its one sum.
            unsafe { stream.launch(&call.into_launch(functions[probe].clone())) }?;
            stream.synchronize()
        })
    };
    let (operations, exponentials) =
        (steps_per_second(0)? * OPERATIONS_PER_THREAD as f64, steps_per_second(1)?);

    let (from, to) = (Memory::new(device, copy_bytes)?, Memory::new(device, copy_bytes)?);
    let mut filled = values.len().min(copy_bytes);
    stream.upload(&from, 0, &values[..filled])?;
    while filled < copy_bytes {
        stream.copy(&from, filled, &from, 0, filled.min(copy_bytes - filled))?;
        filled *= 2;
    }
    let bytes = rate(2 * copy_bytes, |copies| {
        (0..copies).try_for_each(|_| stream.copy(&to, 0, &from, 0, copy_bytes))?;
        stream.synchronize()
    })?;
    Ok(Limits { operations, exponentials: Some(exponentials), bytes })
}
