//! A schedule on a GPU: its buffers at capacity, and its launches as one captured graph.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use half::slice::HalfFloatSliceExt;

use super::Part;
use super::program::{self, Binding, Gradient};
use super::schedule::{Schedule, Slots};
use crate::device::Tuning;
use crate::device::cuda::{Graph, Launch, Memory, Staging, Stream};
use crate::ops::cuda::{Allocator, Call, Context, Kernel, Launches, PlanAddresses, PlanLayout};
use crate::ops::gradient::cuda::GradientBuffers;
use crate::ops::plan::Plan;
use crate::ops::weights::cuda::{Store, WeightAddresses};
use crate::ops::work::Work;
use crate::ops::{Batch, Extent, Parameters, Points, Precision, Var, Weights};
use crate::{Device, Error, Result};

/// With a slot's number added, this stands in a launch for the address of a caller's buffer. It is
/// no address, no size, and as an f64 no number.
const BOUND: u64 = 0x7ff5 << 48;

/// What the launches depend on, beside the work.
struct Setting {
    pub multiprocessors: usize,
    pub tuning: Tuning,
    pub runs: usize,
    pub capacity: Extent,
    pub tuned_for: Extent,
    pub weights: WeightAddresses,
}

struct Lowered {
    calls: Vec<Call>,
    /// How many of them come before the pause.
    pause: usize,
    layout: PlanLayout,
    gradients: Option<GradientBuffers>,
}

/// Allocates the plan, then each slot, then whatever the passes need; and lists the launches.
fn lower(work: &[Work], slots: &Slots, setting: Setting, allocator: &mut dyn Allocator) -> Result<Lowered> {
    let Setting { multiprocessors, tuning, runs, capacity, tuned_for, weights } = setting;
    let mut context = Context {
        allocator,
        multiprocessors,
        tuning,
        runs,
        capacity,
        tuned_for,
        plan: PlanAddresses::default(),
        weights,
        tensors: Vec::new(),
        partial_sums: Vec::new(),
        gradients: None,
        workspace: (0, 0),
    };
    let parts = work.split_at(slots.pause.unwrap_or(work.len()));
    let [forward, backward] = [parts.0, parts.1].map(|part| Launches::new(part, &context));
    let layout = PlanLayout::new(&capacity, &[&forward, &backward]);
    let allocator = &mut *context.allocator;
    context.plan = layout.addresses(allocator.uninitialised(layout.bytes())?);
    let bytes = |var: &Var| capacity.rows(var.rows).saturating_mul(var.cols * var.precision.gpu_bytes());
    let mut is_used = slots.kept.clone();
    work.iter()
        .flat_map(Work::gpu_tensors)
        .for_each(|var| is_used[slots.of_tensor[var.id]] |= !slots.is_cpus[var.id]);
    let allocate = |(slot, var): (usize, _)| match slots.bound[slot] && !slots.in_table[slot] {
        true => allocator.uninitialised(0).map(|_| BOUND + slot as u64),
        false => allocator.uninitialised(if is_used[slot] { bytes(var) } else { 0 }),
    };
    let buffers = slots.shapes.iter().enumerate().map(allocate).collect::<Result<Vec<u64>>>()?;
    context.tensors = slots.of_tensor.iter().map(|&slot| buffers[slot]).collect();

    let mut calls = forward.lower(&mut context)?;
    let pause = calls.len();
    calls.extend(backward.lower(&mut context)?);
    Ok(Lowered { calls, pause, layout, gradients: context.gradients })
}

/// The kernels that a card would run, in order, and the bytes of their buffers. Needs no GPU.
pub(super) fn dry_run(
    (work, slots): (&[Work], &Slots),
    parameters: &Parameters,
    (multiprocessors, tuning, runs): (usize, Tuning, usize),
    capacity: &Extent,
) -> Result<(Vec<Kernel>, usize)> {
    let (weights, mut count) =
        (WeightAddresses { len: parameters.len() as u64, ..Default::default() }, ByteCount(0));
    let setting =
        Setting { multiprocessors, tuning, runs, capacity: *capacity, tuned_for: *capacity, weights };
    let calls = lower(work, slots, setting, &mut count)?.calls;
    Ok((calls.into_iter().map(|call| call.kernel).collect(), count.0))
}

/// Counts bytes, and allocates nothing.
struct ByteCount(usize);

