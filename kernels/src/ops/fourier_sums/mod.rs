//! The sum of each set's Fourier features, straight from its points.

mod cpu;
mod cuda;
pub(super) mod host;

use super::embed::expect_points;
use super::frequency_gradient::FrequencyGradient;
use super::pieces::{MAX_COLUMNS, Pieces};
use super::work::stage;
use super::{COLUMN_MULTIPLE, Op, Param, Precision, Recording, Rows, Var, summary};
use crate::{Error, Result};

/// A fitted map puts lifetimes under 1. This keeps a wild point from drowning the others.
const MAX_LIFETIME: f32 = 2.0;

/// One row for each [`Set::of_points`](super::Set::of_points), in full precision: the sums of
/// `cos 2πf·x` and `sin 2πf·x` over its points `x`, then how many points it has in all and in each
/// channel, then zeros up to a multiple of [`COLUMN_MULTIPLE`]. Columns `2j` and `2j + 1` of the sums
/// hold the cosines and the sines of frequency `j`, and the sums are padded in the same way.
///
/// A token of [`Embed`](super::Embed) is linear in these terms, so one product of this row gives
/// the sum of a set's tokens, with no work for each token but its cosines and sines.
///
/// ```
/// use ppe_kernels::ops::{FourierSums, Parameters};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let sums = FourierSums::new(parameters.table(16, 2)?, 3).apart().learned(false);
/// assert_eq!(sums.count_column(), 3 * 2 * 16);
/// assert_eq!(Tape::inference(&parameters).apply(sums)?.cols(), sums.cols());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FourierSums {
    pub(super) frequencies: Param,
    channels: usize,
    apart: bool,
    lifetimes: bool,
    learned: bool,
}

impl FourierSums {
    /// `frequencies` is a table like [`Embed::frequencies`](super::Embed::frequencies). A point
    /// whose channel is not below `channels` counts in no channel.
    pub fn new(frequencies: Param, channels: usize) -> Self {
        Self { frequencies, channels, apart: false, lifetimes: false, learned: false }
    }

    /// Sums each channel's features apart, one channel after another.
    #[must_use]
    pub fn apart(self) -> Self {
        Self { apart: true, ..self }
    }

    /// As [`Self::apart`], and each channel's sums are followed by those that weigh a point by its
    /// lifetime. These have no gradient.
    pub(super) fn apart_with_lifetimes(self) -> Self {
        Self { lifetimes: true, ..self.apart() }
    }

    /// Whether the frequencies get a gradient. Without one, the result has none either.
    #[must_use]
    pub fn learned(self, learned: bool) -> Self {
        Self { learned, ..self }
    }

    /// The columns of one channel's features, or of all if they are not apart.
    pub(super) fn feature_cols(&self) -> usize {
        self.frequencies.padded_len()
    }

    /// The column of the number of points. That of channel 0 follows, then the other channels'.
    pub fn count_column(&self) -> usize {
        self.group_cols().saturating_mul(if self.apart { self.channels } else { 1 })
    }

    fn group_cols(&self) -> usize {
        self.feature_cols() << usize::from(self.lifetimes)
    }

    /// The columns of the result.
    pub fn cols(&self) -> usize {
        self.count_column().saturating_add(self.channels).saturating_add(COLUMN_MULTIPLE)
            & !(COLUMN_MULTIPLE - 1)
    }
}

#[derive(Clone, Copy)]
struct Forward {
    op: FourierSums,
    pieces: Pieces,
    /// The stage that will read the sums, of which a GPU does a part at once.
    summary: Option<summary::Forward>,
}

impl FourierSums {
    /// Checks the op, and makes the tensor of its result.
    pub(super) fn result(self, recording: &mut Recording) -> Result<Var> {
        let Self { frequencies, channels, .. } = self;
        recording.expect_table("the frequencies of the sums", frequencies, frequencies.rows, 2)?;
        if self.cols() > MAX_COLUMNS {
            return Err(Error::input(format!(
                "the sums of {} frequencies in {channels} channels take more than {MAX_COLUMNS} columns",
                frequencies.rows
            ))
            .help("use fewer frequencies"));
        }
        expect_points(recording);
        Ok(recording.tensor(Rows::Sets, self.cols(), Precision::Full))
    }

    pub(super) fn queue(self, recording: &mut Recording, y: Var, summary: Option<summary::Forward>) {
        let pieces = Pieces::new(recording, y);
        let forward = Forward { op: self, pieces, summary };
        recording.substitute(forward, |recording| recording.stage_across_tiles(forward));
        recording.stage(pieces);
    }
}

impl Op for FourierSums {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let (Self { frequencies, channels, .. }, y) = (self, self.result(recording)?);
        self.queue(recording, y, None);
        if !self.learned {
            return Ok(recording.constant(y));
        }
        Ok(recording.rule(y, move |recording, dy| {
            FrequencyGradient::record(recording, frequencies, dy, self.apart.then_some(channels), None);
        }))
    }
}

stage!(Forward: pieces.later, pieces.y);
