use fearless_simd::prelude::*;

use super::{BAND_ROWS, Backward, EPSILON, Forward, Norm, NormGradient};
use crate::ops::Precision;
use crate::ops::cpu::{Block, Stage, Tile, load, splat, store, vectorised};
use crate::ops::plan::TILE_ROWS;
use crate::ops::work::Target;

/// `y = gain * standard + shift`, with the two rows of `table`.
pub(crate) fn stretch(y: Block, standard: Block, table: Block) {
    vectorised!(|simd| for row in 0..y.rows() {
        let table = table.lanes(0).iter().zip(table.lanes(1));
        for ((y, z), (gain, shift)) in y.lanes(row).iter().zip(standard.lanes(row)).zip(table) {
            store(y, load(simd, z).mul_add(load(simd, gain), load(simd, shift)));
        }
    });
}

impl Norm {
    /// Writes the tile's normalised rows to `y`.
    pub fn normalise(self, tile: &Tile, y: Block) {
        let (x, table) = (tile.of(self.x), tile.weights.of(self.table));
        let (moments, share) = (self.moments.map(|var| tile.of(var)), 1.0 / x.cols() as f32);
        let standard = self.standard.map(|var| tile.of(var));
        // One loop for each step lets the rows' long chains of additions overlap.
        vectorised!(|simd| {
            let (mut means, mut scales) = ([0.0; TILE_ROWS], [1.0_f32; TILE_ROWS]);
            for (row, mean) in means[..x.rows()].iter_mut().enumerate() {
                let mut sum = splat(simd, 0.0);
                for x in x.lanes(row) {
                    sum += load(simd, x);
                }
                *mean = sum.reduce_sum() * share;
            }
            for (row, variance) in scales[..x.rows()].iter_mut().enumerate() {
                let mut sum = splat(simd, 0.0);
                for x in x.lanes(row) {
                    let centred = load(simd, x) - means[row];
                    sum = centred.mul_add(centred, sum);
                }
                *variance = sum.reduce_sum() * share;
            }
            for scale in &mut scales {
                *scale = (*scale + EPSILON).sqrt().recip();
            }
            for row in 0..x.rows() {
                let (mean, scale) = (means[row], scales[row]);
                let table = table.lanes(0).iter().zip(table.lanes(1));
                for ((y, x), (gain, shift)) in y.lanes(row).iter().zip(x.lanes(row)).zip(table) {
                    store(y, ((load(simd, x) - mean) * scale).mul_add(load(simd, gain), load(simd, shift)));
                }
                if let Some(standard) = standard {
                    for (z, x) in standard.lanes(row).iter().zip(x.lanes(row)) {
                        store(z, (load(simd, x) - mean) * scale);
                    }
                }
                if let Some(moments) = moments {
                    moments.row(row)[0].set(mean);
                    moments.row(row)[1].set(scale);
                }
            }
        });
    }
}

impl NormGradient {
    /// Turns `dy`, the gradient of the tile's normalised rows, into `dx`, and fills its bands.
    pub fn propagate(self, tile: &Tile, dy: Block, dx: Target) {
        let (x, moments, gains) =
            (tile.of(self.x), tile.of(self.moments), tile.weights.of(self.table).lanes(0));
        let bands = Block::new(tile.with_spare_rows(self.bands).cells(), 2 * TILE_ROWS / BAND_ROWS, x.cols());
        let (accumulate, dx, share) = (dx.accumulate, tile.of(dx.var), 1.0 / x.cols() as f32);
        // What standardises a row of `x`.
        let centring = |row: usize| match self.x.precision {
            Precision::Full => (moments.row(row)[0].get(), moments.row(row)[1].get()),
            Precision::Half => (0.0, 1.0),
        };
        bands.sub_rows(0..2 * x.rows().div_ceil(BAND_ROWS)).fill(0.0);
        vectorised!(|simd| {
            // The means of the scaled gradient, and of its product with the standardised row.
            let mut means = [[0.0; 2]; TILE_ROWS];
            for (row, means) in means[..x.rows()].iter_mut().enumerate() {
                let (mean, scale) = centring(row);
                let band = bands.lanes(row / BAND_ROWS * 2).iter().zip(bands.lanes(row / BAND_ROWS * 2 + 1));
                let mut sums = [splat(simd, 0.0); 2];
                for (((x, dy), gain), (d_gain, d_shift)) in
                    x.lanes(row).iter().zip(dy.lanes(row)).zip(gains).zip(band)
                {
                    let (standard, dy) = ((load(simd, x) - mean) * scale, load(simd, dy));
                    let scaled = dy * load(simd, gain);
                    sums = [sums[0] + scaled, scaled.mul_add(standard, sums[1])];
                    store(d_gain, dy.mul_add(standard, load(simd, d_gain)));
                    store(d_shift, dy + load(simd, d_shift));
                }
                *means = [sums[0].reduce_sum() * share, sums[1].reduce_sum() * share];
            }
            for (row, &[level, slope]) in means[..x.rows()].iter().enumerate() {
                let ((mean, factor), scale) = (centring(row), moments.row(row)[1].get());
                for (((x, dy), gain), dx) in
                    x.lanes(row).iter().zip(dy.lanes(row)).zip(gains).zip(dx.lanes(row))
                {
                    let trend = (load(simd, x) - mean).mul_add(factor * slope, level);
                    let value = load(simd, dy).mul_sub(load(simd, gain), trend) * scale;
                    store(dx, if accumulate { value + load(simd, dx) } else { value });
                }
            }
        });
    }
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        self.norm.normalise(tile, tile.of(self.y));
    }
}

impl Stage for Backward {
    fn compute(&self, tile: &Tile) {
        self.norm.propagate(tile, tile.of(self.dy), self.dx);
    }
}
