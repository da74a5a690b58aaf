//! The paper's protocol: every fold and seed, trained together, and scored at the epoch that
//! validation chose.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::stratified_folds;
use crate::diagram::Channels;
use crate::model::largest;
use crate::train::{Outcome, Run, Seed, Settings, Split, all_diverged, class_labels, data_warnings, mean};
use crate::{Config, Diagrams, Error, Result, Trainer};

const MAX_RUNS: usize = 100_000;

/// Stratified cross-validation. The default is the paper's: 10 folds, with 5 seeds each.
///
/// ```
/// use ppe::{Config, CrossValidation, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let config: Config = "width = 32\nlayers = 1\nepochs = 20".parse()?;
/// let scores = CrossValidation::new(3, 2).run(&mut Trainer::new(Device::cpu()), &data, &config)?;
/// assert_eq!((scores.mean, scores.folds.len()), (1.0, 3));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrossValidation {
    folds: usize,
    seeds: usize,
}

/// The result of a cross-validation. Scores are fractions.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// What the scores measure: `accuracy`.
    pub metric: &'static str,
    /// The mean of the folds' test scores.
    pub mean: f64,
    /// Their standard deviation, dividing by their number.
    pub std: f64,
    /// The mean of the folds' validation scores. Choose settings by this, never by `mean`.
    pub validation: Option<f64>,
    /// Each fold's scores.
    pub folds: Vec<FoldScore>,
    /// The settings that the configuration came to.
    pub settings: Settings,
    /// What the user should know, such as a run that diverged.
    pub warnings: Vec<String>,
}

/// The scores of one fold.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoldScore {
    /// The mean of `seeds`; absent if all of them are.
    pub score: Option<f64>,
    /// For each seed, the test score of the model that [`Trainer::fit`] would make. Absent if
    /// divergence left it no member.
    pub seeds: Vec<Option<f64>>,
    /// The mean of its runs' best validation scores.
    pub validation: Option<f64>,
    /// The number of test rows.
    pub test_diagrams: usize,
    /// Seed after seed, one for each member.
    pub runs: Vec<RunSummary>,
}

/// How one run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// The epochs that it completed.
    pub epochs: usize,
    /// See [`Outcome::best_epoch`].
    pub best_epoch: Option<usize>,
    /// See [`Outcome::diverged`].
    pub diverged: bool,
}

impl Default for CrossValidation {
    fn default() -> Self {
        Self::new(10, 5)
    }
}

impl CrossValidation {
    /// `folds` folds, on each of which `seeds` models are trained.
    pub fn new(folds: usize, seeds: usize) -> Self {
        Self { folds, seeds }
    }

    /// Trains and scores them all.
    pub fn run(&self, trainer: &mut Trainer, data: &Diagrams, config: &Config) -> Result<Scores> {
        let (labels, settings) = (class_labels(data)?, config.settings(data)?);
        let splits = stratified_folds(data, self.folds, settings.validation, config.seed)?;
        let splits: Vec<_> = splits.into_iter().map(Arc::new).collect();
        let most_seeds = MAX_RUNS / (self.folds * settings.members);
        if !(1..=most_seeds).contains(&self.seeds) {
            return Err(Error::input(format!("cannot train {} seeds on each fold", self.seeds)).help(
                format!("use at least one seed, and at most {MAX_RUNS} runs over all folds and members"),
            ));
        }
        let mut runs = Vec::new();
        for (fold, split) in splits.iter().enumerate() {
            for seed in 0..self.seeds {
                let seed = Seed(config.seed).named("runs").numbered(fold).numbered(seed);
                let run = |member| Run::new(settings, Arc::clone(split), seed.numbered(member).0);
                runs.extend((0..settings.members).map(run));
            }
        }
        let outcomes = trainer.train(data, &runs)?;

        let by_fold: Vec<_> = splits.iter().zip(outcomes.chunks(self.seeds * settings.members)).collect();
        let channels = Channels::of(data, settings.essential_points)?;
        let of_folds =
            by_fold.par_iter().map(|(split, outcomes)| fold_warnings(data, &channels, split, outcomes));
        let mut warnings = data_warnings(data, labels, &settings);
        for (fold, own) in of_folds.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            warnings.extend(own.iter().map(|warning| format!("fold {fold}: {warning}")));
        }
        let folds: Vec<_> = by_fold
            .iter()
            .map(|(split, outcomes)| FoldScore::new(outcomes, settings.members, split.test(), labels.codes()))
            .collect();

        let scores = || folds.iter().filter_map(|fold| fold.score);
        let centre = mean(scores()).ok_or_else(|| all_diverged(&settings))?;
        let std = mean(scores().map(|score| (score - centre).powi(2))).unwrap_or_default().sqrt();
        let validation = mean(folds.iter().filter_map(|fold| fold.validation));
        Ok(Scores { metric: "accuracy", mean: centre, std, validation, folds, settings, warnings })
    }
}

impl FoldScore {
    fn new(outcomes: &[Outcome], members: usize, test: &[usize], labels: &[u32]) -> Self {
        let seeds: Vec<_> = outcomes.chunks(members).map(|model| accuracy(model, test, labels)).collect();
        let summary = |outcome: &Outcome| RunSummary {
            epochs: outcome.history.len(),
            best_epoch: outcome.best_epoch,
            diverged: outcome.diverged,
        };
        Self {
            score: mean(seeds.iter().flatten().copied()),
            seeds,
            validation: mean(outcomes.iter().filter_map(Outcome::validation_score)),
            test_diagrams: test.len(),
            runs: outcomes.iter().map(summary).collect(),
        }
    }
}

/// Of the members' pooled probabilities.
fn accuracy(members: &[Outcome], test: &[usize], labels: &[u32]) -> Option<f64> {
    let mut members = members.iter().filter_map(|member| member.test_probabilities.as_ref());
    let first = members.next()?;
    let mut sums = first.values().to_vec();
    for member in members {
        sums.iter_mut().zip(member.values()).for_each(|(sum, value)| *sum += value);
    }
    let rows = sums.chunks(first.columns()).zip(test);
    mean(rows.map(|(sums, &row)| f64::from(largest(sums) == labels[row] as usize)))
}

fn fold_warnings(
    data: &Diagrams,
    channels: &Channels,
    split: &Split,
    outcomes: &[Outcome],
) -> Result<Vec<String>> {
    let labels = class_labels(data)?;
    let classes =
        |rows: &[usize]| rows.iter().map(|&row| labels.codes()[row] as usize).collect::<BTreeSet<_>>();
    let mut warnings = Vec::new();
    for &class in classes(split.test()).difference(&classes(split.train())) {
        let name = &labels.names()[class];
        warnings.push(format!("class {name:?} is only in the test rows, so it cannot be predicted"));
    }
    let dropped = outcomes[0].preparation.apply(channels, data)?.dropped(split.test().iter().copied());
    for name in dropped.unseen_channels {
        warnings.push(format!("channel {name:?} is only in the test rows, so its points are left out"));
    }
    for (run, outcome) in outcomes.iter().enumerate() {
        warnings.extend(outcome.divergence().map(|fate| format!("run {run} {fate}")));
    }
    Ok(warnings)
}
