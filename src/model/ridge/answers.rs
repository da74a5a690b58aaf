//! The answers that a head is fitted to, with their gaps, weights and groups.
//!
//! Outputs that were measured on the same rows share one solution, and those with few gaps share most of the
//! work. A row's weight multiplies its squared error, which is a plain fit after scaling the row by the weight's root.

use std::collections::BTreeMap;

use faer::Mat;

use super::pair;
use super::solve::{self, Pattern, Solution};
use crate::model::Matrix;

/// A row that weighs less than this share of the mean counts as a gap.
const LEAST_WEIGHT: f32 = 1e-12;
/// With more gaps than this share of the rows, a pattern is quicker to solve alone.
const MOST_GAPS: f32 = 0.3;

pub(super) struct Answers {
    rows: usize,
    outputs: usize,
    families: Vec<Family>,
}

/// Patterns that are solved together.
struct Family {
    /// Those on which any was measured, in ascending order.
    rows: Vec<usize>,
    /// The root of each row's weight. The patterns' answers are multiplied by it.
    roots: Vec<f32>,
    patterns: Vec<Pattern>,
    /// Each pattern's outputs.
    outputs: Vec<Vec<usize>>,
}

impl Answers {
    /// Those of the first rows, as many as `groups` has. A gap is NaN.
    pub fn new(answers: &Matrix, weights: Option<&[f32]>, groups: &[usize]) -> Self {
        let count = groups.len();
        let mean =
            weights.map_or(1.0, |all| all.iter().map(|&own| f64::from(own)).sum::<f64>() / all.len() as f64);
        let weight = |row: usize| weights.map_or(1.0, |all| (f64::from(all[row]) / mean) as f32);
        let counts =
            |row: usize, output: usize| !answers.row(row)[output].is_nan() && weight(row) > LEAST_WEIGHT;
        let rows_of = |outputs: &[usize]| {
            Vec::from_iter((0..count).filter(|&row| outputs.iter().any(|&output| counts(row, output))))
        };
        let mut measured = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        (0..answers.columns())
            .for_each(|output| measured.entry(rows_of(&[output])).or_default().push(output));
        let least = (1.0 - MOST_GAPS) * rows_of(&Vec::from_iter(0..answers.columns())).len() as f32;
        let mut families = vec![Vec::new()];
        for (rows, outputs) in measured {
            match rows.len() as f32 >= least {
                true => families[0].push(outputs),
                false => families.push(vec![outputs]),
            }
        }
        let family = |outputs: Vec<Vec<usize>>| {
            let rows = rows_of(&outputs.concat());
            let roots = Vec::from_iter(rows.iter().map(|&row| weight(row).sqrt()));
            let pattern = |outputs: &Vec<usize>| {
                let (mut y, mut gaps) = (Mat::zeros(rows.len(), outputs.len()), Vec::new());
                let mut members = BTreeMap::<usize, Vec<usize>>::new();
                for (place, &row) in rows.iter().enumerate() {
                    if !counts(row, outputs[0]) {
                        gaps.push(place);
                        continue;
                    }
                    members.entry(groups[row]).or_default().push(place);
                    (0..outputs.len())
                        .for_each(|at| y[(place, at)] = roots[place] * answers.row(row)[outputs[at]]);
                }
                Pattern { y, gaps, groups: members.into_values().collect() }
            };
            Family { patterns: outputs.iter().map(pattern).collect(), rows, roots, outputs }
        };
        let families = families.into_iter().map(family).filter(|own| !own.rows.is_empty()).collect();
        Self { rows: count, outputs: answers.columns(), families }
    }

    /// Every row is a landmark. `kernel` is a triangle of their kernel.
    pub fn exact(&self, kernel: &[f32], penalty: f32) -> Option<Solution> {
        self.solve(self.rows, |family @ Family { rows, roots, patterns, .. }| {
            let mut solutions = solve::exact(self.kernel_of(family, kernel), penalty, patterns)?;
            for Solution { weights, .. } in &mut solutions {
                let scaled = std::mem::replace(weights, Mat::zeros(self.rows, weights.ncols()));
                (0..rows.len()).for_each(|at| {
                    weights.row_mut(rows[at]).copy_from(scaled.row(at) * faer::Scale(roots[at]))
                });
            }
            Some(solutions)
        })
    }

