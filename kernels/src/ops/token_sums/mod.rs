//! The sum of each set's tokens.

mod cpu;
mod cuda;

use super::embed::expect_points;
use super::pieces::{MAX_COLUMNS, Pieces};
use super::work::{Target, stage};
use super::{COLUMN_MULTIPLE, Op, Precision, Recording, Rows, Var};
use crate::{Error, Result};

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
    channels: Option<usize>,
}

impl TokenSums {
    /// The sums of `x`, which may be in either precision.
    pub fn of(x: Var) -> Self {
        Self { x, skipped: 0, counted: false, channels: None }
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

    /// Sums the rows of each channel's points apart, for sets that are
    /// [`Set::of_points`](super::Set::of_points). The row is laid out as that of
    /// [`FourierSums::apart`](super::FourierSums::apart): the sums, then the counts.
    #[must_use]
    pub fn apart(self, channels: usize) -> Self {
        Self { channels: Some(channels), ..self.without_first().with_count() }
    }
}

struct Forward {
    x: Var,
    skipped: usize,
    channels: Option<usize>,
    pieces: Pieces,
}

/// Gives each summed token the gradient of its set's sum.
struct Backward {
    dy: Var,
    skipped: usize,
    channels: Option<usize>,
    dx: Target,
}

impl Op for TokenSums {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { x, skipped, counted, channels } = self;
        recording.expect_input("token sums", x, Rows::Tokens, x.precision)?;
        if let Some(channels) = channels {
            if !(1..=MAX_COLUMNS / (x.cols + 1)).contains(&channels) {
                return Err(Error::input(format!("cannot sum {} columns in {channels} channels", x.cols))
                    .help(format!("use at least one channel, and under {MAX_COLUMNS} columns in all")));
            }
            expect_points(recording);
        }
        let counts = usize::from(counted) + channels.unwrap_or(0);
        let cols = x.cols * channels.unwrap_or(1) + counts.next_multiple_of(COLUMN_MULTIPLE);
        let y = recording.tensor(Rows::Sets, cols, Precision::Full);
        Pieces::record(recording, y, |pieces| Forward { x, skipped, channels, pieces });
        Ok(recording.rule(y, move |recording, dy| {
            let dx = recording.target(x);
            recording.stage(Backward { dy, skipped, channels, dx });
        }))
    }
}

stage!(Forward: x, pieces.later, pieces.y);
stage!(Backward: dx.var, dy);
