//! Trains a group of runs in lockstep: every step of all of them is one run of one program.

use rayon::prelude::*;

use super::Outcome;
use super::compatible::{CompatibleRuns, MappedRun, maps_of, scoring_rows};
use super::learner::Learner;
use super::objective::Objective;
use super::start::write_first_weights;
use crate::Result;
use crate::model::{Matrix, append_points};
use crate::ops::{Batch, Points, Set, Step, Var, Weights};
use crate::tape::Program;

pub(super) struct Group<'a> {
    compatible: &'a CompatibleRuns<'a>,
    jobs: &'a [MappedRun<'a>],
    pub learners: Vec<Learner<'a>>,
    objectives: Vec<Objective<'a>>,
    resident: Resident,
    pub weights: Weights,
    training: Program,
    scoring: Program,
    logits: Var,
    batch: Batch,
}

/// Where the diagrams lie among the device's points, which hold one copy for each coordinate map.
struct Resident {
    sets: Vec<Set>,
    /// For each run, where the sets of its copy start.
    copies: Vec<usize>,
}

impl Resident {
    fn new(compatible: &CompatibleRuns, jobs: &[MappedRun]) -> Result<(Self, Points)> {
        let (data, maps) = (compatible.data, maps_of(jobs));
        let (mut points, mut sets) = (Vec::with_capacity(maps.len() * compatible.points), Vec::new());
        for &map in &maps {
            let prepared = compatible.maps[map].apply(&compatible.channels, data)?;
            let mut bounds = vec![points.len()];
            append_points(&prepared, data, 0..data.len(), &mut points, &mut bounds);
            compatible.network.tokenise(&mut points, &bounds, &mut sets);
        }
        let copies = jobs.iter().map(|job| maps.partition_point(|&map| map < job.map) * data.len()).collect();
        Ok((Self { sets, copies }, Points::new(compatible.device, points)?))
    }

    fn set(&self, run: usize, row: usize) -> Set {
        self.sets[self.copies[run] + row]
    }
}