    /// How the held-out error of [`Self::exact`] changes with the penalty, and with the logarithm of each value
    /// in `kernel`. The error counts as a negative log likelihood would, with one observation for each group.
    pub fn slopes(&self, kernel: &[f32], penalty: f32) -> Option<(f32, Vec<f32>)> {
        let (mut error, mut of_penalty, mut of_pairs) = (0.0, 0.0, vec![0.0; kernel.len()]);
        for family @ Family { rows, roots, patterns, .. } in &self.families {
            let (own, slopes) = solve::slopes(self.kernel_of(family, kernel), penalty, patterns)?;
            error += own;
            for (place, (&row, root)) in rows.iter().zip(roots).enumerate() {
                let (slopes, out) = (slopes.col_as_slice(place), &mut of_pairs[pair(self.rows, row, 0)..]);
                of_penalty += slopes[place];
                (place + 1..rows.len()).for_each(|at| out[rows[at]] += 2.0 * root * roots[at] * slopes[at]);
            }
        }
        let patterns = self.families.iter().flat_map(|own| &own.patterns);
        let factor = patterns.map(|own| own.groups.len()).max()? as f32 / error;
        of_pairs.iter_mut().zip(kernel).for_each(|(slope, value)| *slope *= factor * value);
        factor.is_finite().then_some((factor * of_penalty, of_pairs))
    }

    /// The lower triangle of a family's own scaled kernel.
    fn kernel_of(&self, Family { rows, roots, .. }: &Family, kernel: &[f32]) -> Mat<f32> {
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
        self.solve(whitener.nrows(), |Family { rows, roots, patterns, .. }| {
            let scaled = |places: &[usize]| {
                let mut columns = kernel(&Vec::from_iter(places.iter().map(|&place| rows[place])));
                for (column, &place) in places.iter().enumerate() {
                    columns.col_as_slice_mut(column).iter_mut().for_each(|entry| *entry *= roots[place]);
                }
                columns
            };
            solve::with_landmarks(whitener, scaled, penalty, patterns)
        })
    }

    /// Puts the patterns' solutions together. A gap is predicted as the mean.
    fn solve(&self, landmarks: usize, solve: impl Fn(&Family) -> Option<Vec<Solution>>) -> Option<Solution> {
        let [weights, held_out] = [landmarks, self.rows].map(|rows| Mat::zeros(rows, self.outputs));
        let mut all = Solution { weights, held_out };
        for family in &self.families {
            for (own, outputs) in solve(family)?.iter().zip(&family.outputs) {
                for (column, &output) in outputs.iter().enumerate() {
                    all.weights.col_mut(output).copy_from(own.weights.col(column));
                    for (place, (&row, root)) in family.rows.iter().zip(&family.roots).enumerate() {
                        all.held_out[(row, output)] = own.held_out[(place, column)] / root;
                    }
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
        // The first three outputs are solved together, and the last has too many gaps for that.
        let measured: [&[usize]; 4] = [&[0, 1, 2, 3, 4, 5], &[0, 2, 3, 4, 5], &[0, 1, 2, 3, 5], &[1, 4, 5]];
        let answer = |row: usize, output: usize| 2.0 * ((row + output) as f32).sin();
        let cell =
            |at: usize| if measured[at % 4].contains(&(at / 4)) { answer(at / 4, at % 4) } else { f32::NAN };
        let together = fitted(measured[0], &Vec::from_iter((0..24).map(cell)), None);
        for (output, rows) in measured.into_iter().enumerate() {
            let alone = fitted(rows, &Vec::from_iter(rows.iter().map(|&row| answer(row, output))), None);
            for (together, alone) in together.iter().zip(alone) {
                assert!(
                    (together[0].col(output) - alone[0].col(0)).norm_max() < 1e-5
                        && alone[0].norm_max() > 0.5
                );
                let mut expected = [0.0; 6];
                rows.iter().zip(alone[1].col_as_slice(0)).for_each(|(&row, &own)| expected[row] = own);
                approx::assert_abs_diff_eq!(together[1].col_as_slice(output), &expected[..], epsilon = 1e-5);
            }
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
