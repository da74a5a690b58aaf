use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let fields = [self.table.offset as u64, context.address(self.y)];
        Functor::new("learned_row.cu", "LearnedRow", &[&self.y.cols], fields)
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let fields = [context.address(self.dy), context.address(self.bands)];
        Functor::new("learned_row.cu", "LearnedRowBackward", &[&self.dy.cols], fields)
    }
}
