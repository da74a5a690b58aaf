//! Handles to the matrices that flow between ops.

use crate::{Error, Result};

/// Tensor-core ops work on slabs of this many columns, so their widths are multiples of it.
pub const COLUMN_MULTIPLE: usize = 32;

/// What the rows of a tensor stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// One row for each token; a set is a range of rows.
    Tokens = 0,
    /// One row for each set.
    Sets = 1,
}

/// How a tensor is stored on a GPU. The CPU stores everything as f32.
///
/// ```
/// use ppe_kernels::ops::{Attention, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let qkv = tape.input(Rows::Tokens, 96, Precision::Full)?;
/// assert!(tape.apply(Attention::within(qkv, 2)).is_err(), "attention reads half precision");
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// f32: residual streams, statistics and results.
    Full,
    /// bf16: operands of the tensor cores.
    Half,
}

/// A row-major matrix on a tape. Its height is set by each batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    pub(crate) id: usize,
    pub(crate) rows: Rows,
    pub(crate) cols: usize,
    pub(crate) precision: Precision,
}

impl Var {
    /// What the rows stand for.
    pub fn rows(self) -> Rows {
        self.rows
    }

    /// The number of columns.
    pub fn cols(self) -> usize {
        self.cols
    }

    /// How a GPU stores it.
    pub fn precision(self) -> Precision {
        self.precision
    }

    pub(crate) fn shape(self) -> (Rows, usize, Precision) {
        (self.rows, self.cols, self.precision)
    }

    /// Refuses any other shape; `role` names the operand in the message.
    pub(crate) fn expect(self, role: &str, rows: Rows, cols: usize, precision: Precision) -> Result<()> {
        if self.shape() == (rows, cols, precision) {
            return Ok(());
        }
        Err(Error::input(format!(
            "{role} is {:?} x {} in {:?} precision, but must be {rows:?} x {cols} in {precision:?} precision",
            self.rows, self.cols, self.precision
        )))
    }

    pub(crate) fn expect_slabs(self, role: &str) -> Result<()> {
        if self.cols.is_multiple_of(COLUMN_MULTIPLE) {
            return Ok(());
        }
        Err(Error::input(format!("{role} has {} columns, not a multiple of {COLUMN_MULTIPLE}", self.cols))
            .help("pad it with columns of zeros"))
    }
}
