//! Conformal prediction: intervals and sets, from the errors of held-out predictions.

use serde::{Deserialize, Serialize};

use super::{Matrix, Model, Predictions};
use crate::task::{Task, Truth, largest};
use crate::{Diagrams, Error, Result, flag, message};

/// A model keeps about this many errors in all, and in each list a number between the next two.
const KEPT_ERRORS: usize = 1 << 14;
const KEPT_IN_A_LIST: [usize; 2] = [100, 1000];

/// A list for each target. For classes, one in all or one for each; and two for each label, for 0 and for 1.
///
/// An error is the distance from the true value, or 1 less the probability of the true answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct HeldOutErrors(Vec<Errors>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Errors {
    rows: u32,
    /// At evenly spaced ranks, which are rounded up. The last is the greatest.
    quantiles: Vec<f32>,
}

/// Turns a model's predictions into intervals, or into sets of classes, that hold the right answer for at least
/// about a chosen share of new diagrams. Those must be drawn as the training diagrams were.
///
/// ```
/// use ppe::{Config, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..40).map(|row| [(0, 0.0, f64::from(1 + row))]))?
///     .with_labels((0..40).map(|row| row / 20))?;
/// let model = Trainer::new(Device::cpu()).fit(&data, &"method = 'ridge'".parse::<Config>()?)?.model;
/// let (conformal, predictions) = (model.conformal(0.9)?, model.predict(&data)?);
/// assert_eq!(conformal.set(predictions.values().row(0)), [true, false]);
/// assert!(conformal.intervals(predictions.values().row(0)).is_empty());
/// assert!(conformal.coverage(&predictions, &data) > Some(0.9));
/// conformal.write_csv(&predictions, &data, &mut std::io::sink())?;
///
/// assert!(predictions.novelty().is_some_and(|each| each[0] < 1.0));
/// assert_eq!(predictions.warning(&data), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Conformal {
    task: Task,
    /// For each list, the greatest error that is allowed.
    limits: Vec<f32>,
    warnings: Vec<String>,
}

impl Errors {
    fn new(mut errors: Vec<f32>, most: usize) -> Self {
        errors.sort_unstable_by(f32::total_cmp);
        let (rows, kept) = (errors.len(), errors.len().min(most));
        let quantiles = (1..=kept).map(|place| errors[(place * rows).div_ceil(kept) - 1]).collect();
        Self { rows: rows as u32, quantiles }
    }

    /// A new error is as likely to take any rank among these, so it is within this with a chance of `level`.
    fn limit(&self, level: f64) -> Option<f32> {
        // The product may round up past a whole number.
        let rank = ((f64::from(self.rows) + 1.0) * level - 1e-9).ceil().max(1.0) as usize;
        let place = (rank * self.quantiles.len()).div_ceil(self.rows.max(1) as usize);
        self.quantiles.get(place.checked_sub(1)?).copied()
    }
}

impl HeldOutErrors {
    /// `predictions` are of `rows`. With `by_class`, each class is covered by itself, as a rare one needs.
    /// No errors are kept of the targets that are `unjudged`.
    pub fn new(
        truth: &Truth,
        rows: &[usize],
        predictions: &Matrix,
        by_class: bool,
        unjudged: &[usize],
    ) -> Self {
        let count = if truth.task().has_classes() && !by_class {
            1
        } else {
            answer_count(truth.task(), truth.names().len())
        };
        let mut lists = vec![Vec::new(); count];
        for (&row, own) in rows.iter().zip(predictions.iter()) {
            for_each_error(truth, row, own, |place, error| lists[place % count].push(error));
        }
        let each = answer_count(truth.task(), 1);
        unjudged.iter().for_each(|&target| lists[each * target..][..each].fill(Vec::new()));
        let most = (KEPT_ERRORS / count).clamp(KEPT_IN_A_LIST[0], KEPT_IN_A_LIST[1]);
        Self(lists.into_iter().map(|own| Errors::new(own, most)).collect())
    }

    pub(super) fn suits(&self, task: Task, outputs: usize) -> bool {
        self.0.len() == answer_count(task, outputs) || (task.has_classes() && self.0.len() == 1)
    }

    pub fn at(&self, task: Task, level: f64) -> Result<Conformal> {
        // A class that is too rare for the level is in every set, and such a target has no finite interval.
        let limits = Vec::from_iter(self.0.iter().map(|own| own.limit(level).unwrap_or(f32::INFINITY)));
        if (task != Task::Regression && limits.len() > 1) || limits.iter().any(|own| own.is_finite()) {
            return Ok(Conformal { task, limits, warnings: Vec::new() });
        }
        let rows = f64::from(self.0.iter().map(|own| own.rows).max().unwrap_or(0));
        let most = (1e4 * rows / (rows + 1.0)).floor() / 1e4;
        Err(Error::input(format!("the model's {rows} held-out answers are too few for a level of {level}"))
            .help(match rows > 0.0 {
                true => format!("use a level of at most {most}, or train on more diagrams"),
                false => {
                    "train on answers of several groups, and on some that no starting model has learnt from"
                        .into()
                }
            }))
    }
}

/// The places of a set, or the intervals.
fn answer_count(task: Task, outputs: usize) -> usize {
    if task == Task::Multilabel { 2 * outputs } else { outputs }
}

