//! One run: what defines it, and what came of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Split;
use super::starting_model::Start;
use crate::Diagrams;
use crate::config::Settings;
use crate::diagram::Preparation;
use crate::model::Matrix;
use crate::task::Scaling;

/// One network to train. Its result depends on these fields, the data and the kind of device alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// How it trains. The split has already settled [`Settings::validation`].
    pub settings: Settings,
    /// Its rows. Runs that share one split also share the work of fitting a coordinate map.
    pub split: Arc<Split>,
    /// Decides its first weights, its batches and its dropout masks.
    pub seed: u64,
    /// Whether its weights are fetched from the device, for [`Outcome::weights`].
    pub keep_weights: bool,
    /// Present if it starts from a trained model. Then all runs of its job start from that one.
    pub(super) start: Option<Arc<Start>>,
}

impl Run {
    /// The rows that it predicts once it has stopped: the test rows, and those that calibrate it.
    pub(super) fn predicted_rows(&self) -> [&[usize]; 3] {
        let validation = if self.settings.calibrate { self.split.validation() } else { &[] };
        [self.split.test(), self.split.held_out(), validation]
    }

    /// A run whose weights are not kept.
    pub fn new(settings: Settings, split: Arc<Split>, seed: u64) -> Self {
        Self { settings, split, seed, keep_weights: false, start: None }
    }

    /// The epoch, counting from 1, after which it stops unless it finds a better one than `best`.
    pub(super) fn last_epoch(&self, best: Option<usize>) -> usize {
        let Settings { epochs, warmup, patience, .. } = self.settings;
        match self.split.validation() {
            [] => epochs,
            _ => (best.unwrap_or(1).max(warmup.ceil() as usize) + patience).min(epochs),
        }
    }

    /// Thousands of multiplications for a mean diagram, by which runs of unlike shapes are compared.
    pub(super) fn cost(&self, data: &Diagrams) -> f64 {
        let (shape, cap) = (self.settings.architecture, self.settings.max_points.unwrap_or(usize::MAX));
        let tokens = shape.most_tokens((data.points().len() / data.len().max(1)).min(cap)) as f64;
        (shape.multiplications(tokens) / 1e3).ceil()
    }
}

/// The scores after one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// The mean of the steps' losses, with dropout.
    pub loss: f32,
    /// The run's [metric](Settings::metric) on the validation rows, if they define it.
    pub validation_score: Option<f64>,
    /// The mean loss on them, if there are any: cross-entropy, or squared error in deviations.
    pub validation_loss: Option<f64>,
}

/// What came of a [`Run`]. It holds no NaN.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Every epoch that ended with finite values.
    pub history: Vec<Epoch>,
    /// The epoch whose weights were kept, counting from 1. Absent if divergence left none.
    pub best_epoch: Option<usize>,
    /// Whether a value that was not finite stopped the run.
    pub diverged: bool,
    /// The coordinate map, fitted on the training and validation rows.
    #[doc(hidden)]
    pub preparation: Preparation,
    /// That of the covariates and targets, fitted on the training rows.
    #[doc(hidden)]
    pub scaling: Scaling,
    /// The best epoch's class probabilities or target values for the test rows, in the split's order.
    #[serde(skip)]
    pub test_predictions: Option<Matrix>,
    /// The same for the rows that it left out and for the validation rows, if it is to be calibrated.
    #[serde(skip)]
    pub(crate) unseen_predictions: Option<[Matrix; 2]>,
    /// The best epoch's flat weights, if the run asked for them.
    #[serde(skip)]
    pub weights: Option<Vec<f32>>,
}

impl Outcome {
    /// The best epoch's score on the validation rows. Compare them by [`merit`](crate::task::Metric::merit).
    pub fn validation_score(&self) -> Option<f64> {
        self.history.get(self.best_epoch?.checked_sub(1)?)?.validation_score
    }

    /// Says what became of the run, if it diverged.
    pub(crate) fn divergence(&self) -> Option<String> {
        let fate = || match self.best_epoch {
            Some(best) => {
                format!("in epoch {} and keeps the weights of epoch {best}", self.history.len() + 1)
            }
            None => "and is left out".into(),
        };
        self.diverged.then(|| format!("diverged {}; a lower rate may help", fate()))
    }
}
