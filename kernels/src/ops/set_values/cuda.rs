use super::Forward;
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { columns, y } = self;
        let sizes =
            [context.capacity.values_per_set, columns.start, columns.len(), y.cols].map(|size| size as u64);
        let addresses = [context.plan.values, context.address(*y)];
        Functor::new("set_values.cu", "SetValues", &[], [&addresses[..], &sizes].concat())
    }
}
