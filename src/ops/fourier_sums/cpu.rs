use fearless_simd::prelude::*;

use super::Forward;
use crate::ops::Point;
use crate::ops::cpu::math::cos_sin;
use crate::ops::cpu::{Block, Lanes, Stage, Tile, load, splat, store, vectorised};

/// Adds the features of `points` to the one row of `sums`. A lane is a frequency, so nothing is
/// summed across lanes.
fn add_features(sums: Block, frequencies: &[Lanes], points: &[Point]) {
    vectorised!(|simd| for ([low, high], [first, second]) in
        sums.lanes(0).as_chunks().0.iter().zip(frequencies.as_chunks().0)
    {
        let (of_birth, of_death) = load(simd, first).deinterleave(load(simd, second));
        let (mut cosines, mut sines) = (splat(simd, 0.0), splat(simd, 0.0));
        for point in points {
            let (cos, sin) = cos_sin(of_birth.mul_add(point.birth, of_death * point.death));
            (cosines, sines) = (cosines + cos, sines + sin);
        }
        let pairs = cosines.interleave(sines);
        store(low, load(simd, low) + pairs.0);
        store(high, load(simd, high) + pairs.1);
    });
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (op, width) = (self.op, self.op.feature_cols());
        let frequencies = tile.weights.padded(op.frequencies).as_chunks().0;
        for piece in self.pieces.starting_in(tile) {
            let points = tile.run.points_at(piece.set, piece.places);
            let add = |group: usize, points: &[Point]| {
                let sums = piece.sum.sub_cols(group * width..(group + 1) * width);
                add_features(sums, frequencies, points);
                sums.sub_cols(2 * op.frequencies.rows..width).fill(0.0);
            };
            piece.sum.fill(0.0);
            let counts = &piece.sum.row(0)[op.count_column()..][..=op.channels];
            counts[0].set(points.len() as f32);
            if !op.apart {
                add(0, points);
            }
            for alike in points.chunk_by(|a, b| a.channel == b.channel) {
                let channel = alike[0].channel as usize;
                let Some(count) = counts[1..].get(channel) else { continue };
                count.set(count.get() + alike.len() as f32);
                if op.apart {
                    add(channel, alike);
                }
            }
        }
    }
}
