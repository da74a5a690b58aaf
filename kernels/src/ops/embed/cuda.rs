use super::{Embed, Forward, Kinds, TokensOf};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for TokensOf {
    fn lower(&self, context: &Context) -> Functor {
        Functor::new("embed.cu", "TokensOf", &[], [self.points, self.tokens].map(|var| context.address(var)))
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Embed { frequencies, weight, kinds: Kinds { table, channels, .. }, .. } = self.embed;
        let sizes =
            [frequencies.offset, weight.offset, table.offset, table.cols, channels].map(|size| size as u64);
        Functor::new(
            "embed.cu",
            "Embed",
            &[&frequencies.rows, &weight.rows, &self.embed.points.is_some()],
            [&sizes[..], &[context.address(self.tokens), context.address(self.y)]].concat(),
        )
    }
}
