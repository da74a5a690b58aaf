//! The difference between two methods on shared folds, and how sure it is.

use std::f64::consts::FRAC_PI_2;

use serde::Serialize;

use crate::task::mean;

const CONFIDENCE: f64 = 0.95;

/// The mean over the folds of one method's score less another's.
///
/// Folds share most of their training rows, so their differences are not independent. The variance
/// is corrected for that as in Nadeau and Bengio, "Inference for the Generalization Error" (2003).
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// In the metric's units, so for an error a negative one is a gain.
    pub mean: f64,
    /// The 95% confidence interval. Absent with one fold.
    pub interval: Option<[f64; 2]>,
    /// Two-sided, for this one comparison. Absent unless the folds' differences vary.
    pub p_value: Option<f64>,
    /// The folds on which both methods have a score.
    pub folds: usize,
}

impl Difference {
    /// From each fold's difference, and the ratio of a fold's test rows to its other rows. Absent
    /// if there are no folds.
    pub fn over_folds(differences: &[f64], test_ratio: f64) -> Option<Self> {
        let (centre, folds) = (mean(differences.iter().copied())?, differences.len());
        let freedom = folds - 1;
        let squares: f64 = differences.iter().map(|own| (own - centre).powi(2)).sum();
        let error =
            (freedom > 0).then(|| ((1.0 / folds as f64 + test_ratio) * squares / freedom as f64).sqrt());
        let reach = error.map(|error| error * critical_value(freedom));
        let angle = |error: f64| (centre.abs() / error).atan2((freedom as f64).sqrt());
        let p_value = error
            .filter(|&error| error > 0.0)
            .map(|error| (1.0 - central_share(angle(error), freedom)).max(0.0));
        Some(Self {
            mean: centre,
            interval: reach.map(|reach| [centre - reach, centre + reach]),
            p_value,
            folds,
        })
    }
}

/// The share of Student's distribution within `sqrt(freedom) tan(angle)` of zero: a finite series.
fn central_share(angle: f64, freedom: usize) -> f64 {
    let ((sin, cos), is_odd) = (angle.sin_cos(), freedom % 2 == 1);
    let (mut term, mut sum) = (if is_odd { cos } else { 1.0 }, 0.0);
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    if is_odd { (angle + sin * sum) / FRAC_PI_2 } else { sin * sum }
}

fn critical_value(freedom: usize) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..f64::MANTISSA_DIGITS + 8 {
        let middle = f64::midpoint(low, high);
        *if central_share(middle, freedom) < CONFIDENCE { &mut low } else { &mut high } = middle;
    }
    (freedom as f64).sqrt() * high.tan()
}
