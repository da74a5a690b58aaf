//! What may make a score mean less than it seems to.

use serde_json::json;

use crate::config::{Config, Settings};
use crate::diagram::{EssentialPoints, capped_sizes};
use crate::task::{Scale, Task, Truth};
use crate::{Diagrams, Message, flag, message};

/// Predictions are f32, so they cannot resolve a spread far below this share of a target's size.
const LEAST_RELATIVE_SPREAD: f64 = 1e-5;

/// The settings that some encoders or bodies do not read.
const UNREAD_KEYS: [&str; 5] = ["layers", "heads", "frequencies", "frequency_scale", "frequency_octaves"];

impl Config {
    /// What may surprise its author in the settings that it came to: one, or each trial's.
    pub(crate) fn doubts(&self, data: &Diagrams, tried: &[Settings]) -> Vec<Message> {
        let Some(&Settings { task, .. }) = tried.first() else { return Vec::new() };
        let follows_from_metric = self.metric.is_some() && task != Task::Classes;
        let mut doubts =
            Vec::from_iter(task.doubt(data).filter(|_| self.task.is_none() && !follows_from_metric));
        // The recipe's own value is no surprise, and a loaded model's configuration spells it out.
        let plain = Self { recipe: self.recipe, task: Some(task), ..Self::default() };
        let usual = json!(plain.settings(data).ok());
        let is_wasted = |&key: &&str| {
            tried.iter().all(|own| own.architecture.ignores(key))
                && tried.iter().any(|own| json!(own)[key] != usual[key])
        };
        doubts.extend(UNREAD_KEYS.into_iter().filter(is_wasted).map(|key| unread_warning(key).into()));
        doubts
    }

    /// Whether `warning` is of an unread setting that this has only from `base`.
    pub(crate) fn inherits_doubt(&self, base: &Self, warning: &str) -> bool {
        let (own, base) = (json!(self), json!(base));
        UNREAD_KEYS.into_iter().any(|key| own[key] == base[key] && warning == unread_warning(key))
    }
}

fn unread_warning(key: &str) -> String {
    format!("the setting `{key}` has no effect with this encoder and body")
}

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
