use super::{FillMask, Forward, Kinds, PointTokens};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { op: PointTokens { kinds: Kinds { table, channels, cls }, coordinates }, tokens, y } =
            *self;
        functor!(
            context,
            "point_tokens.cu",
            "PointTokens",
            [table.rows, cls, coordinates],
            [table, table.cols, channels, tokens, y]
        )
    }
}

impl Stage for FillMask {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "point_tokens.cu", "PointMask", [], [self.y])
    }
}
