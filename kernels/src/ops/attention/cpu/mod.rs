//! Tiled attention. Scores are held transposed, with a row for each key and a lane for each query,
//! so the softmax needs no sum across lanes and no head size wastes any.

mod backward;
mod forward;
mod head;
mod readout;

use head::{HEAD_STEP, dot, for_head_size, steps_of};

use super::Overlap;
use crate::ops::cpu::{Stage, Tile, vectorised};

impl Stage for Overlap {
    fn compute(&self, tile: &Tile) {
        let (y, dy, overlaps) = (tile.of(self.y), tile.of(self.dy), tile.of(self.overlaps));
        vectorised!(|simd| for_head_size!(y.cols() / overlaps.cols(), |steps| for row in 0..y.rows() {
            let [y, dy] =
                [y, dy].map(|block| steps_of(block, row, overlaps.cols() * steps).chunks_exact(steps));
            for ((overlap, y), dy) in overlaps.row(row).iter().zip(y).zip(dy) {
                overlap.set(dot(simd, y, dy));
            }
        }));
    }
}
