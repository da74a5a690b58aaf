use super::Sum;
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Sum {
    fn lower(&self, context: &Context) -> Functor {
        let Self { a, b, y } = *self;
        Functor::new(
            "add.cu",
            "Sum",
            &[&y.cols, &a.precision.cuda_type(), &y.precision.cuda_type(), &b.is_some()],
            [context.address(a), context.address(b), context.address(y)],
        )
    }
}
