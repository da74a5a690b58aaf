use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { x, norm, operand, affine, site, residual, y } = *self;
        let own = [
            context.address(x),
            context.address(operand),
            affine.weight.offset as u64,
            affine.bias.offset as u64,
            site.unwrap_or(0).into(),
            context.address(residual),
            context.address(y),
        ];
        Functor::new(
            "linear.cu",
            "LinearForward",
            &[
                &x.cols,
                &y.cols,
                &x.precision.cuda_type(),
                &y.precision.cuda_type(),
                &norm.is_some(),
                &site.is_some(),
                &residual.is_some(),
            ],
            [&norm.map(|norm| norm.fields(context)).unwrap_or_default()[..], &own].concat(),
        )
        .reading([Some(x), residual])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, site, d_product, weight, norm, dx } = *self;
        let own = [
            context.address(dy),
            site.unwrap_or(0).into(),
            context.address(d_product.unwrap_or(dy)),
            weight.offset as u64,
            context.address(dx.var),
        ];
        Functor::new(
            "linear.cu",
            "LinearBackward",
            &[
                &dx.var.cols,
                &dy.cols,
                &dx.var.precision.cuda_type(),
                &dy.precision.cuda_type(),
                &norm.is_some(),
                &site.is_some(),
                &dx.accumulate,
            ],
            [&norm.map(|norm| norm.fields(context)).unwrap_or_default()[..], &own].concat(),
        )
        .reading([Some(dy), norm.map(|norm| norm.x), dx.accumulate.then_some(dx.var)])
    }
}
