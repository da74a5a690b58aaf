//! Runs a model over any number of diagrams, in chunks of bounded size.

use std::ops::{ControlFlow, Range};
use std::sync::{Mutex, OnceLock};

use rayon::prelude::*;

use super::batching::Batcher;
use super::blending::Blender;
use super::{Blend, Model};
use crate::ops::{Extent, Point, Set, Step, TILE_ROWS, Var};
use crate::sync::lock;
use crate::tape::{Program, Tape};
use crate::{Diagrams, Error, ErrorKind, Result, flag, message};

/// The tokens of a chunk, over all members, that keep a core in its cache.
const CORE_CHUNK_TOKENS: usize = 1 << 12;
/// Calls of up to this many tokens have programs of their own, because a program that has grown
/// for large chunks launches grids of that size.
const SMALL_CALL_TOKENS: usize = 1 << 11;
/// A token's share of a GPU's buffers is worked out for sets of this many.
const USUAL_SET: usize = 48;
/// This many results make a thread's task worth its cost.
const TASK_ROWS: usize = 256;
/// So does filling this many values with zeros.
const TASK_VALUES: usize = 1 << 17;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    Encoding,
    Logits,
}

/// Hears the share of a call that is done, and may cancel it.
pub(super) type Observer<'a> = &'a mut dyn FnMut(f64) -> ControlFlow<()>;

/// The runners that no call is using.
#[derive(Default)]
pub(super) struct Runners {
    idle: Mutex<Vec<Runner>>,
    blenders: Mutex<Vec<Blender>>,
    token_bytes: OnceLock<usize>,
    /// Handing work to other threads allocates now and then, so a workspace does not.
    on_calling_thread: bool,
}

/// One call's program and host buffers.
struct Runner {
    output: Output,
    small: bool,
    /// It is of no use once `auto` has gone over to the CPU.
    on_gpu: bool,
    program: Program,
    result: Var,
    /// The columns of `result` that are not padding.
    columns: usize,
    batcher: Batcher,
    fetched: Vec<f32>,
    prediction: Vec<f32>,
}

/// A call's input and results, and how far it has got.
struct Call<'a> {
    model: &'a Model,
    diagrams: &'a Diagrams,
    /// Zeros at first.
    values: &'a mut [f32],
    novelties: &'a mut Vec<f32>,
    observer: Observer<'a>,
    /// For each member.
    chunk_tokens: usize,
    delivered: usize,
    /// Present if the members' mean is not yet the prediction.
    blender: Option<Blender>,
    /// The diagrams that it has finished.
    blended: usize,
}

impl Model {
    /// The network up to `output`, with the tensor that holds that and its columns that are not padding.
    pub(super) fn program(&self, output: Output) -> Result<(Program, Var, usize)> {
        let network = self.network();
        let mut tape = Tape::inference(network.parameters()).for_device(self.device());
        let (result, columns) = match output {
            Output::Encoding => (network.encoding(&mut tape, false)?, network.architecture().width),
            Output::Logits => (network.logits(&mut tape, false)?, network.outputs()),
        };
        tape.output(result)?;
        Ok((tape.compile(self.weights.get()?)?, result, columns))
    }

    /// The tokens of a chunk on a GPU, over all members.
    pub(super) fn gpu_chunk_tokens(&self) -> Option<usize> {
        let (device, card) = (self.device(), self.device().gpu()?.card());
        let token_bytes = self.runners.token_bytes.get_or_init(|| {
            let (network, sets) = (self.network(), [USUAL_SET; 1024]);
            let mut tape = Tape::inference(network.parameters()).for_device(device);
            let extent = Extent::of_draws(&sets, sets.len(), 1).carrying_points();
            // An error here comes again when the program is made.
            let bytes = network.encoding(&mut tape, false).and_then(|_| tape.bytes(device, 1, &extent));
            bytes.unwrap_or(0) / (USUAL_SET * sets.len())
        });
        Some(device.tuning().chunk_tokens(card, *token_bytes))
    }

    pub(super) fn check_output(&self, output: Output) -> Result<()> {
        if output == Output::Encoding && self.members() == 0 {
            return Err(Error::input("the model is a ridge head alone, so it has no network to encode with")
                .help(message!("train it with another {}, or encode without a model", flag("method"))));
        }
        Ok(())
    }

    /// The length of a row of the encodings, or of the predictions.
    pub(super) fn columns(&self, output: Output) -> usize {
        match output {
            Output::Encoding => self.encoding_width(),
            Output::Logits => self.description.outputs().len(),
        }
    }

    /// The first member that sees points as `member` does. They share one copy.
    pub(super) fn first_alike(&self, member: usize) -> usize {
        let members = &self.description.members;
        (0..member).find(|&other| members[other].preparation == members[member].preparation).unwrap_or(member)
    }
}

