//! A view of a row-major matrix. It is made of cells, since an op's input may be its output.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::simd::prefetch;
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

    /// One vector of each row.
    #[inline(always)]
    pub fn column(self, vector: usize) -> impl Iterator<Item = &'a Lanes> {
        assert!(vector < self.cols / LANES);
        // SAFETY: it has these rows and this vector.
        (0..self.rows).map(move |row| unsafe { self.lanes_unchecked(row, vector) })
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

    #[inline(always)]
    pub fn even_and_odd_rows(self) -> [Self; 2] {
        let halved = |own: Self| Self { rows: own.rows.div_ceil(2), pitch: 2 * own.pitch, ..own };
        [halved(self), halved(self.sub_rows(self.rows.min(1)..self.rows))]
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

    /// Starts to fetch its whole vectors.
    #[inline(always)]
    pub fn prefetch(self) {
        (0..self.rows).for_each(|row| self.lanes(row).iter().for_each(prefetch));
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
        vectorised!(|simd| self.transpose_with(simd, from));
    }

    /// A square must fit the registers, and narrower ones shuffle cheaply only within four lanes.
    #[inline(always)]
    fn transpose_with<S: Simd>(self, simd: S, from: Block) {
        if const { S::f32s::LEN == LANES } {
            self.transpose_squares::<S, Vector<S>, LANES>(simd, from);
        } else {
            self.transpose_squares::<S, f32x4<S>, 4>(simd, from);
        }
    }

    #[inline(always)]
    fn transpose_squares<S: Simd, V: SimdBase<S, Element = f32, Array = [f32; N]>, const N: usize>(
        self,
        simd: S,
        from: Block,
    ) {
        let place = |block: Block, row: usize, col: usize| {
            block.cells.as_ptr().wrapping_add(row * block.pitch + col).cast::<[f32; N]>().cast_mut()
        };
        for i in 0..from.rows / N {
            for j in 0..from.cols / N {
                let mut square = [V::splat(simd, 0.0); N];
                for (row, vector) in square.iter_mut().enumerate() {
                    // SAFETY: the square lies within `from`, and a cell has the layout of its value.
                    *vector = V::load_array(simd, unsafe { place(from, i * N + row, j * N).read() });
                }
                // Each perfect shuffle swaps one bit of the row with one of the column.
                square = shuffle(&shuffle(&square));
                if N == LANES {
                    square = shuffle(&shuffle(&square));
                }
                for (row, &vector) in square.iter().enumerate() {
                    // SAFETY: the mirrored square lies within the mirrored shape, whose cells may be written.
                    unsafe { place(self, j * N + row, i * N).write(vector.to_array()) };
                }
            }
        }
    }
}

#[inline(always)]
fn shuffle<S: Simd, V: SimdBase<S>, const N: usize>(square: &[V; N]) -> [V; N] {
    let mut shuffled = *square;
    for i in 0..N / 2 {
        (shuffled[2 * i], shuffled[2 * i + 1]) = square[i].interleave(square[i + N / 2]);
    }
    shuffled
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::super::product::tests::noise;
    use super::*;

    #[test]
    fn squares_of_both_sizes_transpose() {
        let [from, small, large] = [32 * 48; 3].map(noise);
        let [from, small, large] = [(&from, 32, 48), (&small, 48, 32), (&large, 48, 32)]
            .map(|(cells, rows, cols)| Block::new(cells, rows, cols));
        dispatch!(Level::new(), simd => {
            small.transpose_squares::<_, f32x4<_>, 4>(simd, from);
            large.transpose_squares::<_, Vector<_>, LANES>(simd, from);
        });
        for (row, col) in (0..32).flat_map(|row| (0..48).map(move |col| (row, col))) {
            assert_eq!([&small.row(col)[row], &large.row(col)[row]], [&from.row(row)[col]; 2]);
        }
    }
}
