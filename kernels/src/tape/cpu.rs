//! A schedule on the CPU. Each run goes through all the work in a workspace that the next run
//! takes over, so a large group needs no more of them than there are threads.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::Part;
use super::program::{self, Binding, Gradient};
use super::schedule::{Schedule, Slots};
use crate::device::{Reservation, Team};
use crate::ops::cpu::{Buffer, LANES, Place, RunView, ScratchPool, zeroed};
use crate::ops::plan::{Plan, TILE_ROWS};
use crate::ops::weights::cpu::{Store, Values};
use crate::ops::work::Work;
use crate::ops::{Batch, Extent, Point, PointStore, Points, Rows, Weights};
use crate::{Device, Result};

/// A step of fewer multiply-adds ends about as soon as a sleeping thread would start.
const LEAST_SHARED_WORK: usize = 1 << 24;
/// A direct call has at most this many chains and passes, so it has little to gain from moving into the pool,
/// whose threads stay awake between them. Its caller works beside the pool, which pays from less work on.
const BRIEF_SCHEDULE: usize = 3;
const LEAST_HELPED_WORK: usize = 1 << 21;
/// So does the caller of an inference on a single tile, which is cut in two from this much work on.
const LEAST_CUT_WORK: usize = 1 << 23;
/// Attention cuts the heads of a longer set into tasks, which a caller outside the pool could not join.
const BRIEF_SET_ROWS: u32 = 128;
/// About what a pair of tokens costs in attention, in multiply-adds.
const PAIR_WORK: usize = 256;

/// The parts of a program's one buffer: kept tensors, workspaces, scratch, then gradients.
pub(super) struct Layout {
    /// By tensor id.
    places: Vec<Place>,
    first_workspace: usize,
    workspace_len: usize,
    workspaces: usize,
    first_scratch: usize,
    /// Of each thread, with the tile_local tensors' `tile_len` first.
    scratch_len: usize,
    tile_len: usize,
    threads: usize,
    first_gradient: usize,
    gradient_len: usize,
    len: usize,
    carried_points: usize,
}

impl Layout {
    pub fn new(work: &[Work], slots: &Slots, device: &Device, runs: usize, capacity: &Extent) -> Self {
        let threads = device.threads();
        let (mut first_workspace, mut workspace_len, mut tile_len) = (0, 0, 0);
        let claim = |end: &mut usize, count: usize, len: usize| {
            std::mem::replace(end, end.saturating_add(count.saturating_mul(len)))
        };
        let mut claimed = vec![[None; 2]; slots.shapes.len()];
        let places = slots.of_tensor.iter().zip(&slots.tile_local).map(|(&slot, &tile_local)| {
            let var = slots.shapes[slot];
            *claimed[slot][usize::from(tile_local)].get_or_insert_with(|| {
                if tile_local {
                    return Place::Tile(claim(&mut tile_len, TILE_ROWS, var.cols));
                }
                if slots.bound[slot] {
                    return Place::Bound(slot);
                }
                if slots.kept[slot] {
                    return Place::Whole(claim(&mut first_workspace, capacity.rows(var.rows), var.cols));
                }
                let tiles = capacity.longest_run[var.rows as usize].div_ceil(TILE_ROWS);
                Place::Workspace(claim(&mut workspace_len, tiles, TILE_ROWS * var.cols))
            })
        });
        let places = places.collect();
        let scratch_len = work.iter().map(Work::scratch_len).max().unwrap_or(0);
        let scratch_len = scratch_len.next_multiple_of(LANES).saturating_add(tile_len);
        let scratch_len = scratch_len.saturating_add(device.bf16().map_or(0, |_| Values::SCRATCH_LEN));
        // Through a pause, every run keeps its workspace.
        let workspaces = if slots.pause.is_some() { capacity.runs } else { threads.min(capacity.runs) };
        let mut len = first_workspace;
        claim(&mut len, workspaces, workspace_len);
        let first_scratch = claim(&mut len, threads, scratch_len);
        let first_gradient = claim(&mut len, runs, slots.gradient_len);
        Self {
            places,
            first_workspace,
            workspace_len,
            workspaces,
            first_scratch,
            scratch_len,
            tile_len,
            threads,
            first_gradient,
            gradient_len: slots.gradient_len,
            len,
            carried_points: capacity.carried_points,
        }
    }

