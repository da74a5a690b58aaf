//! Attention from one query for each set, in the form that suits the tape's device.

use super::Architecture;
use crate::Result;
use crate::ops::{Affine, Attention, FoldedReadout, LayerNorm, Linear, Param, PointMask, Var};
use crate::tape::Tape;

/// The tokens' side of a readout. It is recorded before the queries, so that it is fused with
/// the work that made the tokens.
pub(crate) enum Readout {
    /// On the CPU the projection is folded into the queries' side.
    Folded { tokens: Var, projection: Affine, without_first: bool },
    /// Tensor cores make each token's key and value.
    Projected { kv: Var, mask: Option<Var> },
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
    pub fn of_points(tape: &mut Tape, x: Var, projection: Affine) -> Result<Self> {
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
