//! A compiled tape: load a batch, write the inputs, run, read the outputs.

use std::cell::Cell;
use std::sync::Arc;

use super::buffers::Access;
use super::schedule::Schedule;
use super::{Buffers, Part, check, cpu, cuda};
use crate::device::cuda::Stream;
use crate::ops::plan::Plan;
use crate::ops::{Batch, Extent, Store, Var, Weights};
use crate::{Error, ErrorKind, Result};

/// A caller's buffer for one slot. It has the loaded plan's rows, on the backend's device.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub slot: usize,
    pub address: u64,
    pub len: usize,
    pub is_written: bool,
}

/// The flat gradients of all runs, one after another.
pub(super) enum Gradient<'a> {
    Host(&'a [Cell<f32>]),
    Gpu { address: u64, run_len: u64 },
}

/// A schedule's buffers on one device, for plans up to one extent.
pub(super) trait Backend: Send {
    /// Takes what it needs of the plan and the batch's points.
    fn load(&mut self, plan: &Plan, batch: &Batch) -> Result<()>;
    /// # Safety
    /// Every bound slot that `part` uses must have a binding, which stays valid until the work has ended.
    unsafe fn run(
        &mut self,
        schedule: &Schedule,
        plan: &Plan,
        part: Part,
        bindings: &[Binding],
    ) -> Result<()>;
    /// Stores whole rows in buffer `slot`, from `first_row` on.
    fn write(&mut self, slot: usize, first_row: usize, values: &[f32]) -> Result<()>;
    /// Fetches whole rows of buffer `slot`, from the first on.
    fn read(&mut self, slot: usize, values: &mut [f32]) -> Result<()>;
    /// Where buffer `slot` lies on a GPU.
    fn address(&self, slot: usize) -> Option<u64>;
    fn read_gradient(&mut self, run: usize, values: &mut [f32]) -> Result<()>;
    /// Absent without a backward pass.
    fn gradient(&mut self) -> Option<Gradient<'_>>;
    fn synchronize(&mut self) -> Result<()>;
    /// Runs the schedule `repeats` times, and gives each launch's name and mean microseconds.
    fn profile(&mut self, schedule: &Schedule, plan: &Plan, repeats: usize) -> Result<Vec<(String, f32)>>;
}

/// A tape with its buffers, bound to one group's weights.
///
/// On a GPU, [`Self::load`] and [`Self::run`] only queue work; reading waits for it.
///
/// ```
/// use ppe_kernels::ops::{Batch, CrossEntropy, Extent, Linear, Parameters, Precision, Rows, Set};
/// use ppe_kernels::ops::{Step, Weights};
/// use ppe_kernels::tape::Tape;
/// use ppe_kernels::Device;
///
/// let mut parameters = Parameters::new();
/// let head = parameters.affine(32, 32)?;
/// let mut tape = Tape::training(&parameters);
/// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
/// let logits = tape.apply(Linear::new(x, head).full_precision())?;
/// let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
/// tape.backward(loss)?;
///
/// let mut program = tape.compile(&Weights::trainable(&Device::cpu(), &parameters, 1)?)?;
/// program.reserve(&Extent::of_draws(&[1; 8], 8, 1))?;
/// let mut batch = Batch::new();
/// batch.push_run(0, Step::default(), [Set::of_rows(1).label(1)]);
/// program.load(&batch)?;
/// program.write(x, &[1.0; 32])?;
/// program.run()?;
/// program.synchronize()?;
///
/// let mut losses = Vec::new();
/// program.read_into(loss, &mut losses)?;
/// program.read_over(loss, &mut losses)?;
/// assert_eq!(losses, program.read(loss)?);
/// assert!((program.gradient(0)?[head.bias.range()][1] + 0.5).abs() < 1e-5);
/// println!("microseconds: {:?}", program.profile(10)?);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
pub struct Program {
    schedule: Schedule,
    weights: Weights,
    plan: Plan,
    capacity: Extent,
    /// In a check, the capacity of the program whose kernels this one runs.
    stands_in_at: Option<Extent>,
    backend: Option<Box<dyn Backend>>,
    /// Takes the place of the weights' own.
    stream: Option<Arc<Stream>>,
    /// The last part that was run on the loaded batch.
    ran: Option<Part>,
}

impl Program {
    pub(super) fn new(schedule: Schedule, weights: &Weights) -> Self {
        let (plan, capacity) = (Plan::default(), Extent::default());
        Self {
            schedule,
            weights: weights.clone(),
            plan,
            capacity,
            stands_in_at: None,
            backend: None,
            stream: None,
            ran: None,
        }
    }

