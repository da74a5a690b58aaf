//! Both direct calls, forward and backward: on host slices, and on a CUDA stream if there is a GPU.
//!
//! ```sh
//! cargo run --release -p ppe-kernels --example direct
//! ```

use ppe_kernels::Device;
use ppe_kernels::device::cuda::cudarc::driver::CudaContext;
use ppe_kernels::direct::{EmbedGradients, FourierEmbed, Readable, SetAttention, Writable, bf16};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LENGTHS: [usize; 3] = [70, 0, 5];
const TOKENS: usize = 75;
const HEADS: usize = 4;
const WIDTH: usize = HEADS * 16;
const FREQUENCIES: usize = 24;

/// The gradient of the points. `buffer` makes one of some length on the device.
fn embed<B: Readable + Writable>(device: &Device, buffer: impl Fn(usize) -> B) -> Result<B> {
    let [points, frequencies, weight] = [TOKENS * 2, 2 * FREQUENCIES, WIDTH * 2 * FREQUENCIES].map(&buffer);
    let [mut y, dy, mut d_points] = [TOKENS * WIDTH, TOKENS * WIDTH, TOKENS * 2].map(&buffer);
    let mut embed = FourierEmbed::new(FREQUENCIES, WIDTH).backward(true).plan(device, TOKENS)?;
    embed.set_weights(&frequencies, &weight, None)?;
    embed.forward(&points, &mut y)?;
    embed.backward(&points, &dy, EmbedGradients { points: Some(&mut d_points), ..Default::default() })?;
    Ok(d_points)
}

/// The gradient of the values. A GPU takes them in bf16, and `log_sums` in f32.
fn attend<B, F>(device: &Device, buffer: impl Fn(usize) -> B, mut log_sums: F) -> Result<B>
where
    B: Readable + Writable,
    F: Readable + Writable,
{
    let [q, k, v, mut y, dy, mut dq, mut dk, mut dv] = [TOKENS * WIDTH; 8].map(buffer);
    let mut attention = SetAttention::new(HEADS, WIDTH / HEADS).backward(true).plan(device, &LENGTHS)?;
    attention.forward(&[&q, &k, &v], None, &mut y, Some(&mut log_sums))?;
    attention.backward(&[&q, &k, &v], None, [&y, &log_sums, &dy], &mut [&mut dq, &mut dk, &mut dv])?;
    Ok(dv)
}

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|place| (place as f32).sin()).collect()
}

fn main() -> Result<()> {
    let cpu = Device::cpu();
    let expected = [embed(&cpu, wave)?, attend(&cpu, wave, wave(TOKENS * HEADS))?];
    println!("on {cpu}: the gradients start with {} and {}", expected[0][0], expected[1][0]);
    if let Err(reason) = Device::cuda(0) {
        println!("no GPU: {reason}");
        return Ok(());
    }

    let stream = CudaContext::new(0)?.new_stream()?;
    let gpu = Device::on_stream(&stream)?;
    let full = |len| stream.clone_htod(&wave(len)).expect("the GPU has room");
    let bits = |len| wave(len).into_iter().map(|value| bf16::from_f32(value).to_bits()).collect::<Vec<_>>();
    let half = |len| stream.clone_htod(&bits(len)).expect("the GPU has room");
    let d_points = stream.clone_dtoh(&embed(&gpu, full)?)?;
    let dv = stream.clone_dtoh(&attend(&gpu, half, full(TOKENS * HEADS))?)?;
    let dv = dv.into_iter().map(|bits| bf16::from_bits(bits).to_f32()).collect();
    for (found, expected) in [d_points, dv].iter().zip(expected) {
        let error: f32 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
        let share = (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
        println!("on {gpu}: a gradient differs from the CPU's by {share:.1e} of its size");
        assert!(share < 0.05);
    }
    Ok(())
}
