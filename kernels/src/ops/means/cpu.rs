use super::{Backward, Forward};
use crate::ops::cpu::{Block, Stage, Tile, load, store, vectorised};

/// `y = x / points + addend`, where `addend` may be `y`.
fn divide(tile: &Tile, y: Block, x: Block, addend: Option<Block>) {
    vectorised!(|simd| for (row, (_, set)) in (0..y.rows()).zip(tile.sets()) {
        let share = ((set.rows.max(2) - 1) as f32).recip();
        for (vector, (y, x)) in y.lanes(row).iter().zip(x.lanes(row)).enumerate() {
            let mut mean = load(simd, x) * share;
            if let Some(addend) = addend {
                mean += load(simd, &addend.lanes(row)[vector]);
            }
            store(y, mean);
        }
    });
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (x, y) = (tile.of(self.x), tile.of(self.y));
        divide(tile, y.sub_cols(0..x.cols()), x, None);
        y.sub_cols(x.cols()..y.cols()).set_sum(x, None);
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (dx, dy) = (tile.of(self.dx.var), tile.of(self.dy));
        divide(tile, dx, dy, self.dx.accumulate.then_some(dx));
        dx.set_sum(dx, Some(dy.sub_cols(dx.cols()..dy.cols())));
    }
}
