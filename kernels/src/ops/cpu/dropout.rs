//! The decisions of a [`Mask`], a vector at a time.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::{Block, Lanes, Scratch, Tile, Vector, load, splat, store, vectorised};
use crate::ops::dropout::{Mask, Site};

/// Hashes, which scratch memory holds as the bits of floats.
#[inline(always)]
pub(crate) fn hashes<S: Simd>(simd: S, lanes: &Lanes) -> u32x16<S> {
    load(simd, lanes).bitcast()
}

/// [`Mask::factor`] along one row or one column, from the hashes of both sides.
#[inline(always)]
pub(crate) fn factors<S: Simd>(mask: Mask, across: u32x16<S>, own: u32) -> Vector<S> {
    (across * own).simd_ge(mask.threshold).select(splat(across.simd, mask.scale), splat(across.simd, 0.0))
}

/// A row op's mask on one tile.
#[derive(Clone, Copy)]
pub(crate) struct TileDropout<'a> {
    mask: Mask,
    first_row: u32,
    col_hashes: &'a [Lanes],
}

impl<'a> TileDropout<'a> {
    /// `None` if nothing is dropped. Takes `cols` values of scratch.
    pub fn new(tile: &Tile, site: Option<Site>, cols: usize, scratch: &mut Scratch<'a>) -> Option<Self> {
        let mask = tile.plan.mask.branch(site?);
        (mask.threshold > 0).then(|| {
            let col_hashes = scratch.take(1, cols);
            vectorised!(|_| for (cell, col) in col_hashes.row(0).iter().zip(0..) {
                cell.set(f32::from_bits(mask.col(col)));
            });
            Self { mask, first_row: tile.plan.row_in_run, col_hashes: col_hashes.lanes(0) }
        })
    }

    #[inline(always)]
    pub fn row_hash(self, row: usize) -> u32 {
        self.mask.row(self.first_row + row as u32)
    }

    #[inline(always)]
    pub fn factors<S: Simd>(self, simd: S, row_hash: u32, vector: usize) -> Vector<S> {
        factors(self.mask, hashes(simd, &self.col_hashes[vector]), row_hash)
    }

    /// `y = dropout(x) + residual`, where `x` may be `y`.
    pub fn apply(dropout: Option<Self>, y: Block, x: Block, residual: Option<Block>) {
        let Some(dropout) = dropout else { return y.set_sum(x, residual) };
        vectorised!(|simd| for row in 0..y.rows() {
            let (row_hash, x, y) = (dropout.row_hash(row), x.lanes(row), y.lanes(row));
            let residual = residual.map(|residual| residual.lanes(row));
            for vector in 0..y.len() {
                let mut value = load(simd, &x[vector]) * dropout.factors(simd, row_hash, vector);
                if let Some(residual) = residual {
                    value += load(simd, &residual[vector]);
                }
                store(&y[vector], value);
            }
        });
    }
}
