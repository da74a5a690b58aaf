//! What a search tried, and what it chose.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Selection, Space, Stage, Standing, Strategy};
use crate::Config;
use crate::study::Scores;
use crate::task::Metric;

/// The result of a [`Search`](super::Search). In JSON, the keys of `scores` stand beside the others.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Findings {
    /// The test scores of each fold's choice. Its `settings` are those of `config`. Its validation
    /// scores are the best of many, so they flatter.
    #[serde(flatten)]
    pub scores: Scores,
    /// How the work was shared among the trials.
    pub strategy: Strategy,
    /// Which rows chose each fold's trial.
    pub selection: Selection,
    /// What the trials were drawn from.
    pub space: Space,
    /// The rounds, in order.
    #[doc(hidden)]
    pub stages: Vec<Stage>,
    /// Every trial, in the order drawn. None has a test score.
    pub trials: Vec<Trial>,
    /// For each fold, the number of the trial that was tested on it.
    pub fold_choices: Vec<usize>,
    /// The number of the trial that the validation rows of all folds chose.
    pub chosen: usize,
    /// That trial, for [`Trainer::fit`](crate::Trainer::fit).
    pub config: Config,
}

/// One configuration, and how it did on validation rows.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// Its place in [`Findings::trials`].
    pub number: usize,
    /// Its value for each key of the space.
    pub values: BTreeMap<String, serde_json::Value>,
    /// In the choice by all folds.
    #[doc(hidden)]
    #[serde(flatten)]
    pub standing: Standing,
    /// In each fold's own choice. Empty under [`Selection::Pooled`].
    #[doc(hidden)]
    pub folds: Vec<Standing>,
}

impl Trial {
    /// Trial number `chosen`, then those that got furthest, the best first.
    pub fn ranked(trials: &[Self], chosen: usize, metric: Metric) -> Vec<&Self> {
        let rank = |trial: &Self| {
            let merit = trial.standing.validation.map(|score| metric.merit(score));
            (trial.number == chosen, trial.standing.stage, merit)
        };
        let mut trials: Vec<_> = trials.iter().collect();
        trials.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
        trials
    }
}
