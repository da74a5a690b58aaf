//! What may make a score mean less than it seems to.

use crate::config::Settings;
use crate::diagram::{EssentialPoints, capped_sizes};
use crate::task::{Scale, Truth};
use crate::{Diagrams, Message, flag, message};

/// Predictions are f32, so they cannot resolve a spread far below this share of a target's size.
const LEAST_RELATIVE_SPREAD: f64 = 1e-5;

pub(crate) fn data_warnings(data: &Diagrams, truth: &Truth, settings: &Settings) -> Vec<Message> {
    let mut warnings = Vec::new();
    if settings.essential_points == EssentialPoints::Drop
        && let count @ 1.. = data.points().iter().filter(|[_, death]| death.is_infinite()).count()
    {
        warnings.push(message!(
            "{count} points with an infinite death are left out, as in the paper; the default recipe keeps them"
        ));
    }
    let all = data.points().len();
    if let cut @ 1.. = all - capped_sizes(data, settings.max_points).sum::<usize>() {
        warnings.push(message!(
            "{cut} of {all} points are left out by {}: the shortest-lived",
            flag("max-points")
        ));
    }
    let Some(targets) = truth.targets() else {
        return warnings;
    };
    let scales = Scale::fit(targets, &(0..data.len()).collect::<Vec<_>>());
    for (name, Scale { origin, unit }) in targets.names().iter().zip(scales) {
        if unit < LEAST_RELATIVE_SPREAD * origin.abs() {
            warnings.push(message!(
                "the target {name:?} is {origin:e} ± {unit:.1e}, but predictions have seven digits; subtract its mean"
            ));
        }
    }
    if let Some(covariates) = settings.covariates_of(data) {
        for (place, name) in targets.names().iter().enumerate() {
            let repeats = |&column: &usize| {
                (0..data.len()).all(|row| covariates.row(row)[column] == targets.row(row)[place])
            };
            warnings.extend((0..covariates.names().len()).find(repeats).map(|column| {
                let covariate = &covariates.names()[column];
                message!(
                    "the covariate {covariate:?} equals the target {name:?}, so it gives the answer away"
                )
            }));
        }
    }
    warnings
}
