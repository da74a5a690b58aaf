//! The dense linear algebra of the head's fit.
//!
//! Work is split into tasks of fixed sizes, and faer runs each on one thread. So the number of
//! threads changes no bit.

use faer::Accum;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower, TriangularUpper};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::mat::AsMatRef;
use faer::prelude::*;
use rayon::prelude::*;

/// The columns of one task.
const TASK: usize = 256;

/// A matrix, or a view of one.
pub(super) trait View: AsMatRef<T = f32, Rows = usize, Cols = usize> {}
impl<M: AsMatRef<T = f32, Rows = usize, Cols = usize>> View for M {}

/// The lower Cholesky factor of `matrix + ridge × I`. Only the lower triangle is read.
pub(super) fn factorise(mut matrix: Mat<f32>, ridge: f32) -> Option<Mat<f32>> {
    (0..matrix.nrows()).for_each(|place| matrix[(place, place)] += ridge);
    let mut room = MemBuffer::new(cholesky_in_place_scratch::<f32>(matrix.nrows(), Par::Seq, default()));
    cholesky_in_place(matrix.as_mut(), default(), Par::Seq, MemStack::new(&mut room), default()).ok()?;
    (0..matrix.ncols()).for_each(|column| matrix.col_as_slice_mut(column)[..column].fill(0.0));
    Some(matrix)
}

pub(super) fn inverse_factor(matrix: Mat<f32>, ridge: f32) -> Option<Mat<f32>> {
    let factor = factorise(matrix, ridge)?;
    let mut inverse = Mat::zeros(factor.nrows(), factor.nrows());
    invert_lower_triangular(inverse.as_mut(), factor.as_ref(), Par::Seq);
    Some(inverse)
}

/// `matrix⁻¹ × right`, from the lower triangle of a positive definite matrix.
pub(super) fn divide(matrix: Mat<f32>, mut right: Mat<f32>) -> Option<Mat<f32>> {
    let factor = factorise(matrix, 0.0)?;
    solve_lower_triangular_in_place(factor.as_ref(), right.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(factor.transpose(), right.as_mut(), Par::Seq);
    Some(right)
}

/// `factor⁻¹` times the `columns` at `places`, for a lower triangle.
pub(super) fn solved(
    factor: &Mat<f32>,
    places: &[usize],
    columns: impl Fn(&[usize]) -> Mat<f32> + Sync,
) -> Mat<f32> {
    let mut solved = Mat::zeros(factor.nrows(), places.len());
    tasks(solved.as_mut()).into_par_iter().zip(places.par_chunks(TASK)).for_each(|(mut own, places)| {
        own.copy_from(columns(places));
        solve_lower_triangular_in_place(factor.as_ref(), own, Par::Seq);
    });
    solved
}

pub(super) fn product(left: impl View, right: impl View) -> Mat<f32> {
    let (left, right) = (left.as_mat_ref(), right.as_mat_ref());
    let mut product = Mat::zeros(left.nrows(), right.ncols());
    matmul(product.as_mut(), Accum::Replace, left, right, 1.0, Par::Seq);
    product
}

/// Adds `by` times a product to the lower triangle of `out`.
pub(super) fn add_lower(out: &mut Mat<f32>, left: MatRef<f32>, right: MatRef<f32>, by: f32) {
    tasks(out.as_mut()).into_par_iter().enumerate().for_each(|(task, own)| {
        let (first, width) = (task * TASK, own.ncols());
        let (corner, below) = own.get_mut(first.., ..).split_at_row_mut(width);
        let (near, far) = left.get(first.., ..).split_at_row(width);
        let right = right.subcols(first, width);
        triangular::matmul(
            corner,
            TriangularLower,
            Accum::Add,
            near,
            Rectangular,
            right,
            Rectangular,
            by,
            Par::Seq,
        );
        matmul(below, Accum::Add, far, right, by, Par::Seq);
    });
}

/// The lower triangle of `matrixᵀ × matrix`.
pub(super) fn gram(matrix: impl View) -> Mat<f32> {
    let matrix = matrix.as_mat_ref();
    let mut gram = Mat::zeros(matrix.ncols(), matrix.ncols());
    add_lower(&mut gram, matrix.transpose(), matrix, 1.0);
    gram
}

/// All of `lowerᵀ × lower`.
pub(super) fn square_of_lower(lower: Mat<f32>) -> Mat<f32> {
    let (mut square, upper) = (Mat::zeros(lower.nrows(), lower.nrows()), lower.transpose());
    triangular::matmul(
        &mut square,
        TriangularLower,
        Accum::Add,
        upper,
        TriangularUpper,
        &lower,
        TriangularLower,
        1.0,
        Par::Seq,
    );
    mirror(square)
}

/// Copies the lower triangle to the upper, in strips that stay in cache.
pub(super) fn mirror(mut matrix: Mat<f32>) -> Mat<f32> {
    const STRIP: usize = 16;
    for first in (0..matrix.nrows()).step_by(STRIP) {
        for column in first..matrix.ncols() {
            (first..column.min(first + STRIP)).for_each(|row| matrix[(row, column)] = matrix[(column, row)]);
        }
    }
    matrix
}

pub(super) fn rows_of(matrix: &Mat<f32>, rows: &[usize]) -> Mat<f32> {
    Mat::from_fn(rows.len(), matrix.ncols(), |place, column| matrix[(rows[place], column)])
}

pub(super) fn columns_of(matrix: &Mat<f32>, columns: &[usize]) -> Mat<f32> {
    let mut own = Mat::zeros(matrix.nrows(), columns.len());
    own.col_iter_mut().zip(columns).for_each(|(mut own, &column)| own.copy_from(matrix.col(column)));
    own
}

/// The rows and the columns at `places`.
pub(super) fn block(matrix: &Mat<f32>, places: &[usize]) -> Mat<f32> {
    Mat::from_fn(places.len(), places.len(), |a, b| matrix[(places[a], places[b])])
}

/// The columns of `matrix`, a task's worth at a time.
fn tasks(mut rest: MatMut<'_, f32>) -> Vec<MatMut<'_, f32>> {
    let mut tasks = Vec::new();
    while rest.ncols() > 0 {
        let width = rest.ncols().min(TASK);
        let (first, others) = rest.split_at_col_mut(width);
        tasks.push(first);
        rest = others;
    }
    tasks
}
