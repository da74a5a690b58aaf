//! The gradients of all parameters, in one pass at the end of the backward work.
//!
//! These are the only sums across a run's rows. Their order depends on that run's row count alone.

mod cpu;
pub(crate) mod cuda;
pub(crate) mod total;

use std::ops::Range;

use super::work::Pass;
use super::{Affine, Param, Var};

/// The right-hand side of a weight's gradient.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    /// A tensor in half precision.
    Tensor(Var),
    /// `gain * standard + shift`, with a norm's `table`, which gets its gradient too. The CPU adds up
    /// the `bands` of that. A GPU has it from `dyᵀ standard`, and leaves the bands unwritten.
    Normed { standard: Var, table: Param, bands: Var },
    /// The Fourier features of the embedding's tokens.
    Fourier { tokens: Var, frequencies: Param },
    /// `is_point` in the bias column, and 1 in the token's own column. With `coordinates`, the
    /// birth and the death in the last two.
    Kinds { tokens: Var, coordinates: bool },
}

impl From<Var> for Operand {
    fn from(x: Var) -> Self {
        Self::Tensor(x)
    }
}

/// The gradients of a [folded readout](super::FoldedReadout)'s projection, and of the norm before it. Each head
/// of the keys and of the values is a product of its own, over the sets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeadProducts {
    /// For the keys, then for the values: `dy`, head after head, and a row of the operand for each head.
    pub factors: [(Var, Var); 2],
    pub heads: usize,
    /// A column for each head: how often the values' rows hold the bias and the shift. The keys' hold neither.
    pub totals: Var,
    pub projection: Affine,
    /// With this table, the operand lacks its gain and its shift.
    pub norm: Option<Param>,
}

/// One contribution to a gradient. A parameter that was used twice has two.
#[derive(Clone, Debug)]
pub(crate) enum GradientJob {
    /// `weight` gets `dyᵀ x`. The bias gets the column sums of `dy`, and zeros in its frozen range.
    Product {
        dy: Var,
        x: Operand,
        weight: Param,
        bias: Option<(Param, Range<usize>)>,
    },
    /// `table` gets the sum of its [bands](super::Recording::bands).
    Bands {
        bands: Var,
        table: Param,
    },
    Heads(HeadProducts),
}

impl GradientJob {
    fn params(&self) -> impl Iterator<Item = Param> {
        let table = self.bands().map(|(_, table)| table);
        let all = match self {
            Self::Product { weight, bias, .. } => {
                [Some(*weight), bias.as_ref().map(|(bias, _)| *bias), table]
            }
            Self::Bands { .. } => [None, None, table],
            Self::Heads(own) => [Some(own.projection.weight), Some(own.projection.bias), own.norm],
        };
        all.into_iter().flatten()
    }

    fn operands(&self) -> Vec<Var> {
        match *self {
            Self::Product { dy, x: Operand::Tensor(x) | Operand::Normed { standard: x, .. }, .. }
            | Self::Product {
                dy,
                x: Operand::Fourier { tokens: x, .. } | Operand::Kinds { tokens: x, .. },
                ..
            } => {
                vec![dy, x]
            }
            Self::Bands { bands, .. } => vec![bands],
            Self::Heads(HeadProducts { factors: [keys, values], totals, .. }) => {
                vec![keys.0, keys.1, values.0, values.1, totals]
            }
        }
    }

    fn bands(&self) -> Option<(Var, Param)> {
        match *self {
            Self::Product { x: Operand::Normed { bands, table, .. }, .. } | Self::Bands { bands, table } => {
                Some((bands, table))
            }
            Self::Product { .. } | Self::Heads(_) => None,
        }
    }
}

/// Overwrites each run's flat gradient, for the parameters that have a job.
#[derive(Clone)]
pub(crate) struct Gradients {
    pub jobs: Vec<GradientJob>,
    /// The numbers of those that an earlier launch does on a GPU.
    pub cpu_jobs: Vec<usize>,
}

impl Gradients {
    fn gpu_jobs(&self) -> impl Iterator<Item = &GradientJob> {
        (0..self.jobs.len()).filter(|job| !self.cpu_jobs.contains(job)).map(|job| &self.jobs[job])
    }

    /// The parameters that get a gradient, in the order of the flat weights.
    pub fn params(&self) -> Vec<Param> {
        let mut params: Vec<Param> = self.jobs.iter().flat_map(GradientJob::params).collect();
        params.sort_by_key(|param| param.offset);
        params.dedup();
        params
    }
}

impl Pass for Gradients {
    fn tensors(&self) -> Vec<Var> {
        let bands = self.jobs.iter().filter_map(GradientJob::bands).map(|(bands, _)| bands);
        self.jobs.iter().flat_map(GradientJob::operands).chain(bands).collect()
    }

    fn gpu_tensors(&self) -> Vec<Var> {
        self.gpu_jobs().flat_map(GradientJob::operands).collect()
    }
}
