//! Pooled Fourier features on the host, outside any tape.

use fearless_simd::prelude::*;

use crate::ops::cpu::math::{cos_sin, fraction_of_product};
use crate::ops::cpu::{LANES, Vector, splat, vectorised};

/// Longer sums go on in f64.
const BLOCK_POINTS: usize = 256;

/// For each of `frequencies`, the sums of `w cos 2πf·x` and of `w sin 2πf·x` over `points`, which
/// are `[birth, death, w]`. It runs on the calling thread, and needs no tape.
///
/// It is slower than [`FourierSums`](super::FourierSums), and more exact: it rounds each phase after
/// reducing it, and adds in f64.
///
/// ```
/// let sums = ppe_kernels::ops::sum_fourier_features(&[[1.0, 0.0]], &[[0.25, 0.9, 3.0]]).next();
/// assert!(sums.is_some_and(|[cos, sin]| cos.abs() < 1e-5 && (sin - 3.0).abs() < 1e-5));
/// ```
pub fn sum_fourier_features(frequencies: &[[f32; 2]], points: &[[f32; 3]]) -> impl Iterator<Item = [f64; 2]> {
    frequencies.chunks(LANES).flat_map(|frequencies| {
        let [cosines, sines] = sums(frequencies, points);
        (0..frequencies.len()).map(move |lane| [cosines[lane], sines[lane]])
    })
}

/// The weighted sums of the cosines and of the sines, for up to one vector of frequencies.
fn sums(frequencies: &[[f32; 2]], points: &[[f32; 3]]) -> [[f64; LANES]; 2] {
    let axes: [[f32; LANES]; 2] =
        [0, 1].map(|axis| std::array::from_fn(|lane| frequencies.get(lane).map_or(0.0, |pair| pair[axis])));
    let mut totals = [[0.0; LANES]; 2];
    for block in points.chunks(BLOCK_POINTS) {
        let sums = vectorised!(|simd| {
            let (of_birth, of_death) = (Vector::load_array(simd, axes[0]), Vector::load_array(simd, axes[1]));
            let (mut cosines, mut sines) = (splat(simd, 0.0), splat(simd, 0.0));
            for &[birth, death, weight] in block {
                let (cos, sin) =
                    cos_sin(fraction_of_product(of_birth, birth) + fraction_of_product(of_death, death));
                (cosines, sines) = (cos.mul_add(weight, cosines), sin.mul_add(weight, sines));
            }
            [cosines.to_array(), sines.to_array()]
        });
        let pairs = totals.as_flattened_mut().iter_mut().zip(sums.as_flattened());
        pairs.for_each(|(total, &sum)| *total += f64::from(sum));
    }
    totals
}
