//! A small autograd tape for both devices.
//!
//! A [`Tape`] records [ops](crate::ops) once, without data, and plays their backward rules to
//! record the gradient's work too. It compiles to a [`Program`], which runs on batch after batch;
//! on a GPU each run of it is one CUDA graph.
//!
//! ```
//! use ppe_kernels::ops::{Batch, CrossEntropy, Linear, Parameters, Precision, Rows, Set, Step, Weights};
//! use ppe_kernels::tape::Tape;
//!
//! let mut parameters = Parameters::new();
//! let head = parameters.affine(32, 32)?;
//! let mut tape = Tape::training(&parameters);
//! let x = tape.input(Rows::Sets, 32, Precision::Full)?;
//! let logits = tape.apply(Linear::new(x, head).full_precision())?;
//! let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
//! tape.minimise(loss)?;
//!
//! let weights = Weights::trainable(&ppe_kernels::Device::cpu(), &parameters, 1)?;
//! let mut program = tape.compile(&weights)?;
//! for number in 1..=20 {
//!     let mut batch = Batch::new();
//!     batch.push_run(0, Step { number, rate: 0.01, ..Step::default() }, [Set::of_rows(1).label(1)]);
//!     program.load(&batch)?;
//!     program.write(x, &[1.0; 32])?;
//!     program.run()?;
//! }
//! assert!(program.read(loss)?[0] < 0.01);
//! # Ok::<(), ppe_kernels::Error>(())
//! ```

mod buffers;
mod check;
mod cpu;
mod cuda;
mod parts;
mod program;
mod schedule;
mod spans;
mod weight_map;

pub use buffers::{Buffers, RawBuffer, Readable, Writable};
pub use parts::Part;
pub use program::Program;
use schedule::{Schedule, Slots};
pub use weight_map::WeightMap;

use crate::device::Tuning;
pub use crate::ops::cuda::Kernel;
use crate::ops::{AdamW, Extent, Gradients, Op, Param, Parameters, Precision, Recording, Rows, Var, Weights};
use crate::{Device, Error, Result};

/// Bounds an input's row, so that sizes cannot overflow.
const MAX_INPUT_COLUMNS: usize = 1 << 20;

/// A model's work, recorded once for a group of runs and any batch.
///
/// ```
/// use ppe_kernels::ops::{CrossEntropy, Extent, Linear, Parameters, Precision, Rows, Weights};
/// use ppe_kernels::tape::Tape;
/// use ppe_kernels::Device;
///
/// let mut parameters = Parameters::new();
/// let head = parameters.affine(32, 32)?;
/// let record = |mut tape: Tape| {
///     let x = tape.input(Rows::Sets, 32, Precision::Full)?;
///     let logits = tape.apply(Linear::new(x, head).full_precision())?;
///     let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
///     tape.output(logits).map(|_| (tape, loss))
/// };
/// let (scoring, _) = record(Tape::inference(&parameters))?;
/// let (mut training, loss) = record(Tape::training(&parameters))?;
/// training.minimise(loss)?;
///
/// let (device, extent) = (Device::cpu(), Extent::of_draws(&[1; 64], 64, 1));
/// assert!(training.bytes(&device, 1, &extent)? > scoring.bytes(&device, 1, &extent)?);
/// assert!(training.kernels(82, &extent)?.len() > scoring.kernels(82, &extent)?.len());
/// let program = training.compile(&Weights::trainable(&device, &parameters, 1)?)?;
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
pub struct Tape {
    recording: Recording,
    inputs: Vec<Var>,
    /// Of each op, with its type's name.
    results: Vec<(Var, &'static str)>,
    /// Present once the backward pass has been recorded.
    gradients: Option<Gradients>,
    /// Parameters with a factor of the rate of their own.
    rate_factors: Vec<(Param, f32)>,
    learns: bool,
}

impl Tape {
    /// A tape that drops values where ops ask for it, and saves what a backward pass needs.
    pub fn training(parameters: &Parameters) -> Self {
        Self::new(parameters, true)
    }

    /// A tape without dropout or a backward pass.
    pub fn inference(parameters: &Parameters) -> Self {
        Self::new(parameters, false)
    }

    fn new(parameters: &Parameters, training: bool) -> Self {
        Self {
            recording: Recording::new(parameters, training),
            inputs: Vec::new(),
            results: Vec::new(),
            gradients: None,
            rate_factors: Vec::new(),
            learns: false,
        }
    }

