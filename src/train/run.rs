//! One run: what defines it, and what came of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Split;
use crate::config::Settings;
use crate::diagram::Preparation;
use crate::model::Matrix;
use crate::task::Scaling;

/// One network to train. Its result depends on these fields, the data and the kind of device alone.
///
/// ```
/// use ppe::train::{Run, Split};
/// use ppe::{Device, Trainer};
///
/// # use ppe::{Config, Diagrams};
/// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
/// #     .with_labels((0..24).map(|row| row % 2))?;
/// # let config: Config = "width = 32\nepochs = 3\nmembers = 1".parse()?;
/// let split = Split::new((0..16).collect(), (16..20).collect(), (20..24).collect())?;
/// let mut run = Run::new(config.settings(&data)?, split.into(), 7);
/// run.keep_weights = true;
/// assert!(Trainer::new(Device::cpu()).train(&data, &[run])?[0].weights.is_some());
/// # Ok::<(), ppe::Error>(())
/// ```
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
}

impl Run {
    /// A run whose weights are not kept.
    pub fn new(settings: Settings, split: Arc<Split>, seed: u64) -> Self {
        Self { settings, split, seed, keep_weights: false }
    }
}

/// The scores after one epoch.
///
/// ```
/// use ppe::{Device, Trainer};
///
/// # use ppe::{Config, Diagrams};
/// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
/// #     .with_labels((0..24).map(|row| row % 2))?;
/// # let config: Config = "width = 32\nepochs = 3\nmembers = 1".parse()?;
/// let fitted = Trainer::new(Device::cpu()).fit(&data, &config)?;
/// for (number, epoch) in (1..).zip(&fitted.outcomes[0].history) {
///     println!("epoch {number}: loss {}, validation {:?}", epoch.loss, epoch.validation_score);
/// }
/// # Ok::<(), ppe::Error>(())
/// ```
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
///
/// ```
/// use ppe::train::{Run, Split};
/// use ppe::{Device, Trainer};
///
/// # use ppe::{Config, Diagrams};
/// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
/// #     .with_labels((0..24).map(|row| row % 2))?;
/// # let config: Config = "width = 32\nepochs = 3\nmembers = 1".parse()?;
/// let split = Split::new((0..16).collect(), (16..20).collect(), (20..24).collect())?;
/// let run = Run::new(config.settings(&data)?, split.into(), 7);
/// let outcome = Trainer::new(Device::cpu()).train(&data, &[run])?.remove(0);
/// assert!(outcome.validation_score().is_some() && !outcome.diverged);
/// assert_eq!(outcome.test_predictions.unwrap().rows(), 4);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// Every epoch that ended with finite values.
    pub history: Vec<Epoch>,
    /// The epoch whose weights were kept, counting from 1. Absent if divergence left none.
    pub best_epoch: Option<usize>,
    /// Whether a value that was not finite stopped the run.
    pub diverged: bool,
    /// The coordinate map, fitted on the training and validation rows.
    pub preparation: Preparation,
    /// That of the covariates and targets, fitted on the training rows.
    pub scaling: Scaling,
    /// The best epoch's class probabilities or target values for the test rows, in the split's order.
    pub test_predictions: Option<Matrix>,
    /// The best epoch's flat weights, if the run asked for them.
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
