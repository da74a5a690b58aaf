//! The bodies without self-attention. Each pools a diagram's tokens, and ends in a two-layer MLP.

use super::builder::{Builder, Covariates};
use super::encoder::{hidden, without_bias};
use super::layout::{Axis, Start};
use super::{Architecture, Body, Encoder};
use crate::Result;
use crate::ops::{
    Affine, COLUMN_MULTIPLE, FourierSums, Gelu, Linear, Means, Param, PointTokens, TokenSums, Var,
};
use crate::tape::Tape;

/// The sum of a two-layer MLP of each token.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeepSets {
    up: Affine,
    /// It comes after the sum, so its bias is the column that meets the count.
    down: Affine,
}

/// The mean, the sum or both of each channel's features. The MLP reads these as they are, since a
/// projection before its first layer would add nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChannelPools {
    features: Features,
    channels: usize,
    /// The columns of one channel's features.
    cols: usize,
}

/// What is pooled of each point.
#[derive(Clone, Copy, Debug)]
enum Features {
    Fourier(Param),
    Raw(PointTokens),
    Hidden(PointTokens),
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

impl ChannelPools {
    /// With the MLP that follows.
    pub fn new(builder: &mut Builder, channels: usize) -> Result<(Self, Mlp)> {
        let Architecture { width, frequencies, encoder, body, .. } = builder.architecture;
        let (features, count) = match encoder {
            Encoder::Fourier => {
                let table = builder.parameters.table(frequencies, 2)?;
                builder.name_frequencies("frequencies", table);
                (Features::Fourier(table), 2 * frequencies)
            }
            Encoder::Raw => (Features::Raw(builder.first_layer()?), width),
            Encoder::Mlp => (Features::Hidden(builder.first_layer()?), width),
        };
        let pools: &[_] = match body {
            Body::Mean => &["mean"],
            Body::Sum => &["sum"],
            _ => &["mean", "sum"],
        };
        let (cols, hidden) = (count.next_multiple_of(COLUMN_MULTIPLE), builder.architecture.hidden_width());
        // A pool has each channel's features, the count of all points, and each channel's count.
        let pool_cols = channels * cols + (1 + channels).next_multiple_of(COLUMN_MULTIPLE);
        let up =
            builder.parameters.affine(hidden.next_multiple_of(COLUMN_MULTIPLE), pools.len() * pool_cols)?;
        let (rows, start) = (Axis::plain(hidden).times(up.weight.cols()), Start::fan_in(channels * count));
        for (place, pool) in pools.iter().enumerate() {
            let mut add = |part: &str, first: usize, columns: Axis| {
                let name = format!("mlp.up.{pool}.{part}");
                builder.layout.add(name, up.weight, place * pool_cols + first, &[rows, columns], start);
            };
            add("features", 0, Axis::blocks(channels, count, cols));
            add("counts", channels * cols, Axis::plain(1 + channels));
        }
        builder.layout.add("mlp.up.bias", up.bias, 0, &[Axis::plain(hidden)], start);
        Ok((Self { features, channels, cols }, Mlp { up, down: builder.linear("mlp.down", width, hidden)? }))
    }

    pub fn frequencies(&self) -> Option<Param> {
        if let Features::Fourier(table) = self.features { Some(table) } else { None }
    }

    /// `learned` is said of the frequencies.
    pub fn record(&self, tape: &mut Tape, body: Body, learned: bool) -> Result<Var> {
        let sum = |tape: &mut Tape, x: Var| tape.apply(TokenSums::of(x).apart(self.channels));
        let sums = match self.features {
            Features::Fourier(table) => {
                tape.apply(FourierSums::new(table, self.channels).apart().learned(learned))
            }
            Features::Raw(points) => tape.apply(points).and_then(|x| sum(tape, x)),
            Features::Hidden(first) => hidden(tape, first).and_then(|x| sum(tape, x)),
        }?;
        pool(tape, body, sums, Means::of(sums).apart(self.channels, self.cols))
    }
}

/// What `body` reads of the `sums` and their `means`.
pub(super) fn pool(tape: &mut Tape, body: Body, sums: Var, means: Means) -> Result<Var> {
    match body {
        Body::Mean => tape.apply(means),
        Body::MeanSum => tape.apply(means.with_sums()),
        _ => Ok(sums),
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
