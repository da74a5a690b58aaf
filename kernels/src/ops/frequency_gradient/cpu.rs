use std::f32::consts::TAU;

use fearless_simd::prelude::*;

use super::{FrequencyGradient, PointGradient};
use crate::ops::cpu::math::cos_sin;
use crate::ops::cpu::{Block, Lanes, Stage, Tile, Vector, load, splat, store, vectorised};
use crate::ops::norm::BAND_ROWS;
use crate::ops::plan::TILE_ROWS;
use crate::ops::{Point, Rows};

/// A point, and the gradient of its features.
type Term<'a> = (Point, &'a [[Lanes; 2]]);

/// The gradient of a point's phase at each of these frequencies, per radian.
#[inline(always)]
fn slopes<S: Simd>(
    of_birth: Vector<S>,
    of_death: Vector<S>,
    point: Point,
    [low, high]: &[Lanes; 2],
) -> Vector<S> {
    let (cos, sin) = cos_sin(of_birth.mul_add(point.birth, of_death * point.death));
    let (d_cos, d_sin) = load(cos.simd, low).deinterleave(load(cos.simd, high));
    cos.mul_sub(d_sin, sin * d_cos)
}

#[inline(always)]
fn point_at(points: Block, row: usize) -> Point {
    Point { birth: points.row(row)[0].get(), death: points.row(row)[1].get(), channel: 0 }
}

fn sum_band(sums: Block, frequencies: &[Lanes], terms: &[Option<Term>]) {
    vectorised!(|simd| for (pair, ([low, high], [first, second])) in
        sums.lanes(0).as_chunks().0.iter().zip(frequencies.as_chunks().0).enumerate()
    {
        let (of_birth, of_death) = load(simd, first).deinterleave(load(simd, second));
        let (mut by_birth, mut by_death) = (splat(simd, 0.0), splat(simd, 0.0));
        for (point, gradient) in terms.iter().flatten() {
            let slope = slopes(of_birth, of_death, *point, &gradient[pair]);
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
        if let Some(points) = self.points.map(|var| tile.of(var)) {
            for (row, term) in terms[..tile.rows()].iter_mut().enumerate() {
                *term = Some((point_at(points, row), gradients.lanes(row).as_chunks().0));
            }
        }
        for share in tile.set_rows().take_while(|_| self.points.is_none()) {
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

impl Stage for PointGradient {
    fn compute(&self, tile: &Tile) {
        let [d_features, points, d_points] =
            [self.d_features, self.points, self.d_points.var].map(|var| tile.of(var));
        // The gap after the last frequency holds zeros, which add nothing.
        let frequencies: &[[Lanes; 2]] = tile.weights.padded(self.frequencies).as_chunks().0.as_chunks().0;
        let accumulate = self.d_points.accumulate;
        vectorised!(|simd| for row in 0..points.rows() {
            let (point, mut sums) = (point_at(points, row), [splat(simd, 0.0); 2]);
            for ([first, second], gradient) in frequencies.iter().zip(d_features.lanes(row).as_chunks().0) {
                let (of_birth, of_death) = load(simd, first).deinterleave(load(simd, second));
                let slope = slopes(of_birth, of_death, point, gradient);
                sums = [slope.mul_add(of_birth, sums[0]), slope.mul_add(of_death, sums[1])];
            }
            for (cell, sum) in d_points.row(row).iter().zip(sums) {
                cell.set(TAU * sum.reduce_sum() + if accumulate { cell.get() } else { 0.0 });
            }
        });
    }
}
