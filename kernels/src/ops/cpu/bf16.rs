//! Products of bf16 operands with f32 sums, on AVX-512's `vdpbf16ps`.
//!
//! An operand holds two neighbours along the depth in each cell, the first in the low half. So it is
//! a block of half the depth, and the product's loop is the one that f32 has.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x16};

use super::product::{Product, Term};
use super::{Block, LANES, Vector, load, splat, store, vectorised};

const HIGH_HALF: u32 = 0xffff_0000;

/// What multiplies pairs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bf16 {
    #[cfg(target_arch = "x86_64")]
    Instruction(hardware::Instruction),
    /// The instruction's arithmetic on any processor, slowly.
    Model,
}

impl Bf16 {
    /// The instruction, if this processor has it.
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(instruction) = hardware::Instruction::detect() {
            return Some(Self::Instruction(instruction));
        }
        None
    }

    #[inline(never)]
    pub(super) fn compute(self, product: &Product) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Instruction(instruction) => instruction.compute(product),
            Self::Model => dispatch!(Level::baseline(), simd => model(simd, product)),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod hardware {
    use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
    use std::mem::transmute;

    use fearless_simd::prelude::*;
    use fearless_simd::{Avx512, Level};

    use super::{Product, Term, Vector};

    /// Proof that the processor has it.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Instruction(Avx512);

    impl Instruction {
        pub(super) fn detect() -> Option<Self> {
            Level::new().as_avx512().filter(|_| is_x86_feature_detected!("avx512bf16")).map(Self)
        }

        pub(super) fn compute(self, product: &Product) {
            // The vectors' own functions are inlined only where every feature of `Avx512` is enabled.
            #[target_feature(enable = "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma")]
            #[target_feature(enable = "avx512vbmi,avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq,bmi1,bmi2")]
            #[target_feature(enable = "cmpxchg16b,fma,fxsr,gfni,lzcnt,movbe,pclmulqdq,popcnt,rdrand,rdseed")]
            #[target_feature(enable = "sha,vaes,vpclmulqdq,xsave,xsavec,xsaveopt,xsaves,avx512bf16")]
            fn enabled(instruction: Instruction, product: &Product) {
                product.in_wide_patches(instruction.0, instruction);
            }
            // SAFETY: `Avx512` proves all of these features but the last, which `detect` has found.
            unsafe { enabled(self, product) }
        }
    }

    impl Term<Avx512> for Instruction {
        const DEPTH: usize = 2;

        #[inline(always)]
        fn add(self, sum: Vector<Avx512>, left: Vector<Avx512>, right: Vector<Avx512>) -> Vector<Avx512> {
            // SAFETY: `self` proves the feature, and any bits are a value of either type.
            unsafe {
                let left = transmute::<__m512, __m512bh>(left.into());
                let right = transmute::<__m512, __m512bh>(right.into());
                _mm512_dpbf16_ps(sum.into(), left, right).simd_into(self.0)
            }
        }
    }
}

/// Follows Intel's pseudo-code: the high halves' product is added first, each sum is rounded to the
/// nearest, and subnormal numbers count as zero. The product of two bf16 values is exact in f32.
#[derive(Clone, Copy)]
struct Model;

fn model<S: Simd>(simd: S, product: &Product) {
    product.in_wide_patches(simd, Model);
}

impl<S: Simd> Term<S> for Model {
    const DEPTH: usize = 2;

    #[inline(never)]
    fn add(self, sum: Vector<S>, left: Vector<S>, right: Vector<S>) -> Vector<S> {
        let flushed = |x: Vector<S>| x.abs().simd_lt(f32::MIN_POSITIVE).select(splat(x.simd, 0.0), x);
        let half = |pairs: Vector<S>, shift: u32| {
            flushed(((pairs.bitcast::<u32x16<S>>() << shift) & HIGH_HALF).bitcast())
        };
        let sum = flushed(flushed(sum) + half(left, 0) * half(right, 0));
        flushed(sum + half(left, 16) * half(right, 16))
    }
}

/// Rounds both to the nearest bf16, and a tie away from zero.
#[inline(always)]
pub(crate) fn pair<S: Simd>(first: Vector<S>, second: Vector<S>) -> Vector<S> {
    const HALF_A_STEP: u32 = 0x8000;
    let (first, second) = (first.bitcast::<u32x16<S>>(), second.bitcast::<u32x16<S>>());
    (((first + HALF_A_STEP) >> 16) | ((second + HALF_A_STEP) & HIGH_HALF)).bitcast()
}

