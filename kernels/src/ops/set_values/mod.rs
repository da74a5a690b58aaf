//! Numbers that travel with a batch's sets, such as targets and covariates.

mod cpu;
mod cuda;

use std::ops::Range;

use super::work::stage;
use super::{COLUMN_MULTIPLE, Op, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// Bounds a row, so that sizes cannot overflow.
const MAX_VALUES: usize = 1 << 20;

/// One row for each set, in full precision: some of its [values](super::Batch::values_mut). They
/// are uploaded with the plan, so unlike an input they never make the host wait for a GPU.
///
/// ```
/// use ppe_kernels::ops::{Parameters, SetValues};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// assert_eq!(tape.apply(SetValues::new(1..4))?.cols(), 3);
/// assert_eq!(tape.apply(SetValues::new(1..4).padded())?.cols(), 32);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SetValues {
    columns: Range<usize>,
    padded: bool,
}

impl SetValues {
    /// These of each set's values.
    pub fn new(columns: Range<usize>) -> Self {
        Self { columns, padded: false }
    }

    /// Adds zeros up to a multiple of [`COLUMN_MULTIPLE`], as a product needs.
    #[must_use]
    pub fn padded(self) -> Self {
        Self { padded: true, ..self }
    }
}

struct Forward {
    columns: Range<usize>,
    y: Var,
}

impl Op for SetValues {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { columns, padded } = self;
        let needed = columns.end;
        if columns.is_empty() || needed > MAX_VALUES {
            return Err(Error::input(format!(
                "the values {columns:?} of a set are not a range within 0..{MAX_VALUES}"
            )));
        }
        recording.check(move |batch| match batch.values_per_set() {
            given if given < needed => {
                Err(Error::input(format!("each set has {given} values, but the tape reads {needed}"))
                    .help("add them with Batch::values_mut"))
            }
            _ => Ok(()),
        });
        let cols = columns.len().next_multiple_of(if padded { COLUMN_MULTIPLE } else { 1 });
        let y = recording.tensor(Rows::Sets, cols, Precision::Full);
        recording.stage(Forward { columns, y });
        Ok(y)
    }
}

stage!(Forward: y);
