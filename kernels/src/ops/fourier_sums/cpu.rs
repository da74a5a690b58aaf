use fearless_simd::prelude::*;

use super::{Forward, MAX_LIFETIME};
use crate::ops::Point;
use crate::ops::cpu::math::cos_sin;
use crate::ops::cpu::{Block, Lanes, Stage, Tile, load, splat, store, vectorised};

/// Adds the features of `points` to the one row of `sums`; with `LIFETIMES`, to its first half, and
/// weighted to its second. A lane is a frequency, so nothing is summed across lanes.
fn add_features<const LIFETIMES: bool>(sums: Block, frequencies: &[Lanes], points: &[Point]) {
    let (sums, frequencies) = (sums.lanes(0).as_chunks::<2>().0, frequencies.as_chunks().0);
    vectorised!(|simd| for (pair, [first, second]) in frequencies.iter().enumerate() {
        let (of_birth, of_death) = load(simd, first).deinterleave(load(simd, second));
        let [mut plain, mut weighted] = [(splat(simd, 0.0), splat(simd, 0.0)); 2];
        for point in points {
            let (cos, sin) = cos_sin(of_birth.mul_add(point.birth, of_death * point.death));
            plain = (plain.0 + cos, plain.1 + sin);
            if LIFETIMES {
                let lifetime = (point.death - point.birth).abs().min(MAX_LIFETIME);
                weighted = (cos.mul_add(lifetime, weighted.0), sin.mul_add(lifetime, weighted.1));
            }
        }
        for ((cosines, sines), [low, high]) in
            [plain, weighted].into_iter().zip(sums[pair..].iter().step_by(frequencies.len()))
        {
            let pairs = cosines.interleave(sines);
            store(low, load(simd, low) + pairs.0);
            store(high, load(simd, high) + pairs.1);
        }
    });
}

/// The points that the pieces before a set's row `place` take. They share any further ones evenly.
fn points_before(rows: u32, further: u32, place: usize) -> usize {
    let (rows, further) = (rows as usize, further as usize);
    place.saturating_sub(1) + further * place / rows
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (op, width) = (self.op, self.op.group_cols());
        let add_features = if op.lifetimes { add_features::<true> } else { add_features::<false> };
        let frequencies = tile.weights.padded(op.frequencies).as_chunks().0;
        for piece in self.pieces.starting_in(tile) {
            let further = if op.lifetimes { piece.set.further_points } else { 0 };
            let [first, end] = [piece.places.start, piece.places.end]
                .map(|place| points_before(piece.set.rows, further, place));
            let points = &tile.run.points[piece.set.first_point as usize..][first..end];
            let add = |group: usize, points: &[Point]| {
                let sums = piece.sum.sub_cols(group * width..(group + 1) * width);
                add_features(sums, frequencies, points);
                for first in (0..width).step_by(op.feature_cols()) {
                    sums.sub_cols(first + 2 * op.frequencies.rows..first + op.feature_cols()).fill(0.0);
                }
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