impl<'a> Group<'a> {
    /// Takes all of the group's memory, compiles its programs and draws its first weights.
    pub fn new(compatible: &'a CompatibleRuns<'a>, jobs: &'a [MappedRun<'a>]) -> Result<Self> {
        let network = &compatible.network;
        let weights = Weights::trainable(compatible.device, network.parameters(), jobs.len())?;
        let (resident, points) = Resident::new(compatible, jobs)?;
        let mut batch = Batch::over(&points);
        write_first_weights(compatible, jobs, &weights, &mut batch, |run, row| resident.set(run, row))?;
        let mut training = compatible.training_tape()?.compile(&weights)?;
        training.reserve(&compatible.training_extent(jobs))?;
        let (tape, logits) = compatible.scoring_tape()?;
        let mut scoring = tape.compile(&weights)?;
        compatible.scoring_extent(jobs).map_or(Ok(()), |extent| scoring.reserve(&extent))?;

        let learners = jobs.iter().map(|job| Learner::new(job.run)).collect();
        let objectives = jobs
            .par_iter()
            .map(|job| Objective::new(&compatible.truth, compatible.covariates, job.run))
            .collect();
        Ok(Self {
            compatible,
            jobs,
            learners,
            objectives,
            resident,
            weights,
            training,
            scoring,
            logits,
            batch,
        })
    }

    /// Queues the next step of each run that has one left in its epoch, and counts their diagrams.
    pub fn queue_step(&mut self) -> Result<usize> {
        let mut diagrams = 0;
        self.batch.clear();
        for (run, learner) in self.learners.iter_mut().enumerate() {
            if let Some((step, rows)) = learner.step() {
                let objective = &self.objectives[run];
                let sets = rows.iter().map(|&row| objective.describe(self.resident.set(run, row), row));
                self.batch.push_run(run, step, sets);
                objective.append_values(rows.iter().copied(), self.batch.values_mut());
                diagrams += rows.len();
            }
        }
        if diagrams > 0 {
            self.training.load(&self.batch)?;
            self.training.run()?;
        }
        Ok(diagrams)
    }

    pub fn end_epoch(&mut self) -> Result<()> {
        let logits =
            self.score(|learner| if learner.is_live() { learner.run.split.validation() } else { &[] })?;
        let results = self.weights.take_progress()?.into_par_iter().zip(logits).zip(&self.learners);
        let epochs = results.zip(&self.objectives).map(|(((progress, logits), learner), objective)| {
            let loss = progress.mean_loss().filter(|loss| loss.is_finite() && learner.is_live())?;
            Some(objective.epoch(loss, learner.run.split.validation(), &logits?))
        });
        for (run, epoch) in epochs.collect::<Vec<_>>().into_iter().enumerate() {
            if self.learners[run].is_live() && self.learners[run].end_epoch(epoch) {
                self.weights.snapshot(run)?;
            }
        }
        Ok(())
    }

    /// A run that is only paused has no outcome.
    pub fn finish(mut self) -> Result<Vec<Option<Outcome>>> {
        (0..self.jobs.len()).try_for_each(|run| self.weights.restore(run))?;
        let logits =
            self.score(|learner| if learner.is_paused() { &[] } else { learner.run.split.test() })?;
        let mut outcomes = Vec::new();
        for (run, (learner, logits)) in self.learners.into_iter().zip(logits).enumerate() {
            let is_paused = learner.is_paused();
            let weights = learner.run.keep_weights.then(|| self.weights.read(run)).transpose()?;
            let finite = logits.is_some() && weights.iter().flatten().all(|value| value.is_finite());
            let best_epoch = learner.best_epoch.filter(|_| finite);
            let objective = &self.objectives[run];
            outcomes.push((!is_paused).then(|| Outcome {
                history: learner.history,
                best_epoch,
                diverged: learner.diverged || !finite,
                preparation: self.compatible.maps[self.jobs[run].map].clone(),
                scaling: objective.scaling.clone(),
                test_predictions: best_epoch.and(logits).map(|logits| objective.predictions(&logits)),
                weights: best_epoch.and(weights),
            }));
        }
        Ok(outcomes)
    }

    /// Each run's logits for its chosen rows; absent if any is not finite.
    fn score(&mut self, choose: impl Fn(&Learner<'a>) -> &'a [usize]) -> Result<Vec<Option<Matrix>>> {
        let classes = self.compatible.network.outputs();
        let rows: Vec<_> = self.learners.iter().map(choose).collect();
        // A run's rows are dealt out to its passes, since neighbours are often alike in size.
        let passes: Vec<_> = rows
            .iter()
            .zip(self.jobs)
            .map(|(rows, job)| rows.len().div_ceil(scoring_rows(job.run)))
            .collect();
        let mut logits: Vec<_> = rows.iter().map(|rows| vec![0.0; rows.len() * classes]).collect();
        for pass in 0..passes.iter().copied().max().unwrap_or(0) {
            let runs = || (0..rows.len()).filter(|&run| pass < passes[run]);
            let places = |run: usize| (pass..rows[run].len()).step_by(passes[run]);
            self.batch.clear();
            for run in runs() {
                let sets = places(run).map(|place| self.resident.set(run, rows[run][place]));
                self.batch.push_run(run, Step::default(), sets);
                self.objectives[run]
                    .append_values(places(run).map(|place| rows[run][place]), self.batch.values_mut());
            }
            self.scoring.load(&self.batch)?;
            self.scoring.run()?;
            let fetched = self.scoring.read(self.logits)?;
            let targets = runs().flat_map(|run| places(run).map(move |place| (run, place)));
            for ((run, place), padded) in targets.zip(fetched.chunks_exact(self.logits.cols())) {
                logits[run][place * classes..][..classes].copy_from_slice(&padded[..classes]);
            }
        }
        let finite =
            |values: Vec<f32>| values.iter().all(|v| v.is_finite()).then(|| Matrix::new(values, classes));
        Ok(logits.into_iter().map(finite).collect())
    }
}
