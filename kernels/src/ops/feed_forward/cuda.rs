use super::{Backward, Forward};
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for Forward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { norm, up, down, hidden_site, outer_site, saved, y } = *self;
        let saved_addresses = saved.map(|s| [s.operand, s.hidden, s.slope].map(|var| context.address(var)));
        Functor::new(
            "feed_forward.cu",
            "FeedForward",
            &[&up.weight.rows, &saved.is_some(), &hidden_site.is_some()],
            [
                &norm.fields(context)[..],
                &[context.address(norm.x), context.address(y)],
                &[up.weight, up.bias, down.weight, down.bias].map(|param| param.offset as u64),
                &[hidden_site, outer_site].map(|site| site.unwrap_or(0).into()),
                &saved_addresses.unwrap_or_default(),
            ]
            .concat(),
        )
        .reading([Some(norm.x)])
    }
}

impl Stage for Backward {
    fn lower(&self, context: &Context) -> Functor {
        let Self { dy, outer_site, d_down, slope, up, down, norm, dx } = *self;
        Functor::new(
            "feed_forward.cu",
            "FeedBackward",
            &[&up.rows, &outer_site.is_some()],
            [
                &norm.fields(context)[..],
                &[dy, d_down, slope, dx.var].map(|var| context.address(var)),
                &[up.offset as u64, down.offset as u64, outer_site.unwrap_or(0).into()],
            ]
            .concat(),
        )
        .reading([dy, slope, norm.x].map(Some))
    }
}
