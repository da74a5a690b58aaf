//! The Transformer's feed-forward block, with its norm and its residual.

mod cpu;
mod cuda;

use super::dropout::Site;
use super::norm::{Norm, NormGradient};
use super::work::{Holds, Target, stage};
use super::{Affine, Op, Param, Precision, Recording, Var};
use crate::Result;

/// `x + dropout(down(dropout(gelu(up(norm(x))))))`, with the exact (erf) GELU.
///
/// ```
/// use ppe_kernels::ops::{FeedForward, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let (norm, up, down) = (parameters.norm(32)?, parameters.affine(64, 32)?, parameters.affine(32, 64)?);
/// let mut tape = Tape::training(&parameters);
/// let x = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// assert_eq!(tape.apply(FeedForward { x, norm, up, down, dropout: true })?.cols(), 32);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FeedForward {
    /// The input, in full precision.
    pub x: Var,
    /// From [`Parameters::norm`](super::Parameters::norm).
    pub norm: Param,
    /// From the width to the hidden width.
    pub up: Affine,
    /// From the hidden width back.
    pub down: Affine,
    /// Whether to drop values, at two sites: the hidden one, then the outer one.
    pub dropout: bool,
}

/// In half precision. The CPU writes them in the forward stage; a GPU makes them again in the backward one.
#[derive(Clone, Copy)]
struct Saved {
    /// The input of `down`.
    hidden: Var,
    /// The derivative of `hidden` by the output of `up`, dropout included. The backward stage
    /// overwrites it with the gradient of that output.
    slope: Var,
}

impl Holds for Saved {
    fn held(&self) -> Vec<Var> {
        vec![self.hidden, self.slope]
    }
}

/// `y` may have the buffer of the input.
struct Forward {
    norm: Norm,
    up: Affine,
    down: Affine,
    hidden_site: Option<Site>,
    outer_site: Option<Site>,
    saved: Option<Saved>,
    y: Var,
}

/// Adds the branch's gradient to `dx`, which already holds the residual's and may be `dy`.
struct Backward {
    dy: Var,
    hidden_site: Option<Site>,
    outer_site: Option<Site>,
    /// `dy` after dropout, in half precision.
    d_down: Var,
    saved: Saved,
    up: Affine,
    down: Param,
    norm: NormGradient,
    dx: Target,
}

impl Op for FeedForward {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { x, up, down, .. } = self;
        let hidden = up.weight.rows;
        recording.expect_own("feed-forward", [x])?;
        recording.expect_affine("the up projection", up, x.cols)?;
        recording.expect_affine("the down projection", down, hidden)?;
        x.expect("the feed-forward input", x.rows, down.weight.rows, Precision::Full)?;
        let norm = Norm::before_product(recording, x, self.norm)?;
        let (hidden_site, outer_site) = (recording.site(self.dropout), recording.site(self.dropout));
        let saved = recording.training.then(|| {
            let [hidden, slope] = [(); 2].map(|()| recording.tensor(x.rows, hidden, Precision::Half));
            Saved { hidden, slope }
        });
        let y = recording.replacing(x);
        recording.stage(Forward { norm, up, down, hidden_site, outer_site, saved, y });

        Ok(recording.rule(y, move |recording, dy| {
            let (Some(saved @ Saved { hidden, slope }), Some(norm)) = (saved, norm.gradient(recording))
            else {
                return;
            };
            let d_down = recording.like(norm.x);
            recording.affine_gradient(d_down, hidden, down, 0..0);
            recording.affine_gradient(slope, norm.operand(), up, 0..0);
            recording.hand_over(x, dy);
            let dx = recording.target(x);
            recording.stage(Backward {
                dy,
                hidden_site,
                outer_site,
                d_down,
                saved,
                up,
                down: down.weight,
                norm,
                dx,
            });
        }))
    }
}

stage!(Forward: y, norm, saved);
stage!(Backward: dy, d_down, saved, norm, dx);
