//! What may surprise the author of a configuration.

use serde_json::json;

use super::{Config, KEYS, Settings};
use crate::model::rivals::Method;
use crate::task::Task;
use crate::{Diagrams, Message};

/// The settings that a ridge head reads.
const OF_RIDGE: [&str; 12] = [
    "method",
    "task",
    "metric",
    "covariates",
    "essential_points",
    "max_points",
    "class_weights",
    "coordinates",
    "validation",
    "members",
    "calibrate",
    "ridge",
];

impl Config {
    /// What may surprise its author in the settings that it came to: one, or each trial's.
    pub(crate) fn doubts(&self, data: &Diagrams, tried: &[Settings]) -> Vec<Message> {
        let Some(&Settings { task, .. }) = tried.first() else { return Vec::new() };
        let follows_from_metric = self.metric.is_some() && task != Task::Classes;
        let mut doubts =
            Vec::from_iter(task.doubt(data).filter(|_| self.task.is_none() && !follows_from_metric));
        // The recipe's own value is no surprise, and a loaded model's configuration spells it out.
        let method = self.method.filter(|&method| method == Method::Ridge);
        let plain = Self { recipe: self.recipe, task: Some(task), method, ..Self::default() };
        let usual = json!(plain.settings(data).ok());
        let is_wasted = |&key: &&str| {
            tried
                .iter()
                .all(|own| own.architecture.ignores(key) || (own.members == 0 && !OF_RIDGE.contains(&key)))
                && tried.iter().any(|own| json!(own)[key] != usual[key])
        };
        doubts
            .extend(KEYS.iter().map(|key| key.name).filter(is_wasted).map(|key| unread_warning(key).into()));
        if self.is_head_alone() && self.members > Some(0) {
            doubts.push(unread_warning("members").into());
        }
        doubts
    }

    /// Whether `warning` is of an unread setting that this has only from `base`.
    pub(crate) fn inherits_doubt(&self, base: &Self, warning: &str) -> bool {
        let (own, base) = (json!(self), json!(base));
        KEYS.iter().map(|key| key.name).any(|key| own[key] == base[key] && warning == unread_warning(key))
    }
}

fn unread_warning(key: &str) -> String {
    format!("the setting `{key}` has no effect with this method, encoder and body")
}
