//! The answers that a head is fitted to, with their gaps, weights and groups.
//!
//! Outputs that were measured on the same rows share one solution. A row's weight multiplies its
//! squared error, which is a plain fit after scaling the row by the weight's root.

use std::collections::BTreeMap;

use faer::Mat;

use super::pair;
use super::solve::{self, Solution};
use crate::model::Matrix;

/// A row that weighs less than this share of the mean counts as a gap.
const LEAST_WEIGHT: f32 = 1e-12;

pub(super) struct Answers {
    rows: usize,
    outputs: usize,
    patterns: Vec<Pattern>,
}

/// Some outputs, and the rows on which they were measured.
struct Pattern {
    outputs: Vec<usize>,
    /// In ascending order.
    rows: Vec<usize>,
    /// The root of each row's weight.
    roots: Vec<f32>,
    /// `[rows, outputs]`, times those.
    y: Mat<f32>,
    /// The places of each group's rows.
    groups: Vec<Vec<usize>>,
}

impl Pattern {
    fn groups(&self) -> Vec<&[usize]> {
        self.groups.iter().map(Vec::as_slice).collect()
    }
}

impl Answers {
    /// Those of the first rows, as many as `groups` has. A gap is NaN.
    pub fn new(answers: &Matrix, weights: Option<&[f32]>, groups: &[usize]) -> Self {
        let count = groups.len();
        let mean =
            weights.map_or(1.0, |all| all.iter().map(|&own| f64::from(own)).sum::<f64>() / all.len() as f64);
        let weight = |row: usize| weights.map_or(1.0, |all| (f64::from(all[row]) / mean) as f32);
        let mut measured = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for output in 0..answers.columns() {
            let counts = |&row: &usize| !answers.row(row)[output].is_nan() && weight(row) > LEAST_WEIGHT;
            measured.entry((0..count).filter(counts).collect()).or_default().push(output);
        }
        let pattern = |(rows, outputs): (Vec<usize>, Vec<usize>)| {
            let roots = Vec::from_iter(rows.iter().map(|&row| weight(row).sqrt()));
            let y = |place: usize, own: usize| roots[place] * answers.row(rows[place])[outputs[own]];
            let y = Mat::from_fn(rows.len(), outputs.len(), y);
            let mut members = BTreeMap::<usize, Vec<usize>>::new();
            rows.iter()
                .enumerate()
                .for_each(|(place, &row)| members.entry(groups[row]).or_default().push(place));
            Pattern { outputs, rows, roots, y, groups: members.into_values().collect() }
        };
        let patterns = measured.into_iter().filter(|(rows, _)| !rows.is_empty()).map(pattern).collect();
        Self { rows: count, outputs: answers.columns(), patterns }
    }

    /// Every row is a landmark. `kernel` is a triangle of their kernel.
    pub fn exact(&self, kernel: &[f32], penalty: f32) -> Option<Solution> {
        self.solve(self.rows, |pattern @ Pattern { rows, roots, y, .. }, groups| {
            let Solution { weights: scaled, held_out } =
                solve::exact(self.kernel_of(pattern, kernel), penalty, y.as_ref(), groups)?;
            let mut weights = Mat::zeros(self.rows, y.ncols());
            (0..rows.len())
                .for_each(|at| weights.row_mut(rows[at]).copy_from(scaled.row(at) * faer::Scale(roots[at])));
            Some(Solution { weights, held_out })
        })
    }

    /// How the held-out error of [`Self::exact`] changes with the penalty, and with the logarithm of each value
    /// in `kernel`. The error counts as a negative log likelihood would, with one observation for each group.
    pub fn slopes(&self, kernel: &[f32], penalty: f32) -> Option<(f32, Vec<f32>)> {
        let (mut error, mut of_penalty, mut of_pairs) = (0.0, 0.0, vec![0.0; kernel.len()]);
        for pattern @ Pattern { rows, roots, y, .. } in &self.patterns {
            let (own, slopes) =
                solve::slopes(self.kernel_of(pattern, kernel), penalty, y.as_ref(), &pattern.groups())?;
            error += own;
            for (place, (&row, root)) in rows.iter().zip(roots).enumerate() {
                let (slopes, out) = (slopes.col_as_slice(place), &mut of_pairs[pair(self.rows, row, 0)..]);
                of_penalty += slopes[place];
                (place + 1..rows.len()).for_each(|at| out[rows[at]] += 2.0 * root * roots[at] * slopes[at]);
            }
        }
        let factor = self.patterns.iter().map(|own| own.groups.len()).max()? as f32 / error;
        of_pairs.iter_mut().zip(kernel).for_each(|(slope, value)| *slope *= factor * value);
        factor.is_finite().then_some((factor * of_penalty, of_pairs))
    }

