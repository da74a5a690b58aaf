use super::{Scatter, Waves};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Scatter {
    fn lower(&self, context: &Context) -> Functor {
        Functor::new("sparse.cu", "Scatter", &[&self.y.cols], [context.address(self.y)])
    }
}

impl Stage for Waves {
    fn lower(&self, context: &Context) -> Functor {
        Functor::new("sparse.cu", "Waves", &[&self.y.cols], [context.address(self.y)])
    }
}
