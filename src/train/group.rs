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
use crate::model::{Matrix, append_points};
use crate::ops::{Batch, Points, Set, Step, Var, Weights};
use crate::tape::Program;
use crate::{Error, Result};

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
        let (device, room) = (compatible.device, maps.len() * compatible.points);
        // A GPU takes the copies one by one, so the host needs memory for only one.
        let on_gpu =
            device.gpu().map(|gpu| Ok::<_, Error>((Points::uninitialised(device, room)?, gpu.stream()?)));
        let (on_gpu, mut sent) = (on_gpu.transpose()?, 0);
        let mut points = Vec::with_capacity(if on_gpu.is_some() { compatible.points } else { room });
        let mut sets = vec![Vec::new(); maps.len()];
        for (&map, sets) in maps.iter().zip(&mut sets) {
            let prepared = compatible.maps[map].apply(&compatible.channels, data)?;
            let mut bounds = vec![points.len()];
            append_points(&prepared, data, 0..data.len(), &mut points, &mut bounds);
            compatible.network.tokenise(&mut points, &bounds, sets);
            if let Some((all, stream)) = &on_gpu {
                all.write(stream, sent, &points)?;
                sets.iter_mut().for_each(|set| *set = set.shifted(sent));
                sent += points.len();
                points.clear();
            }
        }
        Ok((Self { sets, copies }, on_gpu.map_or_else(|| Points::new(device, points), |(all, _)| Ok(all))?))
    }

    /// Each diagram's set, as `run` sees it.
    fn sets(&self, run: usize) -> &[Set] {
        &self.sets[self.copies[run]]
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
        let mut learners: Vec<_> = runs.par_iter().map(|own| Learner::new(own.run, own.pause)).collect();
        let mut fresh = Vec::new();
        for (run, own) in runs.iter().enumerate() {
            if let Some((position, state)) = store.resume(own.key) {
                weights.set_state(run, &state)?;
                learners[run].resume(position);
            } else {
                fresh.push((run, own.run));
            }
        }
        learners.par_iter_mut().for_each(Learner::shuffle);
        let (resident, points) = Resident::new(compatible, runs)?;
        let mut batch = Batch::over(&points);
        write_first_weights(network, &fresh, &weights, (&mut batch, &capacity.training), |run| {
            resident.sets(run)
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
                self.batch.push_run(run, step, objective.described(self.resident.sets(run), rows));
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
        // A GPU is still busy with the last steps.
        self.learners.par_iter_mut().for_each(Learner::shuffle);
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
        let parts = (score(0)?, score(1)?, score(2)?).into_par_iter().zip(&self.objectives);
        let predictions = parts.map(|((test, held_out, validation), objective)| {
            Some([test?, held_out?, validation?].map(|logits| objective.predictions(&logits)))
        });
        let runs = predictions.collect::<Vec<_>>().into_iter().enumerate();
        Ok(runs.map(move |(run, predictions)| match self.learners[run].has_stopped() {
            true => Ok(Record::Finished(Arc::new(self.outcome(run, predictions)?))),
            false => Ok(self.learners[run].record(self.weights.state(run)?)),
        }))
    }

    /// `predictions` are those for its [predicted rows](super::Run::predicted_rows).
    fn outcome(&self, run: usize, predictions: Option<[Matrix; 3]>) -> Result<Outcome> {
        let (Learner { position, .. }, objective) = (&self.learners[run], &self.objectives[run]);
        let weights = self.runs[run].run.keep_weights.then(|| self.weights.read(run)).transpose()?;
        let finite = predictions.is_some() && weights.iter().flatten().all(|value| value.is_finite());
        let best_epoch = position.best_epoch.filter(|_| finite);
        let predictions = best_epoch.and(predictions);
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
        let mut fetched = Vec::new();
        loop {
            let pass = passes.iter_mut().enumerate().filter_map(|(run, own)| Some((run, own.next()?)));
            let pass = Vec::from_iter(pass);
            if pass.is_empty() {
                break;
            }
            self.batch.clear();
            for (run, places) in pass.iter().cloned() {
                let (own, sets) = (places.map(|place| rows[run][place]), self.resident.sets(run));
                self.batch.push_run(run, Step::default(), own.clone().map(|row| sets[row]));
                self.objectives[run].append_values(own, self.batch.values_mut());
            }
            self.scoring.load(&self.batch)?;
            self.scoring.run()?;
            self.scoring.read_over(self.logits, &mut fetched)?;
            let mut padded = fetched.chunks_exact(self.logits.cols());
            for (run, places) in pass {
                for (place, padded) in places.zip(&mut padded) {
                    logits[run][place * classes..][..classes].copy_from_slice(&padded[..classes]);
                }
            }
        }
        let finite =
            |values: Vec<f32>| values.iter().all(|v| v.is_finite()).then(|| Matrix::new(values, classes));
        Ok(logits.into_iter().map(finite).collect())
    }
}
