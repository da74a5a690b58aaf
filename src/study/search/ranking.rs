//! Choosing among trials. Nothing here can reach a test row: it sees only learning curves.

use std::cmp::Ordering;
use std::ops::Range;

use serde::Serialize;

use super::{Selection, Strategy};
use crate::task::{Metric, mean};
use crate::train::Epoch;

/// One trial in this many goes on to the next stage, which gives it that many times the epochs.
const THINNING: usize = 3;
/// One screened trial in this many gets all seeds.
const SCREENING: usize = 10;

/// One round of a search.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// The trials that take part in each choice.
    pub trials: usize,
    /// The share of its epochs after which a run is judged.
    pub epoch_share: f64,
    /// The runs of a trial on each fold.
    pub seeds: usize,
}

impl Stage {
    pub(super) fn plan(strategy: Strategy, trials: usize, seeds: usize) -> Vec<Self> {
        let finalists = trials.div_ceil(SCREENING).max(2);
        if strategy == Strategy::Screening && seeds > 1 && finalists < trials {
            return vec![
                Self { trials, epoch_share: 1.0, seeds: 1 },
                Self { trials: finalists, epoch_share: 1.0, seeds },
            ];
        }
        let mut budgets = vec![(THINNING * THINNING, 1), (THINNING, 1), (1, 1), (1, seeds)];
        budgets.dedup();
        let entrants = |&left: &usize| {
            (left > THINNING && strategy == Strategy::Halving).then(|| left.div_ceil(THINNING))
        };
        let entrants: Vec<_> = std::iter::successors(Some(trials), entrants).take(budgets.len()).collect();
        // With few trials it is the shortest rounds that are left out.
        let rounds = budgets[budgets.len() - entrants.len()..].iter().zip(entrants);
        rounds
            .map(|(&(part, seeds), trials)| Self { trials, epoch_share: (part as f64).recip(), seeds })
            .collect()
    }

    pub(super) fn epochs_of(&self, epochs: usize) -> usize {
        (epochs as f64 * self.epoch_share).ceil() as usize
    }
}

/// How far a trial got in one choice.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The last stage that it took part in, from 0. Only standings of one stage can be compared.
    pub stage: usize,
    /// The mean of its runs' best validation scores then.
    pub validation: Option<f64>,
    /// Their mean validation loss in those epochs, which breaks ties.
    pub loss: Option<f64>,
    /// Its runs that diverged in their first epoch. A trial with fewer always ranks higher.
    pub failed_runs: usize,
}

impl Standing {
    fn of<'a>(stage: usize, metric: Metric, runs: impl Iterator<Item = &'a Vec<Epoch>>) -> Self {
        let worth = |epoch: &Epoch| worth(metric, epoch.validation_score, epoch.validation_loss);
        let bests: Vec<_> =
            runs.map(|history| history.iter().max_by(|a, b| order(worth(a), worth(b)))).collect();
        Self {
            stage,
            validation: mean(bests.iter().flatten().filter_map(|best| best.validation_score)),
            loss: mean(bests.iter().flatten().filter_map(|best| best.validation_loss)),
            failed_runs: bests.iter().filter(|best| best.is_none()).count(),
        }
    }
}

/// More is better, and anything is better than nothing.
fn worth(metric: Metric, score: Option<f64>, loss: Option<f64>) -> [Option<f64>; 2] {
    [score.map(|score| metric.merit(score)), loss.map(|loss| -loss)]
}

fn order(a: [Option<f64>; 2], b: [Option<f64>; 2]) -> Ordering {
    a.partial_cmp(&b).unwrap_or(Ordering::Equal)
}

/// One choice of a trial, by the validation rows of some folds.
pub(super) struct Ranking {
    folds: Range<usize>,
    /// Best first, once they have been judged.
    alive: Vec<usize>,
    pub standings: Vec<Standing>,
}

impl Ranking {
    /// The choice by all folds, then each fold's own if the selection is nested.
    pub fn all(selection: Selection, folds: usize, trials: usize) -> Vec<Self> {
        let own = (0..folds).filter(|_| selection == Selection::Nested).map(|fold| fold..fold + 1);
        std::iter::once(0..folds).chain(own).map(|folds| Self::new(folds, trials)).collect()
    }