    pub fn bytes(&self) -> usize {
        Buffer::bytes(self.len).saturating_add(self.carried_points.saturating_mul(size_of::<Point>()))
    }

    fn gradient(&self, run: usize) -> Range<usize> {
        let start = self.first_gradient + run * self.gradient_len;
        start..start + self.gradient_len
    }
}

pub(super) struct CpuBackend {
    store: Arc<Store>,
    layout: Layout,
    buffer: Buffer,
    /// Where each kept slot starts, and its columns.
    kept: Vec<(usize, usize)>,
    /// The address of each bound slot, during a call that uses it.
    bound: Vec<usize>,
    scratch: ScratchPool,
    pool: Option<Arc<ThreadPool>>,
    team: Option<Arc<dyn Team>>,
    resident: Option<Points>,
    carried: (Box<[Point]>, Reservation),
    /// About what a token costs, in multiply-adds.
    token_work: usize,
    on_calling_thread: bool,
}

impl CpuBackend {
    pub fn new(
        schedule: &Schedule,
        weights: &Weights,
        store: &Arc<Store>,
        capacity: &Extent,
    ) -> Result<Self> {
        let (slots, len) = (&schedule.slots, weights.parameters.len());
        let layout = Layout::new(&schedule.work, slots, &weights.device, weights.runs, capacity);
        let mut kept = vec![(0, 0); slots.shapes.len()];
        for (&slot, place) in slots.of_tensor.iter().zip(&layout.places) {
            if let Place::Whole(start) = *place {
                kept[slot] = (start, slots.shapes[slot].cols);
            }
        }
        let locks = (0..layout.threads).map(|_| Mutex::default()).collect();
        Ok(Self {
            store: Arc::clone(store),
            buffer: Buffer::new(&weights.device, layout.len)?,
            bound: vec![0; kept.len()],
            kept,
            pool: weights.device.pool().cloned(),
            team: weights.device.team().cloned(),
            scratch: ScratchPool {
                start: layout.first_scratch,
                len: layout.scratch_len,
                tile_len: layout.tile_len,
                locks,
            },
            resident: None,
            carried: zeroed(&weights.device, layout.carried_points)?,
            on_calling_thread: false,
            token_work: len + 2 * slots.gradient_len,
            layout,
        })
    }

    fn is_worth_sharing(&self, plan: &Plan, least_work: usize) -> bool {
        let work = plan.runs.iter().flat_map(|run| &plan.sets[run.range(Rows::Sets)]).map(|set| {
            let rows = (set.rows as usize).max(1);
            rows.saturating_mul(rows.saturating_mul(PAIR_WORK).saturating_add(self.token_work))
        });
        self.layout.threads > 1 && work.fold(0, usize::saturating_add) >= least_work
    }

    /// Runs the schedule, and returns how many runs were under way at a time. Adds the nanoseconds
    /// of each piece of work to `times`, unless that is empty.
    fn execute(&mut self, schedule: &Schedule, plan: &Plan, part: Part, times: &[AtomicU64]) -> usize {
        let (this, layout, next) = (&*self, &self.layout, AtomicUsize::new(0));
        let points = match this.resident.as_ref().map(|points| &*points.store) {
            Some(PointStore::Host { points, .. }) => points,
            _ => &*this.carried.0,
        };
        let is_inference = layout.gradient_len == 0;
        let is_brief = schedule.range(part).len() <= BRIEF_SCHEDULE;
        let is_one_tile = plan.tiles.iter().all(|tiles| tiles.len() <= 1);
        let caller_helps = (is_brief || is_one_tile)
            && matches!(&plan.runs[..], [run] if plan.sets[run.range(Rows::Sets)].iter().all(|set| set.rows <= BRIEF_SET_ROWS))
            && rayon::current_thread_index().is_none();
        let least_work = match is_one_tile {
            true if caller_helps && is_inference => LEAST_CUT_WORK,
            true => usize::MAX,
            false if caller_helps => LEAST_HELPED_WORK,
            false => LEAST_SHARED_WORK,
        };
        let is_shared = !this.on_calling_thread && this.is_worth_sharing(plan, least_work);
        let workspaces =
            if is_shared { layout.workspaces.min(layout.threads).min(plan.runs.len()) } else { 1 };
        let serve = |workspace: usize| {
            let take = || Some(next.fetch_add(1, Relaxed)).filter(|&place| place < plan.runs.len());
            while let Some(place) = take() {
                let record = &plan.runs[place];
                let workspace = if schedule.slots.pause.is_some() { place } else { workspace };
                let run = RunView {
                    plan,
                    record,
                    points,
                    store: &this.store,
                    buffer: &this.buffer,
                    places: &layout.places,
                    bound: &this.bound,
                    workspace: layout.first_workspace + workspace * layout.workspace_len,
                    gradient: layout.gradient(record.run as usize).start,
                    scratch: &this.scratch,
                    threads: if is_shared { layout.threads / workspaces } else { 0 },
                    pool: this.pool.as_deref(),
                    team: this.team.as_deref().filter(|_| caller_helps),
                    is_inference,
                    bf16: this.store.bf16.filter(|_| is_inference),
                };
                for index in schedule.range(part) {
                    let timer = times.get(index).map(|time| (time, Instant::now()));
                    schedule.work[index].compute(&run);
                    if let Some((time, start)) = timer {
                        time.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
                    }
                }
            }
        };
        // The scope moves the whole step into the pool, whose threads then stay awake.
        let share = || rayon::scope(|_| (0..workspaces).into_par_iter().with_max_len(1).for_each(serve));
        match &this.pool {
            _ if caller_helps || !is_shared => serve(0),
            Some(pool) => pool.install(share),
            None => share(),
        }
        workspaces
    }

