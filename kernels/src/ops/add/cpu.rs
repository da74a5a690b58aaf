use super::Sum;
use crate::ops::cpu::{Stage, Tile};

impl Stage for Sum {
    fn compute(&self, tile: &Tile) {
        tile.of(self.y).set_sum(tile.of(self.a), self.b.map(|b| tile.of(b)));
    }
}
