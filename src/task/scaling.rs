//! Takes the units out of covariates and targets.

use serde::{Deserialize, Serialize};

use super::{Task, Truth};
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
    /// One for each column, from those of `rows` in which it was measured. `weights` are of all rows.
    pub(crate) fn fit(variables: &Variables, rows: &[usize], weights: Option<&[f64]>) -> Vec<Self> {
        let fit = |column: usize| {
            let weighted = |(row, value): (usize, f64)| (weights.map_or(1.0, |own| own[row]), value);
            Self::of(variables.measured(column, rows.iter().copied()).map(weighted).filter(|own| own.0 > 0.0))
        };
        (0..variables.names().len()).map(fit).collect()
    }

    /// Of pairs of a weight and a value.
    pub(crate) fn of(values: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let total = values.clone().map(|own| own.0).sum::<f64>().max(f64::MIN_POSITIVE);
        let mean = |of: &dyn Fn(f64) -> f64| {
            values.clone().fold(0.0, |sum, (weight, value)| sum + weight * of(value)) / total
        };
        // Measured from one of its values, a constant has a deviation of exactly 0.
        let first = values.clone().next().map_or(0.0, |own| own.1);
        let origin = first + mean(&|value| value - first);
        Self { origin, unit: mean(&|value| (value - origin).powi(2)).sqrt() }
    }

    /// A gap stays one.
    pub(crate) fn apply(&self, value: f64) -> f32 {
        let deviations =
            if self.unit > 0.0 || value.is_nan() { (value - self.origin) / self.unit } else { 0.0 };
        deviations.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS) as f32
    }

    pub(crate) fn undo(&self, output: f32) -> f32 {
        (self.origin + self.unit * f64::from(output)).clamp(-MAX_VALUE, MAX_VALUE) as f32
    }
}

impl Scaling {
    pub(crate) fn fit(
        covariates: Option<&Variables>,
        truth: &Truth,
        rows: &[usize],
        weights: Option<&[f64]>,
    ) -> Self {
        let targets = match truth {
            Truth::Classes { .. } => Vec::new(),
            Truth::Values(targets) => Scale::fit(targets, rows, weights),
            Truth::Labels(labels) => vec![Scale { origin: 0.0, unit: 1.0 }; labels.names().len()],
        };
        Self { covariates: covariates.map_or_else(Vec::new, |own| Scale::fit(own, rows, None)), targets }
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

    /// Appends the prediction that one row of the network's `outputs` stands for.
    pub(crate) fn predict(&self, task: Task, outputs: &[f32], prediction: &mut Vec<f32>) {
        let start = prediction.len();
        prediction.extend_from_slice(outputs);
        prediction[start..].iter_mut().zip(&self.targets).for_each(|(own, scale)| *own = scale.undo(*own));
        task.predict(&mut prediction[start..]);
    }
}
