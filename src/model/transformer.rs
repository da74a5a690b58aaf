//! PPE's body: pre-norm Transformer layers, of which only CLS leaves the last.

use super::Architecture;
use super::builder::{Builder, Covariates};
use super::readout::Readout;
use super::summary::SummaryInput;
use crate::Result;
use crate::ops::{Affine, Attention, FeedForward, FirstRows, Linear, Param, Var};
use crate::tape::Tape;

#[derive(Clone, Debug)]
pub(super) struct Transformer {
    layers: Vec<Layer>,
    pub summary: Option<SummaryInput>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layer {
    pub attention_norm: Param,
    /// The last layer asks for CLS alone, so its queries are apart.
    pub readout_query: Option<Affine>,
    /// Each token's query, unless that is apart, then its key and its value.
    pub projection: Affine,
    pub out: Affine,
    pub feed_forward_norm: Param,
    pub up: Affine,
    pub down: Affine,
}

impl Layer {
    pub fn new(builder: &mut Builder, index: usize) -> Result<Self> {
        let architecture = builder.architecture;
        let (width, hidden) = (architecture.width, architecture.hidden_width());
        let own = format!("layers.{index}");
        let name = |part: &str| format!("{own}.{part}");
        let attention_norm = builder.norm(&name("norm1"))?;
        let (readout_query, projection) = if index + 1 == architecture.layers {
            (Some(builder.projection(&own, &["query"])?), builder.projection(&own, &["key", "value"])?)
        } else {
            (None, builder.projection(&own, &["query", "key", "value"])?)
        };
        Ok(Self {
            attention_norm,
            readout_query,
            projection,
            out: builder.attention_out(&own)?,
            feed_forward_norm: builder.norm(&name("norm2"))?,
            up: builder.linear(&name("up"), hidden, width)?,
            down: builder.linear(&name("down"), width, hidden)?,
        })
    }
}

impl Transformer {
    pub fn new(builder: &mut Builder, channels: usize) -> Result<Self> {
        let Architecture { layers, summary, .. } = builder.architecture;
        Ok(Self {
            layers: (0..layers).map(|index| Layer::new(builder, index)).collect::<Result<_>>()?,
            summary: (summary > 0).then(|| SummaryInput::new(builder, channels)).transpose()?,
        })
    }

    /// From the tokens `x` to each set's CLS. The summary and the covariates are added to CLS before
    /// the last layer, so they steer its attention and meet the tokens in its feed-forward block.
    pub fn record(
        &self,
        tape: &mut Tape,
        mut x: Var,
        shape: &Architecture,
        covariates: Covariates,
        dropout: bool,
    ) -> Result<Var> {
        let inner = shape.heads * shape.padded_head_size();
        for layer in &self.layers {
            let normed = |x, affine| Linear::new(x, affine).norm(layer.attention_norm);
            let (attended, residual) = match layer.readout_query {
                None => {
                    let qkv = tape.apply(normed(x, layer.projection).frozen_bias(inner..2 * inner))?;
                    let attention = Attention::within(qkv, shape.heads).scale(shape.score_scale());
                    (tape.apply(attention.dropout(dropout))?, x)
                }
                Some(query) => {
                    let mut cls = tape.apply(FirstRows(x))?;
                    let readout = Readout::of_normed(tape, x, layer.attention_norm, layer.projection)?;
                    if let Some(summary) = &self.summary {
                        cls = summary.add_to(tape, cls, dropout)?;
                    }
                    let cls = covariates.add_to(tape, cls)?;
                    let queries = tape.apply(normed(cls, query))?;
                    (readout.attend(tape, queries, shape, dropout)?, cls)
                }
            };
            x = tape.apply(Linear::new(attended, layer.out).dropout(dropout).residual(residual))?;
            let (norm, up, down) = (layer.feed_forward_norm, layer.up, layer.down);
            x = tape.apply(FeedForward { x, norm, up, down, dropout })?;
        }
        Ok(x)
    }
}
