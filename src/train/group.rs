//! Trains a group of runs in lockstep: every step of all of them is one run of one program.

use std::sync::Arc;

use rayon::prelude::*;

use super::Outcome;
use super::checkpoint::{Record, RunStore};
use super::compatible::{CompatibleRuns, distinct};
use super::learner::{Learner, scoring_passes};
use super::memory::Capacity;
use super::objective::Objective;
use super::pending::PendingRun;
use super::start::write_first_weights;
use crate::Result;
use crate::model::{Matrix, append_points};
use crate::ops::{Batch, Points, Set, Step, Var, Weights};
use crate::tape::Program;

pub(super) struct Group<'a> {
    compatible: &'a CompatibleRuns<'a>,
    runs: &'a [PendingRun<'a>],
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
    /// For each copy, each diagram's set.
    sets: Vec<Vec<Set>>,
    /// For each run, its copy.
    copies: Vec<usize>,
}

impl Resident {
    fn new(compatible: &CompatibleRuns, runs: &[PendingRun]) -> Result<(Self, Points)> {
        let (data, (maps, copies)) = (compatible.data, distinct(runs.iter().map(|own| own.map)));
        let mut points = Vec::with_capacity(maps.len() * compatible.points);
        let mut sets = vec![Vec::new(); maps.len()];
        for (&map, sets) in maps.iter().zip(&mut sets) {
            let prepared = compatible.maps[map].apply(&compatible.channels, data)?;
            let mut bounds = vec![points.len()];
            append_points(&prepared, data, 0..data.len(), &mut points, &mut bounds);
            compatible.network.tokenise(&mut points, &bounds, sets);
        }
        Ok((Self { sets, copies }, Points::new(compatible.device, points)?))
    }

    fn set(&self, run: usize, row: usize) -> Set {
        self.sets[self.copies[run]][row]
    }
}

impl<'a> Group<'a> {
    /// Takes all of the group's memory and compiles its programs. Each run goes on from what `store`
    /// has of it, or else from its first weights.
    pub fn new(
        compatible: &'a CompatibleRuns<'a>,
        runs: &'a [PendingRun<'a>],
        capacity: &Capacity,
        store: &RunStore,
    ) -> Result<Self> {
        let CompatibleRuns { data, device, network, truth, covariates, .. } = compatible;
        let weights = Weights::trainable(device, network.parameters(), runs.len())?;
        let mut learners: Vec<_> = runs.iter().map(|own| Learner::new(own.run, own.pause)).collect();
        let mut fresh = Vec::new();
        for (run, own) in runs.iter().enumerate() {
            if let Some((position, state)) = store.resume(own.key) {
                weights.set_state(run, &state)?;
                learners[run].resume(position);
            } else {
                fresh.push((run, own.run));
            }
        }
        let (resident, points) = Resident::new(compatible, runs)?;
        let mut batch = Batch::over(&points);
        write_first_weights(network, &fresh, &weights, (&mut batch, &capacity.training), |run, row| {
            resident.set(run, row)
        })?;

        let mut training = compatible.training_tape()?.compile(&weights)?;
        training.reserve(&capacity.training)?;
        let (tape, logits) = compatible.scoring_tape()?;
        let mut scoring = tape.compile(&weights)?;
        capacity.scoring.map_or(Ok(()), |extent| scoring.reserve(&extent))?;
        let objectives =
            runs.par_iter().map(|own| Objective::new(data, truth, *covariates, own.run)).collect();
        Ok(Self {
            compatible,
            runs,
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

    /// Each run's outcome, or its state if it is only paused. They are fetched one at a time, since the
    /// host may have no room for all the states.
    pub fn finish(mut self) -> Result<impl Iterator<Item = Result<Record>>> {
        let mut stopped = (0..self.runs.len()).filter(|&run| self.learners[run].has_stopped());
        stopped.try_for_each(|run| self.weights.restore(run))?;
        let mut score = |part: usize| {
            self.score(|learner| if learner.has_stopped() { learner.run.predicted_rows()[part] } else { &[] })
        };
        let parts = score(0)?.into_iter().zip(score(1)?).zip(score(2)?);
        let logits = parts.map(|((test, held_out), validation)| Some([test?, held_out?, validation?]));
        Ok(logits.enumerate().map(move |(run, logits)| match self.learners[run].has_stopped() {
            true => Ok(Record::Finished(Arc::new(self.outcome(run, logits)?))),
            false => Ok(self.learners[run].record(self.weights.state(run)?)),
        }))
    }

    /// `logits` are those of its [predicted rows](super::Run::predicted_rows).
    fn outcome(&self, run: usize, logits: Option<[Matrix; 3]>) -> Result<Outcome> {
        let (Learner { position, .. }, objective) = (&self.learners[run], &self.objectives[run]);
        let weights = self.runs[run].run.keep_weights.then(|| self.weights.read(run)).transpose()?;
        let finite = logits.is_some() && weights.iter().flatten().all(|value| value.is_finite());
        let best_epoch = position.best_epoch.filter(|_| finite);
        let predictions = best_epoch.and(logits).map(|parts| parts.map(|own| objective.predictions(&own)));
        let (test_predictions, unseen) =
            predictions.map(|[test, held_out, validation]| (test, [held_out, validation])).unzip();
        Ok(Outcome {
            history: position.history.clone(),
            best_epoch,
            diverged: position.diverged || !finite,
            preparation: self.compatible.maps[self.runs[run].map].clone(),
            scaling: objective.scaling.clone(),
            test_predictions,
            unseen_predictions: unseen.filter(|_| self.runs[run].run.settings.calibrate),
            weights: best_epoch.and(weights),
        })
    }

    /// Each run's logits for its chosen rows; absent if any is not finite.
    fn score(&mut self, choose: impl Fn(&Learner<'a>) -> &'a [usize]) -> Result<Vec<Option<Matrix>>> {
        let classes = self.compatible.network.outputs();
        let rows: Vec<_> = self.learners.iter().map(choose).collect();
        let mut passes: Vec<_> =
            self.runs.iter().zip(&rows).map(|(own, rows)| scoring_passes(own.run, rows.len())).collect();
        let mut logits: Vec<_> = rows.iter().map(|rows| vec![0.0; rows.len() * classes]).collect();
        loop {
            // The run and the place of each of the batch's sets.
            let mut origins = Vec::new();
            self.batch.clear();
            for (run, places) in
                passes.iter_mut().enumerate().filter_map(|(run, own)| Some((run, own.next()?)))
            {
                let own = places.clone().map(|place| rows[run][place]);
                self.batch.push_run(run, Step::default(), own.clone().map(|row| self.resident.set(run, row)));
                self.objectives[run].append_values(own, self.batch.values_mut());
                origins.extend(places.map(|place| (run, place)));
            }
            if origins.is_empty() {
                break;
            }
            self.scoring.load(&self.batch)?;
            self.scoring.run()?;
            let fetched = self.scoring.read(self.logits)?;
            for ((run, place), padded) in origins.into_iter().zip(fetched.chunks_exact(self.logits.cols())) {
                logits[run][place * classes..][..classes].copy_from_slice(&padded[..classes]);
            }
        }
        let finite =
            |values: Vec<f32>| values.iter().all(|v| v.is_finite()).then(|| Matrix::new(values, classes));
        Ok(logits.into_iter().map(finite).collect())
    }
}
