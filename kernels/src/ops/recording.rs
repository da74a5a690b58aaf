//! What an op may do while it is recorded: make tensors, queue work, and leave a backward rule.

use std::ops::Range;

use super::add::Sum;
use super::dropout::Site;
use super::gradient::{GradientJob, Operand};
use super::norm::BAND_ROWS;
use super::work::{Chain, Pass, Stage, Target, Work};
use super::{Affine, Batch, Param, Parameters, Precision, Rows, Var};
use crate::{Error, Result};

/// Bounds a fused kernel's arguments and its time to compile.
const MAX_CHAIN: usize = 12;

/// An operation that a [`Tape`](crate::tape::Tape) can record.
pub trait Op {
    /// Checks the operands, queues the work and returns the result.
    fn record(self, recording: &mut Recording) -> Result<Var>;
}

/// Queues the backward work, given the gradient of the op's result.
type Rule = Box<dyn FnOnce(&mut Recording, Var) + Send>;
/// Refuses a batch that an op cannot work on.
pub(crate) type Check = Box<dyn Fn(&Batch) -> Result<()> + Send + Sync>;

pub(crate) struct TensorState {
    pub var: Var,
    pub gradient: Option<Var>,
    /// The caller reads or writes it, so its memory is never reused.
    pub kept: bool,
    /// It depends on nothing that is learned, so nothing reads its gradient.
    pub constant: bool,
    /// The stage that makes it may write it over this one.
    pub replaces: Option<Var>,
    /// No launch touches it, so a GPU gives it no memory.
    pub is_cpus: bool,
}

/// The inside of a tape, as ops see it.
///
/// ```
/// use ppe_kernels::ops::{Recording, Var};
/// use ppe_kernels::ops::{Add, Op, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// /// An op that is made of others.
/// struct Quadruple(Var);
///
/// impl Op for Quadruple {
///     fn record(self, recording: &mut Recording) -> ppe_kernels::Result<Var> {
///         let double = Add(self.0, self.0).record(recording)?;
///         Add(double, double).record(recording)
///     }
/// }
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
/// assert_eq!(tape.apply(Quadruple(x))?.cols(), 32);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Default)]
pub struct Recording {
    pub(crate) parameters: Parameters,
    /// Whether ops save what their backward rules need.
    pub(crate) training: bool,
    /// Whether ops may leave out what only a GPU needs.
    pub(crate) for_cpu: bool,
    pub(crate) tensors: Vec<TensorState>,
    pub(crate) work: Vec<Work>,
    pub(crate) rules: Vec<(Var, Rule)>,
    pub(crate) checks: Vec<Check>,
    /// Parameter gradients wait until the end of the backward pass, and share one launch.
    pub(crate) jobs: Vec<GradientJob>,
    /// The numbers of the jobs that a [substitute](Self::substitute) does on a GPU.
    pub(crate) cpu_jobs: Vec<usize>,
    /// The results of losses. One that is minimised is given as its own gradient, to mean ones.
    pub(crate) losses: Vec<Var>,
    /// How much of the work comes before the tape's pause, if it has one.
    pub(crate) pause: Option<usize>,
    /// The length of one run's flat gradient: 0 until the backward pass is recorded.
    pub(crate) gradient_len: usize,
    sites: Site,
}

impl Recording {
    pub(crate) fn new(parameters: &Parameters, training: bool) -> Self {
        Self { parameters: parameters.clone(), training, ..Self::default() }
    }

    pub(crate) fn tensor(&mut self, rows: Rows, cols: usize, precision: Precision) -> Var {
        let var = Var { id: self.tensors.len(), rows, cols, precision };
        self.tensors.push(TensorState {
            var,
            gradient: None,
            kept: false,
            constant: false,
            replaces: None,
            is_cpus: false,
        });
        var
    }

    pub(crate) fn like(&mut self, var: Var) -> Var {
        self.tensor(var.rows, var.cols, var.precision)
    }

    /// A result that takes the buffer of `x` if its stage is the last to read `x`.
    pub(crate) fn replacing(&mut self, x: Var) -> Var {
        let y = self.like(x);
        self.tensors[y.id].replaces = Some(x);
        y
    }

    /// A tensor that only the backward pass reads; an inference tape has none.
    pub(crate) fn saved(&mut self, rows: Rows, cols: usize, precision: Precision) -> Option<Var> {
        self.training.then(|| self.tensor(rows, cols, precision))
    }

