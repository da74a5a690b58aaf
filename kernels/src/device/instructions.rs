//! The first check of a GPU: one warp runs each instruction that the kernels lean on.
//!
//! It shows that the compiler and the driver work at all, and it sees errors far smaller than the
//! rounding of a whole model.

use std::array;

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;

use super::Device;
use super::cuda::Memory;
use crate::ops::cuda::{Call, Functor};
use crate::{Error, Result};

const LANES: usize = 32;
/// NVIDIA bounds each approximation's error by about a hundredth of this. The products are exact.
const TOLERANCE: f32 = 1e-4;

/// Of a lane's own number, and of another lane's.
type Function = fn(f32, f32) -> f32;

/// In the order of `cuda/instructions.cu`.
const FUNCTIONS: [(&str, Function); 9] = [
    ("ex2", |x, _| (-x).exp2()),
    ("lg2", |x, _| x.log2()),
    ("rcp", |x, _| x.recip()),
    ("rsqrt", |x, _| x.sqrt().recip()),
    ("sqrt", |x, _| x.sqrt()),
    ("sin", |x, _| x.sin()),
    ("cos", |x, _| x.cos()),
    ("shfl", |_, other| other),
    ("cvt", |x, _| bf16::from_f32(x).to_f32()),
];

pub(super) fn check(device: &Device) -> Result<()> {
    let call = Functor::new("instructions.cu", "Instructions", &[], [0; 3]).call([1, 1], LANES, 1, 1024);
    device.check(call.kernel.source.clone(), |own| run(own, call))
}

fn run(device: &Device, call: Call) -> Result<()> {
    let entry = |at: usize| (at * at % 23) as f32 - 11.0;
    let (matrices, x): ([_; 512], [_; LANES]) =
        (array::from_fn(|at| bf16::from_f32(entry(at))), array::from_fn(|lane| (lane + 1) as f32 * 0.097));
    let (stream, mut results) = (device.require_gpu()?.stream()?, [[0.0_f32; 21]; LANES]);
    let buffers = [
        Memory::holding(device, &stream, cast_slice(&matrices))?,
        Memory::holding(device, &stream, cast_slice(&x))?,
        Memory::new(device, size_of_val(&results))?,
    ];
    let mut launch = call.load(device)?;
    launch.arguments = buffers.iter().map(Memory::address).collect();
    // SAFETY: these are the kernel's three buffers, at its sizes, and the download waits for it.
    unsafe { stream.launch(&launch) }?;
    stream.download(&buffers[2], 0, cast_slice_mut(&mut results))?;

    for (lane, found) in results.into_iter().enumerate() {
        // A Bᵀ, A B and Aᵀ B: the steps along a row of the left factor and down a column of the right.
        let products = [[1, 1], [1, 16], [16, 16]].into_iter().flat_map(|[a_step, b_step]| {
            (0..4).map(move |part| {
                let (row, col) = (lane / 4 + 8 * (part / 2), 2 * (lane % 4) + part % 2);
                let term =
                    |k| entry(16 / a_step * row + a_step * k) * entry(256 + 16 / b_step * col + b_step * k);
                ("mma after ldmatrix", (0..16).map(term).sum::<f32>())
            })
        });
        let functions = FUNCTIONS.map(|(name, function)| (name, function(x[lane], x[lane ^ 5])));
        for ((name, wanted), found) in products.chain(functions).zip(found) {
            let is_near = (found - wanted).abs() <= TOLERANCE * wanted.abs().max(1.0);
            if !is_near {
                return Err(Error::device(format!(
                    "{name} gives {found} in lane {lane}, and the CPU {wanted}"
                )));
            }
        }
    }
    Ok(())
}