    /// A program for small batches, with the kernels that `schedule` has at `capacity`.
    pub(super) fn standing_in(schedule: Schedule, weights: &Weights, capacity: &Extent) -> Self {
        Self { stands_in_at: Some(*capacity), ..Self::new(schedule, weights) }
    }

    /// Makes room for batches up to `extent`, and compiles the kernels. Unloads the batch.
    pub fn reserve(&mut self, extent: &Extent) -> Result<()> {
        self.plan.clear();
        self.grow(self.capacity.grown(*extent, |_| 0))
    }

    /// Makes `batch` the one that the next calls work on, growing if it must. Inputs are then
    /// undefined until they are written.
    pub fn load(&mut self, batch: &Batch) -> Result<()> {
        self.ran = None;
        self.try_load(batch).inspect_err(|_| self.plan.clear())
    }

    fn try_load(&mut self, batch: &Batch) -> Result<()> {
        if batch.is_empty() {
            return Err(Error::input("the batch has no sets"));
        }
        if batch.resident.as_ref().is_some_and(|points| !points.are_on(&self.weights.device)) {
            return Err(Error::input("the batch's points are on another device than the weights"));
        }
        let stream = self.stream.as_ref().or(self.weights.device.stream()).filter(|_| self.backend.is_some());
        if stream.map_or(Ok(false), |stream| stream.is_capturing())? {
            return Err(Error::input("the sets cannot be changed while the stream records a graph")
                .help("change them before, or make a plan for each"));
        }
        self.schedule.checks.iter().try_for_each(|check| check(batch))?;
        self.plan.fill(batch, self.weights.runs)?;
        let (held, needed) = (self.capacity, self.plan.extent());
        // Spare room saves growing again, but is no reason to refuse a batch that fits.
        match self.grow(held.grown(needed, |needed| needed / 4)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => self.grow(held.grown(needed, |_| 0))?,
            result => result?,
        }
        loaded(&mut self.backend, &self.plan)?.load(&self.plan, batch)
    }

    /// Fills an input: its rows, run after run, without gaps.
    pub fn write(&mut self, input: Var, values: &[f32]) -> Result<()> {
        let slot = self.slot(input)?;
        let backend = loaded(&mut self.backend, &self.plan)?;
        let rows: usize = self.plan.runs.iter().map(|run| run.range(input.rows).len()).sum();
        if values.len() != rows * input.cols {
            let (given, cols) = (values.len(), input.cols);
            return Err(Error::input(format!("{given} values were given for an input of {rows} x {cols}")));
        }
        let mut rest = values;
        for rows in self.plan.runs.iter().map(|run| run.range(input.rows)) {
            let (own, others) = rest.split_at(rows.len() * input.cols);
            backend.write(slot, rows.start, own)?;
            rest = others;
        }
        Ok(())
    }

    /// Runs the tape on the loaded batch.
    pub fn run(&mut self) -> Result<()> {
        self.run_on(Part::Whole, Buffers::new())
    }

    /// Takes these inputs and outputs out of the program's memory: each [`Self::run_on`] gives a buffer
    /// of the caller's for them, which the kernels use in place. Unloads the batch.
    ///
    /// A buffer has its tensor's rows, with each run's starting on a multiple of 64.
    ///
    /// ```
    /// use ppe_kernels::Device;
    /// use ppe_kernels::ops::{Add, Batch, Parameters, Precision, Rows, Set, Step, Weights};
    /// use ppe_kernels::tape::{Buffers, Part, Tape};
    ///
    /// let mut tape = Tape::inference(&Parameters::new());
    /// let x = tape.input(Rows::Tokens, 32, Precision::Full)?;
    /// let y = tape.apply(Add(x, x)).and_then(|y| tape.output(y))?;
    /// let mut program = tape.compile(&Weights::frozen(&Device::cpu(), &Parameters::new(), 1)?)?;
    /// program.bind([x, y])?;
    /// let mut batch = Batch::new();
    /// batch.push_run(0, Step::default(), [Set::of_rows(2)]);
    /// program.load(&batch)?;
    /// let mut sums = [0.0; 64];
    /// program.run_on(Part::Whole, Buffers::new().read("x", x, &[1.5; 64]).write("y", y, &mut sums))?;
    /// assert_eq!(sums, [3.0; 64]);
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn bind(&mut self, vars: impl IntoIterator<Item = Var>) -> Result<()> {
        self.plan.clear();
        self.backend = None;
        for var in vars {
            let slot = self.kept_slot(var)?;
            self.schedule.slots.bound[slot] = true;
        }
        Ok(())
    }

