use super::Forward;
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op, sums, site, y } = *self;
        let (width, drops) = (2 * op.block_cols(), site.is_some());
        functor!(
            context,
            "summary.cu",
            "Summary",
            [sums.cols, y.cols, width, drops],
            [sums, op.table, site, y]
        )
    }
}
