use super::Sum;
use crate::ops::cpu::{LANES, Stage, Tile};

impl Stage for Sum {
    fn compute(&self, tile: &Tile) {
        let (y, a, b) = (tile.of(self.y), tile.of(self.a), self.b.map(|b| tile.of(b)));
        if y.cols().is_multiple_of(LANES) {
            return y.set_sum(a, b);
        }
        for (at, y) in y.cells()[..y.rows() * y.cols()].iter().enumerate() {
            y.set(a.cells()[at].get() + b.map_or(0.0, |b| b.cells()[at].get()));
        }
    }
}
