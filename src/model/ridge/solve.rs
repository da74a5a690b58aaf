//! Kernel ridge regression in closed form, with each group's exact held-out predictions.
//!
//! Work is split into tasks of fixed sizes, and faer runs each on one thread. So the number of
//! threads changes no bit.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower, TriangularUpper};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::prelude::*;
use faer::{Accum, Par};
use rayon::prelude::*;

/// The rows or columns of one task.
const TASK: usize = 256;
/// The rows whose features are held at once, with landmarks.
const ROUND: usize = 16 * TASK;
/// Added to the landmarks' own kernel, since two of them may be equal.
const JITTER: f32 = 1e-3;

pub(super) struct Solution {
    /// `[landmarks, outputs]`.
    pub weights: Mat<f32>,
    /// `[rows, outputs]`: each row's prediction by the fit without its group.
    pub held_out: Mat<f32>,
}

/// Every row is a landmark. Only the lower triangle of `kernel` is read. Absent if rounding
/// outweighs `penalty`.
pub(super) fn exact(kernel: Mat<f32>, penalty: f32, y: MatRef<f32>, groups: &[&[usize]]) -> Option<Solution> {
    let inverse = inverse_factor(kernel, penalty)?;
    let weights = product(inverse.transpose(), product(inverse.as_ref(), y).as_ref());
    // A group's errors are its weights, divided by its block of the inverse of the whole matrix.
    let errors = |rows: &[usize]| {
        let columns = Mat::from_fn(inverse.nrows(), rows.len(), |place, own| inverse[(place, rows[own])]);
        divide(product(columns.transpose(), columns.as_ref()), pick(weights.as_ref(), rows))
    };
    let errors = groups.par_iter().map(|rows| errors(rows)).collect();
    Some(solution(weights, y, groups, errors))
}

