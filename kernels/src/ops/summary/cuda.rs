use super::Forward;
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op, sums, site, y } = *self;
        Functor::new(
            "summary.cu",
            "Summary",
            &[&sums.cols, &y.cols, &(2 * op.block_cols()), &site.is_some()],
            [context.address(sums), op.table.offset as u64, site.unwrap_or(0).into(), context.address(y)],
        )
    }
}
