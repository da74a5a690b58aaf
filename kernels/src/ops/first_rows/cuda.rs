use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "first_rows.cu", "FirstRows", [self.x.cols], [self.x, self.y])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, dx } = *self;
        functor!(context, "first_rows.cu", "FirstRowsBackward", [dy.cols, dx.accumulate], [dy, dx])
    }
}
