use super::{Embed, Forward, Kinds, TokensOf};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for TokensOf {
    fn lower(&self, context: &Context) -> Functor {
        functor!(context, "embed.cu", "TokensOf", [], [self.points, self.tokens])
    }
}

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Embed { frequencies, weight, kinds: Kinds { table, channels, .. }, .. } = self.embed;
        functor!(
            context,
            "embed.cu",
            "Embed",
            [frequencies.rows, weight.rows, self.embed.points.is_some()],
            [frequencies, weight, table, table.cols, channels, self.tokens, self.y]
        )
    }
}
