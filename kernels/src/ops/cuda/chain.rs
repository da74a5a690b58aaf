//! One kernel for a chain of stages: see `kernels/cuda/chain.cu`.

use super::{Call, Context, Functor};
use crate::device::Knob;
use crate::ops::COLUMN_MULTIPLE;
use crate::ops::norm::BAND_ROWS;
use crate::ops::plan::TILE_ROWS;
use crate::ops::work::Chain;

/// The width of a block whose stages leave it open.
const DEFAULT_WIDTH: usize = 128;
/// The warps that fit on a multiprocessor when each takes all the registers it may.
const BUSY_WARPS: usize = 8;

pub(crate) fn fuse(chain: &Chain, context: &Context) -> Call {
    let warps = chain.norm_width.unwrap_or(DEFAULT_WIDTH) / COLUMN_MULTIPLE;
    let rows = context.capacity.rows(chain.rows);
    // Tall blocks reuse the weights; short ones spread a small batch over the card. A row's bits
    // are the same either way.
    let tallest = if warps > 8 { 2 } else { TILE_ROWS / BAND_ROWS };
    let fills_card = |&bands: &usize| {
        context.tuned_for.rows(chain.rows) / (bands * BAND_ROWS) * warps
            >= context.tuning.get(Knob::ChainWarps) * context.multiprocessors
    };
    let bands = [4, 2].into_iter().filter(|&bands| bands <= tallest).find(fills_card).unwrap_or(1);
    let block_rows = bands * BAND_ROWS;
    let prefetch =
        warps.min(if bands == 1 && warps <= 8 { 4 } else { 2 }).min(context.tuning.get(Knob::ChainPrefetch));
    let resident_warps = if bands == 2 { 12 } else { BUSY_WARPS };

    let stages = lower_stages(chain, context);
    let types: Vec<&str> = stages.iter().map(|stage| stage.cuda_type.as_str()).collect();
    let (plan, weights) = (&context.plan, &context.weights);
    let mut fused = Functor::new(
        "chain.cu",
        "Chain",
        &[&format!("Tile<{warps}, {bands}, {prefetch}>"), &types.join(", ")],
        [
            plan.tiles[chain.rows as usize],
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
    let operands = 2 * block_rows * warps * COLUMN_MULTIPLE * 2;
    let scratch = block_rows * warps.max(2) * 8;
    fused.call([rows / block_rows, 1], 32 * warps, (resident_warps / warps).max(1), operands + scratch)
}

/// Few warps fit on a multiprocessor, too few to hide the memory's latency. So a stage first asks
/// for each of its tensors that no earlier stage has brought to the cache.
fn lower_stages(chain: &Chain, context: &Context) -> Vec<Functor> {
    let (mut functors, mut cached) = (Vec::new(), Vec::new());
    for stage in &chain.stages {
        let mut functor = stage.lower(context);
        for &var in functor.reads.iter().rev().filter(|&&var| !cached.contains(&var)) {
            let row_bytes = var.cols * var.precision.gpu_bytes();
            functor.cuda_type = format!("Prefetching<{row_bytes}, {}>", functor.cuda_type);
            functor.fields.insert(0, context.address(var));
        }
        functors.push(functor);
        cached.extend(stage.tensors());
    }
    functors
}
