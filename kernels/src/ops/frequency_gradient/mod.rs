//! The gradients of learned frequencies and of points, from that of their features.

mod cpu;
mod cuda;

use super::work::{Target, stage};
use super::{Param, Recording, Rows, Var};

/// Sums `2π x (cos · d_sin - sin · d_cos)` over the points `x` of each band of tokens.
pub(crate) struct FrequencyGradient {
    frequencies: Param,
    /// With a row for each token, or for each set if the features were summed.
    d_features: Var,
    /// How many channels have features of their own, if they are apart.
    channels: Option<usize>,
    /// Takes the place of the batch's points.
    points: Option<Var>,
    bands: Var,
}

/// Sums `2π f (cos · d_sin - sin · d_cos)` over the frequencies `f`, for each row of `points`.
pub(crate) struct PointGradient {
    pub frequencies: Param,
    pub d_features: Var,
    pub points: Var,
    pub d_points: Target,
}

impl FrequencyGradient {
    pub fn record(
        recording: &mut Recording,
        frequencies: Param,
        d_features: Var,
        channels: Option<usize>,
        points: Option<Var>,
    ) {
        let bands = recording.bands(Rows::Tokens, frequencies);
        recording.stage(Self { frequencies, d_features, channels, points, bands });
    }
}

stage!(FrequencyGradient: bands, d_features, points);
stage!(PointGradient: points, d_features, d_points);
