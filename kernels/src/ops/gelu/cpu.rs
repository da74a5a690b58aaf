use super::{Backward, Forward};
use crate::ops::cpu::math::{gelu, rough_gelu};
use crate::ops::cpu::{Block, Stage, Tile, TileDropout, load, store, vectorised};

/// `hidden = dropout(gelu(x))`, and its derivative. Only a tape with slopes has dropout.
pub(crate) fn activate(x: Block, hidden: Block, slope: Option<Block>, dropout: Option<TileDropout>) {
    vectorised!(|simd| for row in 0..x.rows() {
        let pairs = x.lanes(row).iter().zip(hidden.lanes(row));
        let Some(slope) = slope else {
            for (x, hidden) in pairs {
                store(hidden, gelu(load(simd, x)).0);
            }
            continue;
        };
        let row_hash = dropout.map_or(0, |dropout| dropout.row_hash(row));
        for (vector, ((x, hidden), slope)) in pairs.zip(slope.lanes(row)).enumerate() {
            let (mut value, mut derivative) = gelu(load(simd, x));
            if let Some(dropout) = dropout {
                let factors = dropout.factors(simd, row_hash, vector);
                (value, derivative) = (value * factors, derivative * factors);
            }
            store(hidden, value);
            store(slope, derivative);
        }
    });
}

/// In place, for the operand of a bf16 product.
pub(crate) fn activate_roughly(x: Block) {
    vectorised!(|simd| for row in 0..x.rows() {
        for x in x.lanes(row) {
            store(x, rough_gelu(load(simd, x)));
        }
    });
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let dropout = TileDropout::new(tile, self.site, self.y.cols, &mut { tile.scratch });
        activate(tile.of(self.x), tile.of(self.y), self.slope.map(|var| tile.of(var)), dropout);
    }

    fn scratch_len(&self) -> usize {
        self.y.cols
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (dy, slope, dx, accumulate) =
            (tile.of(self.dy), tile.of(self.slope), tile.of(self.dx.var), self.dx.accumulate);
        vectorised!(|simd| for row in 0..dx.rows() {
            for ((dx, dy), slope) in dx.lanes(row).iter().zip(dy.lanes(row)).zip(slope.lanes(row)) {
                let value = load(simd, dy) * load(simd, slope);
                store(dx, if accumulate { value + load(simd, dx) } else { value });
            }
        });
    }
}
