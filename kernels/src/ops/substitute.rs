//! Work that a GPU does in launches of its own, in place of the CPU's stages.
//!
//! A tape that is not for the CPU alone holds both, so that the check on first use can compare them.

use super::cpu::{self, RunView};
use super::cuda::{self, Call, Context};
use super::work::{Pass, Work};
use super::{Recording, Var};
use crate::Result;

/// What a GPU runs. It must write every tensor of the CPU's work that other work on a GPU reads, and
/// give [partial sums](Context::partial_sums) for every parameter that the CPU's work has a job for.
pub(crate) trait Substitute: cuda::Pass + Send + Sync + 'static {
    /// Every tensor that it reads or writes.
    fn tensors(&self) -> Vec<Var>;
}

struct Either<S> {
    on_cpu: Vec<Work>,
    on_gpu: S,
}

impl Recording {
    /// Queues the work of `on_cpu`, in whose place a GPU runs `on_gpu`.
    pub(crate) fn substitute(&mut self, on_gpu: impl Substitute, on_cpu: impl FnOnce(&mut Self)) {
        if self.for_cpu {
            return on_cpu(self);
        }
        let first_job = self.jobs.len();
        let (on_cpu, ()) = self.aside(on_cpu);
        self.cpu_jobs.extend(first_job..self.jobs.len());
        self.pass(Either { on_cpu, on_gpu });
    }

    /// The work of `record`, which is not queued, and its result.
    pub(crate) fn aside<T>(&mut self, record: impl FnOnce(&mut Self) -> T) -> (Vec<Work>, T) {
        let earlier = std::mem::take(&mut self.work);
        let result = record(self);
        (std::mem::replace(&mut self.work, earlier), result)
    }
}

impl<S: Substitute> Pass for Either<S> {
    fn tensors(&self) -> Vec<Var> {
        self.on_cpu.iter().flat_map(Work::tensors).flatten().chain(self.on_gpu.tensors()).collect()
    }

    fn gpu_tensors(&self) -> Vec<Var> {
        self.on_gpu.tensors()
    }
}

impl<S> cpu::Pass for Either<S> {
    fn compute(&self, run: &RunView) {
        self.on_cpu.iter().for_each(|work| work.compute(run));
    }

    fn scratch_len(&self) -> usize {
        self.on_cpu.iter().map(Work::scratch_len).max().unwrap_or(0)
    }
}

impl<S: Substitute> cuda::Pass for Either<S> {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        self.on_gpu.lower(context)
    }
}
