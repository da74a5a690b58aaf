//! The matrix product, for operands that are in cache and need no packing.
//!
//! Each element is one chain of multiply-adds in the order of the depth, so its bits depend neither
//! on the other rows nor on how the work is cut. The general libraries pack, and allocate for it.

use fearless_simd::prelude::*;

use super::{Bf16, Block, LANES, Vector, load, splat, store, vectorised};

/// The columns that one pass over the left operand serves.
pub(crate) const PANEL: usize = 2 * LANES;

/// The steps along the depth in one round of the loop, on registers that are narrower than a vector.
const UNROLLED: usize = 4;
/// From this depth on, the rows of `y` are often far from the cache, and a patch has the time to fetch them.
const DEEP: usize = 96;

/// The left operand. It is read one value at a time, so either orientation is as fast.
#[derive(Clone, Copy)]
pub(crate) enum Left<'a> {
    Plain(Block<'a>),
    Transposed(Block<'a>),
}

/// `y = a b + addend`. The rows of `y` are whole vectors, and `addend` may be `y`.
#[inline(always)]
pub(crate) fn multiply(y: Block, a: Left, b: Block, addend: Option<Block>) {
    Product::new(y, a, b, addend).compute();
}

/// One step along the depth.
pub(super) trait Term<S: Simd>: Copy {
    /// How many values of the depth a cell holds.
    const DEPTH: usize;

    fn add(self, sum: Vector<S>, left: Vector<S>, right: Vector<S>) -> Vector<S>;
}

#[derive(Clone, Copy)]
struct MultiplyAdd;

impl<S: Simd> Term<S> for MultiplyAdd {
    const DEPTH: usize = 1;

    #[inline(always)]
    fn add(self, sum: Vector<S>, left: Vector<S>, right: Vector<S>) -> Vector<S> {
        right.mul_add(left, sum)
    }
}

/// Operands whose shapes agree.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    y: Block<'a>,
    a: Block<'a>,
    /// Through `a`: to the next row of `y`, and along the depth.
    steps: [usize; 2],
    b: Block<'a>,
    /// Through the cells of `b`, to the next vector of columns.
    vector_step: usize,
    /// They are added last, in turn.
    addends: [Option<Block<'a>>; 2],
}

impl<'a> Product<'a> {
    /// The one that [`multiply`] computes.
    #[inline(always)]
    pub fn new(y: Block<'a>, a: Left<'a>, b: Block<'a>, addend: Option<Block<'a>>) -> Self {
        let (shape, a, steps) = match a {
            Left::Plain(a) => ((a.rows(), a.cols()), a, [a.pitch(), 1]),
            Left::Transposed(a) => ((a.cols(), a.rows()), a, [1, a.pitch()]),
        };
        assert!(shape == (y.rows(), b.rows()) && b.cols() == y.cols() && y.cols().is_multiple_of(LANES));
        Self { y, a, steps, b, vector_step: LANES, addends: [None; 2] }.plus([addend, None])
    }

    /// `y = a b`, where `b` is the rows from `top` on of a matrix in `strips`: each vector of its columns lies
    /// below the ones before. In wider rows, a strip would fall into only some sets of the first-level cache.
    #[inline(always)]
    pub fn of_strips(y: Block<'a>, a: Block<'a>, strips: Block<'a>, top: usize) -> Self {
        let depth = strips.rows() / (y.cols() / LANES);
        assert!(top + a.cols() <= depth && strips.pitch() == LANES && y.cols().is_multiple_of(LANES));
        let first =
            Self::new(y.sub_cols(0..LANES), Left::Plain(a), strips.sub_rows(top..top + a.cols()), None);
        Self { y, vector_step: depth * LANES, ..first }
    }

    /// Either of the `addends` may be `y`.
    #[inline(always)]
    pub fn plus(self, addends: [Option<Block<'a>>; 2]) -> Self {
        for addend in addends.iter().flatten() {
            assert!((addend.rows(), addend.cols()) == (self.y.rows(), self.y.cols()));
        }
        Self { addends, ..self }
    }

    /// With `bf16`, its operands are in pairs.
    #[inline(always)]
    pub fn compute_in(&self, bf16: Option<Bf16>) {
        match bf16 {
            Some(bf16) => bf16.compute(self),
            None => self.compute(),
        }
    }

    #[inline(never)]
    fn compute(&self) {
        vectorised!(|simd| self.compute_with(simd));
    }

    #[inline(always)]
    fn compute_with<S: Simd>(self, simd: S) {
        if const { S::f32s::LEN == LANES } {
            self.in_wide_patches(simd, MultiplyAdd);
        } else if let [down, 1] = self.steps {
            // One step is always 1. As a constant, it saves the loop its address arithmetic.
            Self { steps: [down, 1], ..self }.in_narrow_patches(simd);
        } else {
            Self { steps: [1, self.steps[1]], ..self }.in_narrow_patches(simd);
        }
    }

    /// The sums of a patch fill up to 24 of AVX-512's registers. The squarer it is, the less it loads.
    #[inline(always)]
    pub(super) fn in_wide_patches<S: Simd>(self, simd: S, term: impl Term<S>) {
        let vectors = self.y.cols() / LANES;
        for four in 0..vectors / 4 {
            self.strip::<S, 6, 4>(simd, term, 0, 4 * four);
        }
        if vectors % 4 >= 2 {
            self.strip::<S, 8, 2>(simd, term, 0, vectors / 4 * 4);
        }
        if vectors % 2 == 1 {
            self.strip::<S, 8, 1>(simd, term, 0, vectors - 1);
        }
    }

    /// The sums of a patch fill 12 of AVX2's registers or 24 of NEON's. Fewer than 10 would wait for
    /// each other, so patches of five rows take up the remainder where they can.
    #[inline(always)]
    fn in_narrow_patches<S: Simd>(self, simd: S) {
        let (rows, vectors) = (self.y.rows(), self.y.cols() / LANES);
        let pairs = if rows == 1 { vectors / 2 } else { 0 };
        for pair in 0..pairs {
            self.patch::<S, _, 1, 2>(simd, MultiplyAdd, 0, 1, 2 * pair);
        }
        let fives = Some(rows.next_multiple_of(6) - rows).filter(|fives| 5 * fives <= rows).unwrap_or(0);
        for vector in 2 * pairs..vectors {
            for patch in 0..fives {
                self.patch::<S, _, 5, 1>(simd, MultiplyAdd, 5 * patch, 5, vector);
            }
            self.strip::<S, 6, 1>(simd, MultiplyAdd, 5 * fives, vector);
        }
    }

    /// The rows from `top` on, of `VECTORS` vectors from number `first` on.
    #[inline(always)]
    fn strip<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        term: impl Term<S>,
        mut top: usize,
        first: usize,
    ) {
        while top + ROWS <= self.y.rows() {
            self.patch::<S, _, ROWS, VECTORS>(simd, term, top, ROWS, first);
            top += ROWS;
        }
        while top < self.y.rows() {
            self.patch::<S, _, 4, VECTORS>(simd, term, top, (self.y.rows() - top).min(4), first);
            top += 4;
        }
    }

    /// Rows past the `live` ones repeat the last, and are not stored.
    #[inline(always)]
    fn patch<S: Simd, T: Term<S>, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        term: T,
        top: usize,
        live: usize,
        first: usize,
    ) {
        let (Self { y, b, addends, .. }, mut sums) = (self, [[splat(simd, 0.0); VECTORS]; ROWS]);
        let rounds = if const { S::f32s::LEN == LANES } { 0 } else { b.rows() / UNROLLED };
        if b.rows() * T::DEPTH >= DEEP {
            y.sub_rows(top..top + live).sub_cols(first * LANES..(first + VECTORS) * LANES).prefetch();
        }
        for round in 0..rounds {
            for step in 0..UNROLLED {
                self.step(term, &mut sums, [top, live, first], round * UNROLLED + step);
            }
        }
        for depth in rounds * UNROLLED..b.rows() {
            self.step(term, &mut sums, [top, live, first], depth);
        }
        for addend in addends {
            let Some(addend) = addend else { continue };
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
                    // SAFETY: the row is live, and the callers stay within the vectors of `y`.
                    store(unsafe { y.lanes_unchecked(top + row, first + vector) }, sum);
                }
            }
        }
    }

    /// Adds the terms of a patch at one depth.
    #[inline(always)]
    fn step<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        term: impl Term<S>,
        sums: &mut [[Vector<S>; VECTORS]; ROWS],
        [top, live, first]: [usize; 3],
        depth: usize,
    ) {
        let (Self { a, steps, b, vector_step, .. }, simd) = (self, sums[0][0].simd);
        let corner = a.cells().as_ptr().wrapping_add(top * steps[0]);
        let mut right = [splat(simd, 0.0); VECTORS];
        for (vector, right) in right.iter_mut().enumerate() {
            let place = depth * b.pitch() + (first + vector) * vector_step;
            // SAFETY: the cells of `b` have this row, with as many vectors as `y`.
            *right = load(simd, unsafe { &*b.cells().as_ptr().add(place).cast() });
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: `a` has a value for each row of `y` and each row of `b`.
            let left = unsafe { &*corner.add(depth * steps[1] + row.min(live - 1) * steps[0]) };
            for (sum, &right) in sums.iter_mut().zip(&right) {
                *sum = term.add(*sum, splat(simd, left.get()), right);
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::cell::Cell;

    use fearless_simd::{Level, dispatch};

    use super::*;

    pub fn noise(len: usize) -> Vec<Cell<f32>> {
        (len..2 * len).map(|index| Cell::new((index as f32 * 12.9898).sin())).collect()
    }

    pub fn assert_is_product(y: Block, a: Left, b: Block, addend: Block) {
        let at = |block: Block, row: usize, col: usize| f64::from(block.row(row)[col].get());
        for (row, col) in (0..y.rows()).flat_map(|row| (0..y.cols()).map(move |col| (row, col))) {
            let term = |depth| match a {
                Left::Plain(a) => at(a, row, depth) * at(b, depth, col),
                Left::Transposed(a) => at(a, depth, row) * at(b, depth, col),
            };
            let wanted = (0..b.rows()).map(term).sum::<f64>() + at(addend, row, col);
            assert!((at(y, row, col) - wanted).abs() < 1e-5, "{row}, {col} of {} rows", y.rows());
        }
    }

    #[test]
    fn both_shapes_of_patch_give_the_product_in_the_same_bits() {
        for (rows, cols) in (0..=33).flat_map(|rows| [16, 32, 48, 112].map(|cols| (rows, cols))) {
            let [a, b, addend, narrow, wide] =
                [rows * 7, 7 * cols, rows * cols, rows * cols, rows * cols].map(noise);
            let (b, addend) = (Block::new(&b, 7, cols), Block::new(&addend, rows, cols));
            for a in [Left::Plain(Block::new(&a, rows, 7)), Left::Transposed(Block::new(&a, 7, rows))] {
                let product = |cells| Product::new(Block::new(cells, rows, cols), a, b, Some(addend));
                dispatch!(Level::new(), simd => {
                    product(&narrow).in_narrow_patches(simd);
                    product(&wide).in_wide_patches(simd, MultiplyAdd);
                });
                assert_is_product(Block::new(&narrow, rows, cols), a, b, addend);
                assert_eq!(narrow, wide);
            }
        }
    }
}
