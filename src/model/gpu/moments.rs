//! Sums the moments of summaries on the GPU. For a large group, the summaries themselves are gigabytes.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{gpu_of, load};
use crate::device::cuda::{Launch, Memory, Stream};
use crate::model::summary::{LEAST_DEVIATION, Moments};
use crate::ops::TILE_ROWS;
use crate::{Device, Error, Result};

const SOURCE: &str = include_str!("moments.cu");
const THREADS: usize = 128;

pub(crate) struct GpuMoments {
    /// The summaries must be made on it.
    pub stream: Arc<Stream>,
    launch: Launch,
    cols: usize,
    /// Each run's rows so far.
    rows: Vec<usize>,
    parts: Memory,
    sums: Memory,
}

impl GpuMoments {
    pub fn new(device: &Device, runs: usize, cols: usize) -> Result<Self> {
        device.check(SOURCE, check)?;
        Self::unchecked(device, runs, cols)
    }

    fn unchecked(device: &Device, runs: usize, cols: usize) -> Result<Self> {
        let gpu = gpu_of(device)?;
        let (parts, sums) = (Memory::new(device, runs * 8)?, Memory::new(device, runs * 3 * cols * 8)?);
        let fields = vec![0, cols as u64, parts.address(), sums.address(), LEAST_DEVIATION.to_bits()];
        let grid = [cols.div_ceil(THREADS) as u32, runs as u32, 1];
        let launch = Launch { grid, ..load(gpu, "ppe_AddMoments", SOURCE, THREADS as u32, fields)? };
        let stream = Arc::new(gpu.stream()?);
        stream.zero(&sums, 0, sums.len())?;
        Ok(Self { stream, launch, cols, rows: vec![0; runs], parts, sums })
    }

    /// Adds this many `rows` to each run, and waits for that.
    ///
    /// # Safety
    /// The summaries at `address` must be f32 and have those rows, with each run's starting a tile.
    pub unsafe fn add(&mut self, address: u64, rows: impl Iterator<Item = usize>) -> Result<()> {
        let (mut first, mut parts) = (0, vec![[0_u32; 2]; self.rows.len()]);
        for ((rows, total), part) in rows.zip(&mut self.rows).zip(&mut parts) {
            *part = [first as u32, rows as u32];
            (first, *total) = (first + rows.next_multiple_of(TILE_ROWS), *total + rows);
        }
        self.stream.upload(&self.parts, 0, cast_slice(&parts))?;
        self.launch.arguments[0] = address;
        // SAFETY: the fields follow `AddMoments`, the caller answers for the summaries, and this waits.
        unsafe { self.stream.launch(&self.launch) }?;
        self.stream.synchronize()
    }

    pub fn of_run(&self, run: usize) -> Result<Moments> {
        let mut sums = vec![0.0; 3 * self.cols];
        self.stream.download(&self.sums, run * size_of_val(&sums[..]), cast_slice_mut(&mut sums))?;
        Ok(Moments::of_sums(self.rows[run], &sums))
    }
}

/// Sums of f64 leave no room for rounding otherwise than the host.
fn check(gpu: &Device) -> Result<()> {
    const COLS: usize = THREADS + 32;
    let values: Vec<_> = (0..(TILE_ROWS + 5) * COLS).map(|at| (at as f32).sin().powi(9)).collect();
    let (mut found, mut wanted) = (GpuMoments::unchecked(gpu, 2, COLS)?, Vec::new());
    for rows in [0..3, TILE_ROWS..TILE_ROWS + 5] {
        let mut own = Moments::new(COLS);
        values.chunks(COLS).skip(rows.start).take(rows.len()).for_each(|row| own.add(row));
        wanted.push(own);
    }
    let held = Memory::holding(gpu, &found.stream, cast_slice(&values))?;
    // SAFETY: it has these rows.
    unsafe { found.add(held.address(), [3, 5].into_iter()) }?;
    if wanted != [found.of_run(0)?, found.of_run(1)?] {
        return Err(Error::device("the moments of the summaries differ from the CPU's"));
    }
    Ok(())
}
