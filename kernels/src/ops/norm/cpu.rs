use fearless_simd::prelude::*;

use super::{BAND_ROWS, Backward, EPSILON, Forward, Norm, NormGradient, standardised};
use crate::ops::cpu::{Block, Stage, Tile, load, splat, store, vectorised};
use crate::ops::plan::TILE_ROWS;
use crate::ops::work::Target;

/// `y = gain * standard + total(row) * shift`, with the two rows of `table`. A row of `standard` is a sum of
/// standardised rows, whose factors add up to its total.
pub(crate) fn stretch(y: Block, standard: Block, table: Block, total: impl Fn(usize) -> f32) {
    vectorised!(|simd| for row in 0..y.rows() {
        let (table, total) = (table.lanes(0).iter().zip(table.lanes(1)), total(row));
        for ((y, z), (gain, shift)) in y.lanes(row).iter().zip(standard.lanes(row)).zip(table) {
            store(y, load(simd, z).mul_add(load(simd, gain), load(simd, shift) * total));
        }
    });
}

impl Norm {
    /// Writes the tile's normalised rows to `y`.
    pub fn normalise(self, tile: &Tile, y: Block) {
        self.standardise(tile, Some(y));
    }

    fn standardise(self, tile: &Tile, y: Option<Block>) {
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
                let (y, table) =
                    (y.map_or(&[][..], |y| y.lanes(row)), table.lanes(0).iter().zip(table.lanes(1)));
                for ((y, x), (gain, shift)) in y.iter().zip(x.lanes(row)).zip(table) {
                    store(y, ((load(simd, x) - mean) * scale).mul_add(load(simd, gain), load(simd, shift)));
                }
                if let Some(standard) = standard {
                    for (z, x) in standard.lanes(row).iter().zip(x.lanes(row)) {
                        store(z, (load(simd, x) - mean) * scale);
                    }
                }
                if let Some(moments) = moments {
                    moments
                        .row(row)
                        .iter()
                        .rev()
                        .zip([scale, mean])
                        .for_each(|(cell, value)| cell.set(value));
                }
            }
        });
    }
}

impl NormGradient {
    /// Turns `dy`, the gradient of the tile's normalised rows, into `dx`, and fills its bands.
    pub fn propagate(self, tile: &Tile, dy: Block, dx: Target) {
        let [x, moments] = [self.x, self.moments].map(|var| tile.of(var));
        let bands = Block::new(tile.with_spare_rows(self.bands).cells(), 2 * TILE_ROWS / BAND_ROWS, x.cols());
        pull_back(tile, [x, moments], [tile.weights.of(self.table), bands], dy, dx);
    }
}

/// `x` is standardised already, unless `moments` has the means.
fn pull_back(tile: &Tile, [x, moments]: [Block; 2], [table, bands]: [Block; 2], dy: Block, dx: Target) {
    let (gains, accumulate, dx, share) =
        (table.lanes(0), dx.accumulate, tile.of(dx.var), 1.0 / x.cols() as f32);
    let centring = |row: usize| match moments.row(row) {
        [mean, scale] => (mean.get(), scale.get()),
        _ => (0.0, 1.0),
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
            let ((mean, factor), scale) = (centring(row), moments.row(row)[moments.cols() - 1].get());
            for (((x, dy), gain), dx) in x.lanes(row).iter().zip(dy.lanes(row)).zip(gains).zip(dx.lanes(row))
            {
                let trend = (load(simd, x) - mean).mul_add(factor * slope, level);
                let value = load(simd, dy).mul_sub(load(simd, gain), trend) * scale;
                store(dx, if accumulate { value + load(simd, dx) } else { value });
            }
        }
    });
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

impl Stage for standardised::Forward {
    fn compute(&self, tile: &Tile) {
        self.norm.standardise(tile, None);
    }
}

impl Stage for standardised::Backward {
    /// It is a norm whose gains are ones, and whose table's gradient is thrown away.
    fn compute(&self, tile: &Tile) {
        let mut scratch = tile.scratch;
        let [ones, bands] = [1, 2 * TILE_ROWS / BAND_ROWS].map(|rows| scratch.take(rows, self.rows.cols));
        ones.fill(1.0);
        let saved = [self.rows, self.scales].map(|var| tile.of(var));
        pull_back(tile, saved, [ones, bands], tile.of(self.d_rows), self.dx);
    }

    fn scratch_len(&self) -> usize {
        (1 + 2 * TILE_ROWS / BAND_ROWS) * self.rows.cols
    }
}
