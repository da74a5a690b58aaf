//! Dropout at a rate that belongs to the tape, not to the step: of values, or of a set's whole branch.

mod cpu;
mod cuda;

use super::dropout::Site;
use super::work::{Target, stage};
use super::{Op, Recording, Var};
use crate::{Error, Result};

/// Zeroes each value of `x` with chance `rate`, at one site, and scales up the others. With a rate
/// of 0, and on an inference tape, it is `x` itself.
///
/// ```
/// use ppe_kernels::ops::{Dropout, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
/// assert_eq!(tape.apply(Dropout { x, rate: 0.2 })?, x);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// The input, in either precision.
    pub x: Var,
    /// At least 0 and below 1.
    pub rate: f32,
}

/// Stochastic depth: `before + factor (after - before)`, with one dropout factor for each set, at
/// one site. With a rate of 0, and on an inference tape, it is `after` itself.
///
/// The factor is that of column 0, in the row at which the set starts.
///
/// ```
/// use ppe_kernels::ops::{Add, DropPath, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::training(&Parameters::new());
/// let before = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// let after = tape.apply(Add(before, before))?;
/// assert_ne!(tape.apply(DropPath { before, after, rate: 0.2 })?, after);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DropPath {
    /// The input of a residual block.
    pub before: Var,
    /// Its result, in the same shape and precision.
    pub after: Var,
    /// At least 0 and below 1.
    pub rate: f32,
}

#[derive(Clone, Copy)]
struct DropoutSite {
    site: Site,
    rate: f32,
    whole_sets: bool,
}

/// `y = factor kept + (1 - factor) rest`. An absent operand is zeros.
struct Blend {
    dropout: DropoutSite,
    kept: Option<Var>,
    rest: Option<Var>,
    y: Target,
}

impl Op for Dropout {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        blend(recording, self.x, None, self.rate)
    }
}

impl Op for DropPath {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { before, after, rate } = self;
        before.expect("the input of a dropped path", after.rows, after.cols, after.precision)?;
        blend(recording, after, Some(before), rate)
    }
}

fn blend(recording: &mut Recording, kept: Var, rest: Option<Var>, rate: f32) -> Result<Var> {
    recording.expect_own("dropout", [kept].into_iter().chain(rest))?;
    kept.expect_slabs("dropout's input")?;
    if !(0.0..1.0).contains(&rate) {
        return Err(Error::input(format!("the dropout rate is {rate}; it must be at least 0 and below 1")));
    }
    let Some(site) = recording.site(rate > 0.0) else { return Ok(kept) };
    let (dropout, y) = (DropoutSite { site, rate, whole_sets: rest.is_some() }, recording.like(kept));
    recording.stage(Blend { dropout, kept: Some(kept), rest, y: Target { var: y, accumulate: false } });
    Ok(recording.rule(y, move |recording, dy| {
        let y = recording.target(kept);
        recording.stage(Blend { dropout, kept: Some(dy), rest: None, y });
        if let Some(rest) = rest {
            let y = recording.target(rest);
            recording.stage(Blend { dropout, kept: None, rest: Some(dy), y });
        }
    }))
}

stage!(Blend: y.var, kept, rest);
