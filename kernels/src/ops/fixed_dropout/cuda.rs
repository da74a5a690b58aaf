use super::{Blend, Draw};
use crate::ops::Rows;
use crate::ops::cuda::{Context, Functor, Stage};
use crate::ops::dropout::Mask;

impl Stage for Blend {
    fn lower(&self, context: &Context) -> Functor {
        let Self { draw: Draw { site, rate, whole_sets }, kept, rest, y } = *self;
        let (mask, var) = (Mask::default().at_rate(rate), y.var);
        Functor::new(
            "fixed_dropout.cu",
            "Blend",
            &[&var.cols, &var.precision.cuda_type(), &whole_sets, &(var.rows == Rows::Tokens), &y.accumulate],
            [
                [site, mask.threshold, mask.scale.to_bits()].map(u64::from),
                [context.address(kept), context.address(rest), context.address(var)],
            ]
            .concat(),
        )
    }
}
