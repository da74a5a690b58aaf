use super::{Backward, Forward};
use crate::ops::cpu::{Left, Stage, Tile, TileDropout, load, multiply, store, vectorised};
use crate::ops::gelu::cpu::{activate, activate_roughly};
use crate::ops::linear::cpu::{dropped_product, propagate};
use crate::ops::plan::TILE_ROWS;

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (x, y, mut scratch) = (tile.of(self.norm.x), tile.of(self.y), tile.scratch);
        let raised = scratch.take(x.rows(), self.up.weight.rows);
        // Its room is free again after the first product.
        let operand = { scratch }.take(x.rows(), x.cols());
        let (hidden, slope) = match self.saved {
            Some(saved) => (tile.of(saved.hidden), Some(tile.of(saved.slope))),
            None => (raised, None),
        };
        self.norm.normalise(tile, operand);
        tile.weights.affine(raised, operand, self.up, None);
        if tile.run.bf16.is_some() && slope.is_none() {
            activate_roughly(hidden);
        } else {
            let dropout = TileDropout::new(tile, self.hidden_site, hidden.cols(), &mut { scratch });
            activate(raised, hidden, slope, dropout);
        }
        dropped_product(tile, y, hidden, self.down, self.outer_site, Some(x), scratch);
    }

    fn scratch_len(&self) -> usize {
        (TILE_ROWS + 1) * (self.up.weight.rows + self.y.cols)
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (d_down, slope, mut scratch) = (tile.of(self.d_down), tile.of(self.saved.slope), tile.scratch);
        let dropout = TileDropout::new(tile, self.outer_site, d_down.cols(), &mut scratch);
        TileDropout::apply(dropout, d_down, tile.of(self.dy), None);
        let d_hidden = scratch.take(slope.rows(), slope.cols());
        multiply(d_hidden, Left::Plain(d_down), tile.weights.of(self.down), None);
        vectorised!(|simd| for row in 0..slope.rows() {
            for (slope, d_hidden) in slope.lanes(row).iter().zip(d_hidden.lanes(row)) {
                store(slope, load(simd, slope) * load(simd, d_hidden));
            }
        });
        propagate(tile, slope, self.up.weight, Some(self.norm), self.dx, tile.scratch);
    }

    fn scratch_len(&self) -> usize {
        TILE_ROWS * self.saved.slope.cols.max(self.dy.cols) + self.dy.cols
    }
}
