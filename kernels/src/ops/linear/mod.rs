//! A matrix product with a norm before it, and bias, dropout and a residual after it.

pub(super) mod cpu;
mod cuda;

use std::ops::Range;

use super::add::half_copy;
use super::dropout::Site;
use super::norm::{Norm, NormGradient};
use super::work::{Target, stage};
use super::{Affine, Op, Param, Precision, Recording, Var};
use crate::Result;

/// `residual + dropout(norm(x) weightᵀ + bias)`, where the norm, dropout and residual are optional.
///
/// ```
/// use ppe_kernels::ops::{Linear, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let (norm, up, down) = (parameters.norm(32)?, parameters.affine(96, 32)?, parameters.affine(32, 96)?);
/// let mut tape = Tape::training(&parameters);
/// let x = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// let wide = tape.apply(Linear::new(x, up).norm(norm).frozen_bias(32..64))?;
/// let y = tape.apply(Linear::new(wide, down).dropout(true).residual(x))?;
/// assert_eq!((wide.precision(), y.precision()), (Precision::Half, Precision::Full));
/// assert_eq!(tape.apply(Linear::new(y, up).full_precision())?.precision(), Precision::Full);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    x: Var,
    affine: Affine,
    norm: Option<Param>,
    frozen_bias: Range<usize>,
    dropout: bool,
    residual: Option<Var>,
    precision: Precision,
}

impl Linear {
    /// The plain product, with a result in half precision.
    pub fn new(x: Var, affine: Affine) -> Self {
        Self {
            x,
            affine,
            norm: None,
            frozen_bias: 0..0,
            dropout: false,
            residual: None,
            precision: Precision::Half,
        }
    }

    /// Normalises `x`, which must be in full precision, with this table first.
    #[must_use]
    pub fn norm(self, table: Param) -> Self {
        Self { norm: Some(table), ..self }
    }

    /// Gives these columns of the bias a zero gradient. The true gradient of a key's bias is zero,
    /// and Adam would amplify its rounding noise.
    #[must_use]
    pub fn frozen_bias(self, columns: Range<usize>) -> Self {
        Self { frozen_bias: columns, ..self }
    }

    /// Whether to drop values of the product, at one site.
    #[must_use]
    pub fn dropout(self, dropout: bool) -> Self {
        Self { dropout, ..self }
    }

    /// Adds `residual` last. It and the result are in full precision.
    #[must_use]
    pub fn residual(self, residual: Var) -> Self {
        Self { residual: Some(residual), ..self.full_precision() }
    }

    /// Stores the result in full precision.
    #[must_use]
    pub fn full_precision(self) -> Self {
        Self { precision: Precision::Full, ..self }
    }
}

/// `y` may have the buffer of `residual`.
struct Forward {
    x: Var,
    norm: Option<Norm>,
    /// What was multiplied, saved unless that is `x` as it stands or the norm saves it.
    operand: Option<Var>,
    affine: Affine,
    site: Option<Site>,
    residual: Option<Var>,
    y: Var,
}

/// `dx` may be `dy`, when the input is also the residual.
struct Backward {
    dy: Var,
    site: Option<Site>,
    /// `dy` after dropout, in half precision; saved unless that is `dy` as it stands.
    d_product: Option<Var>,
    weight: Param,
    norm: Option<NormGradient>,
    dx: Target,
}

/// `dy weight`: the gradient of a product's operand. Both are in half precision.
pub(crate) fn pull_back(recording: &mut Recording, dy: Var, weight: Param) -> Var {
    let dx = Target { var: recording.tensor(dy.rows, weight.cols, Precision::Half), accumulate: false };
    recording.stage(Backward { dy, site: None, d_product: None, weight, norm: None, dx });
    dx.var
}

impl Op for Linear {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { x, affine, residual, frozen_bias, .. } = self;
        let outputs = affine.weight.rows;
        recording.expect_own("linear", [x].into_iter().chain(residual))?;
        let pulls_back = !recording.is_constant(x) || self.norm.is_some() || self.dropout;
        recording.expect_product("linear", affine, x.cols, pulls_back)?;
        if let Some(residual) = residual {
            residual.expect("linear's residual", x.rows, outputs, Precision::Full)?;
        }
        let norm = self.norm.map(|table| Norm::before_product(recording, x, table)).transpose()?;
        let operand = if x.precision == Precision::Full && norm.is_none() {
            recording.saved(x.rows, x.cols, Precision::Half)
        } else {
            None
        };
        let site = recording.site(self.dropout);
        // A wide `x` is read again after the first results are written.
        let y = match residual.filter(|&residual| residual != x) {
            Some(residual) => recording.replacing(residual),
            None => recording.tensor(x.rows, outputs, self.precision),
        };
        recording.stage(Forward { x, norm, operand, affine, site, residual, y });

        Ok(recording.rule(y, move |recording, dy| {
            if !pulls_back {
                let copy = half_copy(recording, dy);
                recording.affine_gradient(copy, operand.unwrap_or(x), affine, frozen_bias);
                return residual.into_iter().for_each(|residual| recording.hand_over(residual, dy));
            }
            let d_product = (site.is_some() || dy.precision == Precision::Full)
                .then(|| recording.tensor(dy.rows, outputs, Precision::Half));
            let norm = norm.and_then(|norm| norm.gradient(recording));
            let operand = norm.map_or(operand.unwrap_or(x).into(), NormGradient::operand);
            recording.affine_gradient(d_product.unwrap_or(dy), operand, affine, frozen_bias);
            if let Some(residual) = residual {
                recording.hand_over(residual, dy);
            }
            let dx = recording.target(x);
            recording.stage(Backward { dy, site, d_product, weight: affine.weight, norm, dx });
        }))
    }
}

stage!(Forward: y, x, norm, operand, residual);
stage!(Backward: dy, d_product, norm, dx);
