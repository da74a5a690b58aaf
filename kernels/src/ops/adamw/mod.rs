//! Each run's gradient clip and AdamW step, with PyTorch's constants.

mod cpu;
mod cuda;

use super::work::Pass;
use super::{Param, Var};

pub(crate) const BETAS: [f64; 2] = [0.9, 0.999];
/// Added to the root of the second moment.
const EPSILON: f32 = 1e-8;
/// Added to the gradient's norm before the clip divides by it.
const CLIP_EPSILON: f32 = 1e-6;

/// Updates `params`, their moments and their packed copies, and adds the step to the run's
/// [`Progress`](super::Progress). A run whose gradient norm is not finite keeps its weights.
pub(crate) struct AdamW {
    /// Each with the factor of its rate. Its decay is divided by the same.
    pub params: Vec<(Param, f32)>,
    pub loss: Var,
}

impl Pass for AdamW {
    fn tensors(&self) -> Vec<Var> {
        vec![self.loss]
    }
}
