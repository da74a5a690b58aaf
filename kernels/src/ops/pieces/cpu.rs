use std::ops::Range;

use super::{PIECE_ROWS, Pieces};
use crate::ops::cpu::{Block, RunView, Stage, Tile};
use crate::ops::plan::SetPlan;

/// Some rows of one set.
pub(crate) struct SetPiece<'a> {
    pub set: &'a SetPlan,
    /// Counted from the set's first row.
    pub places: Range<usize>,
    /// One row, which is stale until the piece's sum is written to it.
    pub sum: Block<'a>,
}

impl Pieces {
    /// The sum of the piece that starts at place `start` of the run's set number `index`.
    fn sum<'a>(self, run: &'a RunView, index: usize, start: usize) -> Block<'a> {
        // SAFETY: a piece starts in one tile of tokens, and its set lies in one tile of sets. Only
        // those touch its sum, one after the other.
        let (y, later) = unsafe { (run.tensor(self.y), run.tensor(self.later)) };
        let Some(before) = start.checked_sub(PIECE_ROWS) else { return y.sub_rows(index..index + 1) };
        let first = run.first_token(&run.sets()[index]) + before;
        Block::new(later.sub_rows(first..first + PIECE_ROWS).cells(), 1, y.cols())
    }

    /// The pieces that start in a tile of tokens.
    pub fn starting_in<'a>(self, tile: &'a Tile) -> impl Iterator<Item = SetPiece<'a>> {
        tile.set_rows().filter_map(move |share| {
            let (set, start) = (share.set, share.places.start.next_multiple_of(PIECE_ROWS));
            (start < share.places.end).then(|| SetPiece {
                set,
                places: start..(start + PIECE_ROWS).min(set.rows as usize),
                sum: self.sum(tile.run, share.index, start),
            })
        })
    }
}

impl Stage for Pieces {
    fn compute(&self, tile: &Tile) {
        for (index, set) in tile.sets().take(tile.rows()) {
            let total = self.sum(tile.run, index, 0);
            if set.rows == 0 {
                total.fill(0.0);
            }
            for start in (PIECE_ROWS..set.rows as usize).step_by(PIECE_ROWS) {
                total.set_sum(total, Some(self.sum(tile.run, index, start)));
            }
        }
    }
}
