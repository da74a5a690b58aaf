//! A standardised vector of each set's Fourier sums.

mod cpu;
mod cuda;

use super::dropout::Site;
use super::work::stage;
use super::{FourierSums, Op, Param, Parameters, Precision, Recording, Rows, Var};
use crate::Result;

/// One row for each [`Set::of_points`](super::Set::of_points), in full precision and without a
/// gradient: `dropout(sums / √points × scale + shift)`.
///
/// Each channel has two blocks of sums: of its points' Fourier features, and of those times each
/// point's `min(|death - birth|, 2)`. Within a block, columns `2j` and `2j + 1` hold the cosines and
/// the sines of frequency `j`. `points` counts that channel, and is 1 if it is empty.
///
/// ```
/// use ppe_kernels::ops::{Parameters, Summary};
///
/// let mut parameters = Parameters::new();
/// let summary = Summary::new(&mut parameters, 16, 3)?;
/// let row = ppe_kernels::tape::Tape::inference(&parameters).apply(summary.dropout(false))?;
/// assert_eq!(row.cols(), 3 * 2 * summary.block_cols());
/// assert_eq!((summary.frequencies().rows(), summary.table().cols()), (16, row.cols()));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    sums: FourierSums,
    table: Param,
    dropout: bool,
    precision: Precision,
}

impl Summary {
    /// Adds its parameters, none of which is learned.
    pub fn new(parameters: &mut Parameters, frequencies: usize, channels: usize) -> Result<Self> {
        let sums = FourierSums::new(parameters.table(frequencies, 2)?, channels).apart_with_lifetimes();
        Ok(Self {
            sums,
            table: parameters.table(2, sums.count_column())?,
            dropout: false,
            precision: Precision::Full,
        })
    }

    /// Whether to drop values of the result, at one site.
    #[must_use]
    pub fn dropout(self, dropout: bool) -> Self {
        Self { dropout, ..self }
    }

    /// Stores the result in half precision, which is all that a product reads of it.
    #[must_use]
    pub fn half_precision(self) -> Self {
        Self { precision: Precision::Half, ..self }
    }

    /// `[frequencies, 2]`, in turns per unit of birth and of death.
    pub fn frequencies(&self) -> Param {
        self.sums.frequencies
    }

    /// `[2, columns]`: the scales, then the shifts.
    pub fn table(&self) -> Param {
        self.table
    }

    /// The columns of one block. The sums after the last frequency's are zeros.
    pub fn block_cols(&self) -> usize {
        self.sums.feature_cols()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Forward {
    op: Summary,
    sums: Var,
    site: Option<Site>,
    pub y: Var,
}

impl Op for Summary {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        recording.expect_table("the summary's table", self.table, 2, self.table.cols)?;
        let (sums, site) = (self.sums.result(recording)?, recording.site(self.dropout));
        let y = recording.tensor(Rows::Sets, self.table.cols, self.precision);
        let forward = Forward { op: self, sums, site, y };
        self.sums.queue(recording, sums, Some(forward).filter(|own| own.is_done_with_the_sums()));
        recording.stage(forward);
        Ok(recording.constant(y))
    }
}

stage!(Forward: y, sums);
