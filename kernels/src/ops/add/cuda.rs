use super::Sum;
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Sum {
    fn lower(&self, context: &Context) -> Functor {
        let Self { a, b, y } = *self;
        let [a_type, y_type] = [a, y].map(|var| var.precision.cuda_type());
        functor!(context, "add.cu", "Sum", [y.cols, a_type, y_type, b.is_some()], [a, b, y])
    }
}
