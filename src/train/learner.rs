//! One run's state on the host: its batches, its scores, and when it stops.

use rand::Rng;
use rand_pcg::Pcg64Mcg;

use super::checkpoint::Position;
use super::progress::Remaining;
use super::{Epoch, Run};
use crate::config::Ties;
use crate::model::rivals::Rival;
use crate::ops::Step;
use crate::seed::Seed;

pub(super) struct Learner<'a> {
    pub run: &'a Run,
    /// The training rows; the epoch's steps shuffle them as they go.
    order: Vec<usize>,
    shuffler: Pcg64Mcg,
    dropout_seed: u64,
    steps_taken: usize,
    pub history: Vec<Epoch>,
    pub best_epoch: Option<usize>,
    pub diverged: bool,
    /// The epoch after which it waits.
    pub pause: usize,
}

impl<'a> Learner<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self {
            run,
            order: run.split.train().into(),
            shuffler: Seed(run.seed).named("batches").generator(),
            dropout_seed: Seed(run.seed).named("dropout").0,
            steps_taken: 0,
            history: Vec::new(),
            best_epoch: None,
            diverged: false,
            pause: usize::MAX,
        }
    }

    pub fn position(&self) -> Position {
        let (history, best_epoch) = (self.history.clone(), self.best_epoch);
        Position { steps: self.steps_taken, history, best_epoch, diverged: self.diverged }
    }

    /// Changes whenever the position does.
    pub fn mark(&self) -> (usize, usize) {
        (self.steps_taken, self.history.len() + usize::from(self.diverged))
    }

    /// Moves a new learner to `position`, by drawing its batches up to there again.
    pub fn resume(&mut self, Position { steps, history, best_epoch, diverged }: Position) {
        for step in 0..steps {
            self.draw(step % self.steps_per_epoch());
        }
        (self.history, self.best_epoch, self.diverged) = (history, best_epoch, diverged);
    }

    fn has_stopped(&self) -> bool {
        self.diverged || self.history.len() >= last_epoch(self.run, self.best_epoch)
    }

    pub fn is_paused(&self) -> bool {
        !self.has_stopped() && self.history.len() >= self.pause
    }

    pub fn is_live(&self) -> bool {
        !self.has_stopped() && self.history.len() < self.pause
    }

    pub fn remaining(&self) -> Remaining {
        if !self.is_live() {
            return Remaining::default();
        }
        remaining(self.run, self.pause, self.history.len(), self.best_epoch)
    }

    fn steps_per_epoch(&self) -> usize {
        self.order.len().div_ceil(self.run.settings.batch)
    }

    /// The settings and the rows of the next step, if this epoch has one more.
    pub fn step(&mut self) -> Option<(Step, &[usize])> {
        let index = self.steps_taken - self.history.len() * self.steps_per_epoch();
        (self.is_live() && index < self.steps_per_epoch()).then(|| self.draw(index))
    }

    /// Takes step number `index` of its epoch.
    fn draw(&mut self, index: usize) -> (Step, &[usize]) {
        let (settings, count) = (&self.run.settings, self.order.len());
        let places = index * settings.batch..count.min((index + 1) * settings.batch);
        // Shuffling step by step keeps this work out of the gap between epochs, when a GPU is idle.
        for place in places.clone() {
            self.order.swap(place, self.shuffler.random_range(place..count));
        }
        let rate = settings.rate_at(self.steps_taken, count.div_ceil(settings.batch));
        self.steps_taken += 1;
        let step = Step {
            seed: self.dropout_seed,
            number: u32::try_from(self.steps_taken).unwrap_or(u32::MAX),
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
            self.diverged = true;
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
        let is_best = rows.is_empty() || self.best_epoch.is_none_or(|best| beats(self.history[best - 1]));
        self.history.push(epoch);
        if is_best {
            self.best_epoch = Some(self.history.len());
        }
        is_best
    }
}

/// The diagrams that `run` has left to train on after `epochs`, up to the epoch `pause`.
pub(super) fn remaining(run: &Run, pause: usize, epochs: usize, best_epoch: Option<usize>) -> Remaining {
    let until = |last: usize| last.min(pause).saturating_sub(epochs) as f64 * run.split.train().len() as f64;
    Remaining { runs: 1, least: until(last_epoch(run, best_epoch)), most: until(run.settings.epochs) }
}

fn last_epoch(run: &Run, best_epoch: Option<usize>) -> usize {
    match run.split.validation() {
        [] => run.settings.epochs,
        _ => run.settings.last_epoch(best_epoch.unwrap_or(1)),
    }
}
