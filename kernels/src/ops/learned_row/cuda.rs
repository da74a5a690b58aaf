use super::{Backward, Forward, Stride};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Stride { first, pitch } = self.stride;
        functor!(context, "learned_row.cu", "LearnedRow", [self.y.cols, first, pitch], [self.table, self.y])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Stride { first, pitch } = self.stride;
        functor!(
            context,
            "learned_row.cu",
            "LearnedRowBackward",
            [self.dy.cols, first, pitch],
            [self.dy, self.bands]
        )
    }
}
