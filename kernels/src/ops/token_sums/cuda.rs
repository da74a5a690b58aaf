use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let (Self { x, skipped, .. }, pieces) = (self, self.pieces.lower(context));
        Functor::new(
            "token_sums.cu",
            "TokenSums",
            &[&x.cols, &x.precision.cuda_type(), skipped, &pieces.cuda_type],
            [pieces.fields, vec![context.address(*x)]].concat(),
        )
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, skipped, dx } = *self;
        Functor::new(
            "token_sums.cu",
            "TokenSumsBackward",
            &[&dx.var.cols, &dx.var.precision.cuda_type(), &skipped, &dy.cols, &dx.accumulate],
            [context.address(dy), context.address(dx.var)],
        )
    }
}
