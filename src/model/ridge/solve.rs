//! Kernel ridge regression in closed form, with each group's exact held-out predictions.

use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::prelude::*;
use rayon::prelude::*;

use super::algebra::{
    add_lower, block, columns_of, divide, factorise, gram, inverse_factor, mirror, product, rows_of, solved,
    square_of_lower,
};

/// The rows whose features are copied at once, with landmarks.
const ROUND: usize = 4096;
/// Added to the landmarks' own kernel, since two of them may be equal.
const JITTER: f32 = 1e-3;

/// Outputs that were measured on the same rows. The patterns of one call share the work on all their rows, and
/// each then takes out its gaps. A pattern that is alone has none.
pub(super) struct Pattern {
    /// `[rows, outputs]`, with 0 at the gaps.
    pub y: Mat<f32>,
    pub gaps: Vec<usize>,
    /// Each group's measured rows.
    pub groups: Vec<Vec<usize>>,
}

pub(super) struct Solution {
    /// `[landmarks, outputs]`.
    pub weights: Mat<f32>,
    /// `[rows, outputs]`: each row's prediction by the fit without its group, and 0 at a gap.
    pub held_out: Mat<f32>,
}

/// Every row is a landmark. Only the lower triangle of `kernel` is read. Absent if rounding
/// outweighs `penalty`.
pub(super) fn exact(kernel: Mat<f32>, penalty: f32, patterns: &[Pattern]) -> Option<Vec<Solution>> {
    let factor = inverse_factor(kernel, penalty)?;
    // A group's errors are its weights, divided by its block of the inverse of the whole matrix.
    if let [pattern @ Pattern { y, groups, .. }] = patterns {
        let weights = product(factor.transpose(), product(&factor, y));
        let errors = |rows: &Vec<_>| divide(gram(columns_of(&factor, rows)), rows_of(&weights, rows));
        let errors = groups.par_iter().map(errors).collect();
        return Some(vec![solution(weights, pattern, errors)]);
    }
    let inverse = square_of_lower(factor);
    solve_each(patterns, |pattern @ Pattern { y, gaps, groups }| {
        let removal = removal(&inverse, gaps)?;
        let mut weights = product(&inverse, y) - product(removal.transpose(), product(&removal, y));
        gaps.iter().for_each(|&row| weights.row_mut(row).fill(0.0));
        let errors = |rows: &Vec<_>| {
            divide(block(&inverse, rows) - gram(columns_of(&removal, rows)), rows_of(&weights, rows))
        };
        let errors = groups.par_iter().map(errors).collect();
        Some(solution(weights, pattern, errors))
    })
}

/// A matrix V such that `inverse - Vᵀ V` is the inverse without the rows and columns of `gaps`, and 0 in those.
fn removal(inverse: &Mat<f32>, gaps: &[usize]) -> Option<Mat<f32>> {
    let (factor, all) = (factorise(block(inverse, gaps), 0.0)?, Vec::from_iter(0..inverse.nrows()));
    Some(solved(&factor, &all, |own| Mat::from_fn(gaps.len(), own.len(), |a, b| inverse[(gaps[a], own[b])])))
}

/// The sum of the squared held-out errors of [`exact`], and the lower triangle of half its slopes along
/// the entries of the kernel.
pub(super) fn slopes(kernel: Mat<f32>, penalty: f32, patterns: &[Pattern]) -> Option<(f32, Mat<f32>)> {
    let (whole, rows) = (square_of_lower(inverse_factor(kernel, penalty)?), patterns[0].y.nrows());
    let (mut error, mut slopes) = (0.0, Mat::zeros(rows, rows));
    for Pattern { y, gaps, groups } in patterns {
        let own = (!gaps.is_empty()).then(|| {
            let (removal, mut own) = (removal(&whole, gaps)?, whole.clone());
            add_lower(&mut own, removal.transpose(), removal.as_ref(), -1.0);
            Some(mirror(own))
        });
        let inverse = own.as_ref().map_or(Some(&whole), Option::as_ref)?;
        // With G the inverse, a group's errors are r = G_gg⁻¹ (G y)_g. For u = G_gg⁻¹ r and the blocks
        // B = u rᵀ, the slopes are the symmetric part of G B G - G u (G y)ᵀ.
        let weights = product(inverse, y);
        let (mut all_u, mut gb) = (Mat::zeros(rows, y.ncols()), Mat::zeros(rows, rows));
        for group in groups {
            let r = divide(block(inverse, group), rows_of(&weights, group))?;
            let u = divide(block(inverse, group), r.clone())?;
            let columns = columns_of(inverse, group);
            let own =
                product(product(&columns, &u), r.transpose()) + product(product(&columns, &r), u.transpose());
            for (place, &row) in group.iter().enumerate() {
                gb.col_mut(row).copy_from(own.col(place));
                all_u.row_mut(row).copy_from(u.row(place));
            }
            error += r.squared_norm_l2();
        }
        let gu = product(inverse, &all_u);
        for (left, right, by) in [(&gb, inverse, 0.5), (&gu, &weights, -0.5), (&weights, &gu, -0.5)] {
            add_lower(&mut slopes, left.as_ref(), right.transpose(), by);
        }
    }
    Some((error, slopes))
}

