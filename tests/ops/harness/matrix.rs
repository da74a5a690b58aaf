//! Row-major f64 matrices.

use std::ops::{Index, IndexMut, Range};

#[derive(Clone, Debug)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub values: Vec<f64>,
}

impl Matrix {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        Self { rows, cols, values: vec![0.0; rows * cols] }
    }

    pub fn from_fn(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f64) -> Self {
        Self { rows, cols, values: (0..rows * cols).map(|i| value(i / cols, i % cols)).collect() }
    }

    pub fn from_f32(cols: usize, values: &[f32]) -> Self {
        Self { rows: values.len() / cols, cols, values: values.iter().map(|&value| value.into()).collect() }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.cols..][..self.cols]
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self { values: self.values.iter().map(|&value| f(value)).collect(), ..*self }
    }

    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Self {
        assert_eq!((self.rows, self.cols), (other.rows, other.cols));
        Self { values: self.values.iter().zip(&other.values).map(|(&a, &b)| f(a, b)).collect(), ..*self }
    }

    pub fn transposed(&self) -> Self {
        Self::from_fn(self.cols, self.rows, |row, col| self[(col, row)])
    }

    pub fn times(&self, other: &Self) -> Self {
        assert_eq!(self.cols, other.rows);
        let mut product = Self::zeros(self.rows, other.cols);
        for row in 0..self.rows {
            for (inner, factor) in self.row(row).iter().enumerate() {
                product.row_mut(row).iter_mut().zip(other.row(inner)).for_each(|(sum, b)| *sum += factor * b);
            }
        }
        product
    }

    pub fn select(&self, rows: &[usize], cols: Range<usize>) -> Self {
        Self::from_fn(rows.len(), cols.len(), |row, col| self[(rows[row], cols.start + col)])
    }

    /// The inverse of [`Self::select`].
    pub fn place(&mut self, rows: &[usize], cols: Range<usize>, block: &Self) {
        for (from, &to) in rows.iter().enumerate() {
            self.row_mut(to)[cols.clone()].copy_from_slice(block.row(from));
        }
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    fn index(&self, (row, col): (usize, usize)) -> &f64 {
        &self.values[row * self.cols + col]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut f64 {
        &mut self.values[row * self.cols + col]
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn softmax(scores: &[f64]) -> Vec<f64> {
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
    scores.iter().map(|score| (score - largest).exp() / sum).collect()
}
