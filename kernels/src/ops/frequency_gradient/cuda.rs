use super::{FrequencyGradient, PointGradient};
use crate::ops::Rows;
use crate::ops::cuda::{Context, Functor, Stage, functor};

impl Stage for FrequencyGradient {
    fn lower(&self, context: &Context) -> Functor {
        let Self { frequencies, d_features, channels, points, bands } = *self;
        let (of_sets, d_type) = (d_features.rows == Rows::Sets, d_features.precision.cuda_type());
        functor!(
            context,
            "frequency_gradient.cu",
            "FrequencyGradient",
            [frequencies.rows, d_features.cols, d_type, of_sets, channels.is_some()],
            [frequencies, channels, d_features, points, bands]
        )
    }
}

impl Stage for PointGradient {
    fn lower(&self, context: &Context) -> Functor {
        let Self { frequencies, d_features, points, d_points } = *self;
        functor!(
            context,
            "frequency_gradient.cu",
            "PointGradient",
            [frequencies.rows, d_points.accumulate],
            [frequencies, d_features, points, d_points]
        )
    }
}