impl Runners {
    /// With room for any call on up to `diagrams` of `points` each, on the calling thread.
    pub fn reserved(model: &Model, diagrams: usize, points: usize) -> Result<Self> {
        let runners = Self { on_calling_thread: true, ..Self::default() };
        lock(&runners.blenders).push(Blender::new(model, points, true));
        let most = runners.chunk_tokens(model).max(points + 1);
        for output in [Output::Encoding, Output::Logits].into_iter().filter(|_| model.members() > 0) {
            let mut runner = runners.take(model, output, false)?;
            runner.reserve(
                model,
                diagrams.min(most),
                diagrams.saturating_mul(points + 1).min(most),
                points,
            )?;
            lock(&runners.idle).push(runner);
        }
        Ok(runners)
    }

    /// Replaces `values` with a row for each diagram: its encoding, or its prediction. Replaces `novelties`
    /// with those of the predictions, if the model has any.
    pub fn infer(
        &self,
        (model, output): (&Model, Output),
        diagrams: &Diagrams,
        [values, novelties]: [&mut Vec<f32>; 2],
        observer: Observer,
    ) -> Result<()> {
        model.device().or_on_cpu(|| {
            model.check_input(diagrams)?;
            model.check_output(output)?;
            let tokens = diagrams.points().len() + diagrams.len();
            let small = tokens * model.members() <= SMALL_CALL_TOKENS && !self.on_calling_thread;
            let chunk_tokens = self.chunk_tokens(model).min(tokens.max(2));
            let len = diagrams.len() * model.columns(output);
            values.clear();
            novelties.clear();
            if self.on_calling_thread || len < 2 * TASK_VALUES {
                values.resize(len, 0.0)
            } else {
                values.par_extend((0..len).into_par_iter().with_min_len(TASK_VALUES).map(|_| 0.0))
            }
            let blends = output == Output::Logits && model.description.blend.is_some();
            let blender = blends.then(|| {
                lock(&self.blenders).pop().unwrap_or_else(|| Blender::new(model, 0, self.on_calling_thread))
            });
            let mut call = Call {
                model,
                diagrams,
                values,
                novelties,
                observer,
                chunk_tokens,
                delivered: 0,
                blender,
                blended: 0,
            };
            let result = self.complete(&mut call, output, small);
            lock(&self.blenders).extend(call.blender);
            result
        })
    }

    fn complete(&self, call: &mut Call, output: Output, small: bool) -> Result<()> {
        if let Some(blender) = call.blender.as_mut().filter(|_| !call.diagrams.is_empty()) {
            blender.places.find(call.model, call.diagrams)?;
        }
        while call.delivered < call.diagrams.len() {
            if let Some(blender) = call.blender.as_ref().filter(|_| call.model.members() == 0) {
                call.advance(call.diagrams.len().min(call.delivered + blender.round()))?;
                continue;
            }
            let mut runner = self.take(call.model, output, small)?;
            match runner.run(call) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && call.chunk_tokens > 1 => {
                    lock(&self.idle).clear();
                    call.chunk_tokens /= 2;
                }
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    let help =
                        message!("raise {}, or use a device with more free memory", flag("max-memory"));
                    return Err(error.help(help));
                }
                result => {
                    lock(&self.idle).push(runner);
                    result?;
                }
            }
        }
        Ok(())
    }

    /// For each member.
    fn chunk_tokens(&self, model: &Model) -> usize {
        let tokens = match model.gpu_chunk_tokens() {
            Some(tokens) => tokens,
            None if self.on_calling_thread => CORE_CHUNK_TOKENS,
            None => CORE_CHUNK_TOKENS * rayon::current_num_threads(),
        };
        (tokens / model.members().max(1)).max(1)
    }

    fn take(&self, model: &Model, output: Output, small: bool) -> Result<Runner> {
        let (mut idle, on_gpu) = (lock(&self.idle), model.device().is_cuda());
        idle.retain(|runner| runner.on_gpu == on_gpu);
        if let Some(place) = idle.iter().position(|runner| runner.output == output && runner.small == small) {
            return Ok(idle.swap_remove(place));
        }
        drop(idle);
        model.description.members.iter().try_for_each(|member| member.preparation.check(model.channels()))?;
        let (program, result, columns) = model.program(output)?;
        Ok(Runner {
            output,
            small,
            on_gpu,
            program,
            result,
            columns,
            batcher: Batcher::new(model, self.on_calling_thread),
            fetched: Vec::new(),
            prediction: Vec::with_capacity(columns),
        })
    }
}

