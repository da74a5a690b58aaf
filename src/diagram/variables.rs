//! Numbers that are known of each diagram: targets or covariates.

use std::collections::HashSet;
use std::fmt::Display;

use crate::{Error, Result};

/// Predictions are f32, and a square of this still fits an f64.
pub(super) const MAX_MAGNITUDE: f64 = 1e30;
const MAX_VARIABLES: usize = 4096;

/// Named columns of finite numbers, with one row for each diagram. NaN is a gap: a target that was not measured.
///
/// ```
/// use ppe::diagram::Variables;
///
/// let covariates = Variables::new(["age", "dose"], vec![61.0, 0.5, 48.0, 1.5])?;
/// assert_eq!((covariates.rows(), covariates.row(1)), (2, &[48.0, 1.5][..]));
/// assert_eq!(covariates.select(&covariates.names()[1..])?.values(), [0.5, 1.5]);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Variables {
    names: Vec<String>,
    values: Vec<f64>,
}

impl PartialEq for Variables {
    fn eq(&self, other: &Self) -> bool {
        let known = |value: &f64| Some(*value).filter(|own| !own.is_nan());
        self.names == other.names && self.values.iter().map(known).eq(other.values.iter().map(known))
    }
}

impl Variables {
    /// `values` holds row after row, with one value for each name.
    pub fn new(names: impl IntoIterator<Item = impl Display>, mut values: Vec<f64>) -> Result<Self> {
        let names: Vec<_> = names.into_iter().take(MAX_VARIABLES + 1).map(|name| name.to_string()).collect();
        let (count, mut seen) = (names.len(), HashSet::new());
        if !(1..=MAX_VARIABLES).contains(&count) {
            let amount = if count == 0 { "no" } else { "too many" };
            return Err(Error::input(format!("there are {amount} columns"))
                .help(format!("give from 1 to {MAX_VARIABLES}")));
        }
        if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
            return Err(
                Error::input(format!("two columns are named {name:?}")).help("give each its own name")
            );
        }
        if !values.len().is_multiple_of(count) {
            return Err(Error::input(format!("{} values do not make rows of {count}", values.len()))
                .help("give one value for each diagram and name"));
        }
        // All gaps get the same bits, so that files and fingerprints do not depend on their source.
        values.iter_mut().filter(|value| value.is_nan()).for_each(|gap| *gap = f64::NAN);
        check_values(&names, 0, &values, true).map(|()| Self { names, values })
    }

    /// The names of the columns.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values.len() / self.names.len()
    }

    /// One diagram's values.
    ///
    /// # Panics
    /// If `row` is not below [`rows`](Self::rows), as a slice does.
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.names.len()..][..self.names.len()]
    }

    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.names.len()..][..self.names.len()]
    }

    /// All values, row after row.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// Those of `rows` in which `column` is not a gap, with their values.
    pub(crate) fn measured(
        &self,
        column: usize,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> impl Iterator<Item = (usize, f64)> + Clone {
        rows.map(move |row| (row, self.row(row)[column])).filter(|(_, value)| !value.is_nan())
    }

    /// Refuses a gap, as covariates may have none.
    pub(crate) fn check_complete(&self) -> Result<()> {
        check_values(&self.names, 0, &self.values, false)
    }

    /// The columns of these names, in that order.
    pub fn select(&self, names: &[String]) -> Result<Self> {
        let places = names.iter().map(|name| self.place_of(name)).collect::<Result<Vec<_>>>()?;
        let rows = self.values.chunks_exact(self.names.len());
        Self::new(names, rows.flat_map(|row| places.iter().map(|&place| row[place])).collect())
    }

    pub(crate) fn place_of(&self, name: &str) -> Result<usize> {
        self.names.iter().position(|own| own == name).ok_or_else(|| {
            let known = &self.names[..self.names.len().min(12)];
            Error::input(format!("there is no column {name:?} among {known:?}"))
        })
    }

    /// Whether `values` could be the next row.
    pub(super) fn check_row(&self, values: &[f64]) -> Result<()> {
        if values.len() != self.names.len() {
            return Err(Error::input(format!(
                "{} values do not make a row of {}",
                values.len(),
                self.names.len()
            ))
            .help("give one value for each name"));
        }
        check_values(&self.names, self.rows(), values, false)
    }

    pub(super) fn push(&mut self, row: &[f64]) {
        self.values.extend_from_slice(row);
    }

    pub(super) fn clear(&mut self) {
        self.values.clear();
    }

    /// Its names and its values, in a form that can be hashed.
    pub(super) fn bits(&self) -> (&[String], &[u64]) {
        (&self.names, bytemuck::cast_slice(&self.values))
    }

    pub(super) fn subset(&self, rows: &[usize]) -> Self {
        let values = rows.iter().flat_map(|&row| self.row(row)).copied().collect();
        Self { names: self.names.clone(), values }
    }
}

fn check_values(names: &[String], first_row: usize, values: &[f64], allows_gaps: bool) -> Result<()> {
    let is_refused = |value: &f64| (value.is_nan() && !allows_gaps) || value.abs() > MAX_MAGNITUDE;
    let Some(place) = values.iter().position(is_refused) else { return Ok(()) };
    let (row, name, value) = (first_row + place / names.len(), &names[place % names.len()], values[place]);
    Err(Error::input(format!("diagram {row} (counting from 0): {name:?} is {value:e}"))
        .help(format!("give a number within ±{MAX_MAGNITUDE:e}, or leave the diagram out")))
}
