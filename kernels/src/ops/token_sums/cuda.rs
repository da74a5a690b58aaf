use super::{Backward, Forward, Pieces, Target};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { x, skipped, channels, pieces: Pieces { later, y } } = *self;
        let (x_type, pieces) = (x.precision.cuda_type(), self.pieces.lower(context).cuda_type);
        functor!(
            context,
            "token_sums.cu",
            "TokenSums",
            [x.cols, x_type, skipped, channels.unwrap_or(0), pieces],
            [later, y, x]
        )
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, skipped, channels, dx: Target { var: dx, accumulate: adds } } = *self;
        functor!(
            context,
            "token_sums.cu",
            "TokenSumsBackward",
            [dx.cols, dx.precision.cuda_type(), skipped, channels.unwrap_or(0), dy.cols, adds],
            [dy, dx]
        )
    }
}
