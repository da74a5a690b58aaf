//! The bodies without self-attention. Each pools a diagram's tokens, and ends in a two-layer MLP.

use super::builder::Builder;
use super::encoder::without_bias;
use super::layout::{Axis, Start};
use super::network::Covariates;
use crate::Result;
use crate::ops::{Affine, COLUMN_MULTIPLE, Gelu, Linear, TokenSums, Var};
use crate::tape::Tape;

/// The sum of a two-layer MLP of each token.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeepSets {
    up: Affine,
    /// It comes after the sum, so its bias is the column that meets the count.
    down: Affine,
}

/// From a pooled vector to one of the model's width.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mlp {
    up: Affine,
    down: Affine,
}

impl DeepSets {
    pub fn new(builder: &mut Builder) -> Result<Self> {
        let (width, hidden) = (builder.architecture.width, builder.architecture.hidden_width());
        let up = builder.linear("token.up", hidden, width)?;
        let (count_column, start) = (up.weight.rows(), Start::fan_in(hidden));
        let down = builder.parameters.affine(width, count_column + COLUMN_MULTIPLE)?;
        let axes = [Axis::plain(width).times(down.weight.cols()), Axis::plain(hidden)];
        builder.layout.add("token.down.weight", down.weight, 0, &axes, start);
        builder.column("token.down.bias", down.weight, count_column, start);
        Ok(Self { up, down })
    }

    pub fn record(&self, tape: &mut Tape, tokens: Var, dropout: bool) -> Result<Var> {
        let raised = tape.apply(Linear::new(tokens, self.up))?;
        let hidden = tape.apply(Gelu::of(raised).dropout(dropout))?;
        let sums = tape.apply(TokenSums::of(hidden).without_first().with_count())?;
        tape.apply(without_bias(sums, self.down))
    }
}

impl Mlp {
    pub fn new(builder: &mut Builder, inputs: usize) -> Result<Self> {
        let (width, hidden) = (builder.architecture.width, builder.architecture.hidden_width());
        Ok(Self {
            up: builder.linear("mlp.up", hidden, inputs)?,
            down: builder.linear("mlp.down", width, hidden)?,
        })
    }

    /// The covariates are further inputs of the first layer.
    pub fn record(&self, tape: &mut Tape, pooled: Var, covariates: Covariates, dropout: bool) -> Result<Var> {
        let raised = tape.apply(Linear::new(pooled, self.up).full_precision())?;
        let raised = covariates.add_to(tape, raised)?;
        let hidden = tape.apply(Gelu::of(raised).dropout(dropout))?;
        tape.apply(Linear::new(hidden, self.down).full_precision())
    }
}
