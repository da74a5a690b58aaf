//! The matrices that a custom op's CPU bodies work on. `kernels/cuda/custom.cu` has their twins.

use std::ops::{Index, IndexMut};

/// A row-major matrix that a custom op reads. `view[[row, col]]` is one value.
#[derive(Clone, Copy, Debug, Default)]
pub struct View<'a> {
    /// Row after row, without gaps.
    pub values: &'a [f32],
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
}

/// A row-major matrix that a custom op writes. `view[[row, col]]` is one value.
#[derive(Debug, Default)]
pub struct ViewMut<'a> {
    /// Row after row, without gaps.
    pub values: &'a mut [f32],
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
}

impl Index<[usize; 2]> for View<'_> {
    type Output = f32;

    #[inline]
    fn index(&self, [row, col]: [usize; 2]) -> &f32 {
        &self.values[row * self.cols..][..self.cols][col]
    }
}

impl Index<[usize; 2]> for ViewMut<'_> {
    type Output = f32;

    #[inline]
    fn index(&self, [row, col]: [usize; 2]) -> &f32 {
        &self.values[row * self.cols..][..self.cols][col]
    }
}

impl IndexMut<[usize; 2]> for ViewMut<'_> {
    #[inline]
    fn index_mut(&mut self, [row, col]: [usize; 2]) -> &mut f32 {
        &mut self.values[row * self.cols..][..self.cols][col]
    }
}
