use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { x, y } = *self;
        Functor::new("means.cu", "Means", &[&x.cols, &y.cols], [context.address(x), context.address(y)])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, dx } = *self;
        let fields = [context.address(dy), context.address(dx.var)];
        Functor::new("means.cu", "MeansBackward", &[&dx.var.cols, &dy.cols, &dx.accumulate], fields)
    }
}
