//! One learned vector as the row of every set, such as the query of attention pooling.

mod cpu;
mod cuda;

use super::work::stage;
use super::{Op, Param, Precision, Recording, Rows, Var};
use crate::Result;

/// Gives each set a copy of a `[1, cols]` [table](super::Parameters::table), in full precision.
///
/// ```
/// use ppe_kernels::ops::{LearnedRow, Parameters, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let query = parameters.table(1, 32)?;
/// assert_eq!(Tape::inference(&parameters).apply(LearnedRow(query))?.rows(), Rows::Sets);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LearnedRow(pub Param);

/// The same with one column of a table.
pub(super) struct LearnedColumn {
    pub table: Param,
    pub column: usize,
}

/// Value c of the vector is value `first + c * pitch` of its table.
#[derive(Clone, Copy)]
struct Stride {
    first: usize,
    pitch: usize,
}

impl Stride {
    const WHOLE: Self = Self { first: 0, pitch: 1 };

    fn record(self, recording: &mut Recording, table: Param, cols: usize) -> Result<Var> {
        let y = recording.tensor(Rows::Sets, cols, Precision::Full);
        y.expect_slabs("the learned row")?;
        recording.stage(Forward { table, stride: self, y });
        Ok(recording.rule(y, move |recording, dy| self.sum_over_sets(recording, dy, table)))
    }

    fn sum_over_sets(self, recording: &mut Recording, dy: Var, param: Param) {
        let bands = recording.bands(Rows::Sets, param);
        recording.stage(Backward { dy, stride: self, bands });
    }
}

struct Forward {
    table: Param,
    stride: Stride,
    y: Var,
}

/// Sums `dy` over each band of sets. The rest of the table gets zeros.
struct Backward {
    dy: Var,
    stride: Stride,
    bands: Var,
}

/// Adds the rows of `dy`, one for each set and as long as `param` with its padding, to its gradient.
pub(super) fn sum_over_sets(recording: &mut Recording, dy: Var, param: Param) {
    Stride::WHOLE.sum_over_sets(recording, dy, param);
}

impl Op for LearnedRow {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self(table) = self;
        recording.expect_table("the learned row", table, 1, table.cols)?;
        Stride::WHOLE.record(recording, table, table.cols)
    }
}

impl Op for LearnedColumn {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { table, column } = self;
        recording.expect_table("the embedding's table", table, table.rows, table.cols)?;
        Stride { first: column, pitch: table.cols }.record(recording, table, table.rows)
    }
}

stage!(Forward: y);
stage!(Backward: dy, bands);
