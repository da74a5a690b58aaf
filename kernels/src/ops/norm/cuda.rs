use super::{Backward, Forward, Norm, NormGradient};
use crate::ops::cuda::{Context, Field, Functor, Stage, functor};

impl Norm {
    /// The fields of `Norm` in `norm.cuh`.
    pub(crate) fn fields(self, context: &Context) -> [u64; 2] {
        [self.table.word(context), self.moments.word(context)]
    }
}

impl NormGradient {
    /// The fields of `NormGradient` in `norm.cuh`.
    pub(crate) fn fields(self, context: &Context) -> [u64; 4] {
        [self.x.word(context), self.table.word(context), self.moments.word(context), self.bands.word(context)]
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "norm.cu", "NormForward", [], [self.norm.x, self.y])
            .after(self.norm.fields(context))
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { norm, dy, dx } = *self;
        functor!(context, "norm.cu", "NormBackward", [dx.accumulate], [dy, dx]).after(norm.fields(context))
    }
}