/// Pairs each two columns of `from`, whose rows are pairs of vectors. `to` may be `from`.
pub(crate) fn pair_columns<'a>(to: Block<'a>, from: Block) -> Block<'a> {
    assert!(from.cols().is_multiple_of(2 * LANES));
    let to = to.sub_rows(0..from.rows()).sub_cols(0..from.cols() / 2);
    vectorised!(|simd| for row in 0..from.rows() {
        for (to, [low, high]) in to.lanes(row).iter().zip(from.lanes(row).as_chunks().0) {
            let (first, second) = load(simd, low).deinterleave(load(simd, high));
            store(to, pair(first, second));
        }
    });
    to
}

/// Pairs each two rows of `from`, which are whole vectors, and an odd last one with zeros. `to` may be `from`.
pub(crate) fn pair_rows<'a>(to: Block<'a>, from: Block) -> Block<'a> {
    assert!(from.cols().is_multiple_of(LANES) && to.cols() == from.cols());
    let to = to.sub_rows(0..from.rows().div_ceil(2));
    let [even, odd] = from.even_and_odd_rows();
    vectorised!(|simd| for vector in 0..from.cols() / LANES {
        for ((to, first), second) in to.column(vector).zip(even.column(vector)).zip(odd.column(vector)) {
            store(to, pair(load(simd, first), load(simd, second)));
        }
        for row in odd.rows()..even.rows() {
            store(&to.lanes(row)[vector], pair(load(simd, &even.lanes(row)[vector]), splat(simd, 0.0)));
        }
    });
    to
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::super::Left;
    use super::super::product::tests::{assert_is_product, noise};
    use super::*;

    fn rounded(value: f32) -> f32 {
        half::bf16::from_f32(value).to_f32()
    }

    #[test]
    fn the_model_adds_the_second_product_first_and_drops_subnormal_numbers() {
        let add = |sum: f32, left: [f32; 2], right: [f32; 2]| {
            dispatch!(Level::baseline(), simd => {
                let [left, right] = [left, right].map(|own| pair(splat(simd, own[0]), splat(simd, own[1])));
                Model.add(splat(simd, sum), left, right)[0]
            })
        };
        assert_eq!(add(0.5, [2.0, 3.0], [5.0, 7.0]), 31.5);
        let large = 2_f32.powi(30);
        assert_eq!([[1.0, large], [large, 1.0]].map(|left| add(-large, left, [1.0; 2])), [1.0, 0.0]);
        assert_eq!(add(0.0, [1e-39, 1e-20], [1e30, 1e-20]), 0.0);
        assert!(add(0.0, [f32::NAN, 0.0], [1.0; 2]).is_nan());
    }

    #[test]
    fn products_in_pairs_are_those_of_the_rounded_operands() {
        if Bf16::detect().is_none() {
            eprintln!("skipped on hardware: this processor has no bf16 products, so only their model runs");
        }
        for (rows, depth, cols) in [(1, 32, 16), (8, 64, 32), (13, 96, 48), (32, 7, 32), (16, 1, 64)] {
            let [a, b, addend] = [rows * depth, depth * cols, rows * cols].map(noise);
            let [a_rounded, b_rounded] =
                [&a, &b].map(|own| own.iter().map(|cell| Cell::new(rounded(cell.get()))).collect::<Vec<_>>());
            let (a_pairs, b_pairs) = (Block::new(&a, rows, depth), Block::new(&b, depth, cols));
            let (left, wanted) = if depth % 32 == 0 {
                (
                    Left::Plain(pair_columns(a_pairs, a_pairs)),
                    Left::Plain(Block::new(&a_rounded, rows, depth)),
                )
            } else {
                let a = Block::new(&a, depth, rows);
                (Left::Transposed(pair_rows(a, a)), Left::Transposed(Block::new(&a_rounded, depth, rows)))
            };
            let (right, addend) = (pair_rows(b_pairs, b_pairs), Block::new(&addend, rows, cols));
            for bf16 in [Some(Bf16::Model), Bf16::detect()].into_iter().flatten() {
                let cells = noise(rows * cols);
                let y = Block::new(&cells, rows, cols);
                bf16.compute(&Product::new(y, left, right, Some(addend)));
                assert_is_product(y, wanted, Block::new(&b_rounded, depth, cols), addend);
            }
        }
    }
}
