//! Tiled attention. Scores are held transposed, with a row for each key and a lane for each query,
//! so the softmax needs no sum across lanes and no head size wastes any.

mod backward;
mod forward;
mod head;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::Overlap;
use crate::ops::cpu::{Stage, Tile, vectorised};

/// Every head size is a multiple of this.
const HEAD_STEP: usize = 8;

impl Stage for Overlap {
    fn compute(&self, tile: &Tile) {
        let (y, dy, overlaps) = (tile.of(self.y), tile.of(self.dy), tile.of(self.overlaps));
        let steps = y.cols() / overlaps.cols() / HEAD_STEP;
        vectorised!(|simd| for row in 0..y.rows() {
            let mut pairs = y.row(row).as_chunks().0.iter().zip(dy.row(row).as_chunks().0);
            for overlap in overlaps.row(row) {
                let mut sum = f32x8::splat(simd, 0.0);
                for (y, dy) in pairs.by_ref().take(steps) {
                    sum = head::load_step(simd, y).mul_add(head::load_step(simd, dy), sum);
                }
                overlap.set(sum.reduce_sum());
            }
        });
    }
}
