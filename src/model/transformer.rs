//! PPE's body: pre-norm Transformer layers, of which only CLS leaves the last.

use super::Architecture;
use super::builder::{Builder, Covariates};
use super::encoder::Tokens;
use super::readout::Keys;
use super::summary::SummaryInput;
use crate::Result;
use crate::ops::{Affine, Attention, FeedForward, Linear, Param, Var};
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

    /// Any layer but the last.
    fn record(&self, tape: &mut Tape, x: Var, shape: &Architecture, dropout: bool) -> Result<Var> {
        let inner = shape.heads * shape.padded_head_size();
        let product = Linear::new(x, self.projection).norm(self.attention_norm);
        let qkv = tape.apply(product.frozen_bias(inner..2 * inner))?;
        let attended =
            tape.apply(Attention::within(qkv, shape.heads).scale(shape.score_scale()).dropout(dropout))?;
        self.finish(tape, attended, x, dropout)
    }

    /// All that follows attention.
    fn finish(&self, tape: &mut Tape, attended: Var, residual: Var, dropout: bool) -> Result<Var> {
        let x = tape.apply(Linear::new(attended, self.out).dropout(dropout).residual(residual))?;
        tape.apply(FeedForward { x, norm: self.feed_forward_norm, up: self.up, down: self.down, dropout })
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

    /// From the points to each set's CLS. `learned` is said of the encoder's frequencies.
    ///
    /// The summary and the covariates are added to CLS before the last layer, so they steer its
    /// attention and meet the tokens in its feed-forward block.
    pub fn record(
        &self,
        tape: &mut Tape,
        (encoder, learned): (&Tokens, bool),
        shape: &Architecture,
        covariates: Covariates,
        dropout: bool,
    ) -> Result<Var> {
        let Some((last @ Layer { readout_query: Some(query), .. }, earlier)) = self.layers.split_last()
        else {
            unreachable!("a checked architecture has a last layer")
        };
        let tokens = if earlier.is_empty() {
            Keys::of_encoder(tape, encoder, learned)?
        } else {
            let x = encoder.record(tape, learned)?;
            Keys::Stored(earlier.iter().try_fold(x, |x, layer| layer.record(tape, x, shape, dropout))?)
        };
        let (mut cls, keys) = tokens.cls_and_normed(tape, last.attention_norm)?;
        if let Some(summary) = &self.summary {
            cls = summary.add_to(tape, cls, dropout)?;
        }
        let cls = covariates.add_to(tape, cls)?;
        let queries = tape.apply(Linear::new(cls, *query).norm(last.attention_norm))?;
        let attended = keys.attend(tape, (queries, last.projection), shape, dropout, false)?;
        last.finish(tape, attended, cls, dropout)
    }
}
