use super::{Backward, Forward, Loss};
use crate::ops::cuda::{Context, Functor, Stage};

impl Loss {
    fn functor(self, name: &str, context: &Context, own: &[u64]) -> Functor {
        let Self { x, outputs, kind, targets } = self;
        let kind = format!("{kind:?}");
        let shared = [context.address(x), x.cols as u64, outputs as u64, context.address(targets)];
        Functor::new("loss.cu", name, &[&kind], [&shared[..], own].concat())
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        self.loss.functor("LossForward", context, &[context.address(self.y)])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let own = [context.address(self.dy), context.address(self.dx.var), self.dx.accumulate.into()];
        self.loss.functor("LossBackward", context, &own)
    }
}
