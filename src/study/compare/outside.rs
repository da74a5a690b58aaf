//! Methods that were trained elsewhere: their predictions come in, and are chosen and scored here.

use std::time::Duration;

use serde_json::Value;

use super::{Comparison, Entry};
use crate::model::Matrix;
use crate::study::scores::{FoldPredictions, Summary};
use crate::study::search::{fold_choices, pooling_warning};
use crate::task::{Metric, mean};
use crate::train::{Epoch, Split};
use crate::{Error, Result};

/// One configuration of a method that runs outside this crate, and what it predicted.
///
/// Each list of predictions has, for each of a fold's rows in the order of
/// [`Comparison::partition`], one value for each of [`Comparison::outputs`]: a probability or any
/// score that is higher for a likelier class, or a target's value. An empty list is a failed run.
///
/// ```
/// use std::time::Duration;
///
/// use ppe::study::{Candidate, Compare, Folds};
/// use ppe::{Config, Diagrams};
///
/// let data = Diagrams::from_diagrams((0..40).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..40).map(|row| row % 2))?;
/// let mut compare = Compare::default();
/// compare.folds = Folds::random(2);
/// let mut comparison = compare.begin(&data, &Config::default())?;
///
/// // A rule that calls a diagram class 1 if its point dies after a threshold.
/// let candidates = [0.5, 1.5].map(|threshold| {
///     let scores = |&row: &usize| [0.0, (data.diagram(row).points[0][1] - threshold) as f32];
///     let one_seed = |rows: &[usize]| vec![rows.iter().flat_map(scores).collect()];
///     let splits = &comparison.partition().splits;
///     Candidate {
///         values: serde_json::json!({ "threshold": threshold }),
///         validation: splits.iter().map(|split| one_seed(split.validation())).collect(),
///         test: splits.iter().map(|split| one_seed(split.test())).collect(),
///     }
/// });
/// assert_eq!(comparison.outputs(), ["0", "1"]);
/// assert_eq!(comparison.choose(&candidates)?, [1, 1]);
/// comparison.add("threshold", &candidates, Duration::ZERO)?;
/// assert_eq!(comparison.methods[0].mean, Some(1.0));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    /// Its settings, for the report.
    pub values: Value,
    /// For each fold and seed, the predictions for the validation rows, by a model that was fitted
    /// on the training rows alone. A method with one candidate may give no folds at all.
    pub validation: Vec<Vec<Vec<f32>>>,
    /// For each fold and seed, those for the test rows. They are read only on the folds that
    /// [choose](Comparison::choose) this candidate, so the others may have no seeds.
    pub test: Vec<Vec<Vec<f32>>>,
}

/// For each candidate and fold, a learning curve of one epoch for each seed.
type Curves = Vec<Vec<Vec<Vec<Epoch>>>>;

impl Comparison {
    /// For each fold, the candidate that [`Self::add`] will test there. It reads only their
    /// validation predictions, and ties go to the earlier one.
    pub fn choose(&self, candidates: &[Candidate]) -> Result<Vec<usize>> {
        Ok(fold_choices(self.metric, self.selection, &self.curves(candidates)?))
    }

    /// Scores a method that ran elsewhere and took `time`, by each fold's choice among `candidates`.
    pub fn add(&mut self, name: &str, candidates: &[Candidate], time: Duration) -> Result<()> {
        self.check_names([name])?;
        let entry = self
            .outside_entry(name, candidates)
            .map_err(|error| error.at(format_args!("method {name:?}")))?;
        self.push(entry, time, pooling_warning(self.selection, self.folds.len(), candidates.len()));
        Ok(())
    }

