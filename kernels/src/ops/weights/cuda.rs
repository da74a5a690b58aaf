//! A group's weights on a GPU: f32 masters, and bf16 copies in the tensor cores' order.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};

use super::{Progress, RunState, Storage};
use crate::device::cuda::{Gpu, Launch, Memory, Stream};
use crate::ops::cuda::Functor;
use crate::ops::{COLUMN_MULTIPLE, Param, Parameters};
use crate::{Device, Result};

/// The block size and the shared memory of the kernels that take one patch to a block.
pub(crate) const PATCH_THREADS: usize = 128;
pub(crate) const PATCH_SHARED_BYTES: usize = (32 * 33 + 4) * 4;

/// Up to 32 rows of 32 weights: see `kernels/cuda/patch.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Patch {
    offset: u32,
    pitch: u32,
    rows: u32,
    /// Its place in the packed copy, then in the transposed one; `u32::MAX` for one that it lacks.
    packed: [u32; 2],
}

impl Patch {
    /// The patches of a parameter. A table is cut as if its rows had 32 values.
    pub fn cut(param: Param) -> Vec<Self> {
        const SIDE: usize = COLUMN_MULTIPLE;
        let (rows, cols) =
            if param.packed { (param.rows, param.cols) } else { (param.padded_len() / SIDE, SIDE) };
        let corners =
            (0..rows).step_by(SIDE).flat_map(|row| (0..cols).step_by(SIDE).map(move |col| (row, col)));
        let patch = |(row, col): (usize, usize)| Self {
            offset: (param.offset + row * cols + col) as u32,
            pitch: cols as u32,
            rows: (rows - row).min(SIDE) as u32,
            packed: [(param.packed, row * cols + col * SIDE), (param.transposed, col * rows + row * SIDE)]
                .map(|(is_kept, place)| if is_kept { (param.offset + place) as u32 } else { u32::MAX }),
        };
        corners.map(patch).collect()
    }
}

/// Where the arrays of run 0 start; each run has `len` weights.
#[derive(Clone, Copy, Default)]
pub(crate) struct WeightAddresses {
    pub len: u64,
    pub values: u64,
    /// For each run, the packed matrices and then their transposes.
    pub packed: u64,
    /// For each run, Adam's first moments and then its second.
    pub moments: u64,
    pub progress: u64,
}

pub(crate) struct Store {
    /// Programs on these weights queue their work here, which orders it.
    pub stream: Arc<Stream>,
    /// The same, unless that is a caller's. This one may always be waited for.
    pub private_stream: Arc<Stream>,
    pub addresses: WeightAddresses,
    run_bytes: usize,
    values: Memory,
    moments: Memory,
    snapshots: Memory,
    progress: Memory,
    /// Its last field is the run. Absent without matrices.
    pack: Option<Launch>,
    _others: [Memory; 2],
}

impl Store {
    /// The memory of one run.
    pub fn bytes(parameters: &Parameters, trainable: bool) -> usize {
        parameters.len() * 4 * if trainable { 5 } else { 2 }
    }

    pub fn new(
        device: &Device,
        gpu: &Arc<Gpu>,
        parameters: &Parameters,
        runs: usize,
        trainable: bool,
    ) -> Result<Self> {
        let (stream, run_bytes) = (Arc::new(gpu.stream()?), 4 * parameters.len());
        let zeros = |bytes: usize| {
            let memory = Memory::new(device, bytes)?;
            stream.zero(&memory, 0, bytes).map(|()| memory)
        };
        let learners = if trainable { runs } else { 0 };
        let (values, packed) = (zeros(runs * run_bytes)?, zeros(runs * run_bytes)?);
        let (moments, snapshots) = (zeros(2 * learners * run_bytes)?, zeros(learners * run_bytes)?);
        let progress = zeros(learners * size_of::<Progress>())?;
        let addresses = WeightAddresses {
            len: parameters.len() as u64,
            values: values.address(),
            packed: packed.address(),
            moments: moments.address(),
            progress: progress.address(),
        };

        let matrices = parameters.all().iter().filter(|param| param.packed);
        let patches: Vec<Patch> = matrices.copied().flat_map(Patch::cut).collect();
        let table = Memory::holding(device, &stream, cast_slice(&patches))?;
        let fields = [table.address(), addresses.values, addresses.packed, addresses.len, 0];
        let call = Functor::new("pack.cu", "Pack", &[], fields).call(
            [patches.len(), 1],
            PATCH_THREADS,
            1,
            PATCH_SHARED_BYTES,
        );
        let pack = (!patches.is_empty()).then(|| call.load(device)).transpose()?;
        // A caller's stream may be recording a graph, so it takes over only now.
        stream.synchronize()?;
        Ok(Self {
            stream: Arc::clone(device.stream().unwrap_or(&stream)),
            private_stream: stream,
            addresses,
            run_bytes,
            values,
            moments,
            snapshots,
            progress,
            pack,
            _others: [packed, table],
        })
    }

    pub fn pack(&self, run: usize) -> Result<()> {
        let Some(mut launch) = self.pack.clone() else { return Ok(()) };
        launch.arguments.pop();
        launch.arguments.push(run as u64);
        // SAFETY: the fields follow `Pack`, the patches lie within one run's weights, and the
        // caller has checked `run`. The arrays outlive the launch, since dropping waits for it.
        unsafe { self.stream.launch(&launch) }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Queued work may still use the arrays.
        self.stream.settle();
    }
}

impl Storage for Store {
    fn write(&self, run: usize, values: &[f32]) -> Result<()> {
        self.stream.upload(&self.values, run * self.run_bytes, cast_slice(values))?;
        self.pack(run)
    }

    fn write_at(&self, run: usize, offset: usize, values: &[f32]) -> Result<()> {
        self.stream.upload(&self.values, run * self.run_bytes + 4 * offset, cast_slice(values))
    }

    fn read(&self, run: usize, values: &mut [f32]) -> Result<()> {
        self.stream.download(&self.values, run * self.run_bytes, cast_slice_mut(values))
    }

    fn snapshot(&self, run: usize) -> Result<()> {
        let offset = run * self.run_bytes;
        self.stream.copy(&self.snapshots, offset, &self.values, offset, self.run_bytes)
    }

    fn restore(&self, run: usize) -> Result<()> {
        let offset = run * self.run_bytes;
        self.stream.copy(&self.values, offset, &self.snapshots, offset, self.run_bytes)?;
        self.pack(run)
    }

    fn read_training(&self, run: usize, state: &mut RunState) -> Result<()> {
        self.stream.download(&self.moments, 2 * run * self.run_bytes, cast_slice_mut(&mut state.moments))?;
        self.stream.download(&self.snapshots, run * self.run_bytes, cast_slice_mut(&mut state.snapshot))?;
        self.stream.download(&self.progress, run * size_of::<Progress>(), bytes_of_mut(&mut state.progress))
    }

    fn write_training(&self, run: usize, state: &RunState) -> Result<()> {
        self.stream.upload(&self.moments, 2 * run * self.run_bytes, cast_slice(&state.moments))?;
        self.stream.upload(&self.snapshots, run * self.run_bytes, cast_slice(&state.snapshot))?;
        self.stream.upload(&self.progress, run * size_of::<Progress>(), bytes_of(&state.progress))
    }

    fn take_progress(&self, progress: &mut [Progress]) -> Result<()> {
        self.stream.download(&self.progress, 0, cast_slice_mut(progress))?;
        self.stream.zero(&self.progress, 0, self.progress.len())
    }
}
