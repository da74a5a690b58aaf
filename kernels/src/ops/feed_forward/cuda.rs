use super::{Affine, Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { norm, up, down, hidden_site, outer_site, saved, y } = *self;
        let [hidden, slope] = saved.map(|s| [s.hidden, s.slope].map(Some)).unwrap_or_default();
        let (Affine { weight: up, bias: up_bias }, Affine { weight: down, bias: down_bias }) = (up, down);
        functor!(
            context,
            "feed_forward.cu",
            "FeedForward",
            [up.rows, saved.is_some(), hidden_site.is_some()],
            [norm.x, y, up, up_bias, down, down_bias, hidden_site, outer_site, hidden, slope]
        )
        .after(norm.fields(context))
        .reading([Some(norm.x)])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, outer_site: site, d_down, slope, up, down, norm, dx } = *self;
        functor!(
            context,
            "feed_forward.cu",
            "FeedBackward",
            [up.rows, site.is_some()],
            [dy, d_down, slope, dx, up, down, site]
        )
        .after(norm.fields(context))
        .reading([dy, slope, norm.x].map(Some))
    }
}
