//! One block for each set: see `kernels/cuda/custom.cu`.

use super::EachSet;
use crate::ops::cuda::{Call, Context, Functor, Pass};
use crate::ops::{Param, Rows, Var};
use crate::{Error, Result};

const WARP: usize = 32;
const MAX_THREADS: usize = 1024;
/// What a block may have on every supported card.
const MAX_SHARED_BYTES: usize = 99 << 10;

/// The GPU's side of a [`CustomOp`](super::CustomOp): CUDA C++17 that defines these two functions.
///
/// ```cuda
/// __device__ void forward(const View* operands, ViewMut output);
/// __device__ void backward(const View* operands, View output, View d_output, const ViewMut* gradients);
/// ```
///
/// All threads of one block call them, for one set. A view has `values`, `rows` and `cols` as on the
/// CPU, and `view(row, col)` is one value. An inference tape needs only `forward`.
#[derive(Clone, Debug)]
pub struct CudaBody {
    source: String,
    threads: usize,
    shared_bytes: usize,
}

impl CudaBody {
    /// The body for blocks of 128 threads, without shared memory.
    ///
    /// # Safety
    /// For sets of any size and for any values, the functions must stay within their views and
    /// their shared memory, and write only to a `ViewMut`.
    pub unsafe fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), threads: 128, shared_bytes: 0 }
    }

    /// Sets the threads of a block, a multiple of 32 up to 1,024, and the bytes that it has at
    /// `shared_memory()`, up to 99 KB.
    ///
    /// # Safety
    /// The promise of [`Self::new`] must hold for such a block.
    #[must_use]
    pub unsafe fn block(self, threads: usize, shared_bytes: usize) -> Self {
        Self { threads, shared_bytes, ..self }
    }

    fn check(self) -> Result<Self> {
        let Self { threads, shared_bytes, .. } = self;
        if !(WARP..=MAX_THREADS).contains(&threads) || !threads.is_multiple_of(WARP) {
            return Err(Error::input(format!("its block has {threads} threads"))
                .help(format!("use a multiple of {WARP} up to {MAX_THREADS}")));
        }
        if shared_bytes > MAX_SHARED_BYTES {
            return Err(Error::input(format!(
                "its block has {shared_bytes} bytes of shared memory, and the limit is {MAX_SHARED_BYTES}"
            )));
        }
        Ok(self)
    }
}

/// The C++ type of a tensor. With `param`, each set's row holds a matrix of that shape.
fn tensor_type(var: Var, param: Option<Param>) -> String {
    match (var.rows, param) {
        (Rows::Tokens, _) => format!("TokenRows<{}>", var.cols),
        (Rows::Sets, None) => format!("SetRow<1, {0}, {0}>", var.cols),
        (Rows::Sets, Some(param)) => format!("SetRow<{}, {}, {}>", param.rows, param.cols, var.cols),
    }
}

impl Pass for EachSet {
    fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let missing = || Error::input("it has no CUDA body").help("define CustomOp::cuda, or run on the CPU");
        let body = self.op.cuda().ok_or_else(missing).and_then(CudaBody::check);
        let CudaBody { source, threads, shared_bytes } = body.map_err(|error| error.at(self.op.name()))?;

        let tensor = |var: Var, param| (tensor_type(var, param), context.address(var));
        let (inputs, results) = self.reads.split_at(self.inputs);
        let params =
            self.params.iter().map(|p| (format!("RunWeights<{}, {}>", p.rows, p.cols), p.offset as u64));
        let reads = inputs
            .iter()
            .map(|&x| tensor(x, None))
            .chain(params)
            .chain(results.iter().map(|&y| tensor(y, None)));
        let (read_types, reads): (Vec<_>, Vec<_>) = reads.unzip();
        let writes = self.writes.iter().enumerate().map(|(index, &var)| tensor(var, self.param_of(index)));
        let (write_types, writes): (Vec<_>, Vec<_>) = writes.unzip();

        let [read_types, write_types] =
            [read_types, write_types].map(|types| format!("Places<{}>", types.join(", ")));
        let (plan, weights) = (&context.plan, &context.weights);
        let mut functor = Functor::new(
            "custom.cu",
            "EachSet",
            &[&threads, &shared_bytes, &self.is_backward(), &read_types, &write_types],
            [vec![plan.tiles[Rows::Sets as usize], plan.sets, weights.values, weights.len], reads, writes]
                .concat(),
        );
        let name = self.op.name().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        // The compiler's messages then count the lines of the op's own source.
        functor.text = format!("#line 1 \"{name}\"\n{source}\n#line 1 \"launch\"\n");
        functor.name = format!("{name}_{}", if self.is_backward() { "backward" } else { "forward" });
        Ok(vec![functor.call([context.capacity.rows(Rows::Sets), 1], threads, 1, shared_bytes)])
    }
}
