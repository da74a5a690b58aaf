//! Scores of predicted numbers.

use super::{Metric, mean};

/// `pairs` holds one target's true and predicted values.
pub(super) fn score(metric: Metric, pairs: &[(f64, f64)]) -> Option<f64> {
    let errors = || pairs.iter().map(|(actual, predicted)| (actual - predicted).abs());
    let squared = mean(errors().map(|error| error * error))?;
    let actual = || pairs.iter().map(|&(actual, _)| actual);
    match metric {
        Metric::Rmse => Some(squared.sqrt()),
        Metric::Mae => mean(errors()),
        Metric::R2 if actual().any(|value| value != pairs[0].0) => {
            let centre = mean(actual())?;
            Some(1.0 - squared / mean(actual().map(|value| (value - centre).powi(2)))?)
        }
        _ => None,
    }
}
