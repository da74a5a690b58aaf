use super::{Backward, Forward, Norm, NormGradient, standardised};
use crate::ops::cuda::{Context, Field, Functor, Stage, functor};

impl Norm {
    /// The fields of `Norm` in `norm.cuh`.
    pub(crate) fn fields(self, context: &Context) -> [u64; 3] {
        [self.table.word(context), self.moments.word(context), self.standard.word(context)]
    }
}

impl NormGradient {
    /// The fields of `NormGradient` in `norm.cuh`.
    pub(crate) fn fields(self, context: &Context) -> [u64; 3] {
        [self.x.word(context), self.table.word(context), self.moments.word(context)]
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "norm.cu", "NormForward", [self.y.precision.cuda_type()], [self.norm.x, self.y])
            .after(self.norm.fields(context))
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { norm, dy, dx } = *self;
        functor!(
            context,
            "norm.cu",
            "NormBackward",
            [dy.precision.cuda_type(), dx.accumulate],
            [norm.bands, dy, dx]
        )
        .after(norm.fields(context))
    }
}

impl Stage for standardised::Forward {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "norm.cu", "Standardise", [], [self.norm.x]).after(self.norm.fields(context))
    }
}

impl Stage for standardised::Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { d_rows, dx, .. } = *self;
        let cols = d_rows.cols;
        functor!(context, "add.cu", "Sum", [cols, "bf16", "float", dx.accumulate, 2 * cols], [d_rows, dx, dx])
    }
}
