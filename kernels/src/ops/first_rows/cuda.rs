use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        Functor::new(
            "first_rows.cu",
            "FirstRows",
            &[&self.x.cols],
            [context.address(self.x), context.address(self.y)],
        )
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let fields = [context.address(self.dy), context.address(self.dx.var)];
        Functor::new("first_rows.cu", "FirstRowsBackward", &[&self.dy.cols, &self.dx.accumulate], fields)
    }
}