impl Allocator for ByteCount {
    fn uninitialised(&mut self, bytes: usize) -> Result<u64> {
        self.0 = self.0.saturating_add(bytes);
        Ok(0)
    }

    fn zeroed(&mut self, bytes: usize) -> Result<u64> {
        self.uninitialised(bytes)
    }

    fn constant(&mut self, contents: &[u8]) -> Result<u64> {
        self.uninitialised(contents.len())
    }
}

struct Arena<'a> {
    device: &'a Device,
    stream: &'a Stream,
    held: Vec<Memory>,
}

impl Arena<'_> {
    fn hold(&mut self, bytes: usize, fill: impl FnOnce(&Stream, &Memory) -> Result<()>) -> Result<u64> {
        let memory = Memory::new(self.device, bytes)?;
        fill(self.stream, &memory)?;
        let address = memory.address();
        self.held.push(memory);
        Ok(address)
    }
}

impl Allocator for Arena<'_> {
    fn uninitialised(&mut self, bytes: usize) -> Result<u64> {
        self.hold(bytes, |_, _| Ok(()))
    }

    fn zeroed(&mut self, bytes: usize) -> Result<u64> {
        self.hold(bytes, |stream, memory| stream.zero(memory, 0, bytes).and_then(|()| stream.synchronize()))
    }

    fn constant(&mut self, contents: &[u8]) -> Result<u64> {
        self.hold(contents.len(), |stream, memory| stream.upload(memory, 0, contents))
    }
}

pub(super) struct CudaBackend {
    store: Arc<Store>,
    stream: Arc<Stream>,
    /// In the order of [`lower`].
    memory: Vec<Memory>,
    shapes: Vec<Var>,
    gradients: Option<GradientBuffers>,
    launches: Vec<Launch>,
    /// How many of them come before the pause.
    pause: usize,
    /// Absent if there is nothing to launch, or if addresses change from call to call.
    graph: Option<Graph>,
    layout: PlanLayout,
    staging: Staging,
    /// Keeps the points of queued steps alive.
    points: Option<Points>,
}

impl CudaBackend {
    pub fn new(
        schedule: &Schedule,
        weights: &Weights,
        (store, stream): (&Arc<Store>, &Arc<Stream>),
        [capacity, tuned_for]: [&Extent; 2],
    ) -> Result<Self> {
        let device = &weights.device;
        let gpu = device.require_gpu()?;
        // `stream` may be a caller's, which must not be waited for.
        let mut arena = Arena { device, stream: &store.private_stream, held: Vec::new() };
        let setting = Setting {
            multiprocessors: gpu.multiprocessors(),
            tuning: device.tuning(),
            runs: weights.runs,
            capacity: *capacity,
            tuned_for: *tuned_for,
            weights: store.addresses,
        };
        let Lowered { calls, pause, layout, gradients } =
            lower(&schedule.work, &schedule.slots, setting, &mut arena)?;
        let sources: Vec<_> = calls.iter().map(|call| call.kernel.source.clone()).collect();
        let functions = device.load(&sources)?;
        let launches: Vec<Launch> =
            calls.into_iter().zip(functions).map(|(call, f)| call.into_launch(f)).collect();
        let is_fixed = !launches.is_empty() && !schedule.slots.bound.contains(&true);
        // SAFETY: each source asserts that its launch's fields, block and shared memory fit it. The
        // fields point into `memory` and `store`, which live as long as the graph, and the kernels
        // touch only the rows of a plan, which `Program` has checked and which fits `capacity`.
        let graph = is_fixed.then(|| unsafe { stream.capture(&launches) }).transpose()?;
        Ok(Self {
            store: Arc::clone(store),
            stream: Arc::clone(stream),
            memory: arena.held,
            shapes: schedule.slots.shapes.clone(),
            gradients,
            launches,
            pause,
            graph,
            staging: Staging::new(device, layout.bytes())?,
            layout,
            points: None,
        })
    }

    fn slot(&self, slot: usize) -> (&Memory, Var) {
        (&self.memory[1 + slot], self.shapes[slot])
    }
}

impl Drop for CudaBackend {
    fn drop(&mut self) {
        // Queued work may still use the buffers.
        self.stream.settle();
    }
}

