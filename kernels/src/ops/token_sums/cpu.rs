use super::{Backward, Forward};
use crate::ops::cpu::{Stage, Tile};

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        // SAFETY: this stage only reads `x`, and is alone in its chain.
        let x = unsafe { tile.run.tensor(self.x) };
        for piece in self.pieces.starting_in(tile) {
            let first = tile.run.first_token(piece.set);
            let rows = x.sub_rows(first + piece.places.start.max(self.skipped)..first + piece.places.end);
            piece.sum.fill(0.0);
            piece.sum.sub_cols(0..x.cols()).add_rows(rows);
            piece.sum.row(0).get(x.cols()).inspect(|count| count.set(rows.rows() as f32));
        }
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        // SAFETY: a chain over the tokens only reads this tensor of the sets.
        let (dx, dy) = (tile.of(self.dx.var), unsafe { tile.run.tensor(self.dy) });
        for share in tile.shares() {
            let first = share.rows.start + self.skipped.saturating_sub(share.places.start);
            if !self.dx.accumulate {
                dx.sub_rows(share.rows.start..first).fill(0.0);
            }
            let own = dx.sub_rows(first..share.rows.end);
            let gradient = dy.sub_rows(share.index..share.index + 1).repeated(own.rows());
            own.set_sum(gradient, self.dx.accumulate.then_some(own));
        }
    }
}
