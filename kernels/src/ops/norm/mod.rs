//! Layer normalisation: alone, and as the prologue that other ops share.

pub(super) mod cpu;
pub(super) mod cuda;
mod standardised;

pub(crate) use standardised::Standardised;

use super::gradient::Operand;
use super::work::{Holds, Target, stage};
use super::{Op, Param, Precision, Recording, Var};
use crate::{Error, Result};

/// The widest row that can be normalised.
pub const MAX_NORM_WIDTH: usize = 512;
/// Added to the variance, as in PyTorch.
pub(crate) const EPSILON: f32 = 1e-5;
/// The backward pass sums the table's gradient over each band of this many rows.
pub(crate) const BAND_ROWS: usize = 16;

/// `gain * (x - mean) / sqrt(variance + 1e-5) + shift` along each row, in full precision.
///
/// ```
/// use ppe_kernels::ops::{LayerNorm, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let table = parameters.norm(32)?;
/// let mut tape = Tape::inference(&parameters);
/// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
/// assert_eq!(tape.apply(LayerNorm { x, table })?.cols(), 32);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    /// The input, in full precision.
    pub x: Var,
    /// From [`Parameters::norm`](super::Parameters::norm).
    pub table: Param,
}

/// The normalisation of `x` inside a forward stage.
#[derive(Clone, Copy)]
pub(crate) struct Norm {
    pub x: Var,
    pub table: Param,
    /// For the backward pass: each row's mean, unless there is a `standard`, and its reciprocal deviation.
    pub moments: Option<Var>,
    /// `(x - mean) / deviation` in half precision, which the backward pass then reads in place of `x`.
    pub standard: Option<Var>,
}

/// Turns the gradient of the normalised rows into that of `x`, inside a backward stage.
#[derive(Clone, Copy)]
pub(crate) struct NormGradient {
    /// In half precision, it is the standardised rows.
    pub x: Var,
    pub table: Param,
    pub moments: Var,
    /// Each band of rows with a live one holds a `[2, width]` sum for the table's gradient.
    pub bands: Var,
}

impl Norm {
    /// `standard` makes that tensor, if there is to be one.
    fn new(
        recording: &mut Recording,
        x: Var,
        table: Param,
        standard: impl FnOnce(&mut Recording) -> Option<Var>,
    ) -> Result<Self> {
        x.expect("the norm's input", x.rows, x.cols, Precision::Full)?;
        x.expect_slabs("the norm's input")?;
        if x.cols > MAX_NORM_WIDTH {
            return Err(Error::input(format!(
                "a norm of width {} is past the limit of {MAX_NORM_WIDTH}",
                x.cols
            )));
        }
        recording.expect_table("the norm's table", table, 2, x.cols)?;
        let standard = standard(recording);
        let moments = recording.saved(x.rows, if standard.is_some() { 1 } else { 2 }, Precision::Full);
        Ok(Self { x, table, moments, standard })
    }

    /// For rows that go straight into a product, whose gradient needs them in half precision anyway.
    pub fn before_product(recording: &mut Recording, x: Var, table: Param) -> Result<Self> {
        Self::new(recording, x, table, |recording| recording.saved(x.rows, x.cols, Precision::Half))
    }

    /// `None` on an inference tape, as for all that is saved.
    pub fn gradient(self, recording: &mut Recording) -> Option<NormGradient> {
        let Self { x, table, moments, standard } = self;
        let bands = match standard {
            // The product's job adds these up.
            Some(_) => {
                let bands = recording.tensor(x.rows, 2 * x.cols / BAND_ROWS, Precision::Full);
                recording.tensors[bands.id].is_cpus = true;
                bands
            }
            None => recording.bands(x.rows, table),
        };
        Some(NormGradient { x: standard.unwrap_or(x), table, moments: moments?, bands })
    }
}

impl NormGradient {
    /// The result of a norm [before a product](Norm::before_product), for that product's gradient.
    pub fn operand(self) -> Operand {
        Operand::Normed { standard: self.x, table: self.table, bands: self.bands }
    }
}

impl Holds for Norm {
    fn held(&self) -> Vec<Var> {
        [self.x].into_iter().chain(self.moments).chain(self.standard).collect()
    }

    fn normalised_width(&self) -> Option<usize> {
        Some(self.x.cols)
    }
}

impl Holds for NormGradient {
    fn held(&self) -> Vec<Var> {
        vec![self.x, self.moments, self.bands]
    }

    fn normalised_width(&self) -> Option<usize> {
        Some(self.x.cols)
    }
}

struct Forward {
    norm: Norm,
    y: Var,
}

struct Backward {
    norm: NormGradient,
    dy: Var,
    dx: Target,
}

impl LayerNorm {
    /// Stores the result in half precision.
    pub fn half_precision(self) -> impl Op {
        InPrecision(self, Precision::Half)
    }
}

struct InPrecision(LayerNorm, Precision);

impl Op for LayerNorm {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        InPrecision(self, Precision::Full).record(recording)
    }
}

impl Op for InPrecision {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self(LayerNorm { x, table }, precision) = self;
        recording.expect_own("layer norm", [x])?;
        let norm = Norm::new(recording, x, table, |_| None)?;
        let y = recording.tensor(x.rows, x.cols, precision);
        recording.stage(Forward { norm, y });
        Ok(recording.rule(y, move |recording, dy| {
            let Some(norm) = norm.gradient(recording) else { return };
            let dx = recording.target(x);
            recording.stage(Backward { norm, dy, dx });
        }))
    }
}

stage!(Forward: y, norm);
stage!(Backward: dy, norm, dx);