    /// The trial that [`Self::all`] have chosen for each fold.
    pub fn fold_choices(rankings: &[Self]) -> Vec<usize> {
        rankings[0]
            .folds
            .clone()
            .map(|fold| rankings.get(1 + fold).unwrap_or(&rankings[0]).leader())
            .collect()
    }

    fn new(folds: Range<usize>, trials: usize) -> Self {
        Self { folds, alive: (0..trials).collect(), standings: vec![Standing::default(); trials] }
    }

    /// The pairs of a trial and a fold that the next judgement needs.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        self.alive.iter().flat_map(|&trial| self.folds.clone().map(move |fold| (trial, fold)))
    }

    /// Keeps the best `survivors`. `curves` gives an entry's learning curve for each seed.
    pub fn judge<'a>(
        &mut self,
        (stage, survivors): (usize, usize),
        metric: Metric,
        curves: impl Fn((usize, usize)) -> &'a [Vec<Epoch>],
    ) {
        for &trial in &self.alive {
            let runs = self.folds.clone().flat_map(|fold| curves((trial, fold)));
            self.standings[trial] = Standing::of(stage, metric, runs);
        }
        self.alive.sort_by(|&first, &second| {
            let [a, b] = [first, second].map(|trial| self.standings[trial]);
            let by_worth = order(worth(metric, b.validation, b.loss), worth(metric, a.validation, a.loss));
            a.failed_runs.cmp(&b.failed_runs).then(by_worth).then(first.cmp(&second))
        });
        self.alive.truncate(survivors);
    }

    pub fn leader(&self) -> usize {
        self.alive[0]
    }
}

/// Each fold's choice among finished trials. `curves` is by trial, then fold, then seed.
pub(in crate::study) fn fold_choices(
    metric: Metric,
    selection: Selection,
    curves: &[Vec<Vec<Vec<Epoch>>>],
) -> Vec<usize> {
    let mut rankings = Ranking::all(selection, curves[0].len(), curves.len());
    rankings
        .iter_mut()
        .for_each(|ranking| ranking.judge((0, 1), metric, |(trial, fold)| &curves[trial][fold]));
    Ranking::fold_choices(&rankings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plan_fits_the_number_of_trials() {
        let plan = |strategy, trials, seeds| {
            let stages = Stage::plan(strategy, trials, seeds).into_iter();
            stages.map(|stage| (stage.trials, stage.epochs_of(90), stage.seeds)).collect::<Vec<_>>()
        };
        assert_eq!(plan(Strategy::Halving, 30, 5), [(30, 10, 1), (10, 30, 1), (4, 90, 1), (2, 90, 5)]);
        assert_eq!(plan(Strategy::Halving, 30, 1), [(30, 10, 1), (10, 30, 1), (4, 90, 1)]);
        assert_eq!(plan(Strategy::Halving, 9, 2), [(9, 90, 1), (3, 90, 2)]);
        assert_eq!(plan(Strategy::Halving, 1, 5), [(1, 90, 5)]);
        assert_eq!(plan(Strategy::Screening, 30, 5), [(30, 90, 1), (3, 90, 5)]);
        assert_eq!(plan(Strategy::Screening, 30, 1), [(30, 90, 1)]);
        assert_eq!(plan(Strategy::Full, 30, 5), [(30, 90, 5)]);
    }

    #[test]
    fn trials_rank_by_failures_then_score_then_loss() {
        let curve = |score, loss| {
            vec![Epoch { loss: 1.0, validation_score: Some(score), validation_loss: Some(loss) }]
        };
        let trials = [
            [curve(0.9, 0.1), vec![]],
            [curve(0.5, 0.7), curve(0.5, 0.7)],
            [curve(0.5, 0.6), curve(0.5, 0.6)],
            [[curve(0.7, 0.9), curve(0.1, 0.2)].concat(), curve(0.7, 0.9)],
        ];
        for (metric, best) in [(Metric::Accuracy, 0.7), (Metric::Rmse, (0.1 + 0.7) / 2.0)] {
            let mut ranking = Ranking::new(0..1, 4);
            ranking.judge((0, 4), metric, |(trial, _)| &trials[trial]);
            assert_eq!(ranking.alive, [3, 2, 1, 0]);
            assert_eq!(ranking.standings[3].validation, Some(best));
        }
    }
}
