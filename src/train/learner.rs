//! One run's state on the host: its batches, its scores, and when it stops.

use std::iter::StepBy;
use std::ops::Range;
use std::sync::Arc;

use rand::Rng;
use rand_pcg::Pcg64Mcg;

use super::checkpoint::{Position, Record};
use super::{Epoch, Run};
use crate::config::Ties;
use crate::model::rivals::Rival;
use crate::ops::{RunState, Step};
use crate::seed::Seed;

/// A run is scored on this many batches' worth of rows at once, which takes less memory than a
/// training step and needs few waits for the device.
const SCORING_BATCHES: usize = 4;

pub(super) struct Learner<'a> {
    pub run: &'a Run,
    pub position: Position,
    /// The epoch after which it waits.
    pause: usize,
    /// The training rows, in the order of an epoch.
    order: Vec<usize>,
    /// How many epochs have been given their order.
    shuffled: usize,
    shuffler: Pcg64Mcg,
    dropout_seed: u64,
}

impl<'a> Learner<'a> {
    pub fn new(run: &'a Run, pause: usize) -> Self {
        Self {
            run,
            position: Position::default(),
            pause,
            order: run.split.train().into(),
            shuffled: 0,
            shuffler: Seed(run.seed).named("batches").generator(),
            dropout_seed: Seed(run.seed).named("dropout").0,
        }
    }

    /// Moves a new learner to `position`, by drawing its batches up to there again.
    pub fn resume(&mut self, position: Position) {
        for _ in 0..position.steps {
            self.draw();
        }
        self.position = position;
    }

    /// What lets it go on later, if the device holds this `state` of it.
    pub fn record(&self, state: RunState) -> Record {
        Record::Unfinished(self.position.clone(), Some(Arc::new(state)))
    }

    /// Changes whenever the position does.
    pub fn mark(&self) -> (usize, usize) {
        (self.position.steps, self.position.history.len() + usize::from(self.position.diverged))
    }

    pub fn has_stopped(&self) -> bool {
        self.position.diverged || self.position.history.len() >= self.run.last_epoch(self.position.best_epoch)
    }

    pub fn is_live(&self) -> bool {
        !self.has_stopped() && self.position.history.len() < self.pause
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.order.len().div_ceil(self.run.settings.batch)
    }

    /// The settings and the rows of the next step, if this epoch has one more.
    pub fn step(&mut self) -> Option<(Step, &[usize])> {
        let end_of_epoch = (self.position.history.len() + 1) * self.steps_per_epoch();
        (self.is_live() && self.position.steps < end_of_epoch).then(|| self.draw())
    }

    /// Puts the rows in the order of the next step's epoch, unless they are.
    pub fn shuffle(&mut self) {
        if self.position.steps == self.shuffled * self.steps_per_epoch() {
            let (order, mut shuffler) = (&mut self.order[..], self.shuffler.clone());
            (0..order.len()).for_each(|place| order.swap(place, shuffler.random_range(place..order.len())));
            (self.shuffled, self.shuffler) = (self.shuffled + 1, shuffler);
        }
    }

    /// Takes the next step, in whichever epoch it lies.
    pub fn draw(&mut self) -> (Step, &[usize]) {
        self.shuffle();
        let (settings, count, steps_per_epoch) =
            (&self.run.settings, self.order.len(), self.steps_per_epoch());
        let first = self.position.steps % steps_per_epoch * settings.batch;
        let places = first..count.min(first + settings.batch);
        let rate = settings.rate_at(self.position.steps, steps_per_epoch);
        self.position.steps += 1;
        let step = Step {
            seed: self.dropout_seed,
            number: u32::try_from(self.position.steps).unwrap_or(u32::MAX),
            dropout: settings.dropout as f32,
            attention_dropout: settings.architecture.rival.and_then(Rival::attention_dropout),
            rate: rate as f32,
            decay: settings.decay as f32,
            clip: settings.clip as f32,
            smoothing: settings.smoothing as f32,
        };
        (step, &self.order[places])
    }

    /// Takes an epoch's record, which is absent unless its values are finite. Returns whether this
    /// is the best epoch so far.
    pub fn end_epoch(&mut self, epoch: Option<Epoch>) -> bool {
        let Some(epoch) = epoch else {
            self.position.diverged = true;
            return false;
        };
        let (rows, settings) = (self.run.split.validation(), &self.run.settings);
        let merit = |epoch: Epoch| epoch.validation_score.map(|score| settings.metric.merit(score));
        let beats = |best: Epoch| {
            // Rows that do not define the score, such as ROC-AUC on one class, leave it to the loss.
            let by_loss = settings.ties == Ties::Loss || merit(best).is_none();
            let wins_tie = by_loss && epoch.validation_loss < best.validation_loss;
            merit(epoch) > merit(best) || (merit(epoch) == merit(best) && wins_tie)
        };
        let is_best = rows.is_empty() || self.position.best().is_none_or(beats);
        self.position.history.push(epoch);
        if is_best {
            self.position.best_epoch = Some(self.position.history.len());
        }
        is_best
    }
}

/// The most rows of `run` that are scored at once.
pub(super) fn scoring_rows(run: &Run) -> usize {
    SCORING_BATCHES * run.settings.batch
}

/// The places among `count` rows that each pass scores. They are dealt out, since neighbours are often
/// alike in size.
pub(super) fn scoring_passes(run: &Run, count: usize) -> impl Iterator<Item = StepBy<Range<usize>>> + use<> {
    let passes = count.div_ceil(scoring_rows(run));
    (0..passes).map(move |pass| (pass..count).step_by(passes))
}