    /// Says which kind of device it will run on, so that a model may record the ops that suit it.
    /// A tape for the CPU is refused on a GPU; any other runs on both.
    ///
    /// ```
    /// use ppe_kernels::ops::Parameters;
    /// use ppe_kernels::tape::Tape;
    /// use ppe_kernels::Device;
    ///
    /// assert!(Tape::inference(&Parameters::new()).for_device(&Device::cpu()).is_for_cpu());
    /// ```
    #[must_use]
    pub fn for_device(mut self, device: &Device) -> Self {
        self.recording.for_cpu |= !device.is_cuda();
        self
    }

    /// Whether it runs [on the CPU alone](Self::for_device).
    pub fn is_for_cpu(&self) -> bool {
        self.recording.for_cpu
    }

    /// Makes [`Self::minimise`] train `param` at `factor` times each step's rate and `1 / factor`
    /// times its decay.
    ///
    /// ```
    /// use ppe_kernels::ops::Parameters;
    /// use ppe_kernels::tape::Tape;
    ///
    /// let mut parameters = Parameters::new();
    /// let frequencies = parameters.table(16, 2)?;
    /// Tape::training(&parameters).scale_rate(frequencies, 10.0)?;
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn scale_rate(&mut self, param: Param, factor: f32) -> Result<()> {
        self.expect_open()?;
        if !self.recording.parameters.all().contains(&param) {
            return Err(Error::input("the rate of another tape's parameter cannot be scaled"));
        }
        if !(factor > 0.0 && factor.is_finite()) {
            return Err(Error::input(format!("a rate's factor is {factor}; it must be finite and above 0")));
        }
        self.rate_factors.push((param, factor));
        Ok(())
    }

    /// A tensor that the caller fills with [`Program::write`].
    pub fn input(&mut self, rows: Rows, cols: usize, precision: Precision) -> Result<Var> {
        if !(1..=MAX_INPUT_COLUMNS).contains(&cols) {
            return Err(Error::input(format!(
                "an input has {cols} columns; it must have from 1 to {MAX_INPUT_COLUMNS}"
            )));
        }
        let var = self.recording.tensor(rows, cols, precision);
        self.inputs.push(var);
        self.output(var)
    }

    /// Records `op` and returns its result.
    pub fn apply(&mut self, op: impl Op) -> Result<Var> {
        self.expect_open()?;
        let name = std::any::type_name_of_val(&op);
        op.record(&mut self.recording).inspect(|&result| self.results.push((result, name)))
    }

    /// Keeps `var` for [`Program::read`]. The memory of other tensors is reused within a step.
    pub fn output(&mut self, var: Var) -> Result<Var> {
        self.recording.expect_own("output", [var])?;
        self.recording.tensors[var.id].kept = true;
        Ok(var)
    }

    /// Records the backward pass of each run's mean `loss`, and keeps `loss` as an output.
    ///
    /// ```
    /// use ppe_kernels::ops::{CrossEntropy, Parameters, Precision, Rows};
    /// use ppe_kernels::tape::Tape;
    ///
    /// let mut tape = Tape::training(&Parameters::new());
    /// let logits = tape.input(Rows::Sets, 32, Precision::Full)?;
    /// let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
    /// tape.backward(loss)?;
    /// assert_eq!(tape.gradient(logits)?.cols(), 32);
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn backward(&mut self, loss: Var) -> Result<()> {
        if !self.recording.losses.contains(&loss) {
            return Err(Error::input("backward was given a tensor that is not the result of a loss")
                .help("start from any other tensor with backward_from"));
        }
        self.output(loss)?;
        self.play_backward(loss, loss)
    }

    /// Records the backward pass from any tensor. Returns the input that takes its gradient.
    ///
    /// ```
    /// use ppe_kernels::ops::{Add, Batch, Parameters, Precision, Rows, Set, Step, Weights};
    /// use ppe_kernels::tape::Tape;
    /// use ppe_kernels::Device;
    ///
    /// let parameters = Parameters::new();
    /// let mut tape = Tape::training(&parameters);
    /// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
    /// let y = tape.apply(Add(x, x))?;
    /// let (dy, dx) = (tape.backward_from(y)?, tape.gradient(x)?);
    ///
    /// let mut program = tape.compile(&Weights::trainable(&Device::cpu(), &parameters, 1)?)?;
    /// let mut batch = Batch::new();
    /// batch.push_run(0, Step::default(), [Set::of_rows(1)]);
    /// program.load(&batch)?;
    /// program.write(x, &[0.0; 32])?;
    /// program.write(dy, &[1.0; 32])?;
    /// program.run()?;
    /// assert_eq!(program.read(dx)?, [2.0; 32]);
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn backward_from(&mut self, y: Var) -> Result<Var> {
        self.recording.expect_own("backward", [y])?;
        let dy = self.input(y.rows, y.cols, y.precision)?;
        self.play_backward(y, dy)?;
        Ok(dy)
    }

