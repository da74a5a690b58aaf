//! The folded readout's work, by the rows that it is tiled over.

mod sets;
mod softmax;
mod tokens;

use super::{Action, ReadoutStage};
use crate::ops::cpu::{LANES, Stage, Tile};
use crate::ops::plan::TILE_ROWS;

impl Stage for ReadoutStage {
    fn compute(&self, tile: &Tile) {
        let Self(op, work) = *self;
        match work {
            Action::Fold { part, x, wide } => sets::fold(op, tile, part, x, wide),
            Action::Unfold { part, wide, totals, y } => sets::unfold(op, tile, part, wide, totals, y),
            Action::Projection { saved, dy, d_queries, weight, bias } => {
                sets::weight_gradient(op, tile, [(op.queries, d_queries), (dy, saved.mixed)], weight);
                sets::bias_gradient(op, tile, dy, saved.softmax.totals, bias);
            }
            Action::Scores { queries, scores } => tokens::score(op, tile, queries, scores),
            Action::Mix { shares, pieces } => tokens::mix(op, tile, shares, pieces),
            Action::Tokens { saved, dy, d_mixed, d_scores, dx } => {
                tokens::differentiate(tile, saved, [dy, d_mixed], d_scores, dx);
            }
        }
    }

    fn scratch_len(&self) -> usize {
        (TILE_ROWS * LANES).max(2 * self.0.lanes() * (self.0.tokens.cols + 1))
    }

    fn label(&self) -> String {
        let name = match self.1 {
            Action::Fold { .. } => "Fold",
            Action::Unfold { .. } => "Unfold",
            Action::Projection { .. } => "Projection",
            Action::Scores { .. } => "Scores",
            Action::Mix { .. } => "Mix",
            Action::Tokens { .. } => "Tokens",
        };
        format!("folded_readout::{name}")
    }
}