impl program::Backend for CudaBackend {
    fn load(&mut self, plan: &Plan, batch: &Batch) -> Result<()> {
        let resident = batch.resident.as_ref().and_then(Points::address);
        if resident.is_some() && self.points.as_ref().and_then(Points::address) != resident {
            self.synchronize()?;
            self.points.clone_from(&batch.resident);
        }
        let (to, len) = (&self.memory[0], self.layout.bytes_for(batch));
        let mut write = |bytes: &mut [u8]| self.layout.write(plan, batch, to.address(), bytes);
        let is_callers = !Arc::ptr_eq(&self.stream, &self.store.private_stream);
        if is_callers && self.stream.is_capturing()? {
            // Only a first plan comes here. A graph would repeat its upload, from a buffer that is reused.
            let mut bytes = vec![0; len];
            write(&mut bytes);
            return self.store.private_stream.upload(to, 0, &bytes);
        }
        self.staging.send_with(&self.stream, to, len, write)
    }

    unsafe fn run(&mut self, schedule: &Schedule, _: &Plan, part: Part, bindings: &[Binding]) -> Result<()> {
        if let Some(graph) = self.graph.as_ref().filter(|_| part == Part::Whole) {
            return self.stream.replay(graph);
        }
        let copy = |is_written: bool| {
            let mut copied = bindings
                .iter()
                .filter(|own| schedule.slots.in_table[own.slot] && own.is_written == is_written);
            copied.try_for_each(|&Binding { slot, address, len, .. }| {
                let (memory, var) = self.slot(slot);
                let (to, from) =
                    if is_written { (address, memory.address()) } else { (memory.address(), address) };
                // SAFETY: both have the plan's rows.
                unsafe { self.stream.copy_between(to, from, len * var.precision.gpu_bytes()) }
            })
        };
        copy(false)?;
        for mut launch in self.launches[part.of(self.pause, self.launches.len())].iter().cloned() {
            for field in &mut launch.arguments {
                *field = bindings
                    .iter()
                    .find(|own| BOUND + own.slot as u64 == *field)
                    .map_or(*field, |own| own.address);
            }
            // SAFETY: as for the graph; the caller answers for the bindings, and spare rows are not touched.
            unsafe { self.stream.launch(&launch) }?;
        }
        copy(true)
    }

    fn write(&mut self, slot: usize, first_row: usize, values: &[f32]) -> Result<()> {
        let (memory, var) = self.slot(slot);
        let offset = first_row * var.cols * var.precision.gpu_bytes();
        if var.precision == Precision::Full {
            return self.stream.upload(memory, offset, cast_slice(values));
        }
        let mut halves = vec![bf16::ZERO; values.len()];
        halves.convert_from_f32_slice(values);
        self.stream.upload(memory, offset, cast_slice(&halves))
    }

    fn read(&mut self, slot: usize, values: &mut [f32]) -> Result<()> {
        let (memory, var) = self.slot(slot);
        if var.precision == Precision::Full {
            return self.stream.download(memory, 0, cast_slice_mut(values));
        }
        let mut halves = vec![bf16::ZERO; values.len()];
        self.stream.download(memory, 0, cast_slice_mut(&mut halves))?;
        halves.convert_to_f32_slice(values);
        Ok(())
    }

    fn address(&self, slot: usize) -> Option<u64> {
        Some(self.slot(slot).0.address())
    }

    fn read_gradient(&mut self, run: usize, values: &mut [f32]) -> Result<()> {
        let found = self.gradients.and_then(|gradients| {
            let memory = self.memory.iter().find(|memory| memory.address() == gradients.values)?;
            Some((memory, 4 * run * gradients.run_len as usize))
        });
        let (memory, offset) = found.ok_or_else(|| Error::input("the program has no backward pass"))?;
        self.stream.download(memory, offset, cast_slice_mut(values))
    }

    fn gradient(&mut self) -> Option<Gradient<'_>> {
        self.gradients.map(|own| Gradient::Gpu { address: own.values, run_len: own.run_len })
    }

    fn synchronize(&mut self) -> Result<()> {
        self.stream.synchronize()
    }

    fn profile(&mut self, _: &Schedule, _: &Plan, repeats: usize) -> Result<Vec<(String, f32)>> {
        // SAFETY: these are the launches of the graph, in its order, and a plan has been loaded.
        let times = unsafe { self.stream.time_each(&self.launches, repeats) }?;
        Ok(self.launches.iter().map(|launch| launch.function.name().to_owned()).zip(times).collect())
    }
}
