//! From the outcomes of every fold's runs to the result of a study.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;

use super::coverage::{Coverage, tallies};
use super::cross_validation::FoldModels;
use super::{OutOfFold, OutputScores, Scheme};
use crate::config::Settings;
use crate::diagram::{Channels, Prepared};
use crate::model::Matrix;
use crate::task::{Metric, Task, Truth, mean};
use crate::train::{
    Combined, Ensemble, Epoch, Outcome, Split, all_diverged, data_warnings, duplicate_warnings,
};
use crate::{Message, Result, Trainer, message};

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
    /// The scores of each label or target, if there are several.
    pub per_output: Vec<OutputScores>,
    /// How often conformal intervals or sets hold the answer, at some levels. Empty without calibration.
    pub coverage: Vec<Coverage>,
    /// The scores of the network without the ridge head, if the model has both.
    pub network_alone: Option<PartScores>,
    /// The same for the ridge head without the network.
    pub ridge_alone: Option<PartScores>,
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

/// The scores of one part of a blended model, calibrated by itself.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PartScores {
    /// As [`Scores::mean`].
    pub mean: Option<f64>,
    /// As [`Scores::validation`].
    pub validation: Option<f64>,
    /// Each fold's test score.
    pub folds: Vec<Option<f64>>,
    /// As [`Scores::metrics`].
    pub metrics: BTreeMap<Metric, Summary>,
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
    /// See [`Partition::names`](super::Partition::names).
    pub name: String,
    /// The mean of `seeds`; absent if all of them are.
    pub score: Option<f64>,
    /// For each seed, the test score of the model that [`Trainer::fit`](crate::Trainer::fit) would
    /// make. Absent if divergence left it no member, or if the test rows do not define it.
    pub seeds: Vec<Option<f64>>,
    /// The test score of always predicting the data's majority class, or the mean of the other rows.
    /// If several classes are the commonest, the mean of their scores.
    pub baseline: Option<f64>,
    /// The mean of its models' [validation scores](crate::train::Fitted::validation_score).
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

    fn of_target(&self, metric: Metric, column: usize) -> Option<f64> {
        mean(
            self.seeds
                .iter()
                .filter_map(|own| metric.of_target(self.truth, column, self.rows, own.as_ref()?.values())),
        )
    }

    fn baseline(&self, metric: Metric) -> Option<f64> {
        let score = |guess: &Vec<f32>| metric.score(self.truth, self.rows, &guess.repeat(self.rows.len()));
        mean(self.blind.iter().filter_map(score))
    }
}

impl Scores {
    /// Solves the ridge heads, and scores the models whose runs had these `outcomes`.
    pub(super) fn new(
        trainer: &mut Trainer,
        plan: &FoldModels,
        settings: Settings,
        outcomes: &[Outcome],
    ) -> Result<Self> {
        let (&FoldModels { data, truth, partition, seeds, .. }, Settings { task, metric, members, .. }) =
            (plan, settings);
        let channels = Channels::of(data, settings.essential_points)?;
        let heads = trainer.fit_ridges(&plan.ensembles, &channels, |ridge| ridge.input.preparation)?;
        let outcomes_of = |fold: usize| &outcomes[fold * seeds * members..][..seeds * members];
        // A fold's predictions and validation score: by its models, by their networks alone, and by their one head.
        let of_fold = |(fold, ensemble): (usize, &Ensemble)| {
            let head = heads[fold].as_ref().map(|(_, outputs)| outputs);
            let head_alone = vec![ensemble.head_alone(head)];
            let of_seed =
                |own| ensemble.combine(own, head).map_or((None, None), |(all, network)| (Some(all), network));
            let (models, networks) = match members {
                0 => (vec![head_alone[0].clone(); seeds], Vec::new()),
                _ => outcomes_of(fold).chunks(members).map(of_seed).unzip(),
            };
            let covered = |model| tallies(model, truth, partition.splits[fold].test());
            let covered = Vec::from_iter(models.iter().flatten().map(covered));
            let [whole, network, head] =
                [models, networks, head_alone].map(|models: Vec<Option<Combined>>| {
                    let validation = mean(models.iter().flatten().filter_map(|model| model.validation));
                    let tests = models.into_iter().map(|model| model.map(|own| own.test)).collect();
                    (FoldPredictions::new(truth, &partition.splits[fold], tests), validation)
                });
            ((whole, covered), (network, head))
        };
        type Part<'a> = (Vec<FoldPredictions<'a>>, Vec<Option<f64>>);
        let (wholes, parts): (Vec<_>, Vec<_>) = plan.ensembles.par_iter().enumerate().map(of_fold).unzip();
        let ((tested, validations), covered): (Part, Vec<_>) = wholes.into_iter().unzip();
        let (network, head): (Part, Part) = parts.into_iter().unzip();
        let of_folds = tested.iter().map(|fold| (fold.rows, Matrix::mean(fold.seeds.iter().flatten())));
        let out_of_fold = OutOfFold::new(truth.clone(), partition.names.clone(), of_folds);
        if out_of_fold.rows().is_empty() {
            return Err(all_diverged(&settings));
        }
        let suited = || Metric::all_for(task).iter().copied();
        let fold_score = |(place, fold): (usize, &FoldPredictions)| FoldScore {
            name: partition.names[place].clone(),
            score: fold.score(metric),
            seeds: fold.seed_scores(metric).collect(),
            baseline: fold.baseline(metric),
            validation: validations[place],
            metrics: suited().map(|metric| (metric, fold.score(metric))).collect(),
            test_diagrams: fold.rows.len(),
            runs: outcomes_of(place).iter().map(RunSummary::of).collect(),
        };
        let folds: Vec<_> = tested.iter().enumerate().map(fold_score).collect();
        let summaries = |tested: &[FoldPredictions]| -> BTreeMap<_, _> {
            suited().map(|metric| (metric, Summary::of(metric, tested))).collect()
        };
        let metrics = summaries(&tested);
        let per_output = OutputScores::each(truth, out_of_fold.rows(), |metric, column| {
            mean(tested.iter().filter_map(|fold| fold.of_target(metric, column)))
        });
        let [network_alone, ridge_alone] = [network, head].map(|part| {
            let (tested, validations) =
                Some(part).filter(|_| members > 0 && heads.iter().all(Option::is_some))?;
            let (metrics, folds) =
                (summaries(&tested), tested.iter().map(|fold| fold.score(metric)).collect());
            Some(PartScores {
                mean: metrics[&metric].mean,
                validation: mean(validations.into_iter().flatten()),
                folds,
                metrics,
            })
        });