    fn outside_entry(&self, name: &str, candidates: &[Candidate]) -> Result<Entry> {
        let curves = self.curves(candidates)?;
        let choices = fold_choices(self.metric, self.selection, &curves);
        let tested = |(fold, &choice): (usize, &usize)| {
            let seeds = self.checked(&candidates[choice].test, fold, ("test", Split::test));
            let seeds = seeds.map_err(|error| error.at(format_args!("candidate {choice}")))?;
            let matrix =
                |own: &Vec<f32>| (!own.is_empty()).then(|| Matrix::new(own.clone(), self.outputs().len()));
            Ok(FoldPredictions::new(
                &self.truth,
                &self.partition.splits[fold],
                seeds.iter().map(matrix).collect(),
            ))
        };
        let tested = choices.iter().enumerate().map(tested).collect::<Result<Vec<_>>>()?;
        let metrics = Metric::all_for(self.task).iter().map(|&metric| (metric, Summary::of(metric, &tested)));
        let validation = |(fold, &choice): (usize, &usize)| {
            mean(curves[choice][fold].iter().flatten().filter_map(|epoch| epoch.validation_score))
        };
        let Summary { mean: score, std, .. } = Summary::of(self.metric, &tested);
        Ok(Entry {
            mean: score,
            std,
            validation: mean(choices.iter().enumerate().filter_map(validation)),
            folds: tested.iter().map(|fold| fold.score(self.metric)).collect(),
            metrics: metrics.collect(),
            trials: candidates.len(),
            choices: choices.iter().map(|&choice| candidates[choice].values.clone()).collect(),
            ..Entry::unscored(name, self.folds.len())
        })
    }

    fn curves(&self, candidates: &[Candidate]) -> Result<Curves> {
        let curves = |candidate: &Candidate, fold: usize| {
            let rows = self.partition.splits[fold].validation();
            match candidates.len() {
                1 if candidate.validation.is_empty() => return Ok(Vec::new()),
                2.. if rows.is_empty() => {
                    return Err(Error::input(
                        "a fold has no diagram to spare for validation, so nothing can choose",
                    )
                    .help("use more folds or more diagrams, or one candidate"));
                }
                _ => {}
            }
            let curve = |own: &Vec<f32>| {
                let validation_score = self.metric.score(&self.truth, rows, own);
                Vec::from_iter((!own.is_empty()).then_some(Epoch {
                    loss: 0.0,
                    validation_score,
                    validation_loss: None,
                }))
            };
            Ok(self
                .checked(&candidate.validation, fold, ("validation", Split::validation))?
                .iter()
                .map(curve)
                .collect())
        };
        if candidates.is_empty() {
            return Err(Error::input("there are no candidates").help("give at least one"));
        }
        let of_candidate = |(number, candidate)| {
            let folds = (0..self.folds.len()).map(|fold| curves(candidate, fold)).collect::<Result<_>>();
            folds.map_err(|error| error.at(format_args!("candidate {number}")))
        };
        candidates.iter().enumerate().map(of_candidate).collect()
    }

    /// One fold's predictions for each seed.
    fn checked<'a>(
        &self,
        folds: &'a [Vec<Vec<f32>>],
        fold: usize,
        (part, rows): (&str, fn(&Split) -> &[usize]),
    ) -> Result<&'a [Vec<f32>]> {
        let (rows, outputs) = (rows(&self.partition.splits[fold]).len(), self.outputs().len());
        let refusal = |fault: String| {
            Error::input(format!("the {part} predictions {fault}"))
                .help("for each fold and seed, give a finite value for each row and class or target, or none for a failed run")
        };
        if folds.len() != self.folds.len() {
            return Err(refusal(format!("are for {} folds, not {}", folds.len(), self.folds.len())));
        }
        let (seeds, name) = (&folds[fold], self.folds[fold].escape_debug());
        if seeds.is_empty() {
            return Err(refusal(format!("of fold {name} are missing")));
        }
        for (seed, own) in seeds.iter().enumerate().filter(|(_, own)| !own.is_empty()) {
            if own.len() != rows * outputs {
                return Err(refusal(format!(
                    "of fold {name}, seed {seed} are {} values, not {rows} x {outputs}",
                    own.len()
                )));
            }
            if let Some(value) = own.iter().find(|value| !value.is_finite()) {
                return Err(refusal(format!("of fold {name}, seed {seed} hold {value}")));
            }
        }
        Ok(seeds)
    }
}
