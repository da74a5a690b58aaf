//! From the outcomes of every fold's runs to the result of a study.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;

use super::{OutOfFold, Partition, Scheme};
use crate::config::Settings;
use crate::diagram::Channels;
use crate::model::Matrix;
use crate::task::{Metric, Task, Truth, mean};
use crate::train::{Epoch, Outcome, Split, all_diverged, data_warnings, duplicate_warnings};
use crate::{Diagrams, Message, Result, message};

/// The result of a cross-validation. Scores of classes are fractions. A score that is not defined
/// is absent, and is left out of every mean.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// What was predicted.
    pub task: Task,
    /// What the scores measure, unless they are in `metrics`.
    pub metric: Metric,
    /// The mean of the folds' test scores.
    pub mean: Option<f64>,
    /// Their standard deviation, dividing by their number. Absent if there is only one.
    pub std: Option<f64>,
    /// The mean over the folds of [`FoldScore::baseline`].
    pub baseline: Option<f64>,
    /// The mean of the folds' validation scores. Choose settings by this, never by `mean`.
    pub validation: Option<f64>,
    /// Every metric that suits the task.
    pub metrics: BTreeMap<Metric, Summary>,
    /// How the folds were made.
    pub scheme: Scheme,
    /// Each fold's scores.
    pub folds: Vec<FoldScore>,
    /// The prediction for each diagram, by models that never saw it.
    #[serde(skip)]
    pub out_of_fold: OutOfFold,
    /// The settings that the configuration came to.
    pub settings: Settings,
    /// What the user should know, such as a run that diverged.
    pub warnings: Vec<Message>,
}

/// One metric over all folds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// As [`Scores::mean`].
    pub mean: Option<f64>,
    /// As [`Scores::std`].
    pub std: Option<f64>,
    /// As [`Scores::baseline`].
    pub baseline: Option<f64>,
    /// The score of all folds' test rows together, averaged over the seeds. It exists even where
    /// the folds are too small to have scores of their own.
    pub pooled: Option<f64>,
}

/// The scores of one fold.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoldScore {
    /// See [`Partition::names`].
    pub name: String,
    /// The mean of `seeds`; absent if all of them are.
    pub score: Option<f64>,
    /// For each seed, the test score of the model that [`Trainer::fit`](crate::Trainer::fit) would
    /// make. Absent if divergence left it no member, or if the test rows do not define it.
    pub seeds: Vec<Option<f64>>,
    /// The test score of always predicting the data's majority class, or the mean of the other rows.
    /// If several classes are the commonest, the mean of their scores.
    pub baseline: Option<f64>,
    /// The mean of its runs' best validation scores.
    pub validation: Option<f64>,
    /// As `score`, for every metric that suits the task.
    pub metrics: BTreeMap<Metric, Option<f64>>,
    /// The number of test rows.
    pub test_diagrams: usize,
    /// Seed after seed, one for each member.
    pub runs: Vec<RunSummary>,
}

/// How one run went.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// The epochs that it completed.
    pub epochs: usize,
    /// See [`Outcome::best_epoch`].
    pub best_epoch: Option<usize>,
    /// See [`Outcome::diverged`].
    pub diverged: bool,
    /// Its learning curve.
    #[serde(skip)]
    pub history: Vec<Epoch>,
}

/// One fold's test rows, and what was predicted for them.
pub(super) struct FoldPredictions<'a> {
    truth: &'a Truth,
    rows: &'a [usize],
    seeds: Vec<Option<Matrix>>,
    blind: Vec<Vec<f32>>,
}

impl<'a> FoldPredictions<'a> {
    fn of_models(truth: &'a Truth, split: &'a Split, models: &[&[Outcome]]) -> Self {
        let pooled = |members: &&[Outcome]| {
            Matrix::mean(members.iter().filter_map(|member| member.test_predictions.as_ref()))
        };
        Self::new(truth, split, models.iter().map(pooled).collect())
    }

    /// `seeds` has each model's predictions, unless it failed.
    pub fn new(truth: &'a Truth, split: &'a Split, seeds: Vec<Option<Matrix>>) -> Self {
        let blind = truth.blind_guesses(&[split.train(), split.validation()].concat());
        Self { truth, rows: split.test(), seeds, blind }
    }

    fn seed_scores(&self, metric: Metric) -> impl Iterator<Item = Option<f64>> {
        self.seeds.iter().map(move |own| metric.score(self.truth, self.rows, own.as_ref()?.values()))
    }

    pub fn score(&self, metric: Metric) -> Option<f64> {
        mean(self.seed_scores(metric).flatten())
    }

    fn baseline(&self, metric: Metric) -> Option<f64> {
        let score = |guess: &Vec<f32>| metric.score(self.truth, self.rows, &guess.repeat(self.rows.len()));
        mean(self.blind.iter().filter_map(score))
    }
}