/// The sum of the squared held-out errors of [`exact`], and the lower triangle of half its slopes along
/// the entries of the kernel.
pub(super) fn slopes(
    kernel: Mat<f32>,
    penalty: f32,
    y: MatRef<f32>,
    groups: &[&[usize]],
) -> Option<(f32, Mat<f32>)> {
    let (factor, rows) = (inverse_factor(kernel, penalty)?, y.nrows());
    let mut inverse = Mat::zeros(rows, rows);
    add_lower(&mut inverse, factor.transpose(), factor.as_ref(), [TriangularUpper, TriangularLower], 1.0);
    let inverse = Mat::from_fn(rows, rows, |a, b| inverse[(a.max(b), a.min(b))]);
    // With G the inverse, a group's errors are r = G_gg⁻¹ (G y)_g. For u = G_gg⁻¹ r and the blocks
    // B = u rᵀ, the slopes are the symmetric part of G B G - G u (G y)ᵀ.
    let weights = product(inverse.as_ref(), y);
    let (mut error, mut all_u, mut gb) = (0.0, Mat::zeros(rows, y.ncols()), factor);
    for &group in groups {
        let block = Mat::from_fn(group.len(), group.len(), |a, b| inverse[(group[a], group[b])]);
        let r = divide(block.clone(), pick(weights.as_ref(), group))?;
        let u = divide(block, r.clone())?;
        let b = product(u.as_ref(), r.transpose());
        let columns = Mat::from_fn(rows, group.len(), |row, own| inverse[(row, group[own])]);
        let own = product(columns.as_ref(), (&b + b.transpose()).as_ref());
        for (place, &row) in group.iter().enumerate() {
            gb.col_mut(row).copy_from(own.col(place));
            all_u.row_mut(row).copy_from(u.row(place));
        }
        error += r.squared_norm_l2();
    }
    let (gu, mut slopes) = (product(inverse.as_ref(), all_u.as_ref()), Mat::zeros(rows, rows));
    for (left, right, by) in [(&gb, &inverse, 0.5), (&gu, &weights, -0.5), (&weights, &gu, -0.5)] {
        add_lower(&mut slopes, left.as_ref(), right.transpose(), [Rectangular; 2], by);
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
    y: MatRef<f32>,
    groups: &[&[usize]],
) -> Option<Solution> {
    let count = whitener.nrows();
    let features = |factor: &Mat<f32>, rows: &[usize]| {
        let mut features = Mat::zeros(count, rows.len());
        let tasks: Vec<_> = columns(features.as_mut()).zip(rows.chunks(TASK)).collect();
        tasks.into_par_iter().for_each(|(mut own, rows)| {
            own.copy_from(kernel(rows));
            solve_lower_triangular_in_place(factor.as_ref(), own, Par::Seq);
        });
        features
    };
    let (mut moments, mut weights) = (Mat::zeros(count, count), Mat::zeros(count, y.ncols()));
    for rows in (0..y.nrows()).collect::<Vec<_>>().chunks(ROUND) {
        let features = features(whitener, rows);
        weights += product(features.as_ref(), pick(y, rows).as_ref());
        columns(moments.as_mut()).collect::<Vec<_>>().into_par_iter().enumerate().for_each(
            |(task, block)| {
                let (first, width) = (task * TASK, block.ncols());
                let (left, right) = (features.get(first.., ..), features.subrows(first, width).transpose());
                matmul(block.get_mut(first.., ..), Accum::Add, left, right, 1.0, Par::Seq);
            },
        );
    }
    // After this factor too, the fit is a projection: y's prediction is Zᵀ Z y, for the features Z.
    let second = factorise(moments, penalty)?;
    solve_lower_triangular_in_place(second.as_ref(), weights.as_mut(), Par::Seq);
    let mut factor = Mat::zeros(count, count);
    add_lower(&mut factor, whitener.as_ref(), second.as_ref(), [TriangularLower; 2], 1.0);
    let errors_of = |z: MatRef<f32>, rows: &[usize]| {
        let errors = pick(y, rows) - product(z.transpose(), weights.as_ref());
        let rest = |z: MatRef<f32>| Mat::<f32>::identity(z.nrows(), z.nrows()) - product(z, z.transpose());
        if rows.len() <= count {
            return divide(rest(z.transpose()), errors);
        }
        // The same by Woodbury's identity, in time linear in the group.
        Some(product(z.transpose(), divide(rest(z), product(z, errors.as_ref()))?.as_ref()) + errors)
    };
    let (mut errors, mut left) = (Vec::new(), groups);
    while !left.is_empty() {
        let mut starts = vec![0];
        while let Some(group) = left.get(starts.len() - 1).filter(|_| starts[starts.len() - 1] < ROUND) {
            starts.push(starts[starts.len() - 1] + group.len());
        }
        let round = left.split_off(..starts.len() - 1)?;
        let z = features(&factor, &round.concat());
        let own = round.par_iter().zip(starts);
        errors.par_extend(own.map(|(rows, start)| errors_of(z.subcols(start, rows.len()), rows)));
    }
    solve_upper_triangular_in_place(factor.transpose(), weights.as_mut(), Par::Seq);
    Some(solution(weights, y, groups, errors))
}

/// A group without errors, which rounding has spoilt, is predicted as the mean.
fn solution(
    weights: Mat<f32>,
    y: MatRef<f32>,
    groups: &[&[usize]],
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

/// The lower Cholesky factor of `matrix + ridge × I`.
fn factorise(mut matrix: Mat<f32>, ridge: f32) -> Option<Mat<f32>> {
    (0..matrix.nrows()).for_each(|place| matrix[(place, place)] += ridge);
    let mut room = MemBuffer::new(cholesky_in_place_scratch::<f32>(matrix.nrows(), Par::Seq, default()));
    cholesky_in_place(matrix.as_mut(), default(), Par::Seq, MemStack::new(&mut room), default()).ok()?;
    (0..matrix.ncols()).for_each(|column| matrix.col_as_slice_mut(column)[..column].fill(0.0));
    Some(matrix)
}

fn inverse_factor(matrix: Mat<f32>, ridge: f32) -> Option<Mat<f32>> {
    let factor = factorise(matrix, ridge)?;
    let mut inverse = Mat::zeros(factor.nrows(), factor.nrows());
    invert_lower_triangular(inverse.as_mut(), factor.as_ref(), Par::Seq);
    Some(inverse)
}

/// `matrix⁻¹ × right`, for a positive definite matrix.
fn divide(matrix: Mat<f32>, mut right: Mat<f32>) -> Option<Mat<f32>> {
    let factor = factorise(matrix, 0.0)?;
    solve_lower_triangular_in_place(factor.as_ref(), right.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(factor.transpose(), right.as_mut(), Par::Seq);
    Some(right)
}

fn product(left: MatRef<f32>, right: MatRef<f32>) -> Mat<f32> {
    let mut product = Mat::zeros(left.nrows(), right.ncols());
    matmul(product.as_mut(), Accum::Replace, left, right, 1.0, Par::Seq);
    product
}

/// Adds `by` times a product to the lower triangle of `out`.
fn add_lower(
    out: &mut Mat<f32>,
    left: MatRef<f32>,
    right: MatRef<f32>,
    shapes: [BlockStructure; 2],
    by: f32,
) {
    triangular::matmul(out, TriangularLower, Accum::Add, left, shapes[0], right, shapes[1], by, Par::Seq)
}

fn pick(matrix: MatRef<f32>, rows: &[usize]) -> Mat<f32> {
    Mat::from_fn(rows.len(), matrix.ncols(), |place, column| matrix[(rows[place], column)])
}

/// The columns of `matrix`, a task's worth at a time.
fn columns(matrix: MatMut<'_, f32>) -> impl Iterator<Item = MatMut<'_, f32>> {
    let mut rest = Some(matrix);
    std::iter::from_fn(move || {
        let matrix = rest.take().filter(|matrix| matrix.ncols() > 0)?;
        let width = matrix.ncols().min(TASK);
        let (first, others) = matrix.split_at_col_mut(width);
        rest = Some(others);
        Some(first)
    })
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

    fn block(kernel: &Mat<f32>, rows: &[usize], columns: &[usize]) -> Mat<f32> {
        Mat::from_fn(rows.len(), columns.len(), |a, b| kernel[(rows[a], columns[b])])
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
            let expected = product(block(kernel, group, &landmarks).as_ref(), refitted.weights.as_ref());
            let error = (pick(held_out.as_ref(), group) - &expected).norm_max();
            assert!(error < 2e-3 && expected.norm_max() > 0.02, "{} rows are off by {error}", group.len());
        }
    }

    #[test]
    fn exact_held_out_predictions_are_those_of_fitting_again() {
        let (kernel, y) = problem(40);
        assert_held_out_is_refitting(&kernel, &[1, 1, 5, 20, 1, 12], |rows, groups| {
            let solution =
                exact(block(&kernel, rows, rows), PENALTY, pick(y.as_ref(), rows).as_ref(), groups);
            (rows.into(), solution.unwrap())
        });
    }

    #[test]
    fn the_slopes_are_those_of_the_held_out_error() {
        let ((kernel, y), all) = (problem(12), Vec::from_iter(0..12));
        let groups = [&all[..1], &all[1..2], &all[2..7], &all[7..]];
        let error =
            |kernel| (exact(kernel, PENALTY, y.as_ref(), &groups).unwrap().held_out - &y).squared_norm_l2();
        let (here, slopes) = slopes(kernel.clone(), PENALTY, y.as_ref(), &groups).unwrap();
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
                block(&kernel, &landmarks, &Vec::from_iter(places.iter().map(|&at| rows[at])))
            };
            let (own, y) = (block(&kernel, &landmarks, &landmarks), pick(y.as_ref(), rows));
            (
                landmarks.clone(),
                with_landmarks(&whitener(own).unwrap(), columns, PENALTY, y.as_ref(), groups).unwrap(),
            )
        });
    }

    #[test]
    fn all_rows_as_landmarks_give_nearly_the_exact_fit() {
        let ((kernel, y), all) = (problem(300), Vec::from_iter(0..300));
        let groups: Vec<_> = all.chunks(1).collect();
        let near = with_landmarks(
            &whitener(kernel.clone()).unwrap(),
            |rows| block(&kernel, &all, rows),
            PENALTY,
            y.as_ref(),
            &groups,
        );
        let exact = exact(kernel, PENALTY, y.as_ref(), &groups);
        assert!((near.unwrap().held_out - exact.unwrap().held_out).norm_max() < 0.02);
    }
}
