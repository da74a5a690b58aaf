//! Sums over each set's rows, in pieces that spread one long set over many threads.
//!
//! The pieces are counted from the set's first row, so its sum has the same bits in any batch.

mod cpu;
mod cuda;

use super::work::{Stage, stage};
use super::{Precision, Recording, Rows, Var};

/// The rows of a set that are summed in one go.
const PIECE_ROWS: usize = 512;
/// Bounds a sum, so that sizes cannot overflow.
pub(super) const MAX_COLUMNS: usize = 1 << 22;

/// Where a stage over the tokens puts the sums of the pieces that start in its tile. As a stage
/// over the sets, it adds them up.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    /// The sum of any piece but a set's first lies in the rows of the piece before it.
    pub later: Var,
    /// Takes the sum of each set's first piece, and in the end its total.
    pub y: Var,
}

impl Pieces {
    /// Queues the stage that `summing` makes, then the totals, and returns those.
    pub fn record<S: Stage + 'static>(
        recording: &mut Recording,
        cols: usize,
        summing: impl FnOnce(Self) -> S,
    ) -> Var {
        let later = recording.tensor(Rows::Tokens, cols.div_ceil(PIECE_ROWS), Precision::Full);
        let pieces = Self { later, y: recording.tensor(Rows::Sets, cols, Precision::Full) };
        recording.stage_across_tiles(summing(pieces));
        recording.stage(pieces);
        pieces.y
    }
}

stage!(Pieces: y, later);