        let mut warnings = data_warnings(data, &settings);
        warnings.extend(partition.warnings.iter().cloned());
        warnings.extend(duplicate_warnings(data, settings.covariates_of(data), truth, &partition.splits));
        if let undefined @ 1.. =
            folds.iter().filter(|fold| fold.baseline.is_none() && fold.score.is_none()).count()
        {
            let (title, all) = (metric.title(), folds.len());
            warnings.push(message!(
                "the test rows of {undefined} of {all} folds do not define {title}, so those folds are left out of its mean"
            ));
        }
        for (column, own) in per_output.iter().enumerate() {
            let lacks = |fold: &&FoldPredictions| {
                fold.of_target(metric, column).is_none() && fold.score(metric).is_some()
            };
            if let lacking @ 1.. = tested.iter().filter(lacks).count() {
                let (name, title) = (&own.name, metric.title());
                warnings.push(format!("{name:?} has no {title} on the test rows of {lacking} fold(s), whose scores leave it out").into());
            }
        }
        let of_folds = partition.splits.par_iter().enumerate().map(|(fold, split)| {
            let preparation =
                heads[fold].as_ref().map_or_else(|| &outcomes_of(fold)[0].preparation, |(own, _)| own);
            Ok(fold_warnings(&preparation.apply(&channels, data)?, truth, split, outcomes_of(fold)))
        });
        warnings.extend(
            BTreeSet::from_iter(plan.ensembles.iter().flat_map(Ensemble::warnings))
                .into_iter()
                .map(Message::from),
        );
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
            per_output,
            coverage: Coverage::of(&covered.concat()),
            network_alone,
            ridge_alone,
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

fn fold_warnings(prepared: &Prepared, truth: &Truth, split: &Split, outcomes: &[Outcome]) -> Vec<String> {
    let classes = |rows: &[usize]| rows.iter().filter_map(|&row| truth.class(row)).collect::<BTreeSet<_>>();
    let mut warnings = Vec::new();
    for &class in classes(split.test()).difference(&classes(split.train())) {
        let name = &truth.names()[class as usize];
        warnings.push(format!("class {name:?} is only in the test rows, so it cannot be predicted"));
    }
    let dropped = prepared.dropped(split.test().iter().copied());
    if dropped.unseen > 0 {
        let (names, count) = (dropped.unseen_channels.join("\", \""), dropped.unseen);
        warnings.push(format!(
            "channel \"{names}\" is only in the test rows, so its points are left out ({count} here)"
        ));
    }
    for (run, outcome) in outcomes.iter().enumerate() {
        warnings.extend(outcome.divergence().map(|fate| format!("run {run} {fate}")));
    }
    warnings
}