    /// Runs `part` of the tape on the loaded batch, with a buffer for each [bound](Self::bind) tensor
    /// that it uses. On a GPU a program with bound tensors only launches kernels, so a graph of the
    /// caller's can record this.
    pub fn run_on(&mut self, part: Part, buffers: Buffers) -> Result<()> {
        loaded(&mut self.backend, &self.plan)?;
        let (schedule, plan, weights) = (&self.schedule, &self.plan, &self.weights);
        if part == Part::Backward && self.ran != Some(Part::Forward) && schedule.carries_over() {
            return Err(Error::input("the backward part needs the forward part to run just before it"));
        }
        let _context = weights.device.guard_context()?;
        let (mut bindings, mut loans) = (Vec::<Binding>::new(), Vec::new());
        for (name, var, access) in buffers.0 {
            let (slot, is_written) = (self.kept_slot(var)?, schedule.is_written(var, part));
            let fault = match access {
                _ if !schedule.is_bound(var) => "is not bound",
                _ if bindings.iter().any(|binding| binding.slot == slot) => "has two buffers",
                Access::Read(_) if is_written => "is written, but was given to be read",
                _ => "",
            };
            if !fault.is_empty() {
                return Err(Error::input(format!("`{name}` {fault}")));
            }
            let len = plan.runs.last().map_or(0, |run| run.range(var.rows).end) * var.cols;
            let loan = access.borrow(name, &weights.device, len, var.precision)?;
            bindings.push(Binding { slot, address: loan.address(), len, is_written });
            loans.push(loan);
        }
        let has_buffer =
            |var: &Var| bindings.iter().any(|binding| binding.slot == schedule.slots.of_tensor[var.id]);
        let mut needed =
            schedule.kept.iter().filter(|&&var| schedule.is_bound(var) && schedule.is_used(var, part));
        if let Some(var) = needed.find(|var| !has_buffer(var)) {
            return Err(Error::input(format!(
                "a bound tensor, {:?} x {}, has no buffer",
                var.rows, var.cols
            ))
            .help("give it to Program::run_on"));
        }
        // SAFETY: the buffers were checked above. A host's are borrowed until the work has ended, and
        // a GPU's until it is queued on the stream that orders their use.
        unsafe { loaded(&mut self.backend, &self.plan)?.run(&self.schedule, &self.plan, part, &bindings) }?;
        self.ran = Some(part);
        Ok(())
    }

