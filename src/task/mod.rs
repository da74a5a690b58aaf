//! What a model predicts, and how its predictions are scored. See `docs/training.md`.

mod classification;
mod metric;
mod regression;
mod scaling;
mod truth;
mod weighting;
mod wild;

pub(crate) use classification::largest;
pub use metric::Metric;
pub(crate) use scaling::MAX_VALUE;
pub use scaling::{Scale, Scaling};
use serde::{Deserialize, Serialize};
pub use truth::Truth;
pub use weighting::ClassWeights;
pub(crate) use weighting::Weighting;

use crate::diagram::{Categories, Variables};
use crate::names::by_name;
use crate::{Diagrams, Error, Flag, Message, Result, flag, message};

/// Numeric labels with up to this many values may well be classes.
const FEW_VALUES: usize = 20;
/// More numbers than this, under a name that does not call them classes, may be amounts.
const MOST_UNNAMED_CLASSES: usize = 10;
/// Accuracy says little when one of two classes has under a tenth of the rows.
const RARE_ONE_IN: usize = 10;
/// But ROC-AUC says no more when that class has fewer rows than this.
const LEAST_RARE_ROWS: usize = 20;

/// What is predicted for each diagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Task {
    /// One of two or more classes.
    Classes,
    /// One of two classes, scored by how well the diagrams are ranked.
    Binary,
    /// One or more numbers.
    Regression,
    /// Several labels of 0 or 1, which are the data's targets. Each gets the probability of 1.
    Multilabel,
}

impl Task {
    /// The task that `data` calls for. Whole numbers that could be classes or amounts are an error.
    pub fn of(data: &Diagrams) -> Result<Self> {
        let are_labels = |own: &Variables| {
            (own.names().len() > 1 || own.values().iter().any(|value| value.is_nan()))
                && truth::first_amount(own).is_none()
        };
        let Some(labels) = data.labels() else {
            return Ok(match data.targets() {
                None => Self::Classes,
                Some(own) if are_labels(own) => Self::Multilabel,
                Some(_) => Self::Regression,
            });
        };
        let (sizes, rows) = (class_sizes(labels.codes()), data.len());
        if let Some(numbers) = numbers(labels) {
            let (distinct, whole) = (sizes.len(), numbers.iter().all(|number| number.fract() == 0.0));
            let are_many = distinct > FEW_VALUES || (distinct > 2 && 2 * distinct > rows);
            if !whole && (are_many || has_both_readings(data)) {
                return Ok(Self::Regression);
            }
            if (distinct > FEW_VALUES && 3 * distinct > rows) || has_both_readings(data) {
                return Err(Error::input(format!(
                    "the {rows} labels are {distinct} different whole numbers, which may be amounts or classes"
                ))
                .help(message!(
                    "say which, with {} or {}",
                    Self::Regression.flag(),
                    Self::Classes.flag()
                )));
            }
        }
        Ok(match sizes[..] {
            [a, b] if a.min(b) >= LEAST_RARE_ROWS && RARE_ONE_IN * a.min(b) < rows => Self::Binary,
            _ => Self::Classes,
        })
    }

    /// Whether it predicts one of the data's labels, and not its targets.
    pub(crate) fn has_classes(self) -> bool {
        matches!(self, Self::Classes | Self::Binary)
    }

    /// Turns one diagram's scores into its prediction: by a softmax, by a sigmoid, or not at all.
    pub(crate) fn predict(self, scores: &mut [f32]) {
        if self.has_classes() {
            let top = scores[largest(scores)];
            scores.iter_mut().for_each(|score| *score = (*score - top).exp());
            let sum: f32 = scores.iter().sum();
            scores.iter_mut().for_each(|score| *score /= sum);
        } else if self == Self::Multilabel {
            scores.iter_mut().for_each(|score| *score = sigmoid(f64::from(*score)) as f32);
        }
    }

    /// The option that asks for it.
    pub(crate) fn flag(self) -> Flag {
        flag("task").with(self)
    }

