//! What a model returns.

use std::collections::HashMap;
use std::path::Path;

use crate::diagram::write_matrix;
use crate::task::{Metric, Task, Truth, largest};
use crate::{Diagrams, Result};

/// One row of f32 values for each diagram.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    values: Vec<f32>,
    columns: usize,
}

impl Matrix {
    pub(crate) fn new(values: Vec<f32>, columns: usize) -> Self {
        Self { values, columns }
    }

    pub(super) fn values_mut(&mut self) -> &mut Vec<f32> {
        &mut self.values
    }

    /// The mean of matrices of one shape, summed as a model sums its members; absent if there are none.
    pub(crate) fn mean<'a>(parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let parts: Vec<_> = parts.collect();
        let mut values = vec![0.0; parts.first()?.values.len()];
        for part in &parts {
            values.iter_mut().zip(&part.values).for_each(|(mean, own)| *mean += own / parts.len() as f32);
        }
        Some(Self::new(values, parts[0].columns))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    /// The length of a row.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// One row.
    ///
    /// # Panics
    /// If `row` is not below [`rows`](Self::rows), as a slice does.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    /// The rows in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks_exact(self.columns)
    }

    /// All values, row after row.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// All values, row after row, without a copy.
    pub fn into_values(self) -> Vec<f32> {
        self.values
    }

    /// Writes a float32 .npy file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_matrix(path, &self.values, self.columns)
    }
}

/// A model's probabilities of the classes or of the labels, or its values of the targets, for some diagrams.
///
/// ```
/// use ppe::task::Metric;
/// use ppe::{Device, Diagrams, Model};
///
/// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
/// let diagrams = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
/// let predictions = model.predict(&diagrams)?;
/// for (class, probability) in predictions.classes().iter().zip(predictions.probabilities().row(0)) {
///     println!("{class}: {probability:.2}");
/// }
/// assert!(predictions.targets().is_empty() && predictions.values().rows() == 1);
///
/// let labelled = diagrams.with_labels([predictions.class(0)])?;
/// assert_eq!(predictions.accuracy(&labelled), Some(1.0));
/// assert_eq!(predictions.score(Metric::RocAuc, &labelled), None);
/// predictions.write_csv(&labelled, &mut std::io::stdout())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Predictions<'model> {
    classes: &'model [String],
    targets: &'model [String],
    pub(super) task: Task,
    values: Matrix,
    /// Empty if the model gives none.
    pub(super) novelty: Vec<f32>,
}

impl<'model> Predictions<'model> {
    pub(crate) fn new(names: &'model [String], task: Task, values: Matrix) -> Self {
        let (classes, targets) = if task.has_classes() { (names, &[][..]) } else { (&[][..], names) };
        Self { classes, targets, task, values, novelty: Vec::new() }
    }

    /// Its values and its novelties.
    pub(super) fn results(&mut self) -> [&mut Vec<f32>; 2] {
        [self.values.values_mut(), &mut self.novelty]
    }

    /// The likeliest class of the diagram in `row`; the first of them on a tie. A model of targets has no
    /// classes, and gives the empty string.
    ///
    /// # Panics
    /// If there is no such row, as a slice does.
    pub fn class(&self, row: usize) -> &'model str {
        self.classes.get(largest(self.values.row(row))).map_or("", String::as_str)
    }

    /// The model's class names. Empty if it has targets.
    pub fn classes(&self) -> &'model [String] {
        self.classes
    }

    /// The names of a regression's targets, or of several labels. Empty for classes.
    pub fn targets(&self) -> &'model [String] {
        self.targets
    }

    /// One column for each of [`Self::classes`] or [`Self::targets`]: a probability, or a value in its own units.
    pub fn values(&self) -> &Matrix {
        &self.values
    }

    /// [`Self::values`], under the name that suits classes.
    pub fn probabilities(&self) -> &Matrix {
        &self.values
    }

    /// For each diagram, how unlike the training data it is. Above 1, it is unlike all of it. Only a
    /// calibrated model has this. [`Conformal`](super::Conformal) has an example.
    pub fn novelty(&self) -> Option<&[f32]> {
        (!self.novelty.is_empty()).then_some(&self.novelty)
    }

    /// Says so if any [novelty](Self::novelty) is above 1. `diagrams` are those that were predicted.
    pub fn warning(&self, diagrams: &Diagrams) -> Option<String> {
        let count = self.novelty.iter().filter(|&&own| own > 1.0).count();
        (count > 0).then(|| {
            let (all, worst) = (self.novelty.len(), largest(&self.novelty));
            format!(
                "{count} of {all} diagrams are unlike all of the training data, so their predictions cannot be trusted, \
                however sure they look; diagram {} has a novelty of {:.2}, where the limit is 1",
                diagrams.id(worst),
                self.novelty[worst]
            )
        })
    }

    /// The share of `diagrams` whose label is the predicted class: see [`Self::score`].
    pub fn accuracy(&self, diagrams: &Diagrams) -> Option<f64> {
        self.score(Metric::Accuracy, diagrams)
    }

    /// The score against the labels or targets of `diagrams`, which are matched by name. `None`
    /// unless there is an answer for each prediction, and they define the metric.
    pub fn score(&self, metric: Metric, diagrams: &Diagrams) -> Option<f64> {
        metric.score(&self.truth(diagrams)?, &(0..diagrams.len()).collect::<Vec<_>>(), self.values.values())
    }

    pub(super) fn truth(&self, diagrams: &Diagrams) -> Option<Truth> {
        if self.classes.is_empty() {
            return Truth::of_targets(
                Truth::values_of(diagrams).ok()?.select(self.targets).ok()?,
                self.task,
                diagrams,
            )
            .ok();
        }
        // A class that the model does not know gets a code after those that it does.
        let mut codes: HashMap<_, _> = self.classes.iter().map(String::as_str).zip(0..).collect();
        let code = |label| {
            let next = codes.len() as u32;
            *codes.entry(label).or_insert(next)
        };
        Some(Truth::Classes {
            codes: diagrams.labels()?.iter().map(code).collect(),
            names: self.classes.into(),
        })
    }
}