    /// Records [`Self::backward`], then each run's gradient clip and AdamW step.
    pub fn minimise(&mut self, loss: Var) -> Result<()> {
        self.backward(loss)?;
        let params = self.learned();
        if params.is_empty() {
            return Err(Error::input("the loss depends on no parameter"));
        }
        let rate_factor = |param| {
            self.rate_factors
                .iter()
                .rfind(|(own, _)| *own == param)
                .map_or(1.0, |&(_, rate_factor)| rate_factor)
        };
        let params = params.into_iter().map(|param| (param, rate_factor(param))).collect();
        self.recording.pass(AdamW { params, loss });
        self.learns = true;
        Ok(())
    }

    /// The gradient of an input, as an output. The backward pass must have reached it.
    pub fn gradient(&mut self, input: Var) -> Result<Var> {
        let gradient = self.inputs.contains(&input).then(|| self.recording.tensors[input.id].gradient);
        match gradient.flatten() {
            Some(gradient) => self.output(gradient),
            None => {
                Err(Error::input("only an input that the backward pass has reached has a gradient to read"))
            }
        }
    }

    /// The memory that a program of this tape takes for a group of `runs`, beside the weights.
    pub fn bytes(&self, device: &Device, runs: usize, extent: &Extent) -> Result<usize> {
        let Some(gpu) = device.gpu() else {
            let (work, slots) = (&self.recording.work, Slots::assign(&self.recording));
            return Ok(cpu::Layout::new(work, &slots, device, runs, extent).bytes());
        };
        self.dry_run((gpu.multiprocessors(), device.tuning(), runs), extent).map(|(_, bytes)| bytes)
    }

    /// The kernels that a card with this many multiprocessors would run, in order. Needs no GPU.
    pub fn kernels(&self, multiprocessors: usize, extent: &Extent) -> Result<Vec<Kernel>> {
        self.tuned_kernels(multiprocessors, Tuning::default(), extent)
    }

    /// The same with another tuning than the default.
    pub fn tuned_kernels(
        &self,
        multiprocessors: usize,
        tuning: Tuning,
        extent: &Extent,
    ) -> Result<Vec<Kernel>> {
        self.dry_run((multiprocessors, tuning, extent.runs), extent).map(|(kernels, _)| kernels)
    }

    fn dry_run(&self, setting: (usize, Tuning, usize), extent: &Extent) -> Result<(Vec<Kernel>, usize)> {
        self.expect_kernels()?;
        let Recording { work, parameters, .. } = &self.recording;
        cuda::dry_run((work, &Slots::assign(&self.recording)), parameters, setting, extent)
    }

    /// Makes the program that runs this tape on `weights`, on their device.
    pub fn compile(self, weights: &Weights) -> Result<Program> {
        if weights.parameters != self.recording.parameters {
            return Err(Error::input("the weights were made for other parameters than the tape"));
        }
        if weights.device.is_cuda() {
            self.expect_kernels()?;
        }
        if self.learns {
            weights.expect_trainable()?;
        }
        Ok(Program::new(Schedule::new(self), weights))
    }

    fn expect_kernels(&self) -> Result<()> {
        if self.is_for_cpu() {
            return Err(
                Error::input("the tape was recorded for the CPU").help("record it again, for the GPU")
            );
        }
        Ok(())
    }

    fn expect_open(&self) -> Result<()> {
        match self.gradients {
            None => Ok(()),
            Some(_) => Err(Error::input("the tape has already recorded its backward pass")),
        }
    }

    fn play_backward(&mut self, y: Var, dy: Var) -> Result<()> {
        self.expect_open()?;
        let recording = &mut self.recording;
        if !recording.training {
            return Err(
                Error::input("an inference tape has no backward pass").help("start from Tape::training")
            );
        }
        recording.tensors[y.id].gradient = Some(dy);
        let rules = std::mem::take(&mut recording.rules);
        recording.play(rules);
        let gradients =
            Gradients { jobs: std::mem::take(&mut recording.jobs), cpu_jobs: recording.cpu_jobs.clone() };
        recording.pass(gradients.clone());
        recording.gradient_len = recording.parameters.len();
        self.gradients = Some(gradients);
        Ok(())
    }
}
