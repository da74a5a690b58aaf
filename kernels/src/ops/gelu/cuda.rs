use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { x, site, slope, y } = *self;
        Functor::new(
            "gelu.cu",
            "Gelu",
            &[&x.cols, &x.precision.cuda_type(), &y.precision.cuda_type(), &slope.is_some(), &site.is_some()],
            [context.address(x), site.unwrap_or(0).into(), context.address(slope), context.address(y)],
        )
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, slope, dx } = *self;
        Functor::new(
            "gelu.cu",
            "GeluBackward",
            &[&dy.cols, &dx.var.precision.cuda_type(), &dy.precision.cuda_type(), &dx.accumulate],
            [dy, slope, dx.var].map(|var| context.address(var)),
        )
        .reading([Some(slope)])
    }
}
