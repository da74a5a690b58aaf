//! Persformer on the tape. It has no CLS, so each set's first row is masked.

use super::{Persformer, PersformerPooling};
use crate::Result;
use crate::model::Architecture;
use crate::model::builder::{Builder, Covariates};
use crate::model::layout::{Axis, Start};
use crate::model::readout::{Keys, QueryPooling};
use crate::ops::{
    Add, Affine, Attention, Dropout, Embed, Gelu, Linear, PointMask, PointTokens, TokenSums, Var,
};
use crate::tape::Tape;

#[derive(Clone, Debug)]
pub(crate) struct PersformerNetwork {
    shape: Persformer,
    architecture: Architecture,
    tokens: PointTokens,
    layers: Vec<PlainLayer>,
    pool: QueryPooling,
    hidden: Affine,
    /// The half of the hidden layer that reads the tokens' sum. Its bias stays zero.
    sum: Option<Affine>,
    head: Affine,
}

#[derive(Clone, Copy, Debug)]
struct PlainLayer {
    projection: Affine,
    out: Affine,
    up: Affine,
    down: Affine,
}

impl PersformerNetwork {
    pub fn new(shape: Persformer, builder: &mut Builder, channels: usize, outputs: usize) -> Result<Self> {
        let (architecture, has_sum) =
            (builder.architecture, shape.pooling == PersformerPooling::AttentionSum);
        let width = architecture.width;
        let network = Self {
            shape,
            architecture,
            tokens: tokens(builder, channels)?,
            layers: (0..architecture.layers).map(|index| layer(builder, index)).collect::<Result<_>>()?,
            pool: QueryPooling::new(builder, Start::fan_in(width))?,
            hidden: builder.linear("hidden", width, width)?,
            sum: has_sum.then(|| builder.linear("sum", width, width)).transpose()?,
            head: builder.linear("head", outputs, width)?,
        };
        builder.layout.revise(|name, usual| match name {
            "sum.bias" => None,
            "hidden.weight" | "hidden.bias" | "sum.weight" if has_sum => Some(Start::fan_in(2 * width)),
            _ => Some(usual),
        });
        Ok(network)
    }

    pub fn logits(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        let x = self.encoding(tape, covariates, dropout)?;
        let x = tape.apply(Dropout { x, rate: self.shape.head_dropout as f32 })?;
        tape.apply(Linear::new(x, self.head).full_precision())
    }

    /// The head's hidden values.
    pub fn encoding(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        let shape = &self.architecture;
        let inner = shape.heads * shape.padded_head_size();
        let (mask, x) = (tape.apply(PointMask)?, tape.apply(self.tokens)?);
        let mut x = tape.apply(Gelu::of(x).full_precision())?;
        for layer in &self.layers {
            let qkv = tape.apply(Linear::new(x, layer.projection).frozen_bias(inner..2 * inner))?;
            let attention = Attention::within(qkv, shape.heads).scale(shape.score_scale());
            let attended = tape.apply(attention.weights(mask).dropout(dropout))?;
            let mixed = tape.apply(Linear::new(attended, layer.out).dropout(dropout).residual(x))?;
            let raised = tape.apply(Linear::new(mixed, layer.up))?;
            let hidden = tape.apply(Gelu::of(raised).dropout(dropout))?;
            let block = tape.apply(Linear::new(hidden, layer.down).dropout(dropout).residual(mixed))?;
            x = if self.shape.second_skip { tape.apply(Add(x, block))? } else { block };
        }

        let sums = self.sum.map(|_| tape.apply(TokenSums::of(x).without_first())).transpose()?;
        let pooled = self.pool.pool(tape, Keys::Stored(x), shape, dropout)?;
        let mut hidden = tape.apply(Linear::new(pooled, self.hidden).full_precision())?;
        if let Some((sums, affine)) = sums.zip(self.sum) {
            hidden = tape.apply(Linear::new(sums, affine).frozen_bias(0..sums.cols()).residual(hidden))?;
        }
        let hidden = covariates.add_to(tape, hidden)?;
        tape.apply(Gelu::of(hidden).full_precision())
    }
}

/// One linear map of a point's birth, its death and its one-hot channel.
fn tokens(builder: &mut Builder, channels: usize) -> Result<PointTokens> {
    let width = builder.architecture.width;
    let tokens = PointTokens::new(&mut builder.parameters, width, channels)?.without_cls();
    let (table, start) = (tokens.table(), Start::fan_in(2 + channels));
    let (layout, column) = (&mut builder.layout, Axis::plain(width).times(table.cols()));
    layout.add("point.weight", table, tokens.birth_column(), &[column, Axis::plain(2)], start);
    layout.add("point.bias", table, Embed::BIAS_COLUMN, &[column], start);
    layout.add("channel.weight", table, Embed::FIRST_CHANNEL_COLUMN, &[Axis::plain(channels), column], start);
    Ok(tokens)
}

fn layer(builder: &mut Builder, index: usize) -> Result<PlainLayer> {
    let (width, hidden) = (builder.architecture.width, builder.architecture.hidden_width());
    let own = format!("layers.{index}");
    Ok(PlainLayer {
        projection: builder.projection(&own, &["query", "key", "value"])?,
        out: builder.attention_out(&own)?,
        up: builder.linear(&format!("{own}.up"), hidden, width)?,
        down: builder.linear(&format!("{own}.down"), width, hidden)?,
    })
}
