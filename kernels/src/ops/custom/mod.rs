//! Ops of your own: a CPU body, CUDA source and a backward rule.
//!
//! A [`CustomOp`] is written for one set. The tape calls it for each set of each run, with that
//! run's weights, and sums the sets' gradients of a parameter in a fixed order. So it trains in a
//! group with the other ops, and a run has the same bits in any group.
//!
//! `examples/custom_op.rs` trains a model with one.

mod cpu;
mod cuda;
mod view;

use std::sync::Arc;

pub use cuda::CudaBody;
pub use view::{View, ViewMut};

use super::add::Sum;
use super::learned_row::sum_over_sets;
use super::work::Pass;
use super::{Op, Param, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// A set's views lie on the stack, so that a step allocates nothing.
const MAX_OPERANDS: usize = 16;
/// Bounds a row, so that sizes cannot overflow.
const MAX_COLUMNS: usize = 1 << 20;

/// An op on one set, which [`Tape::apply`](crate::tape::Tape::apply) takes like any other.
///
/// Its *operands* are its inputs, then its parameters, in the order of its [`Signature`]. Of a
/// tensor of tokens it sees the set's rows, which may be none. Of a tensor of sets it sees one row.
///
/// The CPU bodies run on the tape's threads, for several sets at a time. They should start no
/// parallel work of their own.
pub trait CustomOp: Send + Sync + 'static {
    /// What it reads, and the shape of its output. An error refuses the operands.
    fn signature(&self) -> Result<Signature>;

    /// Computes one set's `output`, which starts as zeros.
    fn forward(&self, operands: &[View], output: ViewMut);

    /// Computes the gradient of each operand for one set, given the gradient of `output`. Each of
    /// `gradients` has its operand's shape, and starts as zeros.
    fn backward(&self, operands: &[View], output: View, d_output: View, gradients: &mut [ViewMut]);

    /// The same two functions for a GPU. Without them, the op runs only on the CPU.
    fn cuda(&self) -> Option<CudaBody> {
        None
    }

    /// Its name in errors and profiles. The default is its type's.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>().split('<').next();
        path.and_then(|path| path.rsplit("::").next()).unwrap_or_default()
    }
}

/// The operands of a [`CustomOp`], at most 16 in all, and the shape of its output.
#[derive(Clone, Debug)]
pub struct Signature {
    /// Tensors of any width. One in half precision is converted, so the op sees only f32.
    pub inputs: Vec<Var>,
    /// Its own parameters, or any others of the tape.
    pub params: Vec<Param>,
    /// Whether the output has a row for each token or for each set. It is in full precision.
    pub rows: Rows,
    /// The output's columns.
    pub cols: usize,
}

/// One direction of an op, over all sets.
#[derive(Clone)]
struct EachSet {
    op: Arc<dyn CustomOp>,
    params: Vec<Param>,
    /// The inputs, in full precision. Going backward, the output and its gradient follow.
    reads: Vec<Var>,
    inputs: usize,
    /// The output. Going backward, each input's gradient and then each parameter's, whose tensor
    /// has a row for each set. They are new tensors, so none is also read.
    writes: Vec<Var>,
}

impl EachSet {
    fn is_backward(&self) -> bool {
        self.reads.len() > self.inputs
    }

    /// The parameter whose gradient is tensor `index` of `writes`.
    fn param_of(&self, index: usize) -> Option<Param> {
        index.checked_sub(self.inputs).filter(|_| self.is_backward()).map(|index| self.params[index])
    }
}

impl Pass for EachSet {
    fn tensors(&self) -> Vec<Var> {
        [&self.reads[..], &self.writes].concat()
    }
}

impl<T: CustomOp> Op for T {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let op: Arc<dyn CustomOp> = Arc::new(self);
        let checked = op.signature().and_then(|signature| signature.check(recording).map(|()| signature));
        let Signature { inputs, params, rows, cols } = checked.map_err(|error| error.at(op.name()))?;
        let reads: Vec<Var> = inputs.iter().map(|&x| in_full_precision(recording, x)).collect();
        let y = recording.tensor(rows, cols, Precision::Full);
        let mut pass = EachSet { op, params, inputs: reads.len(), reads, writes: vec![y] };
        recording.pass(pass.clone());
        Ok(recording.rule(y, move |recording, dy| {
            let d_inputs: Vec<Var> = pass.reads.iter().map(|&x| recording.like(x)).collect();
            let of_param =
                |&param: &Param| (param, recording.tensor(Rows::Sets, param.padded_len(), Precision::Full));
            let (params, d_params): (Vec<Param>, Vec<Var>) = pass.params.iter().map(of_param).unzip();
            pass.reads.extend([y, dy]);
            pass.writes = [&d_inputs[..], &d_params].concat();
            recording.pass(pass);
            params
                .into_iter()
                .zip(d_params)
                .for_each(|(param, terms)| sum_over_sets(recording, terms, param));
            for (x, dx) in inputs.into_iter().zip(d_inputs) {
                match x.precision {
                    Precision::Full => recording.hand_over(x, dx),
                    Precision::Half => recording.contribute(x, dx),
                }
            }
        }))
    }
}

fn in_full_precision(recording: &mut Recording, x: Var) -> Var {
    if x.precision == Precision::Full {
        return x;
    }
    let y = recording.tensor(x.rows, x.cols, Precision::Full);
    recording.stage(Sum { a: x, b: None, y });
    y
}

impl Signature {
    fn check(&self, recording: &Recording) -> Result<()> {
        let operands = self.inputs.len() + self.params.len();
        if !(1..=MAX_OPERANDS).contains(&operands) {
            return Err(Error::input(format!(
                "it has {operands} inputs and parameters; it must have from 1 to {MAX_OPERANDS}"
            )));
        }
        if !(1..=MAX_COLUMNS).contains(&self.cols) {
            let cols = self.cols;
            return Err(Error::input(format!(
                "its output has {cols} columns; it must have from 1 to {MAX_COLUMNS}"
            )));
        }
        recording.expect_own("it", self.inputs.iter().copied())?;
        match self.params.iter().position(|param| !recording.parameters.all().contains(param)) {
            Some(index) => Err(Error::input(format!("its parameter {index} is not one of the tape's"))
                .help("add every parameter before making the tape")),
            None => Ok(()),
        }
    }
}
