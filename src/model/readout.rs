//! Attention from one query for each set, in the form that suits the tape's device.

use super::Architecture;
use super::builder::Builder;
use super::layout::{Axis, Start};
use crate::Result;
use crate::ops::{Affine, Attention, FoldedReadout, LayerNorm, LearnedRow, Linear, Param, PointMask, Var};
use crate::tape::Tape;

/// The tokens' side of a readout. It is recorded before the queries, so that it is fused with
/// the work that made the tokens.
pub(crate) enum Readout {
    /// On the CPU the projection is folded into the queries' side.
    Folded { tokens: Var, projection: Affine, without_first: bool },
    /// Tensor cores make each token's key and value.
    Projected { kv: Var, mask: Option<Var> },
}

/// Multi-head attention from a learned query, over all tokens but each set's first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueryPooling {
    seed: Param,
    query: Affine,
    /// Each token's key and value.
    projection: Affine,
    out: Affine,
}

impl QueryPooling {
    /// `start` is that of the learned query.
    pub fn new(builder: &mut Builder, start: Start) -> Result<Self> {
        let width = builder.architecture.width;
        let seed = builder.parameters.table(1, width)?;
        builder.layout.add("pool.seed", seed, 0, &[Axis::plain(width)], start);
        Ok(Self {
            seed,
            query: builder.projection("pool", &["query"])?,
            projection: builder.projection("pool", &["key", "value"])?,
            out: builder.attention_out("pool")?,
        })
    }

    /// The tokens' side, for [`Self::pool`].
    pub fn read(&self, tape: &mut Tape, tokens: Var) -> Result<Readout> {
        Readout::of_points(tape, tokens, self.projection)
    }

    pub fn pool(
        &self,
        tape: &mut Tape,
        readout: Readout,
        shape: &Architecture,
        dropout: bool,
    ) -> Result<Var> {
        let seeds = tape.apply(LearnedRow(self.seed))?;
        let queries = tape.apply(Linear::new(seeds, self.query))?;
        let attended = readout.attend(tape, queries, shape, dropout)?;
        tape.apply(Linear::new(attended, self.out))
    }
}

impl Readout {
    /// Of all the tokens `x`, after the norm with this table.
    pub fn of_normed(tape: &mut Tape, x: Var, table: Param, projection: Affine) -> Result<Self> {
        Ok(if tape.is_for_cpu() {
            Self::Folded { tokens: tape.apply(LayerNorm { x, table })?, projection, without_first: false }
        } else {
            Self::Projected { kv: tape.apply(keys_and_values(x, projection).norm(table))?, mask: None }
        })
    }

    /// Of the tokens `x` as they are, without each set's first.
    fn of_points(tape: &mut Tape, x: Var, projection: Affine) -> Result<Self> {
        Ok(if tape.is_for_cpu() {
            Self::Folded { tokens: x, projection, without_first: true }
        } else {
            Self::Projected {
                kv: tape.apply(keys_and_values(x, projection))?,
                mask: Some(tape.apply(PointMask)?),
            }
        })
    }

    pub fn attend(self, tape: &mut Tape, queries: Var, shape: &Architecture, dropout: bool) -> Result<Var> {
        let (heads, scale) = (shape.heads, shape.score_scale());
        match self {
            Self::Folded { tokens, projection, without_first } => tape.apply(FoldedReadout {
                queries,
                tokens,
                projection,
                heads,
                scale,
                dropout,
                without_first,
            }),
            Self::Projected { kv, mask } => {
                let attention = Attention::readout(queries, kv, heads).scale(scale).dropout(dropout);
                tape.apply(mask.into_iter().fold(attention, Attention::weights))
            }
        }
    }
}

fn keys_and_values(x: Var, projection: Affine) -> Linear {
    Linear::new(x, projection).frozen_bias(0..projection.weight.rows() / 2)
}
