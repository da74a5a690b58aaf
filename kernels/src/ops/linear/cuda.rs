use super::{Backward, Forward, Target};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { x, norm, operand, affine, site, residual, y } = *self;
        let [x_type, y_type] = [x, y].map(|var| var.precision.cuda_type());
        functor!(
            context,
            "linear.cu",
            "LinearForward",
            [x.cols, y.cols, x_type, y_type, norm.is_some(), site.is_some(), residual.is_some()],
            [x, operand, affine.weight, affine.bias, site, residual, y]
        )
        .after(norm.map(|norm| norm.fields(context)).unwrap_or_default())
        .reading([Some(x), residual])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, site, d_product, weight, norm, dx: Target { var: dx, accumulate } } = *self;
        let [dx_type, dy_type] = [dx, dy].map(|var| var.precision.cuda_type());
        functor!(
            context,
            "linear.cu",
            "LinearBackward",
            [dx.cols, dy.cols, dx_type, dy_type, norm.is_some(), site.is_some(), accumulate],
            [dy, site, d_product.unwrap_or(dy), weight, dx]
        )
        .after(norm.map(|norm| norm.fields(context)).unwrap_or_default())
        .reading([Some(dy), norm.map(|norm| norm.x), accumulate.then_some(dx)])
    }
}
