use fearless_simd::prelude::*;

use super::{Blend, DropoutSite};
use crate::ops::Rows;
use crate::ops::cpu::{Stage, Tile, factors, hashes, load, splat, store, vectorised};
use crate::ops::plan::TILE_ROWS;

impl Stage for Blend {
    fn compute(&self, tile: &Tile) {
        let DropoutSite { site, rate, whole_sets } = self.dropout;
        let (mask, y, accumulate) =
            (tile.plan.mask.at_rate(rate).branch(site), tile.of(self.y.var), self.y.accumulate);
        let [kept, rest] = [self.kept, self.rest].map(|var| var.map(|var| tile.of(var)));

        let mut mask_rows: [u32; TILE_ROWS] = std::array::from_fn(|row| tile.plan.row_in_run + row as u32);
        if whole_sets && self.y.var.rows == Rows::Tokens {
            for (own, (set, _)) in mask_rows.iter_mut().zip(tile.tokens()) {
                *own = tile.run.first_token(set) as u32;
            }
        }
        let col_hashes = { tile.scratch }.take(1, y.cols());
        for (cell, col) in col_hashes.row(0).iter().zip(0..) {
            cell.set(f32::from_bits(mask.col(if whole_sets { 0 } else { col })));
        }
        vectorised!(|simd| for (row, &mask_row) in mask_rows[..y.rows()].iter().enumerate() {
            let row_hash = mask.row(mask_row);
            for (vector, (y, across)) in y.lanes(row).iter().zip(col_hashes.lanes(0)).enumerate() {
                let factor = factors(mask, hashes(simd, across), row_hash);
                let mut sum = if accumulate { load(simd, y) } else { splat(simd, 0.0) };
                if let Some(kept) = kept {
                    sum = load(simd, &kept.lanes(row)[vector]).mul_add(factor, sum);
                }
                if let Some(rest) = rest {
                    sum = load(simd, &rest.lanes(row)[vector]).mul_add(splat(simd, 1.0) - factor, sum);
                }
                store(y, sum);
            }
        });
    }

    fn scratch_len(&self) -> usize {
        self.y.var.cols
    }
}
