//! Attention from one query for each set, without a key or a value for each token.

use super::Architecture;
use super::builder::Builder;
use super::encoder::Tokens;
use super::layout::{Axis, Start};
use crate::Result;
use crate::ops::{
    Affine, EmbeddedTokens, FirstRows, FoldedReadout, LayerNorm, LearnedRow, Linear, Param, Var,
};
use crate::tape::Tape;

/// What a readout attends to.
#[derive(Clone, Copy)]
pub(crate) enum Keys {
    Stored(Var),
    Normed(LayerNorm),
    /// A GPU makes them as it reads them.
    Embedded(EmbeddedTokens),
}

impl Keys {
    /// An encoder's own tokens. `learned` is said of the frequencies.
    pub(super) fn of_encoder(tape: &mut Tape, encoder: &Tokens, learned: bool) -> Result<Self> {
        match *encoder {
            Tokens::Fourier(embed) if !tape.is_for_cpu() => {
                Ok(Self::Embedded(EmbeddedTokens { embed: embed.learned(learned), norm: None }))
            }
            _ => encoder.record(tape, learned).map(Self::Stored),
        }
    }

    /// Each set's first token, and all tokens after the norm with this table.
    pub fn cls_and_normed(self, tape: &mut Tape, table: Param) -> Result<(Var, Self)> {
        Ok(match self {
            Self::Stored(x) | Self::Normed(LayerNorm { x, .. }) => {
                (tape.apply(FirstRows(x))?, Self::Normed(LayerNorm { x, table }))
            }
            Self::Embedded(EmbeddedTokens { embed, .. }) => {
                (tape.apply(embed.cls())?, Self::Embedded(EmbeddedTokens { embed, norm: Some(table) }))
            }
        })
    }

    /// `projection` would make each token's key and value.
    pub fn attend(
        self,
        tape: &mut Tape,
        (queries, projection): (Var, Affine),
        shape: &Architecture,
        dropout: bool,
        without_first: bool,
    ) -> Result<Var> {
        let (heads, scale) = (shape.heads, shape.score_scale());
        let op = FoldedReadout { queries, tokens: (), projection, heads, scale, dropout, without_first };
        match self {
            Self::Stored(tokens) => tape.apply(op.reading(tokens)),
            Self::Normed(tokens) => tape.apply(op.reading(tokens)),
            Self::Embedded(tokens) => tape.apply(op.reading(tokens)),
        }
    }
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

    pub fn pool(&self, tape: &mut Tape, keys: Keys, shape: &Architecture, dropout: bool) -> Result<Var> {
        let seeds = tape.apply(LearnedRow(self.seed))?;
        let queries = tape.apply(Linear::new(seeds, self.query))?;
        let attended = keys.attend(tape, (queries, self.projection), shape, dropout, true)?;
        tape.apply(Linear::new(attended, self.out))
    }
}
