use std::f32::consts::TAU;

use fearless_simd::prelude::*;

use super::FrequencyGradient;
use crate::ops::cpu::math::cos_sin;
use crate::ops::cpu::{Block, Lanes, Stage, Tile, load, splat, store, vectorised};
use crate::ops::norm::BAND_ROWS;
use crate::ops::plan::TILE_ROWS;
use crate::ops::{Point, Rows};

/// A point, and the gradient of its features.
type Term<'a> = (Point, &'a [[Lanes; 2]]);

fn sum_band(sums: Block, frequencies: &[Lanes], terms: &[Option<Term>]) {
    vectorised!(|simd| for (pair, ([low, high], [first, second])) in
        sums.lanes(0).as_chunks().0.iter().zip(frequencies.as_chunks().0).enumerate()
    {
        let (of_birth, of_death) = load(simd, first).deinterleave(load(simd, second));
        let (mut by_birth, mut by_death) = (splat(simd, 0.0), splat(simd, 0.0));
        for (point, gradient) in terms.iter().flatten() {
            let (cos, sin) = cos_sin(of_birth.mul_add(point.birth, of_death * point.death));
            let (d_cos, d_sin) = load(simd, &gradient[pair][0]).deinterleave(load(simd, &gradient[pair][1]));
            let slope = cos.mul_sub(d_sin, sin * d_cos);
            (by_birth, by_death) =
                (slope.mul_add(point.birth, by_birth), slope.mul_add(point.death, by_death));
        }
        let pairs = (by_birth * TAU).interleave(by_death * TAU);
        store(low, pairs.0);
        store(high, pairs.1);
    });
}

impl Stage for FrequencyGradient {
    fn compute(&self, tile: &Tile) {
        let (width, by_set) = (self.frequencies.padded_len(), self.d_features.rows == Rows::Sets);
        let gradients = match by_set {
            // SAFETY: a chain over the tokens only reads this tensor of the sets.
            true => unsafe { tile.run.tensor(self.d_features) },
            false => tile.of(self.d_features),
        };
        let mut terms: [Option<Term>; TILE_ROWS] = [None; TILE_ROWS];
        for share in tile.shares() {
            let points = tile.run.points_at(share.set, share.places);
            for (row, &point) in (share.rows.end - points.len()..).zip(points) {
                let group = self.channels.map_or(0, |_| point.channel as usize);
                terms[row] = (group < self.channels.unwrap_or(1)).then(|| {
                    let own = gradients.sub_cols(group * width..(group + 1) * width);
                    (point, own.lanes(if by_set { share.index } else { row }).as_chunks().0)
                });
            }
        }
        let (bands, frequencies) =
            (tile.bands(self.bands), tile.weights.padded(self.frequencies).as_chunks().0);
        for (band, terms) in terms[..tile.rows()].chunks(BAND_ROWS).enumerate() {
            sum_band(bands.sub_rows(band..band + 1), frequencies, terms);
        }
        bands.sub_cols(2 * self.frequencies.rows..width).fill(0.0);
    }
}
