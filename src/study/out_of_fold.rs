//! Each diagram's prediction by the models of the fold that tested it.

use std::io::{self, Write};

use crate::Diagrams;
use crate::model::{Matrix, Predictions, write_names};
use crate::spreadsheet::{cell, number};
use crate::task::{Task, Truth};

/// One prediction for each diagram that was tested, averaged over its fold's seeds. With several
/// seeds that is an ensemble, which may score a little higher than the mean of the seeds' scores.
#[derive(Clone, Debug, PartialEq)]
pub struct OutOfFold {
    truth: Truth,
    fold_names: Vec<String>,
    rows: Vec<usize>,
    folds: Vec<usize>,
    values: Matrix,
}

impl OutOfFold {
    /// `folds` gives each fold's test rows, and their predictions unless every run diverged.
    pub(super) fn new<'a>(
        truth: Truth,
        fold_names: Vec<String>,
        folds: impl Iterator<Item = (&'a [usize], Option<Matrix>)>,
    ) -> Self {
        let (folds, mut tested): (Vec<_>, Vec<_>) = (folds.collect(), Vec::new());
        for (fold, (rows, values)) in folds.iter().enumerate() {
            let values = values.iter().flat_map(Matrix::iter);
            tested.extend(rows.iter().zip(values).map(|(&row, own)| (row, fold, own)));
        }
        tested.sort_unstable_by_key(|&(row, ..)| row);
        let values =
            Matrix::new(tested.iter().flat_map(|&(.., own)| own).copied().collect(), truth.names().len());
        let (rows, folds) = tested.iter().map(|&(row, fold, _)| (row, fold)).unzip();
        Self { truth, fold_names, rows, folds, values }
    }

    /// The data's rows that have a prediction, in ascending order.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// For each of [`Self::rows`], the place of the fold that tested it.
    pub fn folds(&self) -> &[usize] {
        &self.folds
    }

    /// For each of [`Self::rows`], the probability of each class or label, or the value of each target.
    pub fn values(&self) -> &Matrix {
        &self.values
    }

    /// The right answers of all the data's rows, with the names of the classes or targets.
    #[doc(hidden)]
    pub fn truth(&self) -> &Truth {
        &self.truth
    }

    /// Writes the table of [`Predictions::write_csv`], with each diagram's fold and right answer
    /// after its id in `data`.
    pub fn write_csv(&self, data: &Diagrams, out: &mut dyn Write) -> io::Result<()> {
        let (names, task) = (self.truth.names(), self.truth.task());
        let predictions = Predictions::new(names, task, self.values.clone());
        write!(out, "id,fold")?;
        match task {
            Task::Multilabel => write_names(&["label"], names, out)?,
            Task::Regression if names.len() > 1 => write_names(&["target"], names, out)?,
            Task::Regression => write!(out, ",target")?,
            _ => write!(out, ",label")?,
        }
        predictions.write_header(out)?;
        writeln!(out)?;
        for (place, (&row, &fold)) in self.rows.iter().zip(&self.folds).enumerate() {
            write!(out, "{},{}", cell(&data.id(row)), cell(&self.fold_names[fold]))?;
            match &self.truth {
                Truth::Classes { codes, .. } => write!(out, ",{}", cell(&names[codes[row] as usize]))?,
                Truth::Values(targets) | Truth::Labels(targets) => {
                    targets.row(row).iter().try_for_each(|&value| write!(out, ",{}", number(value)))?
                }
            }
            predictions.write_row(place, out)?;
            writeln!(out)?;
        }
        Ok(())
    }
}
