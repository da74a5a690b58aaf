//! What the ops' CUDA launches share: the addresses that they refer to, and the form of a call.

mod call;
mod chain;
mod field;
mod launches;
mod plan;
mod set_tiles;
mod spans;

pub use call::Kernel;
pub(crate) use call::{Call, Functor, Room};
pub(crate) use field::{Field, functor};
pub(crate) use launches::Launches;
pub(crate) use plan::{PlanAddresses, PlanLayout};

use super::gradient::cuda::GradientBuffers;
use super::gradient::total::Term;
use super::weights::cuda::WeightAddresses;
use super::{Extent, Param, Precision, Rows, Var};
use crate::Result;
use crate::device::Tuning;

/// A stage's part of a fused kernel.
pub(crate) trait Stage {
    fn lower(&self, context: &Context) -> Functor;

    /// False if a pass does its work on a GPU.
    fn is_launched(&self) -> bool {
        true
    }
}

/// A pass's launches.
pub(crate) trait Pass {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>>;

    /// Whether they read the plan's spans, which are otherwise left out.
    fn needs_spans(&self) -> bool {
        false
    }

    /// Present if a tile of tokens that holds whole short sets can do their share of the pass.
    fn within_sets(&self) -> Option<&dyn SetStage> {
        None
    }
}

/// A pass as a stage for short sets. With a capacity that has none, the pass does only the long ones.
pub(crate) trait SetStage {
    /// The shared memory of each warp.
    fn warp_bytes(&self) -> usize;
    fn stage(&self, context: &Context) -> Functor;
}

/// Hands out device memory that lives as long as the calls.
pub(crate) trait Allocator {
    fn uninitialised(&mut self, bytes: usize) -> Result<u64>;
    fn zeroed(&mut self, bytes: usize) -> Result<u64>;
    fn constant(&mut self, contents: &[u8]) -> Result<u64>;
}

/// All that a launch depends on. It is fixed when the step is captured.
pub(crate) struct Context<'a> {
    pub allocator: &'a mut dyn Allocator,
    pub multiprocessors: usize,
    pub tuning: Tuning,
    /// The runs of the group, of which `capacity.runs` take part in a step.
    pub runs: usize,
    pub capacity: Extent,
    /// The capacity that the kernels are chosen for. Only in a check is it another one.
    pub tuned_for: Extent,
    pub plan: PlanAddresses,
    pub weights: WeightAddresses,
    /// The address of each tensor, by its id.
    pub tensors: Vec<u64>,
    /// Terms of the parameters' gradients that earlier launches leave for their total.
    pub partial_sums: Vec<(Param, Term)>,
    /// Present once the gradients' pass has been lowered.
    pub gradients: Option<GradientBuffers>,
    /// The address and the bytes of the last [workspace](Self::workspace).
    pub workspace: (u64, usize),
}

impl Context<'_> {
    /// Memory for one pass, which the next may overwrite.
    pub fn workspace(&mut self, bytes: usize) -> Result<u64> {
        if bytes > self.workspace.1 {
            self.workspace = (self.allocator.uninitialised(bytes)?, bytes);
        }
        Ok(self.workspace.0)
    }

    /// A grid with a row for each run, whose blocks take its tokens in turn, `rows` at a time. It is
    /// sized for the usual run rather than the longest, so that few blocks are idle.
    pub fn blocks_of_runs(&self, rows: usize) -> [usize; 2] {
        let runs = self.capacity.runs;
        let usual = self.capacity.rows(Rows::Tokens) / runs.max(1);
        let fills_card = usual / rows * runs >= 4 * self.multiprocessors;
        [if fills_card { usual / rows } else { usual.div_ceil(rows) }, runs]
    }

    /// The address of a tensor, or null for an absent one.
    pub fn address(&self, var: impl Into<Option<Var>>) -> u64 {
        var.into().map_or(0, |var| self.tensors[var.id])
    }
}

impl Precision {
    pub(crate) fn gpu_bytes(self) -> usize {
        match self {
            Self::Full => 4,
            Self::Half => 2,
        }
    }

    pub(crate) fn cuda_type(self) -> &'static str {
        match self {
            Self::Full => "float",
            Self::Half => "bf16",
        }
    }
}
