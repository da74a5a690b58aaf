//! The calls that a workload repeats.

use super::recorded::Recorded;
use super::{Case, Sample, Work, noise};
use crate::ops::{Batch, Points, Set, Step, Var, Weights};
use crate::tape::Program;
use crate::{Device, Diagrams, Model, Result};

pub(super) trait Repeatable {
    /// Does the work `repeats` times, and waits for it.
    fn repeat(&mut self, repeats: u64) -> Result<()>;
    /// Results of the last repeat.
    fn results(&mut self) -> Result<Vec<f32>>;
    fn profile(&mut self, repeats: usize) -> Result<Vec<(String, f32)>>;
}

/// A program on one batch.
pub(super) struct Replay {
    program: Program,
    weights: Weights,
    output: Var,
    learns: bool,
    batch: Batch,
    sets: Vec<Set>,
    sets_per_run: usize,
    step: Step,
    /// Whether each repeat lays out and uploads its plan, as training and encoding do.
    reloads: bool,
}

impl Replay {
    pub fn new(
        device: &Device,
        sample: &Sample,
        case: &Case,
        rows: &[usize],
        recorded: Recorded,
    ) -> Result<Self> {
        let Recorded { tape, parameters, weights: first_weights, inputs, output, learns } = recorded;
        let weights =
            if learns { Weights::trainable } else { Weights::frozen }(device, &parameters, case.runs)?;
        (0..case.runs).try_for_each(|run| weights.write(run, &first_weights))?;
        let mut program = tape.compile(&weights)?;
        program.reserve(&sample.extent(case))?;
        let (points, sets) = sample.sets(case, rows)?;
        let mut replay = Self {
            program,
            weights,
            output,
            learns,
            batch: Batch::over(&Points::new(device, points)?),
            sets,
            sets_per_run: case.batch,
            // So low a rate that thousands of steps on one batch leave the gradients their size.
            step: Step {
                number: 0,
                dropout: case.dropout,
                rate: 1e-7,
                decay: 1e-4,
                clip: 1.0,
                ..Step::default()
            },
            reloads: matches!(case.work, Work::Train | Work::Encode),
        };
        replay.load()?;
        let tokens: usize = rows.iter().map(|&row| sample.lengths[row]).sum();
        for input in inputs {
            replay.program.write(input, &noise(tokens * input.cols(), 1.5))?;
        }
        Ok(replay)
    }

    fn load(&mut self) -> Result<()> {
        self.step.number = self.step.number.saturating_add(1);
        self.batch.clear();
        for (run, sets) in self.sets.chunks(self.sets_per_run).enumerate() {
            self.batch.push_run(run, Step { seed: run as u64, ..self.step }, sets.iter().copied());
        }
        self.program.load(&self.batch)
    }
}

impl Repeatable for Replay {
    fn repeat(&mut self, repeats: u64) -> Result<()> {
        for _ in 0..repeats {
            if self.reloads {
                self.load()?;
            }
            self.program.run()?;
        }
        self.program.synchronize()
    }

    fn results(&mut self) -> Result<Vec<f32>> {
        if !self.learns {
            return self.program.read(self.output);
        }
        // A run's progress covers its gradients too, and every step since the last call.
        Ok(self.weights.take_progress()?.iter().map(|run| run.mean_loss().unwrap_or(f32::NAN)).collect())
    }

    fn profile(&mut self, repeats: usize) -> Result<Vec<(String, f32)>> {
        self.program.profile(repeats)
    }
}

/// A model on diagrams in host memory, as a user calls it.
pub(super) struct Encoding {
    model: Model,
    diagrams: Diagrams,
}

impl Encoding {
    pub fn new(device: &Device, sample: &Sample, case: &Case, rows: &[usize]) -> Result<Self> {
        Ok(Self { model: sample.model(device, &case.architecture)?, diagrams: sample.diagrams.subset(rows)? })
    }
}

impl Repeatable for Encoding {
    fn repeat(&mut self, repeats: u64) -> Result<()> {
        (0..repeats).try_for_each(|_| self.model.encode(&self.diagrams).map(drop))
    }

    fn results(&mut self) -> Result<Vec<f32>> {
        Ok(self.model.encode(&self.diagrams)?.into_values())
    }

    fn profile(&mut self, _: usize) -> Result<Vec<(String, f32)>> {
        Ok(Vec::new())
    }
}
