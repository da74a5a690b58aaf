//! Launches the probes of `probes.cu`, and times a copy.

use std::sync::Arc;

use super::{Limits, rate};
use crate::bench::noise;
use crate::device::cuda::{Gpu, Launch, Memory, Source};
use crate::tape::Kernel;
use crate::{Device, Result};

const PROBES: [&str; 2] = ["ProductProbe", "ExponentialProbe"];
/// These three are as in `probes.cu`.
const THREADS: usize = 256;
const CHAINS: usize = 8;
const RESIDENT_BLOCKS: usize = 4;
/// Of one m16n8k16 product, which a warp of 32 threads shares.
const OPERATIONS_PER_THREAD: usize = 2 * 16 * 8 * 16 / 32;

pub(super) fn kernels() -> Vec<Kernel> {
    let text = |probe| format!("#define PROBE {probe}\n{}", include_str!("probes.cu"));
    PROBES
        .map(|probe| Kernel {
            source: Source { name: "ppe_probe".into(), text: text(probe) },
            shared_bytes: 0,
        })
        .into()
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
            let (function, arguments) =
                (functions[probe].clone(), vec![seeds.address(), sums.address(), rounds]);
            let launch = Launch {
                function,
                grid: [blocks as u32, 1, 1],
                threads: THREADS as u32,
                shared_bytes: 0,
                arguments,
            };
            // SAFETY: the arguments follow `Probe`. A thread reads its eight seeds and writes its one sum.
            unsafe { stream.launch(&launch) }?;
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
