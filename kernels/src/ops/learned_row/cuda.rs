use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "learned_row.cu", "LearnedRow", [self.y.cols], [self.table, self.y])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "learned_row.cu", "LearnedRowBackward", [self.dy.cols], [self.dy, self.bands])
    }
}
