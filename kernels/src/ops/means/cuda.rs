use super::{Backward, Forward, Means};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op: Means { sums: x, channels, channel_cols, .. }, y } = *self;
        functor!(context, "means.cu", "Means", [x.cols, y.cols, channels, channel_cols], [x, y])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op: Means { channels, channel_cols: width, .. }, x, dy, dx } = *self;
        let (cols, adds) = (dx.var.cols, dx.accumulate);
        functor!(context, "means.cu", "MeansBackward", [cols, dy.cols, channels, width, adds], [x, dy, dx])
    }
}