/// Visits each measured answer of the diagram in `row`, with its place in a set or among the intervals.
fn for_each_error(truth: &Truth, row: usize, prediction: &[f32], mut visit: impl FnMut(usize, f32)) {
    let Some(targets) = truth.targets() else {
        let class = truth.codes()[row] as usize;
        return visit(class, 1.0 - prediction.get(class).unwrap_or(&0.0));
    };
    for (column, (&value, &own)) in targets.row(row).iter().zip(prediction).enumerate() {
        match truth.task() {
            _ if value.is_nan() => {}
            Task::Multilabel => visit(2 * column + value as usize, 1.0 - [1.0 - own, own][value as usize]),
            _ => visit(column, (value - f64::from(own)).abs() as f32),
        }
    }
}

impl Model {
    /// What makes intervals or sets at this `level`, such as 0.9. The model must be calibrated.
    pub fn conformal(&self, level: f64) -> Result<Conformal> {
        if !(level > 0.0 && level < 1.0) {
            return Err(Error::input(format!("the level is {level}"))
                .help("give a share between 0 and 1, such as 0.9 to hold nine answers in ten"));
        }
        let errors = self.description.errors.as_ref().ok_or_else(|| {
            Error::input("the model has no held-out errors to make intervals or sets from").help(message!(
                "train it again with {} on, and with several groups to a class if there are groups",
                flag("calibrate")
            ))
        })?;
        let mut conformal = errors.at(self.task(), level)?;
        for (name, limits) in self.targets().iter().zip(conformal.limits.chunks(answer_count(self.task(), 1)))
        {
            conformal.warnings.extend(limits.iter().all(|own| own.is_infinite()).then(|| {
                format!("{name:?} has too few held-out answers for a level of {level}, so no value of it is ruled out")
            }));
        }
        Ok(conformal)
    }
}

impl Conformal {
    /// Names each target or label that has too few held-out answers for the level. Its intervals are
    /// infinite, or its sets are full.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// For one row of a regression's [values](Predictions::values), each target's lower and upper end.
    /// Empty for other tasks.
    pub fn intervals(&self, prediction: &[f32]) -> Vec<[f32; 2]> {
        let targets = prediction.iter().zip(&self.limits).filter(|_| self.task == Task::Regression);
        let ends = |(value, &limit): (&f32, &f32)| match limit.is_finite() {
            true => [value - limit, value + limit],
            false => [-limit, limit],
        };
        targets.map(ends).collect()
    }

    /// For one row of [probabilities](Predictions::probabilities), whether each class is in the set. With
    /// several labels, whether 0 is and whether 1 is, label after label. Empty for a regression.
    ///
    /// A set that would be empty has the likeliest answer.
    pub fn set(&self, prediction: &[f32]) -> Vec<bool> {
        let (chances, size) = match self.task {
            Task::Regression => return Vec::new(),
            Task::Multilabel => (prediction.iter().flat_map(|&own| [1.0 - own, own]).collect(), 2),
            _ => (prediction.to_vec(), prediction.len().max(1)),
        };
        let mut set = Vec::from_iter(
            chances.iter().zip(self.limits.iter().cycle()).map(|(own, &limit)| 1.0 - own <= limit),
        );
        for (set, chances) in set.chunks_mut(size).zip(chances.chunks(size)) {
            set[largest(chances)] |= !set.contains(&true);
        }
        set
    }

    /// The share of the measured answers of `diagrams` that lie in their interval or set. `None` if they have none.
    /// Infinite intervals do not count.
    pub fn coverage(&self, predictions: &Predictions, diagrams: &Diagrams) -> Option<f64> {
        let truth = predictions.truth(diagrams).filter(|own| own.rows() == predictions.values().rows())?;
        let [covered, all] = self.tally(&truth, 0..truth.rows(), predictions.values());
        (all > 0).then(|| covered as f64 / all as f64)
    }

    /// How many answers of `rows` are covered, and how many there are.
    pub(crate) fn tally(
        &self,
        truth: &Truth,
        rows: impl Iterator<Item = usize>,
        predictions: &Matrix,
    ) -> [usize; 2] {
        let [mut covered, mut all] = [0; 2];
        for (row, own) in rows.zip(predictions.iter()) {
            let set = self.set(own);
            for_each_error(truth, row, own, |place, error| {
                let limit = self.limits.get(place).filter(|_| self.task == Task::Regression);
                if limit.is_none_or(|own| own.is_finite()) {
                    covered +=
                        usize::from(limit.is_some_and(|&own| error <= own) || set.get(place) == Some(&true));
                    all += 1;
                }
            });
        }
        [covered, all]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_error_of_the_conformal_rank_or_the_next_that_was_kept() {
        let errors = |rows: u16, most| Errors::new((1..=rows).rev().map(f32::from).collect(), most);
        assert_eq!(
            [1e-12, 0.5, 0.9, 0.95, 0.951].map(|level| errors(19, 100).limit(level)),
            [Some(1.0), Some(10.0), Some(18.0), Some(19.0), None]
        );
        assert_eq!(
            [0.5, 0.9, 0.9995].map(|level| errors(999, 100).limit(level)),
            [Some(510.0), Some(910.0), None]
        );
        assert_eq!(errors(0, 100).limit(0.1), None);
    }
}
