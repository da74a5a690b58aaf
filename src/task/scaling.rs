//! Takes the units out of covariates and targets.

use serde::{Deserialize, Serialize};

use super::{Truth, mean};
use crate::diagram::Variables;

/// A covariate counts as at most this many deviations from the mean, so that it cannot overflow.
const MAX_DEVIATIONS: f64 = 1000.0;
/// Leaves room in an f32 for a mean over members.
pub(crate) const MAX_VALUE: f64 = 1e34;
const FAR_DEVIATIONS: f32 = 5.0;

/// The mean and the standard deviation of one variable over the training rows.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scale {
    /// The mean.
    pub origin: f64,
    /// The deviation. If it is 0, nothing could be learnt, and every value is seen as the mean.
    pub unit: f64,
}

/// How one run sees the covariates and the targets. Either list may be empty.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scaling {
    /// One for each covariate.
    pub covariates: Vec<Scale>,
    /// One for each target.
    pub targets: Vec<Scale>,
}

impl Scale {
    /// One for each column, from `rows` alone.
    pub(crate) fn fit(variables: &Variables, rows: &[usize]) -> Vec<Self> {
        let fit = |column: usize| {
            let values = || rows.iter().map(|&row| variables.row(row)[column]);
            // Measured from one of its values, a constant has a deviation of exactly 0.
            let first = values().next().unwrap_or_default();
            let origin = first + mean(values().map(|value| value - first)).unwrap_or_default();
            let variance = mean(values().map(|value| (value - origin).powi(2)));
            Self { origin, unit: variance.unwrap_or_default().sqrt() }
        };
        (0..variables.names().len()).map(fit).collect()
    }

    pub(crate) fn apply(&self, value: f64) -> f32 {
        let deviations = if self.unit > 0.0 { (value - self.origin) / self.unit } else { 0.0 };
        deviations.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS) as f32
    }

    pub(crate) fn undo(&self, output: f32) -> f32 {
        (self.origin + self.unit * f64::from(output)).clamp(-MAX_VALUE, MAX_VALUE) as f32
    }
}

impl Scaling {
    pub(crate) fn fit(covariates: Option<&Variables>, truth: &Truth, rows: &[usize]) -> Self {
        let fit =
            |variables: Option<&Variables>| variables.map_or_else(Vec::new, |own| Scale::fit(own, rows));
        Self { covariates: fit(covariates), targets: fit(truth.targets()) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.covariates.is_empty() && self.targets.is_empty()
    }

    /// Whether it has these numbers of scales, all of which could have been fitted.
    pub(crate) fn suits(&self, covariates: usize, targets: usize) -> bool {
        let sound = |scale: &Scale| scale.origin.is_finite() && (0.0..f64::INFINITY).contains(&scale.unit);
        (self.covariates.len(), self.targets.len()) == (covariates, targets)
            && self.covariates.iter().chain(&self.targets).all(sound)
    }

    /// Names each of `covariates` that mostly lies far from the training rows, as in other units.
    pub(crate) fn warnings(&self, covariates: &Variables) -> Vec<String> {
        let warning = |(column, (scale, name)): (usize, (&Scale, &String))| {
            let is_far = |&row: &usize| scale.apply(covariates.row(row)[column]).abs() > FAR_DEVIATIONS;
            (2 * (0..covariates.rows()).filter(is_far).count() > covariates.rows()).then(|| {
                let Scale { origin, unit } = scale;
                format!("most values of the covariate {name:?} are far from the {origin:.3e} ± {unit:.3e} of training; check its units")
            })
        };
        self.covariates.iter().zip(covariates.names()).enumerate().filter_map(warning).collect()
    }

    /// Appends the values that travel with the diagram in `row`: its covariates, then its targets.
    pub(crate) fn append(&self, variables: [Option<&Variables>; 2], row: usize, values: &mut Vec<f32>) {
        for (scales, variables) in [&self.covariates, &self.targets].into_iter().zip(variables) {
            let own = variables.map_or(&[][..], |variables| variables.row(row));
            values.extend(scales.iter().zip(own).map(|(scale, &value)| scale.apply(value)));
        }
    }

    /// Appends the prediction that one row of the network's `outputs` stands for: the values of the
    /// targets if there are any, and otherwise the probabilities of the classes.
    pub(crate) fn predict(&self, outputs: &[f32], prediction: &mut Vec<f32>) {
        if self.targets.is_empty() {
            prediction.extend(softmax(outputs));
        } else {
            prediction.extend(self.targets.iter().zip(outputs).map(|(scale, &output)| scale.undo(output)));
        }
    }
}

fn softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let top = logits[super::largest(logits)];
    let sum: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
    logits.iter().map(move |logit| (logit - top).exp() / sum)
}
