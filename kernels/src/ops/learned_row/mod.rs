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

struct Forward {
    table: Param,
    y: Var,
}

/// Sums `dy` over each band of sets.
struct Backward {
    dy: Var,
    bands: Var,
}

/// Adds the rows of `dy`, one for each set and as long as `param` with its padding, to its gradient.
pub(super) fn sum_over_sets(recording: &mut Recording, dy: Var, param: Param) {
    let bands = recording.bands(Rows::Sets, param);
    recording.stage(Backward { dy, bands });
}

impl Op for LearnedRow {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self(table) = self;
        recording.expect_table("the learned row", table, 1, table.cols)?;
        let y = recording.tensor(Rows::Sets, table.cols, Precision::Full);
        y.expect_slabs("the learned row")?;
        recording.stage(Forward { table, y });
        Ok(recording.rule(y, move |recording, dy| sum_over_sets(recording, dy, table)))
    }
}

stage!(Forward: y);
stage!(Backward: dy, bands);