    /// An output of the last run: its rows, run after run, without gaps.
    pub fn read(&mut self, output: Var) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        self.read_into(output, &mut values)?;
        Ok(values)
    }

    /// As [`Self::read`], appending to `values`.
    pub fn read_into(&mut self, output: Var, values: &mut Vec<f32>) -> Result<()> {
        self.read_from(output, values.len(), values)
    }

    /// As [`Self::read`], in place of what `values` holds. That saves filling a large buffer with zeros first.
    pub fn read_over(&mut self, output: Var, values: &mut Vec<f32>) -> Result<()> {
        self.read_from(output, 0, values)
    }

    fn read_from(&mut self, output: Var, start: usize, values: &mut Vec<f32>) -> Result<()> {
        let (slot, cols) = (self.slot(output)?, output.cols);
        self.expect_ran(self.schedule.is_written(output, Part::Backward))?;
        let ranges = self.plan.runs.iter().map(|run| run.range(output.rows));
        values.resize(start + ranges.clone().next_back().map_or(0, |rows| rows.end) * cols, 0.0);
        let fetched = &mut values[start..];
        loaded(&mut self.backend, &self.plan)?.read(slot, fetched)?;
        let mut end = 0;
        for rows in ranges {
            if rows.start * cols != end {
                fetched.copy_within(rows.start * cols..rows.end * cols, end);
            }
            end += rows.len() * cols;
        }
        values.truncate(start + end);
        Ok(())
    }

    /// A run's flat gradient from the last batch, before the clip. What got none is zero.
    pub fn gradient(&mut self, run: usize) -> Result<Vec<f32>> {
        self.expect_ran(true)?;
        if self.schedule.gradients.is_none() || self.plan.runs.iter().all(|plan| plan.run as usize != run) {
            return Err(Error::input(format!("run {run} has no gradient"))
                .help("record a backward pass, and give the run sets in the batch"));
        }
        let mut values = vec![0.0; self.weights.parameters.len()];
        loaded(&mut self.backend, &self.plan)?.read_gradient(run, &mut values)?;
        Ok(values)
    }

    /// The gradients of all runs of `weights`, which must be its own.
    pub(super) fn whole_gradient(&mut self, weights: &Weights) -> Result<Gradient<'_>> {
        self.expect_ran(true)?;
        let is_own =
            self.weights.are(weights) && self.stream.is_none() && self.plan.runs.len() == weights.runs;
        loaded(&mut self.backend, &self.plan)?.gradient().filter(|_| is_own).ok_or_else(|| {
            Error::input("the program has no gradient for each run of these weights")
                .help("record a backward pass, and give every run sets in the batch")
        })
    }

    /// Waits for the queued work.
    pub fn synchronize(&mut self) -> Result<()> {
        self.backend.as_mut().map_or(Ok(()), |backend| backend.synchronize())
    }

    /// Runs the loaded batch `repeats` times, one launch at a time, and gives each launch's name
    /// and microseconds.
    pub fn profile(&mut self, repeats: usize) -> Result<Vec<(String, f32)>> {
        if self.schedule.slots.bound.contains(&true) {
            return Err(Error::input("a program with bound tensors cannot be profiled"));
        }
        loaded(&mut self.backend, &self.plan)?.profile(&self.schedule, &self.plan, repeats.max(1))
    }

    /// Queues all later work on `stream`, where kernels of yours can come before and after it. The
    /// weights must not change any more, and the batch must be loaded again.
    pub fn move_to(&mut self, stream: &Arc<Stream>) -> Result<()> {
        if let Store::Cuda(store) = &self.weights.store {
            store.stream.synchronize()?;
        }
        (self.backend, self.stream) = (None, Some(Arc::clone(stream)));
        Ok(())
    }

    /// Where an output lies on a GPU until the next load. Each run's rows start at a multiple of
    /// [`TILE_ROWS`](crate::ops::TILE_ROWS).
    pub fn address(&self, output: Var) -> Result<u64> {
        let slot = self.slot(output)?;
        let address = self.backend.as_ref().and_then(|backend| backend.address(slot));
        address.ok_or_else(|| Error::input("the program has no batch on a GPU"))
    }

    fn grow(&mut self, capacity: Extent) -> Result<()> {
        if self.backend.is_some() && capacity == self.capacity {
            return Ok(());
        }
        // The old buffers go first, so that both are never held at once.
        self.synchronize()?;
        (self.backend, self.capacity) = (None, Extent::default());
        let Self { schedule, weights, stream, stands_in_at, .. } = self;
        self.backend = Some(match &weights.store {
            Store::Cpu(store) => Box::new(cpu::CpuBackend::new(schedule, weights, store, &capacity)?),
            Store::Cuda(store) => {
                let stream = stream.as_ref().unwrap_or(&store.stream);
                let tuned_for = match stands_in_at {
                    Some(checked) => checked,
                    None => check::check(schedule, weights, &capacity).map(|()| &capacity)?,
                };
                Box::new(cuda::CudaBackend::new(schedule, weights, (store, stream), [&capacity, tuned_for])?)
            }
        });
        self.capacity = capacity;
        Ok(())
    }

    /// Of a tensor in the program's own memory.
    fn slot(&self, var: Var) -> Result<usize> {
        let slot = self.kept_slot(var)?;
        if self.schedule.slots.bound[slot] {
            return Err(
                Error::input("the tensor is bound to a buffer of yours").help("give that to Program::run_on")
            );
        }
        Ok(slot)
    }

    fn kept_slot(&self, var: Var) -> Result<usize> {
        if !self.schedule.kept.contains(&var) {
            return Err(Error::input("the tensor is not an input or an output of this program")
                .help("keep it with Tape::output"));
        }
        Ok(self.schedule.slots.of_tensor[var.id])
    }

    fn expect_ran(&self, to_the_end: bool) -> Result<()> {
        if self.ran.is_some_and(|part| part != Part::Forward || !to_the_end) {
            Ok(())
        } else {
            Err(Error::input("the loaded batch has not been run"))
        }
    }
}

fn loaded<'a>(backend: &'a mut Option<Box<dyn Backend>>, plan: &Plan) -> Result<&'a mut dyn Backend> {
    match backend {
        Some(backend) if !plan.runs.is_empty() => Ok(backend.as_mut()),
        _ => Err(Error::input("the program has no batch").help("call load first")),
    }
}