impl Call<'_> {
    /// Takes note that the network has delivered the diagrams before `end`, and tells the observer.
    fn advance(&mut self, end: usize) -> Result<()> {
        let (diagrams, first, columns) = (self.diagrams, self.blended, self.model.columns(Output::Logits));
        self.delivered = end;
        if let Some(blender) =
            self.blender.as_mut().filter(|own| end == diagrams.len() || end - first >= own.round())
        {
            blender.finish(
                self.model,
                diagrams,
                first..end,
                &mut self.values[first * columns..end * columns],
                self.novelties,
            );
            self.blended = end;
        }
        let done = |rows: usize| (diagrams.offsets()[rows] + rows) as f64;
        if (self.observer)(done(end) / done(diagrams.len())).is_break() {
            return Err(Error::new(ErrorKind::Cancelled, "the call was cancelled"));
        }
        Ok(())
    }

    /// The chunk that starts at row `first`. A diagram that is larger than a chunk goes alone.
    fn chunk(&self, first: usize) -> Range<usize> {
        let offsets = self.diagrams.offsets();
        let fits = |&end: &usize| offsets[end] - offsets[first] + (end - first) <= self.chunk_tokens;
        let end = (first + 2..=self.diagrams.len()).take_while(fits).last().unwrap_or(first + 1);
        first..end.min(self.diagrams.len())
    }
}

impl Runner {
    /// Makes room for any chunk of up to `sets` sets and `tokens` tokens.
    fn reserve(&mut self, model: &Model, sets: usize, tokens: usize, points: usize) -> Result<()> {
        let (members, batch) = (model.members(), &mut self.batcher.batch);
        for worst in Set::worst_cases(sets, tokens) {
            batch.clear();
            batch.points_mut().resize(members * model.network().most_points(tokens), Point::default());
            batch.values_mut().resize(members * worst.len() * model.covariates().len(), 0.0);
            (0..members).for_each(|member| batch.push_run(member, Step::default(), worst.iter().copied()));
            self.program.load(batch)?;
        }
        self.batcher.reserve(members, sets, points);
        self.fetched.reserve(members * sets.next_multiple_of(TILE_ROWS) * self.result.cols());
        Ok(())
    }

    /// While a GPU runs one chunk, the host delivers the one before and prepares the one after.
    fn run(&mut self, call: &mut Call) -> Result<()> {
        self.batcher.begin(call.model, call.diagrams)?;
        let mut fetched = call.delivered..call.delivered;
        let mut running = self.prepare(call, call.delivered);
        while !running.is_empty() {
            self.program.load(&self.batcher.batch)?;
            self.program.run()?;
            self.deliver(call, fetched)?;
            let next = self.prepare(call, running.end);
            self.program.read_over(self.result, &mut self.fetched)?;
            (fetched, running) = (running, next);
        }
        self.deliver(call, fetched)
    }

    /// Fills the batch with the chunk that starts at row `first`.
    fn prepare(&mut self, call: &Call, first: usize) -> Range<usize> {
        let rows = call.chunk(first);
        if !rows.is_empty() {
            self.batcher.fill(call.model, call.diagrams, rows.clone(), |_| Step::default());
        }
        rows
    }

    fn deliver(&mut self, call: &mut Call, rows: Range<usize>) -> Result<()> {
        let Self { output, ref fetched, columns: used, .. } = *self;
        let (model, diagrams, blends) = (call.model, call.diagrams, call.blender.is_some());
        let (members, columns, task) = (&model.description.members, model.columns(output), model.task());
        let pitch = self.result.cols();
        let deliver = |prediction: &mut Vec<f32>, (place, values): (usize, &mut [f32])| {
            for (number, member) in members.iter().enumerate() {
                let own = &fetched[(number * rows.len() + place) * pitch..][..used];
                // Without a branch for each value, this is vectorised.
                if !own.iter().fold(true, |all, value| all & value.is_finite()) {
                    let id = diagrams.id(rows.start + place);
                    let message = format!("diagram {id}: the model's output is not finite");
                    return Err(Error::new(ErrorKind::Diverged, message)
                        .help("its weights are too large: train it again with a lower rate"));
                }
                if output == Output::Encoding {
                    values[number * used..][..used].copy_from_slice(own);
                    continue;
                }
                prediction.clear();
                member.scaling.predict(task, own, prediction);
                for (mean, &own) in values.iter_mut().zip(&*prediction) {
                    let own = if blends { Blend::network_value(task, own) } else { own };
                    *mean += own / members.len() as f32;
                }
            }
            Ok(())
        };
        let values = &mut call.values[rows.start * columns..rows.end * columns];
        if self.batcher.batch.on_calling_thread || rows.len() < 2 * TASK_ROWS {
            values.chunks_mut(columns).enumerate().try_for_each(|row| deliver(&mut self.prediction, row))?;
        } else {
            let tasks = values.par_chunks_mut(columns).enumerate().with_min_len(TASK_ROWS);
            tasks.map_init(Vec::new, deliver).find_first(Result::is_err).transpose()?;
        }
        if rows.is_empty() { Ok(()) } else { call.advance(rows.end) }
    }
}
