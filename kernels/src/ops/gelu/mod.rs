//! The exact (erf) GELU.

pub(super) mod cpu;
mod cuda;

use super::dropout::Site;
use super::work::{Target, stage};
use super::{Op, Precision, Recording, Var};
use crate::Result;

/// `dropout(gelu(x))`, where the dropout is optional.
///
/// ```
/// use ppe_kernels::ops::{Gelu, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::training(&Parameters::new());
/// let x = tape.input(Rows::Tokens, 32, Precision::Half)?;
/// assert_eq!(tape.apply(Gelu::of(x).dropout(true).full_precision())?.precision(), Precision::Full);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Gelu {
    x: Var,
    dropout: bool,
    precision: Precision,
}

impl Gelu {
    /// `x` may be in either precision. The result is in half precision.
    pub fn of(x: Var) -> Self {
        Self { x, dropout: false, precision: Precision::Half }
    }

    /// Whether to drop values of the result, at one site.
    #[must_use]
    pub fn dropout(self, dropout: bool) -> Self {
        Self { dropout, ..self }
    }

    /// Stores the result in full precision.
    #[must_use]
    pub fn full_precision(self) -> Self {
        Self { precision: Precision::Full, ..self }
    }
}

struct Forward {
    x: Var,
    site: Option<Site>,
    /// The derivative, dropout included, in half precision.
    slope: Option<Var>,
    y: Var,
}

struct Backward {
    dy: Var,
    slope: Var,
    dx: Target,
}

impl Op for Gelu {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let x = self.x;
        recording.expect_own("GELU", [x])?;
        x.expect_slabs("GELU's input")?;
        let (site, slope) = (recording.site(self.dropout), recording.saved(x.rows, x.cols, Precision::Half));
        let y = recording.tensor(x.rows, x.cols, self.precision);
        recording.stage(Forward { x, site, slope, y });
        Ok(recording.rule(y, move |recording, dy| {
            let Some(slope) = slope else { return };
            let dx = recording.target(x);
            recording.stage(Backward { dy, slope, dx });
        }))
    }
}

stage!(Forward: y, x, slope);
stage!(Backward: dy, slope, dx);