    /// `len` values of a kept tensor, from the start of `first_row` on.
    fn kept(&mut self, slot: usize, first_row: usize, len: usize) -> &[Cell<f32>] {
        let (start, cols) = self.kept[slot];
        let start = start + first_row * cols;
        self.buffer.own_cells(start..start + len)
    }
}

fn fetch(values: &mut [f32], cells: &[Cell<f32>]) {
    values.iter_mut().zip(cells).for_each(|(value, cell)| *value = cell.get());
}

impl program::Backend for CpuBackend {
    fn load(&mut self, _: &Plan, batch: &Batch) -> Result<()> {
        self.on_calling_thread = batch.on_calling_thread;
        self.resident.clone_from(&batch.resident);
        self.carried.0[..batch.carried.len()].copy_from_slice(&batch.carried);
        Ok(())
    }

    unsafe fn run(
        &mut self,
        schedule: &Schedule,
        plan: &Plan,
        part: Part,
        bindings: &[Binding],
    ) -> Result<()> {
        bindings.iter().for_each(|binding| self.bound[binding.slot] = binding.address as usize);
        self.execute(schedule, plan, part, &[]);
        self.bound.fill(0);
        Ok(())
    }

    fn write(&mut self, slot: usize, first_row: usize, values: &[f32]) -> Result<()> {
        self.kept(slot, first_row, values.len())
            .iter()
            .zip(values)
            .for_each(|(cell, &value)| cell.set(value));
        Ok(())
    }

    fn read(&mut self, slot: usize, values: &mut [f32]) -> Result<()> {
        fetch(values, self.kept(slot, 0, values.len()));
        Ok(())
    }

    fn address(&self, _: usize) -> Option<u64> {
        None
    }

    fn read_gradient(&mut self, run: usize, values: &mut [f32]) -> Result<()> {
        fetch(values, self.buffer.own_cells(self.layout.gradient(run)));
        Ok(())
    }

    fn gradient(&mut self) -> Option<Gradient<'_>> {
        let Layout { first_gradient, gradient_len, len, .. } = self.layout;
        (gradient_len > 0).then(|| Gradient::Host(self.buffer.own_cells(first_gradient..len)))
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }

    fn profile(&mut self, schedule: &Schedule, plan: &Plan, repeats: usize) -> Result<Vec<(String, f32)>> {
        let times: Vec<AtomicU64> = schedule.work.iter().map(|_| AtomicU64::new(0)).collect();
        let overlap: usize = (0..repeats).map(|_| self.execute(schedule, plan, Part::Whole, &times)).sum();
        let names = schedule.work.iter().map(|work| match work {
            Work::Chain(chain) => {
                chain.stages.iter().map(|stage| stage.label()).collect::<Vec<_>>().join(" + ")
            }
            Work::Pass(pass) => pass.label(),
        });
        Ok(names.zip(times.into_iter().map(|time| time.into_inner() as f32 / 1e3 / overlap as f32)).collect())
    }
}
