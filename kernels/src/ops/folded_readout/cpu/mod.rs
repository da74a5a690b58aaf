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
            Action::Fold { part, norm, x, d_totals, wide } => {
                sets::fold(op, tile, (part, norm), x, d_totals, wide)
            }
            Action::Unfold { part, norm, wide, totals, y } => {
                sets::unfold(op, tile, (part, norm), wide, totals, y)
            }
            Action::Scores { queries, scores } => tokens::score(op, tile, queries, scores),
            Action::Mix { shares, pieces } => tokens::mix(op, tile, shares, pieces),
            Action::Tokens { saved, dy, d_mixed, d_totals, d_scores, dx } => {
                tokens::differentiate(tile, saved, [dy, d_mixed, d_totals], d_scores, dx);
            }
        }
    }

    fn scratch_len(&self) -> usize {
        (TILE_ROWS * (LANES + self.0.tokens.cols)).max(2 * self.0.lanes() * (self.0.tokens.cols + 1))
    }

    fn label(&self) -> String {
        let name = match self.1 {
            Action::Fold { .. } => "Fold",
            Action::Unfold { .. } => "Unfold",
            Action::Scores { .. } => "Scores",
            Action::Mix { .. } => "Mix",
            Action::Tokens { .. } => "Tokens",
        };
        format!("folded_readout::{name}")
    }
}
