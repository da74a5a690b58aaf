//! One kernel for a chain of stages: see `kernels/cuda/chain.cu`.

use super::{Call, Context, Functor, Room};
use crate::device::Knob;
use crate::ops::norm::BAND_ROWS;
use crate::ops::plan::TILE_ROWS;
use crate::ops::{COLUMN_MULTIPLE, Rows, Var};

/// The width of a block whose stages leave it open.
const DEFAULT_WIDTH: usize = 128;
/// The warps that fit on a multiprocessor when each takes all the registers it may.
const BUSY_WARPS: usize = 8;
/// A consumer card's shared memory, and what it takes of that for each block.
const SHARED_BYTES: usize = 100 << 10;
const RESERVED_BYTES: usize = 1 << 10;

/// The block of a chain.
#[derive(Clone, Copy)]
pub(super) struct Block {
    rows: Rows,
    warps: usize,
    bands: usize,
}

impl Block {
    pub fn new(rows: Rows, norm_width: Option<usize>, context: &Context) -> Self {
        let warps = norm_width.unwrap_or(DEFAULT_WIDTH) / COLUMN_MULTIPLE;
        // Tall blocks reuse the weights; short ones spread a small batch over the card. A row's bits
        // are the same either way.
        let tallest = if warps > 8 { 2 } else { TILE_ROWS / BAND_ROWS };
        let fills_card = |&bands: &usize| {
            context.tuned_for.rows(rows) / (bands * BAND_ROWS) * warps
                >= context.tuning.get(Knob::ChainWarps) * context.multiprocessors
        };
        let bands = [4, 2].into_iter().filter(|&bands| bands <= tallest).find(fills_card).unwrap_or(1);
        Self { rows, warps, bands }
    }

    fn height(self) -> usize {
        self.bands * BAND_ROWS
    }

    fn resident(self) -> usize {
        (if self.bands == 2 { 12 } else { BUSY_WARPS } / self.warps).max(1)
    }

    /// Whether it has the rows for any short set, and can give each warp these bytes without crowding out other blocks.
    pub fn holds_sets(self, warp_bytes: usize) -> bool {
        self.height() == TILE_ROWS
            && self.resident() * (self.warps * warp_bytes + RESERVED_BYTES) <= SHARED_BYTES
    }

    /// Each stage comes with all its tensors.
    pub fn chain(self, stages: Vec<(Functor, Vec<Var>)>, context: &Context) -> Call {
        let (chain, shared_bytes) = self.fuse(stages, context);
        let (capacity, rows) = (context.capacity, self.rows as usize);
        let blocks =
            [capacity.tiles[rows], capacity.longest_run[rows].min(TILE_ROWS).div_ceil(self.height())];
        chain.call(blocks, 32 * self.warps, self.resident(), shared_bytes)
    }

    /// For tiles that are cut between sets. Gives a launch for each pair of masks, which choose the stages
    /// of long sets and of short sets.
    pub fn set_chain(
        self,
        stages: Vec<(Functor, Vec<Var>)>,
        context: &Context,
    ) -> impl Fn([u64; 2]) -> Call + use<> {
        let (chain, shared_bytes) = self.fuse(stages, context);
        let (capacity, tiles) = (context.capacity, context.plan.set_tiles);
        let count = super::set_tiles::most(&capacity) as u64;
        move |[long, short]| {
            let set_chain = Functor { cuda_type: format!("SetChain<{}>", chain.cuda_type), ..chain.clone() };
            let blocks =
                if short == 0 { capacity.tiles[0].min(2 * capacity.spans[1]) } else { capacity.tiles[0] };
            set_chain.after([tiles, count, long, short]).call(
                [blocks, 1],
                32 * self.warps,
                self.resident(),
                shared_bytes,
            )
        }
    }

    /// Also gives the bytes of shared memory.
    fn fuse(self, stages: Vec<(Functor, Vec<Var>)>, context: &Context) -> (Functor, usize) {
        let Self { warps, bands, .. } = self;
        let prefetch = warps
            .min(if bands == 1 && warps <= 8 { 4 } else { 2 })
            .min(context.tuning.get(Knob::ChainPrefetch));
        let stages = prefetching(stages, context);
        let panel_bytes = self.height() * warps * COLUMN_MULTIPLE * 2;
        let bytes = |stage: &Functor| match stage.room {
            Room::Panels(panels) => panels * panel_bytes,
            Room::BytesPerWarp(bytes) => warps * bytes,
        };
        let least_bytes = stages.iter().map(bytes).max().unwrap_or(0);
        let types: Vec<&str> = stages.iter().map(|stage| stage.cuda_type.as_str()).collect();
        let (plan, weights) = (&context.plan, &context.weights);
        let mut fused = Functor::new(
            "chain.cu",
            "Chain",
            &[&format!("Tile<{warps}, {bands}, {prefetch}, {least_bytes}>"), &types.join(", ")],
            [
                plan.tiles[self.rows as usize],
                plan.sets,
                plan.points,
                weights.values,
                weights.packed,
                weights.len,
            ],
        );
        fused.name = stages.iter().map(|stage| stage.name.as_str()).collect::<Vec<_>>().join("_");
        for stage in &stages {
            fused.files.extend(&stage.files);
            fused.fields.extend(&stage.fields);
        }
        (fused, least_bytes.max(2 * panel_bytes + self.height() * warps.max(2) * 8))
    }
}

/// Few warps fit on a multiprocessor, too few to hide the memory's latency. So a stage first asks
/// for each of its tensors that no earlier stage has brought to the cache.
fn prefetching(stages: Vec<(Functor, Vec<Var>)>, context: &Context) -> Vec<Functor> {
    let (mut functors, mut cached) = (Vec::new(), Vec::new());
    for (mut functor, tensors) in stages {
        for &var in functor.reads.iter().rev().filter(|&&var| !cached.contains(&var)) {
            let row_bytes = var.cols * var.precision.gpu_bytes();
            functor.cuda_type = format!("Prefetching<{row_bytes}, {}>", functor.cuda_type);
            functor.fields.insert(0, context.address(var));
        }
        functors.push(functor);
        cached.extend(tensors);
    }
    functors
}
