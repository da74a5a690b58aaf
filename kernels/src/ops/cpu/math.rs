//! Elementary functions on vectors, to within 1e-6. The rough ones serve results that are rounded to bf16.
//! NaN stays NaN.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::{Vector, splat};

/// Powers of two from this one down count as zero. They are far below the rounding of any sum that holds
/// them, and their products would be subnormal, which is slow.
pub(crate) const LEAST_EXPONENT: f32 = -48.0;

/// The coefficients start with the highest power's.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Vector<S>, coefficients: [f32; N]) -> Vector<S> {
    let mut sum = splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// 2ˣ, for x below 127.
#[inline(always)]
pub(crate) fn exp2<S: Simd>(x: Vector<S>) -> Vector<S> {
    #[expect(clippy::approx_constant, reason = "the fitted slope is near ln 2, not equal to it")]
    const FIT: [f32; 6] = [0.001_326_474_2, 0.009_671_518, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    exp2_by(x, FIT)
}

/// To within 0.18%, which is less than rounding to bf16 can change it.
#[inline(always)]
pub(crate) fn rough_exp2<S: Simd>(x: Vector<S>) -> Vector<S> {
    exp2_by(x, [0.238_428_94, 0.703_448, 1.000_443_1])
}

/// 2ˣ from its minimax `fit` on [-1/2, 1/2].
#[inline(always)]
fn exp2_by<S: Simd, const N: usize>(x: Vector<S>, mut fit: [f32; N]) -> Vector<S> {
    /// Adding it leaves the nearest integer's height above the least exponent in the lowest bits. As
    /// the bits of an exponent, that makes zero of the least, and 2⁻⁷⁹ times too little of the others.
    const ROUNDER: f32 = 12_582_912.0 - LEAST_EXPONENT;
    const SHORTFALL: f32 = (1_u128 << (127.0 + LEAST_EXPONENT) as u32) as f32;
    for coefficient in &mut fit {
        *coefficient *= SHORTFALL;
    }
    // In this order, the maximum keeps a NaN on x86 and on ARM.
    let x = splat(x.simd, LEAST_EXPONENT).max(x);
    let power: Vector<S> = ((x + ROUNDER).bitcast::<u32x16<S>>() << 23).bitcast();
    polynomial(x - x.round_ties_even(), fit) * power
}

/// `a b` less the nearest integer. The fused product keeps the fraction's low bits.
#[inline(always)]
pub fn fraction_of_product<S: Simd>(a: Vector<S>, b: f32) -> Vector<S> {
    a.mul_sub(b, (a * b).round_ties_even())
}

/// The cosine and the sine of an angle in turns.
#[inline(always)]
pub fn cos_sin<S: Simd>(turns: Vector<S>) -> (Vector<S>, Vector<S>) {
    let reduced = turns - turns.round_ties_even();
    let to_quarter = splat(turns.simd, 0.25) - reduced.abs();
    let folded = (splat(turns.simd, 0.25) - to_quarter.abs()).copysign(reduced);
    (quarter_sine(to_quarter), quarter_sine(folded))
}

#[inline(always)]
fn quarter_sine<S: Simd>(turns: Vector<S>) -> Vector<S> {
    /// The minimax fit on [-1/4, 1/4].
    const FIT: [f32; 5] = [39.536_64, -76.549_774, 81.601_006, -41.341_656, std::f32::consts::TAU];
    polynomial(turns * turns, FIT) * turns
}

/// The erf GELU and its derivative.
#[inline(always)]
pub(crate) fn gelu<S: Simd>(x: Vector<S>) -> (Vector<S>, Vector<S>) {
    /// The normal distribution's tail over its density: Abramowitz and Stegun, 26.2.17.
    const FIT: [f32; 5] = [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53];
    let one = splat(x.simd, 1.0);
    let density = exp2(x * x * (-0.5 * LOG2_E)) * (0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    let t = one / x.abs().mul_add(0.231_641_9, one);
    let tail = polynomial(t, FIT) * t * density;
    let below = x.simd_lt(0.0).select(tail, one - tail);
    (x * below, x.mul_add(density, below))
}

/// The erf GELU, to within 6e-4.
#[inline(always)]
pub(crate) fn rough_gelu<S: Simd>(x: Vector<S>) -> Vector<S> {
    /// The minimax fit of (Φ(x) - 1/2) / x in x², up to the reach. Beyond that, Φ goes straight on to 0 or 1.
    const FIT: [f32; 6] =
        [-5.273_325e-7, 2.844_402_5e-5, -6.418_963e-4, 0.008_026_049, -0.063_171_43, 0.397_145_54];
    const REACH: f32 = 3.75;
    let below = polynomial((x * x).min(REACH * REACH), FIT).mul_add(x, 0.5);
    x * below.max(0.0).min(1.0)
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{PI, TAU};

    use fearless_simd::{Level, dispatch};

    use super::*;

    fn grid(reach: f32) -> impl Iterator<Item = f32> {
        (-2000..=2000).map(move |step| step as f32 * reach / 2000.0)
    }

    fn levels() -> [Level; 2] {
        [Level::new(), Level::baseline()]
    }

    #[test]
    fn powers_of_two_are_accurate_and_never_subnormal() {
        for level in levels() {
            let exp2 = |x: f32| dispatch!(level, simd => exp2(splat(simd, x))[0]);
            for x in grid(47.3) {
                assert!((f64::from(exp2(x)) / f64::from(x).exp2() - 1.0).abs() < 3e-7, "{x}");
            }
            assert_eq!([0.0, -130.0, -1e30, f32::NEG_INFINITY].map(exp2), [1.0, 0.0, 0.0, 0.0]);
            assert!(exp2(f32::NAN).is_nan());
        }
    }

    #[test]
    fn the_rough_functions_keep_their_bounds() {
        for level in levels() {
            let both = |x: f32| dispatch!(level, simd => [rough_exp2(splat(simd, x))[0], rough_gelu(splat(simd, x))[0]]);
            for x in grid(47.3).chain(grid(5.0)) {
                let ([power, value], exact) = (both(x), dispatch!(level, simd => gelu(splat(simd, x)).0[0]));
                assert!((power / x.exp2() - 1.0).abs() < 1.8e-3 && (value - exact).abs() < 6e-4, "{x}");
            }
            assert_eq!((both(-1e30), both(1e30)[1]), ([0.0; 2], 1e30));
            assert!(both(f32::NAN).iter().all(|value| value.is_nan()));
        }
    }

    #[test]
    fn cosines_and_sines_are_accurate_over_many_turns() {
        for (level, x) in levels().into_iter().flat_map(|level| grid(777.7).map(move |x| (level, x))) {
            let (cos, sin) = dispatch!(level, simd => {
                let (cos, sin) = cos_sin(splat(simd, x));
                (f64::from(cos[0]), f64::from(sin[0]))
            });
            let angle = TAU * f64::from(x);
            assert!((cos - angle.cos()).abs() < 5e-7 && (sin - angle.sin()).abs() < 5e-7, "{x}");
        }
    }

    #[test]
    fn gelu_and_its_slope_match_the_integral_of_the_density() {
        for (level, x) in levels().into_iter().flat_map(|level| grid(9.0).map(move |x| (level, x))) {
            let (value, slope) = dispatch!(level, simd => {
                let (value, slope) = gelu(splat(simd, x));
                (f64::from(value[0]), f64::from(slope[0]))
            });
            let x = f64::from(x);
            let density = (-x * x / 2.0).exp() / (2.0 * PI).sqrt();
            let terms = (1..300).scan(x, |term, k| {
                *term *= x * x / f64::from(2 * k + 1);
                Some(*term)
            });
            let below = 0.5 + density * (x + terms.sum::<f64>());
            assert!((value - x * below).abs() < 1e-6 && (slope - below - x * density).abs() < 1e-6, "{x}");
        }
    }
}
