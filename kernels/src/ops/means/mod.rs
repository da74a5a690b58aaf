//! From sums over a diagram's points to their means.

mod cpu;
mod cuda;

use super::work::{Target, stage};
use super::{COLUMN_MULTIPLE, Op, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// Divides the row of each [`Set::of_points`](super::Set::of_points) by its number of points, or
/// by 1 if it has none. Both sides are in full precision.
///
/// ```
/// use ppe_kernels::ops::{Means, Parameters, Precision, Rows, TokenSums};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let tokens = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// let sums = tape.apply(TokenSums::of(tokens).without_first())?;
/// assert_eq!(tape.apply(Means::of(sums).with_sums())?.cols(), 64);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Means {
    sums: Var,
    with_sums: bool,
    channels: usize,
    /// The columns of one channel's sums.
    channel_cols: usize,
}

impl Means {
    /// The means, given the sums.
    pub fn of(sums: Var) -> Self {
        Self { sums, with_sums: false, channels: 0, channel_cols: COLUMN_MULTIPLE }
    }

    /// Puts the sums behind the means, in a row of twice the length.
    #[must_use]
    pub fn with_sums(self) -> Self {
        Self { with_sums: true, ..self }
    }

    /// For sums that are [apart](super::FourierSums::apart), in `channel_cols` columns for each of
    /// `channels`. Each channel's are divided by its own count, and the counts by that of all points.
    #[must_use]
    pub fn apart(self, channels: usize, channel_cols: usize) -> Self {
        Self { channels, channel_cols, ..self }
    }
}

struct Forward {
    op: Means,
    y: Var,
}

struct Backward {
    op: Means,
    /// The sums, if their counts of channels are read.
    x: Option<Var>,
    dy: Var,
    dx: Target,
}

impl Op for Means {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { sums: x, with_sums, channels, channel_cols } = self;
        recording.expect_input("means", x, Rows::Sets, Precision::Full)?;
        if channel_cols == 0
            || !channel_cols.is_multiple_of(COLUMN_MULTIPLE)
            || channels.saturating_mul(channel_cols + 1) >= x.cols
        {
            return Err(Error::input(format!(
                "the input of means has {} columns, for {channels} channels of {channel_cols} and their counts",
                x.cols
            ))
            .help("give it sums that are apart, and their own sizes"));
        }
        let y = recording.tensor(Rows::Sets, x.cols * (1 + usize::from(with_sums)), Precision::Full);
        recording.stage(Forward { op: self, y });
        if recording.is_constant(x) {
            return Ok(recording.constant(y));
        }
        Ok(recording.rule(y, move |recording, dy| {
            let dx = recording.target(x);
            recording.stage(Backward { op: self, x: (channels > 0).then_some(x), dy, dx });
        }))
    }
}

stage!(Forward: y, op.sums);
stage!(Backward: dy, dx, x);
