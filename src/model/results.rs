//! What a model returns.

use std::path::Path;

use crate::diagram::write_matrix;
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

/// A model's class probabilities for some diagrams.
#[derive(Clone, Debug, PartialEq)]
pub struct Predictions<'model> {
    classes: &'model [String],
    probabilities: Matrix,
}

impl<'model> Predictions<'model> {
    pub(super) fn new(classes: &'model [String], probabilities: Matrix) -> Self {
        Self { classes, probabilities }
    }

    /// The likeliest class of the diagram in `row`; the first of them on a tie.
    ///
    /// # Panics
    /// If there is no such row, as a slice does.
    pub fn class(&self, row: usize) -> &'model str {
        &self.classes[largest(self.probabilities.row(row))]
    }

    /// The model's class names.
    pub fn classes(&self) -> &'model [String] {
        self.classes
    }

    /// One column for each of [`Self::classes`].
    pub fn probabilities(&self) -> &Matrix {
        &self.probabilities
    }

    /// The share of `diagrams` whose label is the predicted class. `None` unless there is a label
    /// for each prediction, and at least one.
    pub fn accuracy(&self, diagrams: &Diagrams) -> Option<f64> {
        let rows = self.probabilities.rows();
        let labels = diagrams.labels().filter(|_| rows > 0 && diagrams.len() == rows)?;
        let correct = labels.iter().enumerate().filter(|&(row, label)| self.class(row) == label).count();
        Some(correct as f64 / rows as f64)
    }
}

/// The place of the first largest value.
pub(crate) fn largest(values: &[f32]) -> usize {
    (1..values.len()).fold(0, |best, place| if values[place] > values[best] { place } else { best })
}

pub(crate) fn softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let top = logits[largest(logits)];
    let sum: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
    logits.iter().map(move |logit| (logit - top).exp() / sum)
}
