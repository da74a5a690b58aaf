//! Sums over each set's rows, in pieces that spread one long set over many threads.
//!
//! The pieces are counted from the set's first row, so its sum has the same bits in any batch.

mod cpu;
mod cuda;

use super::work::{Stage, stage};
use super::{Precision, Recording, Rows, Var};

/// The rows of a set that are summed in one go.
pub(super) const PIECE_ROWS: usize = 512;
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
    /// With the sums in `y`.
    pub fn new(recording: &mut Recording, y: Var) -> Self {
        Self { later: recording.tensor(Rows::Tokens, y.cols.div_ceil(PIECE_ROWS), Precision::Full), y }
    }

    /// Queues the stage that `summing` makes, then the totals, which are `y`.
    pub fn record<S: Stage + 'static>(recording: &mut Recording, y: Var, summing: impl FnOnce(Self) -> S) {
        let pieces = Self::new(recording, y);
        recording.stage_across_tiles(summing(pieces));
        recording.stage(pieces);
    }
}

stage!(Pieces: y, later);
