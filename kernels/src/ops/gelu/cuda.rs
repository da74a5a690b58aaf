use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage, functor};
use crate::ops::work::Target;

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { x, site, slope, y } = *self;
        let [x_type, y_type] = [x, y].map(|var| var.precision.cuda_type());
        let (saves, drops) = (slope.is_some(), site.is_some());
        functor!(context, "gelu.cu", "Gelu", [x.cols, x_type, y_type, saves, drops], [x, site, slope, y])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, slope, dx: Target { var: dx, accumulate } } = *self;
        let [dx_type, dy_type] = [dx, dy].map(|var| var.precision.cuda_type());
        functor!(context, "gelu.cu", "GeluBackward", [dy.cols, dx_type, dy_type, accumulate], [dy, slope, dx])
            .reading([Some(slope)])
    }
}
