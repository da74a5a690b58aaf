use super::{Forward, Mask};
use crate::ops::cuda::{Context, Functor, Stage};
use crate::ops::embed::Kinds;

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Kinds { table, channels, cls } = self.op.kinds;
        let sizes = [table.offset, table.cols, channels].map(|size| size as u64);
        Functor::new(
            "point_tokens.cu",
            "PointTokens",
            &[&table.rows, &cls, &self.op.coordinates],
            [&sizes[..], &[context.address(self.tokens), context.address(self.y)]].concat(),
        )
    }
}

impl Stage for Mask {
    fn lower(&self, context: &Context) -> Functor {
        Functor::new("point_tokens.cu", "PointMask", &[], [context.address(self.0)])
    }
}