impl Scores {
    /// Scores `models`, which holds for each fold of `partition`, for each seed, the outcomes of
    /// one model's members.
    pub(crate) fn new(
        data: &Diagrams,
        partition: &Partition,
        settings: Settings,
        models: &[Vec<&[Outcome]>],
    ) -> Result<Self> {
        let (Settings { task, metric, .. }, truth) = (settings, Truth::of(data, settings.task)?);
        let by_fold = || partition.splits.iter().zip(models);
        let tested: Vec<_> =
            by_fold().map(|(split, models)| FoldPredictions::of_models(&truth, split, models)).collect();
        let of_folds = tested.iter().map(|fold| (fold.rows, Matrix::mean(fold.seeds.iter().flatten())));
        let out_of_fold = OutOfFold::new(truth.clone(), partition.names.clone(), of_folds);
        if out_of_fold.rows().is_empty() {
            return Err(all_diverged(&settings));
        }
        let suited = || Metric::all_for(task).iter().copied();
        let fold_score = |((name, fold), models): ((&String, &FoldPredictions), &Vec<&[Outcome]>)| {
            let outcomes = || models.iter().copied().flatten();
            FoldScore {
                name: name.clone(),
                score: fold.score(metric),
                seeds: fold.seed_scores(metric).collect(),
                baseline: fold.baseline(metric),
                validation: mean(outcomes().filter_map(Outcome::validation_score)),
                metrics: suited().map(|metric| (metric, fold.score(metric))).collect(),
                test_diagrams: fold.rows.len(),
                runs: outcomes().map(RunSummary::of).collect(),
            }
        };
        let folds: Vec<_> = partition.names.iter().zip(&tested).zip(models).map(fold_score).collect();
        let metrics: BTreeMap<_, _> = suited().map(|metric| (metric, Summary::of(metric, &tested))).collect();

        let mut warnings = data_warnings(data, &settings);
        warnings.extend(partition.warnings.iter().cloned());
        warnings.extend(duplicate_warnings(data, settings.covariates_of(data), &truth, &partition.splits));
        if let undefined @ 1.. =
            folds.iter().filter(|fold| fold.baseline.is_none() && fold.score.is_none()).count()
        {
            let (title, all) = (metric.title(), folds.len());
            warnings.push(message!(
                "the test rows of {undefined} of {all} folds do not define {title}, so those folds are left out of its mean"
            ));
        }
        let channels = Channels::of(data, settings.essential_points)?;
        let of_folds = partition.splits.par_iter().zip(models);
        let of_folds = of_folds.map(|(split, models)| fold_warnings(data, &truth, &channels, split, models));
        for (name, own) in partition.names.iter().zip(of_folds.collect::<Result<Vec<_>>>()?) {
            warnings.extend(
                own.iter().map(|warning| message!("fold {}: {warning}", name.escape_debug().to_string())),
            );
        }

        let validation = mean(folds.iter().filter_map(|fold| fold.validation));
        let (Summary { mean, std, baseline, .. }, scheme) = (metrics[&metric], partition.scheme);
        Ok(Self {
            task,
            metric,
            mean,
            std,
            baseline,
            validation,
            metrics,
            scheme,
            folds,
            out_of_fold,
            settings,
            warnings,
        })
    }
}

impl Summary {
    pub(super) fn of(metric: Metric, folds: &[FoldPredictions]) -> Self {
        let scores: Vec<_> = folds.iter().filter_map(|fold| fold.score(metric)).collect();
        let centre = mean(scores.iter().copied());
        let spread = |centre: f64| mean(scores.iter().map(|score| (score - centre).powi(2))).map(f64::sqrt);
        let pooled = |seed: usize| {
            let (mut rows, mut values) = (Vec::new(), Vec::new());
            for fold in folds {
                rows.extend_from_slice(fold.rows);
                values.extend_from_slice(fold.seeds.get(seed)?.as_ref()?.values());
            }
            metric.score(folds[0].truth, &rows, &values)
        };
        Self {
            mean: centre,
            std: centre.filter(|_| scores.len() > 1).and_then(spread),
            baseline: mean(folds.iter().filter_map(|fold| fold.baseline(metric))),
            pooled: mean((0..folds[0].seeds.len()).filter_map(pooled)),
        }
    }
}

impl RunSummary {
    fn of(outcome: &Outcome) -> Self {
        let Outcome { history, best_epoch, diverged, .. } = outcome;
        Self { epochs: history.len(), best_epoch: *best_epoch, diverged: *diverged, history: history.clone() }
    }
}

fn fold_warnings(
    data: &Diagrams,
    truth: &Truth,
    channels: &Channels,
    split: &Split,
    models: &[&[Outcome]],
) -> Result<Vec<String>> {
    let classes = |rows: &[usize]| rows.iter().filter_map(|&row| truth.class(row)).collect::<BTreeSet<_>>();
    let mut warnings = Vec::new();
    for &class in classes(split.test()).difference(&classes(split.train())) {
        let name = &truth.names()[class as usize];
        warnings.push(format!("class {name:?} is only in the test rows, so it cannot be predicted"));
    }
    let dropped = models[0][0].preparation.apply(channels, data)?.dropped(split.test().iter().copied());
    if dropped.unseen > 0 {
        let (names, count) = (dropped.unseen_channels.join("\", \""), dropped.unseen);
        warnings.push(format!(
            "channel \"{names}\" is only in the test rows, so its points are left out ({count} here)"
        ));
    }
    for (run, outcome) in models.iter().copied().flatten().enumerate() {
        warnings.extend(outcome.divergence().map(|fate| format!("run {run} {fate}")));
    }
    Ok(warnings)
}
