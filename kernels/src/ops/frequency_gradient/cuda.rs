use super::{FrequencyGradient, PointGradient};
use crate::ops::Rows;
use crate::ops::cuda::{Context, Functor, Stage};

impl Stage for FrequencyGradient {
    fn lower(&self, context: &Context) -> Functor {
        let Self { frequencies, d_features, channels, points, bands } = *self;
        Functor::new(
            "frequency_gradient.cu",
            "FrequencyGradient",
            &[
                &frequencies.rows,
                &d_features.cols,
                &d_features.precision.cuda_type(),
                &(d_features.rows == Rows::Sets),
                &channels.is_some(),
            ],
            [
                frequencies.offset as u64,
                channels.unwrap_or(0) as u64,
                context.address(d_features),
                context.address(points),
                context.address(bands),
            ],
        )
    }
}

impl Stage for PointGradient {
    fn lower(&self, context: &Context) -> Functor {
        let Self { frequencies, d_features, points, d_points } = *self;
        let [d_features, points, to] = [d_features, points, d_points.var].map(|var| context.address(var));
        Functor::new(
            "frequency_gradient.cu",
            "PointGradient",
            &[&frequencies.rows, &d_points.accumulate],
            [frequencies.offset as u64, d_features, points, to],
        )
    }
}