    /// Marks a result that depends on nothing that is learned.
    pub(crate) fn constant(&mut self, var: Var) -> Var {
        self.tensors[var.id].constant = true;
        var
    }

    pub(crate) fn is_constant(&self, var: Var) -> bool {
        self.tensors[var.id].constant
    }

    /// A tensor in which each band of rows with a live one holds a term of the gradient of `table`.
    pub(crate) fn bands(&mut self, rows: Rows, table: Param) -> Var {
        let bands = self.tensor(rows, table.padded_len() / BAND_ROWS, Precision::Full);
        self.jobs.push(GradientJob::Bands { bands, table });
        bands
    }

    /// Adds the gradients of `x weightᵀ + bias`, given `dy`. Both are in half precision.
    pub(crate) fn affine_gradient(
        &mut self,
        dy: Var,
        x: impl Into<Operand>,
        affine: Affine,
        frozen_bias: Range<usize>,
    ) {
        let (x, bias) = (x.into(), Some((affine.bias, frozen_bias)));
        self.jobs.push(GradientJob::Product { dy, x, weight: affine.weight, bias });
    }

    /// The next dropout site, if `wanted`; an inference tape has none.
    pub(crate) fn site(&mut self, wanted: bool) -> Option<Site> {
        (wanted && self.training).then(|| {
            self.sites += 1;
            self.sites
        })
    }

    pub(crate) fn stage(&mut self, stage: impl Stage + 'static) {
        let (rows, norm_width, tensors) = (stage.rows(), stage.norm_width(), stage.tensors());
        let has_bands = self
            .jobs
            .iter()
            .any(|job| matches!(job, GradientJob::Bands { bands, .. } if tensors.contains(bands)));
        if self.pause != Some(self.work.len())
            && let Some(Work::Chain(chain)) = self.work.last_mut()
            && chain.rows == rows
            && chain.stages.len() < MAX_CHAIN
            && chain.norm_width.zip(norm_width).is_none_or(|(held, new)| held == new)
        {
            chain.norm_width = chain.norm_width.or(norm_width);
            chain.stages.push(Box::new(stage));
            chain.pinned.push(has_bands);
        } else {
            self.start_chain(stage, has_bands);
        }
    }

    /// Queues a stage that needs only `x` right behind the last work on `x`, but not before the pause.
    pub(crate) fn stage_behind(&mut self, x: Var, stage: impl Stage + 'static) {
        let last = self.work.iter().rposition(|work| work.tensors().concat().contains(&x));
        let place = last.map_or(0, |last| last + 1).max(self.pause.unwrap_or(0));
        let later = self.work.split_off(place.min(self.work.len()));
        match self.work.last() {
            // It may read `x` across tiles.
            Some(Work::Chain(chain)) if chain.pinned[0] => self.start_chain(stage, false),
            _ => self.stage(stage),
        }
        self.work.extend(later);
    }

    /// Starts a new chain, so that the stage may use any tile's rows if no other joins it.
    pub(crate) fn stage_across_tiles(&mut self, stage: impl Stage + 'static) {
        self.start_chain(stage, true);
    }

    fn start_chain(&mut self, stage: impl Stage + 'static, is_pinned: bool) {
        let (rows, norm_width) = (stage.rows(), stage.norm_width());
        self.work.push(Work::Chain(Chain {
            rows,
            norm_width,
            stages: vec![Box::new(stage)],
            pinned: vec![is_pinned],
        }));
    }

    pub(crate) fn pass(&mut self, pass: impl Pass + 'static) {
        self.work.push(Work::Pass(Box::new(pass)));
    }

    pub(crate) fn check(&mut self, check: impl Fn(&Batch) -> Result<()> + Send + Sync + 'static) {
        self.checks.push(Box::new(check));
    }

    /// Leaves the backward rule of the op whose result is `y`, and returns `y`.
    pub(crate) fn rule(&mut self, y: Var, rule: impl FnOnce(&mut Self, Var) + Send + 'static) -> Var {
        self.rules.push((y, Box::new(rule)));
        y
    }

    /// As [`Self::rule`], for a `y` that depends on `x` alone. It is played right before the rule of `x`.
    pub(crate) fn rule_behind(&mut self, x: Var, y: Var, rule: impl FnOnce(&mut Self, Var) + Send + 'static) {
        let place = self.rules.iter().rposition(|&(result, _)| result == x).map_or(0, |own| own + 1);
        self.rules.insert(place, (y, Box::new(rule)));
    }

