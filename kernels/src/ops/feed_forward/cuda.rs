use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Room, Stage, functor};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { norm, up, down, hidden_site, outer_site, y, .. } = *self;
        functor!(
            context,
            "feed_forward.cu",
            "FeedForward",
            [up.weight.rows, hidden_site.is_some()],
            [norm.x, y, up.weight, up.bias, down.weight, down.bias, hidden_site, outer_site]
        )
        .after(norm.fields(context))
        .reading([Some(norm.x)])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, hidden_site, outer_site, d_down, saved, up, down, norm, dx } = *self;
        functor!(
            context,
            "feed_forward.cu",
            "FeedBackward",
            [up.weight.rows, outer_site.is_some()],
            [dy, d_down, saved.hidden, saved.slope, dx, up.weight, up.bias, down, hidden_site, outer_site]
        )
        .after(norm.fields(context))
        .reading([dy, norm.x].map(Some))
        .needing(Room::Panels(3))
    }
}
