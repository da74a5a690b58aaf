//! What a model returns.

use std::collections::HashMap;
use std::path::Path;

use crate::diagram::write_matrix;
use crate::task::{Metric, Truth, largest};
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

/// A model's class probabilities, or its values of the targets, for some diagrams.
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
    values: Matrix,
}

impl<'model> Predictions<'model> {
    pub(crate) fn new(names: &'model [String], regression: bool, values: Matrix) -> Self {
        let (classes, targets) = if regression { (&[][..], names) } else { (names, &[][..]) };
        Self { classes, targets, values }
    }

    pub(super) fn values_mut(&mut self) -> &mut Vec<f32> {
        self.values.values_mut()
    }

    /// The likeliest class of the diagram in `row`; the first of them on a tie. A regression has no
    /// classes, and gives the empty string.
    ///
    /// # Panics
    /// If there is no such row, as a slice does.
    pub fn class(&self, row: usize) -> &'model str {
        self.classes.get(largest(self.values.row(row))).map_or("", String::as_str)
    }

    /// The model's class names. Empty for a regression.
    pub fn classes(&self) -> &'model [String] {
        self.classes
    }

    /// The names of a regression's targets. Empty for classes.
    pub fn targets(&self) -> &'model [String] {
        self.targets
    }

    /// One column for each of [`Self::targets`], in their own units, or for each of [`Self::classes`].
    pub fn values(&self) -> &Matrix {
        &self.values
    }

    /// [`Self::values`], under the name that suits classes.
    pub fn probabilities(&self) -> &Matrix {
        &self.values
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

    fn truth(&self, diagrams: &Diagrams) -> Option<Truth> {
        if self.classes.is_empty() {
            return Truth::values_of(diagrams).ok()?.select(self.targets).ok().map(Truth::Values);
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