    /// Queues the backward work of these rules, the last first.
    pub(crate) fn play(&mut self, rules: Vec<(Var, Rule)>) {
        for (result, rule) in rules.into_iter().rev() {
            if let Some(gradient) = self.tensors[result.id].gradient {
                rule(self, gradient);
            }
        }
    }

    /// Where the next contribution to the gradient of `x` goes.
    pub(crate) fn target(&mut self, x: Var) -> Target {
        let held = self.tensors[x.id].gradient;
        let var = held.unwrap_or_else(|| self.like(x));
        self.tensors[x.id].gradient = Some(var);
        Target { var, accumulate: held.is_some() }
    }

    /// Adds `gradient` to that of `x`, and leaves it as it is.
    pub(crate) fn contribute(&mut self, x: Var, gradient: Var) {
        let target = self.target(x);
        self.stage(Sum { a: gradient, b: target.accumulate.then_some(target.var), y: target.var });
    }

    /// Adds `gradient` to that of `x`, without a copy where it can. The stage that is queued next
    /// may still read it; later ones may find it changed.
    pub(crate) fn hand_over(&mut self, x: Var, gradient: Var) {
        if self.tensors[x.id].gradient.is_none() && !self.tensors[gradient.id].kept {
            self.tensors[x.id].gradient = Some(gradient);
        } else {
            self.contribute(x, gradient);
        }
    }

    /// Refuses tensors of another tape.
    pub(crate) fn expect_own(&self, role: &str, vars: impl IntoIterator<Item = Var>) -> Result<()> {
        if vars.into_iter().all(|var| self.tensors.get(var.id).is_some_and(|own| own.var == var)) {
            return Ok(());
        }
        Err(Error::input(format!("{role} was given a tensor of another tape")))
    }

    /// Refuses an input that is another tape's, or is not whole slabs with these rows and this precision.
    pub(crate) fn expect_input(&self, op: &str, x: Var, rows: Rows, precision: Precision) -> Result<()> {
        self.expect_own(op, [x])?;
        let role = format!("the input of {op}");
        x.expect(&role, rows, x.cols, precision).and_then(|()| x.expect_slabs(&role))
    }

    /// Refuses a parameter that is not this tape's, or not a table of this shape.
    pub(crate) fn expect_table(&self, role: &str, param: Param, rows: usize, cols: usize) -> Result<()> {
        self.expect_param(role, param, Param { rows, cols, packed: false, transposed: false, ..param })
    }

    /// Refuses a parameter that is not this tape's, or not a matrix that takes `inputs` columns.
    /// Unless the op `pulls_back` a gradient to its input, the matrix may be one for constants.
    pub(crate) fn expect_matrix(
        &self,
        role: &str,
        param: Param,
        inputs: usize,
        pulls_back: bool,
    ) -> Result<()> {
        let transposed = pulls_back || param.transposed;
        self.expect_param(role, param, Param { cols: inputs, packed: true, transposed, ..param })
    }

    pub(crate) fn expect_affine(&self, role: &str, affine: Affine, inputs: usize) -> Result<()> {
        self.expect_product(role, affine, inputs, true)
    }

    /// As [`Self::expect_matrix`], with the bias.
    pub(crate) fn expect_product(
        &self,
        role: &str,
        affine: Affine,
        inputs: usize,
        pulls_back: bool,
    ) -> Result<()> {
        self.expect_matrix(&format!("{role}'s weight"), affine.weight, inputs, pulls_back)?;
        self.expect_table(&format!("{role}'s bias"), affine.bias, 1, affine.weight.rows)
    }

    fn expect_param(&self, role: &str, param: Param, wanted: Param) -> Result<()> {
        let describe = |param: Param| {
            let kind = match (param.packed, param.transposed) {
                (false, _) => "table",
                (true, false) => "matrix for constant inputs",
                (true, true) => "matrix",
            };
            format!("a {} x {} {kind}", param.rows, param.cols)
        };
        if !self.parameters.all().contains(&param) {
            Err(Error::input(format!("{role} is not one of the tape's parameters")))
        } else if param != wanted {
            Err(Error::input(format!("{role} is {}, but must be {}", describe(param), describe(wanted))))
        } else {
            Ok(())
        }
    }
}
