use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let (Self { x, skipped, channels, .. }, pieces) = (self, self.pieces.lower(context));
        Functor::new(
            "token_sums.cu",
            "TokenSums",
            &[&x.cols, &x.precision.cuda_type(), skipped, &channels.unwrap_or(0), &pieces.cuda_type],
            [pieces.fields, vec![context.address(*x)]].concat(),
        )
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, skipped, channels, dx } = *self;
        let (cols, precision) = (dx.var.cols, dx.var.precision.cuda_type());
        Functor::new(
            "token_sums.cu",
            "TokenSumsBackward",
            &[&cols, &precision, &skipped, &channels.unwrap_or(0), &dy.cols, &dx.accumulate],
            [context.address(dy), context.address(dx.var)],
        )
    }
}
