//! The scores, which equal scikit-learn's wherever they are defined.

use serde::{Deserialize, Serialize};

use super::{Task, Truth, class_sizes, classification, mean, regression};
use crate::diagram::Variables;
use crate::names::by_name;

/// A score of predictions against the truth. It chooses the epoch, and heads the results.
///
/// Several labels or targets are each scored on the rows in which they were measured, and then averaged.
///
/// ```
/// use ppe::task::{Metric, Task, Truth};
///
/// let data = ppe::Diagrams::from_diagrams([[], [], []])?.with_labels([0, 1, 1])?;
/// let truth = Truth::of(&data, Task::Binary)?;
/// let probabilities = [0.6, 0.4, 0.6, 0.4, 0.1, 0.9];
/// assert_eq!(Metric::RocAuc.score(&truth, &[0, 1, 2], &probabilities), Some(0.75));
/// assert_eq!(Metric::RocAuc.score(&truth, &[1, 2], &probabilities[2..]), None);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// The share of diagrams whose likeliest class is theirs.
    #[default]
    Accuracy,
    /// The mean recall of the classes that occur.
    BalancedAccuracy,
    /// Of the second class if there are two; otherwise the mean over classes.
    F1,
    /// The area under the ROC curve; with more than two classes, the mean of each against the rest.
    RocAuc,
    /// The area under the curve of precision against recall, with the classes taken in the same way.
    AveragePrecision,
    /// The root of the mean squared error.
    Rmse,
    /// The mean absolute error.
    Mae,
    /// The coefficient of determination.
    R2,
}

impl Metric {
    /// Those that can score `task`.
    ///
    /// ```
    /// use ppe::task::{Metric, Task};
    ///
    /// assert!(Metric::all_for(Task::Regression).iter().all(|metric| metric.suits(Task::Regression)));
    /// assert!(Metric::Rmse.merit(0.1) > Metric::Rmse.merit(0.2));
    /// assert_eq!(format!("{} {}", Metric::RocAuc.title(), Metric::RocAuc.show(0.912)), "ROC-AUC 91.2%");
    /// ```
    pub fn all_for(task: Task) -> &'static [Self] {
        match task {
            Task::Regression => &[Self::Rmse, Self::Mae, Self::R2],
            _ => &[Self::Accuracy, Self::BalancedAccuracy, Self::F1, Self::RocAuc, Self::AveragePrecision],
        }
    }

    /// Whether it can score `task`.
    pub fn suits(self, task: Task) -> bool {
        Self::all_for(task).contains(&self)
    }

    /// A score turned so that higher is better, for choosing: errors are negated.
    pub fn merit(self, score: f64) -> f64 {
        if matches!(self, Self::Rmse | Self::Mae) { -score } else { score }
    }

    /// Scores `predictions`, which hold for each of `rows` one probability for each class or one
    /// value for each target. Absent if these rows do not define it, if it does not suit the
    /// truth, or if the sizes do not agree.
    #[doc(hidden)]
    pub fn score(self, truth: &Truth, rows: &[usize], predictions: &[f32]) -> Option<f64> {
        let outputs = truth.names().len();
        let known = rows.iter().all(|&row| row < truth.rows());
        if predictions.is_empty() || predictions.len() != rows.len() * outputs || !known {
            return None;
        }
        let Some(targets) = truth.targets() else {
            let classes: Vec<_> = rows.iter().map(|&row| truth.codes()[row] as usize).collect();
            return classification::score(self, &classes, predictions, outputs).filter(|own| own.is_finite());
        };
        // A fold may well lack a rare label's positives, or a sparse target's rows. The others still count.
        let may_lack = |&column: &usize| truth.task() == Task::Multilabel || has_gap(targets, rows, column);
        let scores = (0..outputs).map(|column| (column, self.of_target(truth, column, rows, predictions)));
        let scores = scores.filter(|(column, score)| score.is_some() || !may_lack(column)).map(|own| own.1);
        mean(scores.collect::<Option<Vec<_>>>()?)
    }

    /// As [`Self::score`] for one of the targets, on those of `rows` in which it was measured.
    pub(crate) fn of_target(
        self,
        truth: &Truth,
        column: usize,
        rows: &[usize],
        predictions: &[f32],
    ) -> Option<f64> {
        let targets = truth.targets()?;
        let pairs = rows.iter().zip(predictions.chunks(targets.names().len()));
        let pairs =
            pairs.map(|(&row, own)| (targets.row(row)[column], own[column])).filter(|own| !own.0.is_nan());
        let score = if truth.task() == Task::Multilabel {
            let (classes, both): (Vec<_>, Vec<_>) =
                pairs.map(|(label, p)| (label as usize, [1.0 - p, p])).unzip();
            classification::score(self, &classes, both.as_flattened(), 2)
        } else {
            regression::score(self, &Vec::from_iter(pairs.map(|(value, own)| (value, f64::from(own)))))
        };
        score.filter(|score| score.is_finite())
    }

    /// The scores that a closing line gives after this one, as in `; ROC-AUC 81.0%`. There are some
    /// only if the classes of `labels` are unequal, which flatters accuracy.
    #[doc(hidden)]
    pub fn companions(self, labels: &[u32], score: impl Fn(Self) -> Option<f64>) -> String {
        let shown = |metric: Self| Some(format!("{} {}", metric.title(), metric.show(score(metric)?)));
        let shown: Vec<_> = self.companions_for(labels).filter_map(shown).collect();
        if shown.is_empty() { String::new() } else { format!("; {}", shown.join(", ")) }
    }

    pub(crate) fn companions_for(self, labels: &[u32]) -> impl Iterator<Item = Self> + use<> {
        let sizes = class_sizes(labels);
        let is_unequal = sizes.iter().min().map(|least| 5 * least) < sizes.iter().max().map(|most| 4 * most);
        let is_wanted = is_unequal && self.suits(Task::Classes);
        [Self::RocAuc, Self::BalancedAccuracy].into_iter().filter(move |&other| is_wanted && other != self)
    }

    /// Its name in a sentence, such as `ROC-AUC`. [`Display`](std::fmt::Display) gives its name in files.
    pub fn title(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::BalancedAccuracy => "balanced accuracy",
            Self::F1 => "F1",
            Self::RocAuc => "ROC-AUC",
            Self::AveragePrecision => "average precision",
            Self::Rmse => "RMSE",
            Self::Mae => "MAE",
            Self::R2 => "R2",
        }
    }

    /// A score for people to read: a percentage, four digits of an error, or a dash for none.
    pub fn show(self, score: impl Into<Option<f64>>) -> String {
        let Some(score) = score.into() else {
            return "-".into();
        };
        match self {
            Self::R2 if score.abs() < 5e-4 => "0.000".into(),
            Self::R2 if score > -1e4 => format!("{score:.3}"),
            Self::Rmse | Self::Mae | Self::R2 if score == 0.0 => "0".into(),
            Self::Rmse | Self::Mae if (1e-3..1e6).contains(&score) => {
                format!("{score:.*}", (3.0 - score.log10().floor()).max(0.0) as usize)
            }
            Self::Rmse | Self::Mae | Self::R2 => format!("{score:.3e}"),
            _ => format!("{:.1}%", 100.0 * score),
        }
    }
}

fn has_gap(targets: &Variables, rows: &[usize], column: usize) -> bool {
    rows.iter().any(|&row| targets.row(row)[column].is_nan())
}

by_name!(Metric);
