//! The batch size and the number of epochs that suit a data set's size.

use crate::Diagrams;
use crate::diagram::capped_sizes;

/// Diagrams with more points than this on average go in small batches.
const LARGE_DIAGRAM_POINTS: usize = 500;
/// So do data sets with fewer diagrams than this, under the default recipe.
const SMALL_DATA_DIAGRAMS: usize = 500;
/// The default recipe trains for about this many steps, within its bounds on the epochs.
const DEFAULT_STEPS: usize = 300;
const DEFAULT_EPOCHS: [usize; 2] = [10, 100];
/// Its batches grow once an epoch would have more steps than this.
const STEPS_IN_LARGE_EPOCH: usize = 256;

pub(super) fn batch(data: &Diagrams, max_points: Option<usize>, paper: bool) -> usize {
    let count = data.len().max(1);
    let are_large = |points: usize| points / count > LARGE_DIAGRAM_POINTS;
    // Counting under a cap reads every point, so it comes last.
    let has_large_diagrams =
        || are_large(data.points().len()) && are_large(capped_sizes(data, max_points).sum());
    if (!paper && count < SMALL_DATA_DIAGRAMS) || has_large_diagrams() {
        16
    } else if paper {
        64
    } else {
        (count / STEPS_IN_LARGE_EPOCH).next_power_of_two().clamp(32, 128)
    }
}

pub(super) fn epochs(data: &Diagrams, batch: usize) -> usize {
    (DEFAULT_STEPS / data.len().max(1).div_ceil(batch.max(1))).clamp(DEFAULT_EPOCHS[0], DEFAULT_EPOCHS[1])
}
