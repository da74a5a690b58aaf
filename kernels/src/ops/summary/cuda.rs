use super::Forward;
use crate::ops::cuda::{Context, Functor, Stage, functor};
use crate::ops::pieces::PIECE_ROWS;

/// The most sums that a warp holds in shared memory. More would leave too few warps at work.
const MAX_HELD_SUMS: usize = 3 << 10;

impl Forward {
    /// Whether the launch of the sums does this stage for each set of one piece.
    pub(super) fn is_done_with_the_sums(self) -> bool {
        self.sums.cols <= MAX_HELD_SUMS
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op, sums, site, y } = *self;
        let done_rows = if self.is_done_with_the_sums() { PIECE_ROWS } else { 0 };
        functor!(
            context,
            "summary.cu",
            "Summary",
            [sums.cols, y.cols, 2 * op.block_cols(), site.is_some(), y.precision.cuda_type(), done_rows],
            [sums, op.table, site, y]
        )
    }
}
