//! The sum of each set's tokens.

mod cpu;
mod cuda;

use super::pieces::Pieces;
use super::work::{Stage, Target};
use super::{COLUMN_MULTIPLE, Op, Recording, Rows, Var};
use crate::Result;

/// From tokens to sets, in full precision: the sum of each set's rows, or zeros if it has none.
///
/// ```
/// use ppe_kernels::ops::{Parameters, Precision, Rows, TokenSums};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let tokens = tape.input(Rows::Tokens, 64, Precision::Half)?;
/// let sums = tape.apply(TokenSums::of(tokens).without_first().with_count())?;
/// assert_eq!((sums.rows(), sums.cols()), (Rows::Sets, 96));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TokenSums {
    x: Var,
    /// How many of each set's first rows are left out.
    skipped: usize,
    counted: bool,
}

impl TokenSums {
    /// The sums of `x`, which may be in either precision.
    pub fn of(x: Var) -> Self {
        Self { x, skipped: 0, counted: false }
    }

    /// Leaves out each set's first row, which is CLS after an embedding.
    #[must_use]
    pub fn without_first(self) -> Self {
        Self { skipped: 1, ..self }
    }

    /// Adds [`COLUMN_MULTIPLE`] columns: the number of summed rows, then zeros. A product of the
    /// result is then the sum of an affine map of the tokens.
    #[must_use]
    pub fn with_count(self) -> Self {
        Self { counted: true, ..self }
    }
}

struct Forward {
    x: Var,
    skipped: usize,
    pieces: Pieces,
}

/// Gives each summed token the gradient of its set's sum.
struct Backward {
    dy: Var,
    skipped: usize,
    dx: Target,
}

impl Op for TokenSums {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { x, skipped, counted } = self;
        recording.expect_own("token sums", [x])?;
        x.expect("the input of token sums", Rows::Tokens, x.cols, x.precision)?;
        x.expect_slabs("the input of token sums")?;
        let cols = x.cols + usize::from(counted) * COLUMN_MULTIPLE;
        let y = Pieces::record(recording, cols, |pieces| Forward { x, skipped, pieces });
        Ok(recording.rule(y, move |recording, dy| {
            let dx = recording.target(x);
            recording.stage(Backward { dy, skipped, dx });
        }))
    }
}

impl Stage for Forward {
    fn rows(&self) -> Rows {
        Rows::Tokens
    }

    fn tensors(&self) -> Vec<Option<Var>> {
        [vec![Some(self.x)], self.pieces.tensors()].concat()
    }
}

impl Stage for Backward {
    fn rows(&self) -> Rows {
        Rows::Tokens
    }

    fn tensors(&self) -> Vec<Option<Var>> {
        vec![Some(self.dy), Some(self.dx.var)]
    }
}
