//! Tokens that are linear in a point's coordinates, and the mask that tells points from CLS.

mod cpu;
mod cuda;

use super::add::half_copy;
use super::embed::{Kinds, expect_points, token_tensor};
use super::gradient::{GradientJob, Operand};
use super::work::stage;
use super::{Op, Param, Parameters, Precision, Recording, Rows, Var};
use crate::Result;

/// Turns each [`Set::of_points`](super::Set::of_points) into tokens in full precision: CLS, then
/// `weight x + bias + channel` for each point `x`. The coordinates are not rounded on a GPU.
///
/// ```
/// use ppe_kernels::ops::{Parameters, PointTokens};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let tokens = PointTokens::new(&mut parameters, 32, 2)?.without_cls();
/// assert!(tokens.birth_column() < tokens.table().cols());
/// assert_eq!(Tape::inference(&parameters).apply(tokens.without_coordinates())?.cols(), 32);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointTokens {
    kinds: Kinds,
    coordinates: bool,
}

impl PointTokens {
    /// Adds the table. A point whose channel is not below `channels` adds no channel vector.
    pub fn new(parameters: &mut Parameters, width: usize, channels: usize) -> Result<Self> {
        let table = parameters.table(width, Kinds::count(channels).saturating_add(2))?;
        Ok(Self { kinds: Kinds { table, channels, cls: true }, coordinates: true })
    }

    /// Makes each set's first row zeros, so that the table's CLS column is not used.
    #[must_use]
    pub fn without_cls(self) -> Self {
        Self { kinds: Kinds { cls: false, ..self.kinds }, ..self }
    }

    /// Leaves out `weight x`, so that the table's last two columns are not used.
    #[must_use]
    pub fn without_coordinates(self) -> Self {
        Self { coordinates: false, ..self }
    }

    /// The columns of [`Embed::table`](super::Embed::table), then those of the birth and the death.
    pub fn table(&self) -> Param {
        self.kinds.table
    }

    /// The column of [`Self::table`] that the birth multiplies. The death's follows.
    pub fn birth_column(&self) -> usize {
        self.kinds.table.cols - 2
    }
}

/// One column in full precision: 0 for each set's first row, which is CLS, and 1 for the others.
/// As [`Attention::weights`](super::Attention::weights), it leaves CLS out.
///
/// ```
/// use ppe_kernels::ops::{Attention, Parameters, PointMask, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let (qkv, mask) = (tape.input(Rows::Tokens, 96, Precision::Half)?, tape.apply(PointMask)?);
/// tape.apply(Attention::within(qkv, 2).weights(mask))?;
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PointMask;

struct Forward {
    op: PointTokens,
    tokens: Var,
    y: Var,
}

struct FillMask {
    y: Var,
}

impl Op for PointTokens {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let (table, coordinates) = (self.table(), self.coordinates);
        recording.expect_table("the table of the point tokens", table, table.rows, table.cols)?;
        let (tokens, y) =
            (token_tensor(recording), recording.tensor(Rows::Tokens, table.rows, Precision::Full));
        y.expect_slabs("a point's token")?;
        expect_points(recording);
        recording.stage(Forward { op: self, tokens, y });
        Ok(recording.rule(y, move |recording, dy| {
            let (dy, x) = (half_copy(recording, dy), Operand::Kinds { tokens, coordinates });
            recording.jobs.push(GradientJob::Product { dy, x, weight: table, bias: None });
        }))
    }
}

impl Op for PointMask {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let y = recording.tensor(Rows::Tokens, 1, Precision::Full);
        recording.stage(FillMask { y });
        Ok(y)
    }
}

stage!(Forward: y, tokens);
stage!(FillMask: y);