/// What [`with_landmarks`] takes of the landmarks' own kernel.
pub(super) fn whitener(own: Mat<f32>) -> Option<Mat<f32>> {
    factorise(own, JITTER)
}

/// The Nyström approximation. `kernel` gives a column of the landmarks' kernel for each of some rows.
pub(super) fn with_landmarks(
    whitener: &Mat<f32>,
    kernel: impl Fn(&[usize]) -> Mat<f32> + Sync,
    penalty: f32,
    patterns: &[Pattern],
) -> Option<Vec<Solution>> {
    let count = whitener.nrows();
    let features = solved(whitener, &Vec::from_iter(0..patterns[0].y.nrows()), kernel);
    let mut moments = Mat::zeros(count, count);
    add_lower(&mut moments, features.as_ref(), features.transpose(), 1.0);
    solve_each(patterns, |pattern @ Pattern { y, gaps, groups }| {
        let mut moments = moments.clone();
        for own in gaps.chunks(ROUND).map(|rows| columns_of(&features, rows)) {
            add_lower(&mut moments, own.as_ref(), own.transpose(), -1.0);
        }
        // After this factor too, the fit is a projection: y's prediction is Zᵀ Z y, for the features Z.
        let (second, mut weights) = (factorise(moments, penalty)?, product(&features, y));
        solve_lower_triangular_in_place(second.as_ref(), weights.as_mut(), Par::Seq);
        let errors_of = |z: MatRef<f32>, rows: &[usize]| {
            let errors = rows_of(y, rows) - product(z.transpose(), &weights);
            let rest = |z: MatRef<f32>| Mat::<f32>::identity(z.ncols(), z.ncols()) - gram(z);
            if rows.len() <= count {
                return divide(rest(z), errors);
            }
            // The same by Woodbury's identity, in time linear in the group.
            Some(product(z.transpose(), divide(rest(z.transpose()), product(z, &errors))?) + errors)
        };
        let (mut errors, mut left) = (Vec::new(), &groups[..]);
        while !left.is_empty() {
            let mut starts = vec![0];
            while let Some(group) = left.get(starts.len() - 1).filter(|_| starts[starts.len() - 1] < ROUND) {
                starts.push(starts[starts.len() - 1] + group.len());
            }
            let round = left.split_off(..starts.len() - 1)?;
            let z = solved(&second, &round.concat(), |rows| columns_of(&features, rows));
            let own = round.par_iter().zip(starts);
            errors.par_extend(own.map(|(rows, start)| errors_of(z.subcols(start, rows.len()), rows)));
        }
        for factor in [&second, whitener] {
            solve_upper_triangular_in_place(factor.transpose(), weights.as_mut(), Par::Seq);
        }
        Some(solution(weights, pattern, errors))
    })
}

/// Two at a time: one's factorisation leaves the other threads free, and more would take more memory.
fn solve_each(
    patterns: &[Pattern],
    solve: impl Fn(&Pattern) -> Option<Solution> + Sync,
) -> Option<Vec<Solution>> {
    patterns.chunks(2).flat_map(|two| two.par_iter().map(&solve).collect::<Vec<_>>()).collect()
}

