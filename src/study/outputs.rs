//! The scores of each of several labels or targets.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::task::{Metric, Truth};

/// One label or target, scored on the tested rows in which it was measured.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OutputScores {
    /// Its name.
    pub name: String,
    /// The number of those rows.
    pub measured: usize,
    /// Every metric that suits the task. In a study, each is the mean over the folds that define it.
    pub metrics: BTreeMap<Metric, Option<f64>>,
}

impl OutputScores {
    /// One for each target, if there are several. `score` takes its column.
    pub(super) fn each(
        truth: &Truth,
        rows: &[usize],
        score: impl Fn(Metric, usize) -> Option<f64>,
    ) -> Vec<Self> {
        let Some(targets) = truth.targets().filter(|own| own.names().len() > 1) else { return Vec::new() };
        let one = |(column, name): (usize, &String)| Self {
            name: name.clone(),
            measured: targets.measured(column, rows.iter().copied()).count(),
            metrics: Metric::all_for(truth.task()).iter().map(|&own| (own, score(own, column))).collect(),
        };
        targets.names().iter().enumerate().map(one).collect()
    }
}
