//! The matrix product, for operands that are in cache and need no packing.
//!
//! Each element is one chain of multiply-adds in the order of the depth, so its bits depend neither
//! on the other rows nor on how the work is cut. The general libraries pack, and allocate for it.

use fearless_simd::prelude::*;

use super::{Block, LANES, load, splat, store, vectorised};

/// The columns that one pass over the left operand serves.
pub(crate) const PANEL: usize = 2 * LANES;

/// The left operand. It is read one value at a time, so either orientation is as fast.
#[derive(Clone, Copy)]
pub(crate) enum Left<'a> {
    Plain(Block<'a>),
    Transposed(Block<'a>),
}

/// `y = a b + addend`. The rows of `y` are whole vectors, and `addend` may be `y`.
#[inline(always)]
pub(crate) fn multiply(y: Block, a: Left, b: Block, addend: Option<Block>) {
    let (shape, a, steps) = match a {
        Left::Plain(a) => ((a.rows(), a.cols()), a, [a.pitch(), 1]),
        Left::Transposed(a) => ((a.cols(), a.rows()), a, [1, a.pitch()]),
    };
    assert!(shape == (y.rows(), b.rows()) && b.cols() == y.cols() && y.cols().is_multiple_of(LANES));
    assert!(addend.is_none_or(|addend| (addend.rows(), addend.cols()) == (y.rows(), y.cols())));
    Product { y, a, steps, b, addend }.compute();
}

/// As [`multiply`], where `panels` holds each [`PANEL`] columns of `b` below the ones before.
pub(crate) fn multiply_panels(y: Block, a: Block, panels: Block, addend: Option<Block>) {
    for panel in 0..y.cols() / PANEL {
        let cols = panel * PANEL..(panel + 1) * PANEL;
        let b = panels.sub_rows(panel * a.cols()..(panel + 1) * a.cols());
        multiply(y.sub_cols(cols.clone()), Left::Plain(a), b, addend.map(|addend| addend.sub_cols(cols)));
    }
}

/// Operands whose shapes agree.
#[derive(Clone, Copy)]
struct Product<'a> {
    y: Block<'a>,
    a: Block<'a>,
    /// Through `a`: to the next row of `y`, and along the depth.
    steps: [usize; 2],
    b: Block<'a>,
    addend: Option<Block<'a>>,
}

impl Product<'_> {
    #[inline(never)]
    fn compute(&self) {
        vectorised!(|simd| self.compute_with(simd));
    }

    #[inline(always)]
    fn compute_with<S: Simd>(self, simd: S) {
        let vectors = self.y.cols() / LANES;
        // The sums of a patch fill 16 of AVX-512's registers, 12 of AVX2's or 24 of NEON's.
        if const { S::f32s::LEN == LANES } {
            for pair in 0..vectors / 2 {
                self.strip::<S, 8, 2>(simd, 2 * pair);
            }
            if vectors % 2 == 1 {
                self.strip::<S, 8, 1>(simd, vectors - 1);
            }
        } else {
            for vector in 0..vectors {
                self.strip::<S, 6, 1>(simd, vector);
            }
        }
    }

    /// Every row of `VECTORS` vectors from number `first` on.
    #[inline(always)]
    fn strip<S: Simd, const ROWS: usize, const VECTORS: usize>(self, simd: S, first: usize) {
        let whole = self.y.rows() / ROWS;
        for patch in 0..whole {
            self.patch::<S, ROWS, VECTORS>(simd, patch * ROWS, ROWS, first);
        }
        let mut top = whole * ROWS;
        while top < self.y.rows() {
            self.patch::<S, 4, VECTORS>(simd, top, (self.y.rows() - top).min(4), first);
            top += 4;
        }
    }

    /// Rows past the `live` ones repeat the last, and are not stored.
    #[inline(always)]
    fn patch<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        top: usize,
        live: usize,
        first: usize,
    ) {
        let Self { y, a, steps, b, addend } = self;
        let corner = a.cells().as_ptr().wrapping_add(top * steps[0]);
        let mut sums = [[splat(simd, 0.0); VECTORS]; ROWS];
        for depth in 0..b.rows() {
            let mut right = [splat(simd, 0.0); VECTORS];
            for (vector, right) in right.iter_mut().enumerate() {
                // SAFETY: `b` has this row, and as many vectors as `y`.
                *right = load(simd, unsafe { b.lanes_unchecked(depth, first + vector) });
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `a` has a value for each row of `y` and each row of `b`.
                let left = unsafe { &*corner.add(depth * steps[1] + row.min(live - 1) * steps[0]) };
                for (sum, &right) in sums.iter_mut().zip(&right) {
                    *sum = right.mul_add(left.get(), *sum);
                }
            }
        }
        if let Some(addend) = addend {
            for (row, sums) in sums.iter_mut().enumerate() {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `addend` has the shape of `y`.
                    *sum += load(simd, unsafe {
                        addend.lanes_unchecked(top + row.min(live - 1), first + vector)
                    });
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                if row < live {
                    // SAFETY: the row is live, and `compute_with` stays within the vectors of `y`.
                    store(unsafe { y.lanes_unchecked(top + row, first + vector) }, sum);
                }
            }
        }
    }
}