/// A group without errors, which rounding has spoilt, is predicted as the mean.
fn solution(
    weights: Mat<f32>,
    Pattern { y, groups, .. }: &Pattern,
    errors: Vec<Option<Mat<f32>>>,
) -> Solution {
    let mut held_out = Mat::zeros(y.nrows(), y.ncols());
    for (rows, errors) in groups.iter().zip(errors) {
        for (&row, errors) in rows.iter().zip(errors.iter().flat_map(Mat::row_iter)) {
            held_out.row_mut(row).copy_from(y.row(row) - errors);
        }
    }
    Solution { weights, held_out }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::seed::Seed;

    const PENALTY: f32 = 0.1;

    /// A kernel of random places on a line, and two outputs.
    fn problem(rows: usize) -> (Mat<f32>, Mat<f32>) {
        let mut random = Seed(3).generator();
        let places: Vec<f32> = (0..rows).map(|_| random.random_range(0.0..4.0)).collect();
        let kernel = Mat::from_fn(rows, rows, |a, b| (-(places[a] - places[b]).abs()).exp());
        (kernel, Mat::from_fn(rows, 2, |row, _| places[row].sin() + random.random_range(-0.3..0.3)))
    }

    fn part(kernel: &Mat<f32>, rows: &[usize], columns: &[usize]) -> Mat<f32> {
        Mat::from_fn(rows.len(), columns.len(), |a, b| kernel[(rows[a], columns[b])])
    }

    fn pattern(y: &Mat<f32>, gaps: &[usize], groups: &[&[usize]]) -> Pattern {
        let y = Mat::from_fn(
            y.nrows(),
            y.ncols(),
            |row, own| if gaps.contains(&row) { 0.0 } else { y[(row, own)] },
        );
        Pattern { y, gaps: gaps.into(), groups: groups.iter().map(|&own| own.into()).collect() }
    }

    /// `fit` gives the landmarks and the solution for some rows in groups, numbered by their places.
    fn assert_held_out_is_refitting(
        kernel: &Mat<f32>,
        sizes: &[usize],
        fit: impl Fn(&[usize], &[&[usize]]) -> (Vec<usize>, Solution),
    ) {
        let all: Vec<_> = (0..kernel.nrows()).collect();
        let mut left = &all[..];
        let groups: Vec<_> = sizes.iter().map(|&size| left.split_off(..size).unwrap()).collect();
        let held_out = fit(&all, &groups).1.held_out;
        for group in groups {
            let others: Vec<_> = all.iter().copied().filter(|row| !group.contains(row)).collect();
            let (landmarks, refitted) = fit(&others, &[]);
            let expected = product(part(kernel, group, &landmarks), &refitted.weights);
            let error = (rows_of(&held_out, group) - &expected).norm_max();
            assert!(error < 2e-3 && expected.norm_max() > 0.02, "{} rows are off by {error}", group.len());
        }
    }

    #[test]
    fn exact_held_out_predictions_are_those_of_fitting_again() {
        let (kernel, y) = problem(40);
        assert_held_out_is_refitting(&kernel, &[1, 1, 5, 20, 1, 12], |rows, groups| {
            let solution =
                exact(part(&kernel, rows, rows), PENALTY, &[pattern(&rows_of(&y, rows), &[], groups)]);
            (rows.into(), solution.unwrap().remove(0))
        });
    }

    #[test]
    fn the_slopes_are_those_of_the_held_out_error() {
        let ((kernel, y), all) = (problem(12), Vec::from_iter(0..12));
        let patterns = [
            pattern(&y, &[], &[&all[..1], &all[1..2], &all[2..7], &all[7..]]),
            pattern(&y, &[1, 2, 11], &[&all[..1], &all[3..7], &all[7..11]]),
        ];
        let error = |kernel| {
            let each = exact(kernel, PENALTY, &patterns).unwrap().into_iter().zip(&patterns);
            each.map(|(own, pattern)| (own.held_out - &pattern.y).squared_norm_l2()).sum::<f32>()
        };
        let (here, slopes) = slopes(kernel.clone(), PENALTY, &patterns).unwrap();
        approx::assert_relative_eq!(here, error(kernel.clone()), max_relative = 1e-4);
        assert!(slopes.norm_max() > 0.1);
        for (row, column) in (0..12).flat_map(|row| (0..=row).map(move |column| (row, column))) {
            let [less, more] = [-0.003, 0.003].map(|change| {
                let mut moved = kernel.clone();
                moved[(row, column)] += change;
                error(moved)
            });
            let slope = slopes[(row, column)] * if row == column { 2.0 } else { 4.0 };
            approx::assert_abs_diff_eq!(slope, (more - less) / 0.006, epsilon = 0.005 + 0.01 * slope.abs());
        }
    }

    #[test]
    fn held_out_predictions_with_landmarks_are_those_of_fitting_again_for_groups_of_any_size() {
        let ((kernel, y), landmarks) = (problem(600), Vec::from_iter(0..24));
        assert_held_out_is_refitting(&kernel, &[1, 7, 24, 25, 300, 243], |rows, groups| {
            let columns = |places: &[usize]| {
                part(&kernel, &landmarks, &Vec::from_iter(places.iter().map(|&at| rows[at])))
            };
            let (own, y) =
                (part(&kernel, &landmarks, &landmarks), [pattern(&rows_of(&y, rows), &[], groups)]);
            (
                landmarks.clone(),
                with_landmarks(&whitener(own).unwrap(), columns, PENALTY, &y).unwrap().remove(0),
            )
        });
    }

    #[test]
    fn all_rows_as_landmarks_give_nearly_the_exact_fit() {
        let ((kernel, y), all) = (problem(300), Vec::from_iter(0..300));
        let patterns = [pattern(&y, &[], &Vec::from_iter(all.chunks(1)))];
        let near = with_landmarks(
            &whitener(kernel.clone()).unwrap(),
            |rows| part(&kernel, &all, rows),
            PENALTY,
            &patterns,
        );
        let exact = exact(kernel, PENALTY, &patterns);
        assert!((&near.unwrap()[0].held_out - &exact.unwrap()[0].held_out).norm_max() < 0.02);
    }
}
