//! The two kinds of work that ops put on a tape. Each has a CPU body and a CUDA launch.

use super::{Rows, Var, cpu, cuda};

/// Work in which each row depends on no other tile's rows. Neighbouring stages are fused: a tile
/// goes through all of them while it is still in cache.
pub(crate) trait Stage: cpu::Stage + cuda::Stage + Send + Sync {
    /// The rows that it is tiled over.
    fn rows(&self) -> Rows;

    /// Every tensor that it reads or writes.
    fn tensors(&self) -> Vec<Var>;

    /// The width of the rows that it normalises, if any. A GPU block spans exactly that width, so
    /// stages that differ in it are not fused.
    fn norm_width(&self) -> Option<usize> {
        None
    }
}

/// Work that reads across tiles.
pub(crate) trait Pass: cpu::Pass + cuda::Pass + Send + Sync {
    /// As [`Stage::tensors`].
    fn tensors(&self) -> Vec<Var>;

    /// Those of them that its launches use.
    fn gpu_tensors(&self) -> Vec<Var> {
        self.tensors()
    }
}

pub(crate) enum Work {
    Chain(Chain),
    Pass(Box<dyn Pass>),
}

impl Work {
    /// The tensors of each of its stages, or of the pass.
    pub fn tensors(&self) -> Vec<Vec<Var>> {
        match self {
            Self::Chain(chain) => chain.stages.iter().map(|stage| stage.tensors()).collect(),
            Self::Pass(pass) => vec![pass.tensors()],
        }
    }

    /// The tensors that a GPU needs memory for.
    pub fn gpu_tensors(&self) -> Vec<Var> {
        match self {
            Self::Chain(_) => self.tensors().concat(),
            Self::Pass(pass) => pass.gpu_tensors(),
        }
    }

    /// Does it for one run, on the CPU.
    pub fn compute(&self, run: &cpu::RunView) {
        match self {
            Self::Chain(chain) => run.compute_chain(chain),
            Self::Pass(pass) => pass.compute(run),
        }
    }

    /// How many values each of its tasks on the CPU takes as scratch.
    pub fn scratch_len(&self) -> usize {
        match self {
            Self::Chain(chain) => chain.stages.iter().map(|stage| stage.scratch_len()).max().unwrap_or(0),
            Self::Pass(pass) => pass.scratch_len(),
        }
    }
}

/// Fused stages.
pub(crate) struct Chain {
    pub rows: Rows,
    pub norm_width: Option<usize>,
    pub stages: Vec<Box<dyn Stage>>,
    /// For each stage, whether it needs the plan's own tiles: it writes bands, or reads across tiles.
    pub pinned: Vec<bool>,
}

/// Where a backward stage puts a gradient.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub var: Var,
    /// Add to what is there, instead of overwriting it.
    pub accumulate: bool,
}

/// A field of a stage that holds tensors.
pub(crate) trait Holds {
    fn held(&self) -> Vec<Var>;

    /// As [`Stage::norm_width`].
    fn normalised_width(&self) -> Option<usize> {
        None
    }
}

impl Holds for Var {
    fn held(&self) -> Vec<Var> {
        vec![*self]
    }
}

impl Holds for Target {
    fn held(&self) -> Vec<Var> {
        self.var.held()
    }
}

impl<T: Holds> Holds for Option<T> {
    fn held(&self) -> Vec<Var> {
        self.iter().flat_map(T::held).collect()
    }

    fn normalised_width(&self) -> Option<usize> {
        self.as_ref()?.normalised_width()
    }
}

/// Implements [`Stage`], given every field that [`Holds`] tensors. The first is the tensor whose rows
/// the stage is tiled over.
macro_rules! stage {
    ($stage:ty: $($first:ident).+ $(, $($field:ident).+)*) => {
        impl $crate::ops::work::Stage for $stage {
            fn rows(&self) -> $crate::ops::Rows {
                self.$($first).+.rows
            }

            fn tensors(&self) -> Vec<$crate::ops::Var> {
                [vec![self.$($first).+] $(, $crate::ops::work::Holds::held(&self.$($field).+))*].concat()
            }

            fn norm_width(&self) -> Option<usize> {
                None$(.or($crate::ops::work::Holds::normalised_width(&self.$($field).+)))*
            }
        }
    };
}
pub(crate) use stage;