    /// The lower triangle of a pattern's own scaled kernel.
    fn kernel_of(&self, Pattern { rows, roots, .. }: &Pattern, kernel: &[f32]) -> Mat<f32> {
        let mut own = Mat::zeros(rows.len(), rows.len());
        for (place, (&row, root)) in rows.iter().zip(roots).enumerate() {
            let (pairs, below) = (&kernel[pair(self.rows, row, 0)..], rows.iter().zip(roots).skip(place));
            let entries = own.col_as_slice_mut(place)[place..].iter_mut().zip(below);
            entries.for_each(|(entry, (&other, by))| *entry = root * by * pairs[other]);
        }
        own
    }

    /// As [`solve::with_landmarks`].
    pub fn with_landmarks(
        &self,
        whitener: &Mat<f32>,
        kernel: impl Fn(&[usize]) -> Mat<f32> + Sync,
        penalty: f32,
    ) -> Option<Solution> {
        self.solve(whitener.nrows(), |Pattern { rows, roots, y, .. }, groups| {
            let scaled = |places: &[usize]| {
                let mut columns = kernel(&Vec::from_iter(places.iter().map(|&place| rows[place])));
                for (column, &place) in places.iter().enumerate() {
                    columns.col_as_slice_mut(column).iter_mut().for_each(|entry| *entry *= roots[place]);
                }
                columns
            };
            solve::with_landmarks(whitener, scaled, penalty, y.as_ref(), groups)
        })
    }

    /// Puts the patterns' solutions together. A gap is predicted as the mean.
    fn solve(
        &self,
        landmarks: usize,
        solve: impl Fn(&Pattern, &[&[usize]]) -> Option<Solution>,
    ) -> Option<Solution> {
        let [weights, held_out] = [landmarks, self.rows].map(|rows| Mat::zeros(rows, self.outputs));
        let mut all = Solution { weights, held_out };
        for pattern in &self.patterns {
            let own = solve(pattern, &pattern.groups())?;
            for (column, &output) in pattern.outputs.iter().enumerate() {
                all.weights.col_mut(output).copy_from(own.weights.col(column));
                for (place, (&row, root)) in pattern.rows.iter().zip(&pattern.roots).enumerate() {
                    all.held_out[(row, output)] = own.held_out[(place, column)] / root;
                }
            }
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACES: [f32; 6] = [0.0, 0.3, 0.7, 1.2, 2.0, 2.1];

    /// Both solutions' predictions at `PLACES`, and their held-out ones, for the given rows.
    fn fitted(rows: &[usize], answers: &[f32], weights: Option<&[f32]>) -> [[Mat<f32>; 2]; 2] {
        let count = rows.len();
        let entry = |a: usize, b: usize| (-(PLACES[a] - PLACES[b]).abs()).exp();
        let answers = Answers::new(&Matrix::new(answers.into(), answers.len() / count), weights, rows);
        let whole =
            Vec::from_iter((0..count).flat_map(|a| rows[a..].iter().map(move |&b| entry(rows[a], b))));
        let columns = |at: &[usize]| Mat::from_fn(6, at.len(), |a, b| entry(a, rows[at[b]]));
        let (own, all) = (Mat::from_fn(6, 6, entry), Vec::from_iter(0..count));
        let [exact, near] = [
            answers.exact(&whole, 0.3),
            answers.with_landmarks(&solve::whitener(own.clone()).unwrap(), columns, 0.3),
        ]
        .map(Option::unwrap);
        [[columns(&all) * exact.weights, exact.held_out], [own * near.weights, near.held_out]]
    }

    #[test]
    fn an_output_with_gaps_is_fitted_as_on_its_measured_rows_alone() {
        let gap = f32::NAN;
        let both = fitted(&[0, 1, 2, 3], &[1.0, 0.5, -1.0, gap, 0.2, -2.0, 0.4, 1.0], None);
        for (both, alone) in both.iter().zip(fitted(&[0, 2, 3], &[0.5, -2.0, 1.0], None)) {
            assert!((both[0].col(1) - alone[0].col(0)).norm_max() < 1e-5 && alone[0].norm_max() > 0.5);
            let expected = [alone[1][(0, 0)], 0.0, alone[1][(1, 0)], alone[1][(2, 0)]];
            approx::assert_abs_diff_eq!(both[1].col_as_slice(1), &expected[..], epsilon = 1e-5);
        }
    }

    #[test]
    fn a_weight_counts_as_that_many_copies_of_its_row() {
        let weighted = fitted(&[0, 1, 2, 3], &[1.0, 9.0, -1.0, 0.5], Some(&[20.0, 0.0, 10.0, 10.0]));
        for (weighted, copied) in weighted.iter().zip(fitted(&[0, 0, 2, 3], &[1.0, 1.0, -1.0, 0.5], None)) {
            assert!((&weighted[0] - &copied[0]).norm_max() < 1e-5 && copied[0].norm_max() > 0.5);
            for row in [0, 2, 3] {
                approx::assert_abs_diff_eq!(weighted[1][(row, 0)], copied[1][(row, 0)], epsilon = 1e-5);
            }
        }
    }
}
