//! A view of a row-major matrix. It is made of cells, since an op's input may be its output.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::{LANES, Lanes, Vector, load, splat, store, vectorised};

/// Every one of its rows lies within `cells`.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    cells: &'a [Cell<f32>],
    rows: usize,
    cols: usize,
    pitch: usize,
}

impl<'a> Block<'a> {
    /// The first `rows * cols` of `cells`.
    #[inline(always)]
    pub fn new(cells: &'a [Cell<f32>], rows: usize, cols: usize) -> Self {
        Self { cells: &cells[..rows * cols], rows, cols, pitch: cols }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn cols(self) -> usize {
        self.cols
    }

    /// How far each row lies behind the one before.
    #[inline(always)]
    pub fn pitch(self) -> usize {
        self.pitch
    }

    /// From its first value to its last, with whatever lies between its rows.
    #[inline(always)]
    pub fn cells(self) -> &'a [Cell<f32>] {
        self.cells
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [Cell<f32>] {
        assert!(row < self.rows);
        // SAFETY: every row lies within the cells.
        unsafe { self.cells.get_unchecked(row * self.pitch..row * self.pitch + self.cols) }
    }

    /// The whole vectors of a row.
    #[inline(always)]
    pub fn lanes(self, row: usize) -> &'a [Lanes] {
        self.row(row).as_chunks().0
    }

    /// # Safety
    /// It must have this row and this vector.
    #[inline(always)]
    pub unsafe fn lanes_unchecked(self, row: usize, vector: usize) -> &'a Lanes {
        // SAFETY: every row lies within the cells.
        unsafe { &*self.cells.as_ptr().add(row * self.pitch + vector * LANES).cast() }
    }

    #[inline(always)]
    pub fn sub_rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        let skipped = (rows.start * self.pitch).min(self.cells.len());
        Self { cells: &self.cells[skipped..], rows: rows.len(), ..self }
    }

    #[inline(always)]
    pub fn sub_cols(self, cols: Range<usize>) -> Self {
        assert!(cols.start <= cols.end && cols.end <= self.cols);
        Self { cells: &self.cells[cols.start.min(self.cells.len())..], cols: cols.len(), ..self }
    }

    /// Its first row, `rows` times.
    #[inline(always)]
    pub fn repeated(self, rows: usize) -> Self {
        Self { cells: self.row(0), rows, pitch: 0, ..self }
    }

    #[inline]
    pub fn fill(self, value: f32) {
        if self.pitch == self.cols {
            return self.cells[..self.rows * self.cols].iter().for_each(|cell| cell.set(value));
        }
        for row in 0..self.rows {
            self.row(row).iter().for_each(|cell| cell.set(value));
        }
    }

    /// Becomes `a + b`, or a copy of `a`. Rows are whole vectors, and either operand may be `self`.
    pub fn set_sum(self, a: Block, b: Option<Block>) {
        vectorised!(|simd| for row in 0..self.rows {
            let pairs = self.lanes(row).iter().zip(a.lanes(row));
            if let Some(b) = b {
                for ((y, a), b) in pairs.zip(b.lanes(row)) {
                    store(y, load(simd, a) + load(simd, b));
                }
            } else {
                for (y, a) in pairs {
                    store(y, load(simd, a));
                }
            }
        });
    }

    /// Adds the sum of the rows of `rows` to its one row, whose length is a multiple of 32.
    pub fn add_rows(self, rows: Block) {
        vectorised!(|simd| for (pair, [low, high]) in self.lanes(0).as_chunks().0.iter().enumerate() {
            let mut sums = [splat(simd, 0.0); 2];
            for row in 0..rows.rows() {
                let [low, high] = &rows.lanes(row).as_chunks().0[pair];
                sums = [sums[0] + load(simd, low), sums[1] + load(simd, high)];
            }
            store(low, load(simd, low) + sums[0]);
            store(high, load(simd, high) + sums[1]);
        });
    }

    /// Becomes the transpose of `from`. Both sides are multiples of 16.
    pub fn set_transpose(self, from: Block) {
        assert!((self.rows, self.cols) == (from.cols, from.rows));
        vectorised!(|simd| for i in 0..from.rows / LANES {
            for j in 0..from.cols / LANES {
                let mut square = [splat(simd, 0.0); LANES];
                for (row, vector) in square.iter_mut().enumerate() {
                    // SAFETY: the square lies within `from`.
                    *vector = load(simd, unsafe { from.lanes_unchecked(i * LANES + row, j) });
                }
                // Four perfect shuffles swap the four bits of the row with those of the column.
                for (row, &vector) in shuffle(&shuffle(&shuffle(&shuffle(&square)))).iter().enumerate() {
                    // SAFETY: the mirrored square lies within the mirrored shape.
                    store(unsafe { self.lanes_unchecked(j * LANES + row, i) }, vector);
                }
            }
        });
    }
}

#[inline(always)]
fn shuffle<S: Simd>(square: &[Vector<S>; LANES]) -> [Vector<S>; LANES] {
    let mut shuffled = *square;
    for i in 0..LANES / 2 {
        (shuffled[2 * i], shuffled[2 * i + 1]) = square[i].interleave(square[i + LANES / 2]);
    }
    shuffled
}
