use super::{Backward, Forward, Stride};
use crate::ops::cpu::{Stage, Tile};
use crate::ops::norm::BAND_ROWS;

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let (y, Stride { first, pitch }) = (tile.of(self.y), self.stride);
        let values = tile.weights.of(self.table).cells()[first..].iter().step_by(pitch);
        y.row(0).iter().zip(values).for_each(|(y, value)| y.set(value.get()));
        y.sub_rows(1..y.rows()).set_sum(y.sub_rows(0..1).repeated(y.rows() - 1), None);
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        let (dy, bands, Stride { first, pitch }) = (tile.of(self.dy), tile.bands(self.bands), self.stride);
        bands.fill(0.0);
        for (band, top) in (0..dy.rows()).step_by(BAND_ROWS).enumerate() {
            let (sums, rows) = (bands.sub_rows(band..band + 1), top..dy.rows().min(top + BAND_ROWS));
            sums.sub_cols(0..dy.cols()).add_rows(dy.sub_rows(rows));
            if pitch > 1 {
                let cells = sums.row(0);
                (0..dy.cols()).rev().for_each(|col| cells[first + col * pitch].set(cells[col].take()));
            }
        }
    }
}
