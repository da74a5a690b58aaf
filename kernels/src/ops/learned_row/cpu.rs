use super::{Backward, Forward};
use crate::ops::cpu::{Stage, Tile};
use crate::ops::norm::BAND_ROWS;

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        tile.of(self.y).set_sum(tile.weights.of(self.table).repeated(tile.rows()), None);
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (dy, bands) = (tile.of(self.dy), tile.bands(self.bands));
        bands.fill(0.0);
        for (band, top) in (0..dy.rows()).step_by(BAND_ROWS).enumerate() {
            bands.sub_rows(band..band + 1).add_rows(dy.sub_rows(top..dy.rows().min(top + BAND_ROWS)));
        }
    }
}
