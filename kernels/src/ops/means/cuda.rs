use super::{Backward, Forward, Means};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op: Means { sums: x, channels, channel_cols, .. }, y } = *self;
        let fields = [context.address(x), context.address(y)];
        Functor::new("means.cu", "Means", &[&x.cols, &y.cols, &channels, &channel_cols], fields)
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op: Means { sums, channels, channel_cols, .. }, dy, dx } = *self;
        let x = if channels > 0 { context.address(sums) } else { 0 };
        Functor::new(
            "means.cu",
            "MeansBackward",
            &[&dx.var.cols, &dy.cols, &channels, &channel_cols, &dx.accumulate],
            [x, context.address(dy), context.address(dx.var)],
        )
    }
}
