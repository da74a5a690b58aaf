//! Runs a model over any number of diagrams, in chunks of bounded size.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::{Member, Model, append_points};
use crate::diagram::{Prepared, Variables};
use crate::ops::{Batch, Set, Step, Var};
use crate::sync::lock;
use crate::tape::{Program, Tape};
use crate::{Diagrams, Error, ErrorKind, Result};

/// The tokens of a chunk, over all members: enough to fill a GPU, or to keep each core in its cache.
const GPU_CHUNK_TOKENS: usize = 1 << 18;
const CORE_CHUNK_TOKENS: usize = 1 << 12;
/// Calls of up to this many tokens have programs of their own, because a program that has grown
/// for large chunks launches grids of that size.
const SMALL_CALL_TOKENS: usize = 1 << 11;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    Encoding,
    Logits,
}

/// Takes a diagram's row, a member, and that member's output.
type Sink<'a> = &'a mut dyn FnMut(usize, usize, &[f32]);

/// The workspaces that no call is using.
#[derive(Default)]
pub(super) struct Workspaces(Mutex<Vec<Workspace>>);

impl Workspaces {
    fn idle(&self) -> MutexGuard<'_, Vec<Workspace>> {
        lock(&self.0)
    }

    fn take(&self, output: Output, small: bool) -> Option<Workspace> {
        let mut idle = self.idle();
        let place =
            idle.iter().position(|workspace| workspace.output == output && workspace.small == small)?;
        Some(idle.swap_remove(place))
    }
}

/// One call's program and host buffers.
struct Workspace {
    output: Output,
    small: bool,
    program: Program,
    result: Var,
    /// The columns of `result` that are not padding.
    columns: usize,
    batch: Batch,
    bounds: Vec<usize>,
    fetched: Vec<f32>,
}

/// A call's input, and how far it has got.
struct Call<'a> {
    diagrams: &'a Diagrams,
    members: Vec<Prepared<'a>>,
    /// Present if the model reads any; with the members, who each scale them.
    covariates: Option<(Variables, &'a [Member])>,
    /// For each member.
    chunk_tokens: usize,
    delivered: usize,
}

impl Model {
    pub(super) fn infer(&self, output: Output, diagrams: &Diagrams, sink: Sink) -> Result<()> {
        let chunk_tokens = match self.device().is_cuda() {
            true => GPU_CHUNK_TOKENS,
            false => CORE_CHUNK_TOKENS * rayon::current_num_threads(),
        };
        let tokens = diagrams.points().len() + diagrams.len();
        let small = tokens * self.members() <= SMALL_CALL_TOKENS;
        let chunk_tokens = (chunk_tokens / self.members()).clamp(1, tokens.max(2));
        let covariates = self.covariates_in(diagrams)?.map(|own| (own, &self.description.members[..]));
        let mut call =
            Call { diagrams, members: self.prepare(diagrams)?, covariates, chunk_tokens, delivered: 0 };
        while call.delivered < diagrams.len() {
            let idle = self.workspaces.take(output, small);
            let mut workspace = idle.map_or_else(|| Workspace::new(self, output, small), Ok)?;
            match workspace.run(&mut call, sink) {
                Ok(()) => self.workspaces.idle().push(workspace),
                Err(error) if error.kind() == ErrorKind::OutOfMemory && call.chunk_tokens > 1 => {
                    self.workspaces.idle().clear();
                    call.chunk_tokens /= 2;
                }
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    return Err(error.help("raise --max-memory, or use a device with more free memory"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Call<'_> {
    /// The chunk that starts at row `first`. A diagram that is larger than a chunk goes alone.
    fn chunk(&self, first: usize) -> Range<usize> {
        let offsets = self.diagrams.offsets();
        let fits = |&end: &usize| offsets[end] - offsets[first] + (end - first) <= self.chunk_tokens;
        let end = (first + 2..=self.diagrams.len()).take_while(fits).last().unwrap_or(first + 1);
        first..end.min(self.diagrams.len())
    }
}

impl Workspace {
    fn new(model: &Model, output: Output, small: bool) -> Result<Self> {
        let network = model.network();
        let mut tape = Tape::inference(network.parameters());
        let (result, columns) = match output {
            Output::Encoding => (network.encoding(&mut tape, false)?, network.architecture().width),
            Output::Logits => (network.logits(&mut tape, false)?, network.outputs()),
        };
        tape.output(result)?;
        let (program, batch) = (tape.compile(&model.weights)?, Batch::new());
        Ok(Self { output, small, program, result, columns, batch, bounds: Vec::new(), fetched: Vec::new() })
    }

    /// While a GPU runs one chunk, the host delivers the one before and prepares the one after.
    fn run(&mut self, call: &mut Call, sink: Sink) -> Result<()> {
        let mut fetched = call.delivered..call.delivered;
        let mut running = self.prepare(call, call.delivered)?;
        while !running.is_empty() {
            self.program.load(&self.batch)?;
            self.program.run()?;
            self.deliver(call, fetched, sink)?;
            let next = self.prepare(call, running.end)?;
            self.fetched.clear();
            self.program.read_into(self.result, &mut self.fetched)?;
            (fetched, running) = (running, next);
        }
        self.deliver(call, fetched, sink)
    }

    /// Fills the batch with the chunk that starts at row `first`.
    fn prepare(&mut self, call: &Call, first: usize) -> Result<Range<usize>> {
        let (rows, offsets) = (call.chunk(first), call.diagrams.offsets());
        self.batch.clear();
        for (member, prepared) in call.members.iter().enumerate() {
            let points = self.batch.points_mut();
            self.bounds.clear();
            self.bounds.push(points.len());
            append_points(prepared, call.diagrams, rows.clone(), points, &mut self.bounds);
            if points.len() - self.bounds[0] < offsets[rows.end] - offsets[rows.start] {
                prepared.check(rows.clone())?;
            }
            let sets = self.bounds.windows(2).map(|pair| Set::of_points(pair[0]..pair[1]));
            self.batch.push_run(member, Step::default(), sets);
            if let Some((covariates, members)) = &call.covariates {
                let (scaling, values) = (&members[member].scaling, self.batch.values_mut());
                rows.clone().for_each(|row| scaling.append([Some(covariates), None], row, values));
            }
        }
        Ok(rows)
    }

    fn deliver(&self, call: &mut Call, rows: Range<usize>, sink: Sink) -> Result<()> {
        let places = (0..call.members.len()).flat_map(|member| rows.clone().map(move |row| (row, member)));
        for ((row, member), padded) in places.zip(self.fetched.chunks_exact(self.result.cols())) {
            let values = &padded[..self.columns];
            // Without a branch for each value, this is vectorised.
            if !values.iter().fold(true, |all, value| all & value.is_finite()) {
                let id = call.diagrams.id(row);
                return Err(Error::new(
                    ErrorKind::Diverged,
                    format!("diagram {id}: the model's output is not finite"),
                )
                .help("its weights are too large: train it again with a lower rate"));
            }
            sink(row, member, values);
        }
        call.delivered = rows.end;
        Ok(())
    }
}
