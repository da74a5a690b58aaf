//! One kernel for a chain of stages: see `kernels/chain.cu`.

use super::{Call, Context, Functor, tune};
use crate::ops::norm::BAND_ROWS;
use crate::ops::plan::TILE_ROWS;
use crate::ops::work::Chain;
use crate::ops::{COLUMN_MULTIPLE, Var};

/// The width of a block whose stages leave it open.
const DEFAULT_WIDTH: usize = 128;

pub(crate) fn fuse(chain: &Chain, context: &Context) -> Call {
    let warps = chain.norm_width.unwrap_or(DEFAULT_WIDTH) / COLUMN_MULTIPLE;
    let rows = context.capacity.rows(chain.rows);
    // Tall blocks reuse the weights; short ones spread a small batch over the card. A row's bits
    // are the same either way.
    let tallest = if warps > 8 { 2 } else { tune("BANDS", TILE_ROWS / BAND_ROWS) };
    let fills_card =
        |&bands: &usize| rows / (bands * BAND_ROWS) * warps >= tune("FILL", 8) * context.multiprocessors;
    let bands = [4, 2].into_iter().filter(|&bands| bands <= tallest).find(fills_card).unwrap_or(1);
    let block_rows = bands * BAND_ROWS;
    let prefetch = tune("DEPTH", if bands == 1 && warps <= 8 { 4 } else { 2 }).min(warps);
    let resident_warps = tune("RESIDENT", if bands == 2 { 12 } else { 8 });

    let own: Vec<Functor> = chain.stages.iter().map(|stage| stage.lower(context)).collect();
    let name = own.iter().map(|stage| stage.name.as_str()).collect::<Vec<_>>().join("_");
    let stages = with_prefetches(chain, own, context);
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
    fused.name = name;
    for stage in &stages {
        fused.files.extend(&stage.files);
        fused.fields.extend(&stage.fields);
    }
    let operands = 2 * block_rows * warps * COLUMN_MULTIPLE * 2;
    let scratch = block_rows * warps.max(2) * 8;
    fused.call([rows / block_rows, 1], 32 * warps, (resident_warps / warps).max(1), operands + scratch)
}

/// Few warps fit on a multiprocessor, too few to hide the memory's latency. So each tensor that no
/// earlier stage has touched is asked for ahead of the stage that reads it.
fn with_prefetches(chain: &Chain, stages: Vec<Functor>, context: &Context) -> Vec<Functor> {
    let ahead = tune("AHEAD", 0);
    let (mut touched, mut slots): (Vec<Option<Var>>, Vec<Vec<Functor>>) = Default::default();
    for (index, (stage, functor)) in chain.stages.iter().zip(stages).enumerate() {
        slots.push(Vec::new());
        for &var in functor.reads.iter().filter(|&&var| ahead > 0 && !touched.contains(&Some(var))) {
            let row_bytes = var.cols * var.precision.gpu_bytes();
            let prefetch = Functor::new("prefetch.cu", "Prefetch", &[&row_bytes], [context.address(var)]);
            let slot = &mut slots[index.saturating_sub(ahead - 1)];
            slot.insert(slot.iter().take_while(|held| held.name == prefetch.name).count(), prefetch);
        }
        slots[index].push(functor);
        touched.extend(stage.tensors());
    }
    slots.into_iter().flatten().collect()
}
