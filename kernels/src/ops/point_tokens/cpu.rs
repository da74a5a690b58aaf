use super::{FillMask, Forward};
use crate::ops::cpu::{Left, Stage, Tile, multiply};
use crate::ops::embed::Kinds;

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (tokens, y, mut scratch) = (tile.of(self.tokens), tile.of(self.y), tile.scratch);
        self.op.kinds.gather(tile, tokens, y, &mut scratch);
        if !self.op.coordinates {
            return;
        }
        let (table, slopes) = (tile.weights.of(self.op.table()), scratch.take(2, y.cols()));
        for (axis, column) in (self.op.birth_column()..table.cols()).enumerate() {
            slopes
                .row(axis)
                .iter()
                .enumerate()
                .for_each(|(row, slope)| slope.set(table.row(row)[column].get()));
        }
        multiply(y, Left::Plain(tokens.sub_cols(0..2)), slopes, Some(y));
    }

    fn scratch_len(&self) -> usize {
        (Kinds::SCRATCH_ROWS + 2) * self.y.cols
    }
}

impl Stage for FillMask {
    fn compute(&self, tile: &Tile) {
        let y = tile.of(self.y);
        y.fill(1.0);
        tile.set_rows()
            .filter(|share| share.places.start == 0)
            .for_each(|share| y.row(share.rows.start)[0].set(0.0));
    }
}
