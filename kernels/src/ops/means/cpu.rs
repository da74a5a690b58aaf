use super::{Backward, Forward, Means};
use crate::ops::cpu::{Block, LANES, Stage, Tile, load, store, vectorised};

impl Means {
    /// `y = x / points + addend`, where `addend` may be `y`.
    fn divide(&self, tile: &Tile, y: Block, x: Block, addend: Option<Block>) {
        let first_count = self.channels * self.channel_cols + 1;
        let counts = (self.channels > 0)
            .then(|| tile.of(self.sums).sub_cols(first_count..first_count + self.channels));
        vectorised!(|simd| for (row, (_, set)) in (0..y.rows()).zip(tile.sets()) {
            let counts = counts.map_or(&[][..], |counts| counts.row(row));
            for (vector, (y, x)) in y.lanes(row).iter().zip(x.lanes(row)).enumerate() {
                let own = counts.get(vector * LANES / self.channel_cols);
                let points = own.map_or(set.rows as f32 - 1.0, |count| count.get());
                let mut mean = load(simd, x) * points.max(1.0).recip();
                if let Some(addend) = addend {
                    mean += load(simd, &addend.lanes(row)[vector]);
                }
                store(y, mean);
            }
        });
    }
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (x, y) = (tile.of(self.op.sums), tile.of(self.y));
        self.op.divide(tile, y.sub_cols(0..x.cols()), x, None);
        y.sub_cols(x.cols()..y.cols()).set_sum(x, None);
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (dx, dy) = (tile.of(self.dx.var), tile.of(self.dy));
        self.op.divide(tile, dx, dy, self.dx.accumulate.then_some(dx));
        dx.set_sum(dx, Some(dy.sub_cols(dx.cols()..dy.cols())));
    }
}
