//! A norm without its gain and its shift, which the op that reads the rows folds into its own weights.

use super::{LayerNorm, Norm};
use crate::Result;
use crate::ops::work::{Target, stage};
use crate::ops::{Param, Recording, Var};

/// The rows of a norm's input, with a mean of 0 and a variance of 1.
///
/// Only the op that made them may read them or give their gradient, since a GPU holds both in a form of its
/// own. They are bf16, in the first half of each row of f32: written over the input while that is in cache,
/// they cost no trip to memory. And the gradient has been taken back through the norm already.
#[derive(Clone, Copy)]
pub(crate) struct Standardised {
    pub rows: Var,
    /// The reciprocal deviations; an inference tape has none.
    pub scales: Option<Var>,
    pub table: Param,
}

pub(super) struct Forward {
    pub norm: Norm,
}

pub(super) struct Backward {
    pub rows: Var,
    pub scales: Var,
    pub d_rows: Var,
    pub dx: Target,
}

impl Standardised {
    /// Both of its stages go beside the other work on `x`, so that they are fused with that.
    pub fn record(recording: &mut Recording, LayerNorm { x, table }: LayerNorm) -> Result<Self> {
        recording.expect_own("layer norm", [x])?;
        let mut rows = x;
        let norm = Norm::new(recording, x, table, |recording| {
            rows = recording.replacing(x);
            Some(rows)
        })?;
        recording.stage_behind(x, Forward { norm });
        recording.rule_behind(x, rows, move |recording, d_rows| {
            let Some(scales) = norm.moments else { return };
            let dx = recording.target(x);
            recording.stage(Backward { rows, scales, d_rows, dx });
        });
        Ok(Self { rows, scales: norm.moments, table })
    }
}

stage!(Forward: norm.x, norm);
stage!(Backward: rows, scales, d_rows, dx);
