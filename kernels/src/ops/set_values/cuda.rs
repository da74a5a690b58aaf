use super::Forward;
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let (values, pitch, y) = (context.plan.values, context.capacity.values_per_set, self.y);
        let (first, count) = (self.columns.start, self.columns.len());
        functor!(context, "set_values.cu", "SetValues", [], [values, y, pitch, first, count, y.cols])
    }
}
