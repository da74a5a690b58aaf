//! How often the conformal intervals or sets of a study's models hold the answers of their test rows.

use serde::Serialize;

use crate::task::Truth;
use crate::train::Combined;

const LEVELS: [f64; 5] = [0.5, 0.8, 0.9, 0.95, 0.99];

/// What one level of [`Model::conformal`](crate::Model::conformal) comes to on the test rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The level.
    pub level: f64,
    /// The share of the measured answers that lie in their interval or set, over all folds and seeds.
    pub covered: f64,
}

/// For each level, the answers that were covered and all answers. Absent if a model cannot reach the level.
pub(super) type Tallies = [Option<[usize; 2]>; LEVELS.len()];

pub(super) fn tallies(model: &Combined, truth: &Truth, rows: &[usize]) -> Tallies {
    LEVELS.map(|level| {
        Some(model.errors.as_ref()?.at(truth.task(), level).ok()?.tally(
            truth,
            rows.iter().copied(),
            &model.test,
        ))
    })
}

impl Coverage {
    /// At the levels that all the models can reach.
    pub(super) fn of(models: &[Tallies]) -> Vec<Self> {
        let at = |(place, level): (usize, f64)| {
            let add = |[covered, all]: [usize; 2], own: &Tallies| {
                own[place].map(|own| [covered + own[0], all + own[1]])
            };
            let [covered, all] = models.iter().try_fold([0; 2], add)?;
            (all > 0).then(|| Self { level, covered: covered as f64 / all as f64 })
        };
        LEVELS.into_iter().enumerate().filter_map(at).collect()
    }
}
