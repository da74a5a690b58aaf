use fearless_simd::prelude::*;

use super::Forward;
use crate::ops::cpu::{LANES, Stage, Tile, TileDropout, load, store, vectorised};

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (sums, y, table) = (tile.of(self.sums), tile.of(self.y), tile.weights.of(self.op.table));
        let (scales, shifts, per_channel) =
            (table.lanes(0), table.lanes(1), 2 * self.op.block_cols() / LANES);
        let dropout = TileDropout::new(tile, self.site, y.cols(), &mut { tile.scratch });
        vectorised!(|simd| for row in 0..y.rows() {
            let (counts, row_hash) =
                (&sums.row(row)[y.cols() + 1..], dropout.map_or(0, |own| own.row_hash(row)));
            let (sums, y) = (sums.lanes(row), y.lanes(row));
            for (first, count) in (0..y.len()).step_by(per_channel).zip(counts) {
                let share = count.get().max(1.0).sqrt().recip();
                for at in first..first + per_channel {
                    let mut value = (load(simd, &sums[at]) * share)
                        .mul_add(load(simd, &scales[at]), load(simd, &shifts[at]));
                    if let Some(dropout) = dropout {
                        value *= dropout.factors(simd, row_hash, at);
                    }
                    store(&y[at], value);
                }
            }
        });
    }

    fn scratch_len(&self) -> usize {
        self.y.cols
    }
}
