use std::cell::Cell;

use fearless_simd::prelude::*;

use super::{Embed, Forward, Kinds, NO_COLUMN, Token, TokensOf};
use crate::ops::Param;
use crate::ops::cpu::math::{cos_sin, fraction_of_product};
use crate::ops::cpu::{Block, PANEL, Scratch, Stage, Tile, load, store, vectorised};
use crate::ops::plan::TILE_ROWS;
use crate::ops::weights::cpu::Values;

/// The rows whose phases wait in the first-level cache.
const PHASE_ROWS: usize = 16;

impl Token {
    fn of_point(birth: f32, death: f32) -> Self {
        Self { birth, death, is_point: 1.0, column: NO_COLUMN }
    }

    #[inline(always)]
    pub fn read(tokens: Block, row: usize) -> Self {
        let cells = tokens.row(row);
        bytemuck::cast([cells[0].get(), cells[1].get(), cells[2].get(), cells[3].get()])
    }

    fn write(self, tokens: Block, row: usize) {
        let values: [f32; 4] = bytemuck::cast(self);
        tokens.row(row).iter().zip(values).for_each(|(cell, value)| cell.set(value));
    }
}

/// Writes each token's Fourier features to its row of `features`.
pub(crate) fn fourier(features: Block, tokens: Block, weights: &Values, frequencies: Param) {
    let (pairs, padding) = (weights.padded(frequencies).as_chunks().0, 2 * frequencies.rows..features.cols());
    // The phases come first, in a loop of their own: short chains of operations overlap better.
    vectorised!(|simd| for top in (0..tokens.rows()).step_by(PHASE_ROWS) {
        let rows = top..tokens.rows().min(top + PHASE_ROWS);
        for (pair, [first, second]) in pairs.as_chunks().0.iter().take(features.cols() / PANEL).enumerate() {
            let (of_birth, of_death) = load(simd, first).deinterleave(load(simd, second));
            for (phase, row) in features.sub_rows(rows.clone()).column(2 * pair).zip(top..) {
                let Token { birth, death, .. } = Token::read(tokens, row);
                store(phase, fraction_of_product(of_birth, birth) + fraction_of_product(of_death, death));
            }
        }
        for row in rows {
            if Token::read(tokens, row).is_point <= 0.0 {
                features.sub_rows(row..row + 1).fill(0.0);
                continue;
            }
            for [low, high] in features.lanes(row).as_chunks().0 {
                let (cos, sin) = cos_sin(load(simd, low));
                let values = cos.interleave(sin);
                store(low, values.0);
                store(high, values.1);
            }
        }
    });
    features.sub_cols(padding).fill(0.0);
}

impl Kinds {
    /// The table's columns are slow to read, so a tile keeps this many of them as rows.
    pub const SCRATCH_ROWS: usize = 16;

    /// Gathers the tile's `tokens`, and sets `y` to what the table adds to each.
    pub fn gather(self, tile: &Tile, tokens: Block, y: Block, scratch: &mut Scratch) {
        let (kept, mut columns) = (scratch.take(Self::SCRATCH_ROWS, y.cols()), [None; Self::SCRATCH_ROWS]);
        let column = if self.cls { Embed::CLS_COLUMN as u32 } else { NO_COLUMN };
        let cls = Token { birth: 0.0, death: 0.0, is_point: 0.0, column };
        for share in tile.set_rows() {
            let points = tile.run.points_at(share.set, share.places.clone()).iter().map(|point| {
                let is_known = (point.channel as usize) < self.channels;
                let column =
                    if is_known { point.channel + Embed::FIRST_CHANNEL_COLUMN as u32 } else { NO_COLUMN };
                Token { birth: point.birth, death: point.death, is_point: 1.0, column }
            });
            for (row, token) in
                share.rows.zip((share.places.start == 0).then_some(cls).into_iter().chain(points))
            {
                token.write(tokens, row);
                let kind = if token.is_point > 0.0 { token.column } else { Embed::CLS_COLUMN as u32 };
                let slot = kind as usize % Self::SCRATCH_ROWS;
                if columns[slot].replace(kind) != Some(kind) {
                    look_up(tile.weights.of(self.table), token, kept.row(slot));
                }
                y.row(row).iter().zip(kept.row(slot)).for_each(|(y, sum)| y.set(sum.get()));
            }
        }
    }
}

/// What the table adds to a token of this kind.
fn look_up(table: Block, token: Token, sums: &[Cell<f32>]) {
    for (row, sum) in sums.iter().enumerate() {
        let kinds = table.row(row);
        let bias = if token.is_point > 0.0 { kinds[Embed::BIAS_COLUMN].get() } else { 0.0 };
        sum.set(bias + kinds.get(token.column as usize).map_or(0.0, Cell::get));
    }
}

impl Stage for TokensOf {
    fn compute(&self, tile: &Tile) {
        let (points, tokens) = (tile.of(self.points), tile.of(self.tokens));
        for row in 0..tile.rows() {
            Token::of_point(points.row(row)[0].get(), points.row(row)[1].get()).write(tokens, row);
        }
    }
}

impl Stage for Forward {
    fn compute(&self, tile: &Tile) {
        let Embed { frequencies, weight, kinds, points, .. } = self.embed;
        let (tokens, y, mut scratch) = (tile.of(self.tokens), tile.of(self.y), tile.scratch);
        let addend = if points.is_some() {
            let bias = scratch.take(1, y.cols());
            look_up(tile.weights.of(kinds.table), Token::of_point(0.0, 0.0), bias.row(0));
            bias.repeated(y.rows())
        } else {
            kinds.gather(tile, tokens, y, &mut scratch);
            y
        };
        let features = scratch.take(y.rows(), weight.cols);
        fourier(features, tokens, &tile.weights, frequencies);
        tile.weights.project(y, features, weight, addend, None);
    }

    fn scratch_len(&self) -> usize {
        Kinds::SCRATCH_ROWS * self.y.cols + TILE_ROWS * self.embed.weight.cols
    }
}
