use super::{Blend, DropoutSite, Target};
use crate::ops::Rows;
use crate::ops::cuda::{Context, Functor, Stage, functor};
use crate::ops::dropout::Mask;

impl Stage for Blend {
    fn lower(&self, context: &Context) -> Functor {
        let Self {
            dropout: DropoutSite { site, rate, whole_sets },
            kept,
            rest,
            y: Target { var: y, accumulate },
        } = *self;
        let mask = Mask::default().at_rate(rate);
        functor!(
            context,
            "fixed_dropout.cu",
            "Blend",
            [y.cols, y.precision.cuda_type(), whole_sets, y.rows == Rows::Tokens, accumulate],
            [site, mask.threshold, mask.scale.to_bits(), kept, rest, y]
        )
    }
}