    /// Fills in whichever of the task and its metric is not given, and checks that they agree.
    pub(crate) fn settle(
        data: &Diagrams,
        task: Option<Self>,
        metric: Option<Metric>,
    ) -> Result<(Self, Metric)> {
        let two_classes = data.labels().is_some_and(|labels| labels.names().len() == 2);
        let task = match (task, metric) {
            (Some(task), _) => task,
            (None, None) => Self::of(data)?,
            (None, Some(metric)) if metric.suits(Self::Regression) => Self::Regression,
            (None, Some(Metric::RocAuc | Metric::AveragePrecision)) if two_classes => Self::Binary,
            (None, Some(_)) => match Self::of(data) {
                Ok(task @ (Self::Regression | Self::Multilabel)) => task,
                _ => Self::Classes,
            },
        };
        let usual = match task {
            Self::Classes => Metric::Accuracy,
            Self::Binary | Self::Multilabel => Metric::RocAuc,
            // The errors of targets in different units cannot be averaged.
            Self::Regression if data.targets().is_some_and(|targets| targets.names().len() > 1) => Metric::R2,
            Self::Regression => Metric::Rmse,
        };
        Ok((task, metric.unwrap_or(usual)))
    }

    /// What may surprise someone who left the choice of this task to `data`.
    pub(crate) fn doubt(self, data: &Diagrams) -> Option<Message> {
        // Only a metric can have settled these.
        let labels = data.labels().filter(|_| !has_both_readings(data))?;
        let (sizes, rows) = (class_sizes(labels.codes()), data.len());
        let distinct = sizes.len();
        Some(match (self, data.targets()) {
            (Self::Multilabel, _) => return None,
            (Self::Regression, Some(_)) => "the data's `targets` are predicted, and not its labels".into(),
            (_, Some(_)) => {
                message!(
                    "the data's labels are predicted; {} predicts its `targets`",
                    Self::Regression.flag()
                )
            }
            (Self::Regression, None) => message!(
                "the labels are {distinct} different numbers, so this is a regression; {} takes each as a class",
                Self::Classes.flag()
            ),
            (Self::Binary, None) => {
                let rare = sizes.iter().min()?;
                message!(
                    "one class has only {rare} of {rows} diagrams, so the score is ROC-AUC; {} chooses another",
                    flag("metric")
                )
            }
            (Self::Classes, None) => {
                let uneven = sizes.iter().min() < sizes.iter().max();
                if distinct <= 2 || (2 * distinct <= rows && !(distinct > FEW_VALUES && uneven)) {
                    return None;
                }
                if numbers(labels).is_none() {
                    let doubt =
                        format!("{rows} diagrams have {distinct} classes; check that the labels are not ids");
                    return (2 * distinct > rows).then(|| doubt.into());
                }
                message!(
                    "{rows} diagrams have {distinct} classes; each distinct label is taken as a class unless you pass {}",
                    Self::Regression.flag()
                )
            }
        })
    }
}

impl Diagrams {
    /// For labels whose source does not say that they are classes, such as a column called `y`. If
    /// they could be amounts, they become the targets too, and [`Task::of`] then asks which is meant.
    #[doc(hidden)]
    pub fn with_labels_that_may_be_amounts(self) -> Result<Self> {
        let is_open = self.targets().is_none()
            && self.labels().is_some_and(|labels| labels.names().len() > MOST_UNNAMED_CLASSES)
            && !matches!(Task::of(&self), Ok(Task::Regression));
        match is_open.then(|| Truth::values_of(&self)) {
            Some(Ok(amounts)) => self.with_targets(amounts),
            _ => Ok(self),
        }
    }
}

/// Whether the labels are many, and the same numbers as the only target.
fn has_both_readings(data: &Diagrams) -> bool {
    data.labels().is_some_and(|labels| labels.names().len() > MOST_UNNAMED_CLASSES)
        && data.targets_repeat_labels()
}

/// Of the classes that occur among `codes`.
fn class_sizes(codes: &[u32]) -> Vec<usize> {
    let mut sizes = vec![0; codes.iter().max().map_or(0, |&last| last as usize + 1)];
    codes.iter().for_each(|&code| sizes[code as usize] += 1);
    sizes.retain(|&size| size > 0);
    sizes
}

/// The distinct labels that are numbers, if all are but for marks of a missing value.
fn numbers(labels: &Categories) -> Option<Vec<f64>> {
    let missing = |name: &str| ["", "na", "n/a", "nan", "null"].contains(&name.to_lowercase().as_str());
    labels
        .names()
        .iter()
        .map(|name| name.trim())
        .filter(|name| !missing(name))
        .map(|name| name.parse().ok())
        .collect()
}

by_name!(Task);

pub(crate) fn sigmoid(logit: f64) -> f64 {
    (1.0 + (-logit).exp()).recip()
}

/// The cross-entropy of the log odds of 1, against an `answer` of 0 or 1.
pub(crate) fn logistic_loss(logit: f64, answer: f64) -> f64 {
    logit.max(0.0) + (-logit.abs()).exp().ln_1p() - answer * logit
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
