use super::{Backward, Forward, Norm, NormGradient};
use crate::ops::cuda::{Context, Functor, Stage};

impl Norm {
    /// The fields of `Norm` in `norm.cuh`.
    pub(crate) fn fields(self, context: &Context) -> [u64; 2] {
        [self.table.offset as u64, context.address(self.moments)]
    }
}

impl NormGradient {
    /// The fields of `NormGradient` in `norm.cuh`.
    pub(crate) fn fields(self, context: &Context) -> [u64; 4] {
        [
            context.address(self.x),
            self.table.offset as u64,
            context.address(self.moments),
            context.address(self.bands),
        ]
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let own = [context.address(self.norm.x), context.address(self.y)];
        Functor::new("norm.cu", "NormForward", &[], [self.norm.fields(context), own].concat())
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let own = [context.address(self.dy), context.address(self.dx.var)];
        Functor::new(
            "norm.cu",
            "NormBackward",
            &[&self.dx.accumulate],
            [&self.norm.fields(context)[..], &own].concat(),
        )
    }
}
