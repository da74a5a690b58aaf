use super::{Scatter, Waves};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Scatter {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "sparse.cu", "Scatter", [self.y.cols], [self.y])
    }
}

impl Stage for Waves {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "sparse.cu", "Waves", [self.y.cols], [self.y])
    }
}
