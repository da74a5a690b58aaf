//! The bodies without self-attention. Each pools a diagram's tokens, and ends in a two-layer MLP.

use super::Architecture;
use super::builder::Builder;
use super::encoder::{TOKEN_DEVIATION, without_bias};
use super::layout::{Axis, Start};
use super::network::Covariates;
use super::readout::Readout;
use crate::Result;
use crate::ops::{Affine, COLUMN_MULTIPLE, Gelu, LearnedRow, Linear, Param, TokenSums, Var};
use crate::tape::Tape;

/// The sum of a two-layer MLP of each token.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeepSets {
    up: Affine,
    /// It comes after the sum, so its bias is the column that meets the count.
    down: Affine,
}

/// Multi-head attention from a learned query.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueryPooling {
    seed: Param,
    query: Affine,
    projection: Affine,
    out: Affine,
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

impl QueryPooling {
    pub fn new(builder: &mut Builder) -> Result<Self> {
        let width = builder.architecture.width;
        let seed = builder.parameters.table(1, width)?;
        builder.layout.add("pool.seed", seed, 0, &[Axis::plain(width)], Start::Normal(TOKEN_DEVIATION));
        Ok(Self {
            seed,
            query: builder.projection("pool", &["query"])?,
            projection: builder.projection("pool", &["key", "value"])?,
            out: builder.attention_out("pool")?,
        })
    }

    pub fn record(&self, tape: &mut Tape, tokens: Var, shape: &Architecture, dropout: bool) -> Result<Var> {
        let readout = Readout::of_points(tape, tokens, self.projection)?;
        let seeds = tape.apply(LearnedRow(self.seed))?;
        let queries = tape.apply(Linear::new(seeds, self.query))?;
        let attended = readout.attend(tape, queries, shape, dropout)?;
        tape.apply(Linear::new(attended, self.out))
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
