//! The gradient of learned frequencies, from that of their features.

mod cpu;
mod cuda;

use super::work::Stage;
use super::{Param, Recording, Rows, Var};

/// Sums `2π x (cos · d_sin - sin · d_cos)` over the points `x` of each band of tokens.
pub(crate) struct FrequencyGradient {
    frequencies: Param,
    /// With a row for each token, or for each set if the features were summed.
    d_features: Var,
    /// How many channels have features of their own, if they are apart.
    channels: Option<usize>,
    bands: Var,
}

impl FrequencyGradient {
    pub fn record(recording: &mut Recording, frequencies: Param, d_features: Var, channels: Option<usize>) {
        let bands = recording.bands(Rows::Tokens, frequencies);
        recording.stage(Self { frequencies, d_features, channels, bands });
    }
}

impl Stage for FrequencyGradient {
    fn rows(&self) -> Rows {
        Rows::Tokens
    }

    fn tensors(&self) -> Vec<Option<Var>> {
        vec![Some(self.d_features), Some(self.bands)]
    }
}
