//! Every setting of a training, and the schedule that they give.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use crate::diagram::{Coordinates, EssentialPoints, Variables};
use crate::model::Architecture;
use crate::task::{ClassWeights, Metric, Task};
use crate::{Diagrams, Error, Result, flag, message};

/// Which epoch is kept when several have the best validation score.
///
/// ```
/// use ppe::train::Ties;
/// use ppe::Config;
///
/// let config: Config = "ties = 'loss'".parse()?;
/// assert_eq!(config.ties, Some(Ties::Loss));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ties {
    /// The first.
    First,
    /// The one with the least validation loss. Ties are the rule when there are few diagrams.
    Loss,
}

/// Every setting of a training, from [`Config::settings`](super::Config::settings).
///
/// ```
/// use ppe::Config;
///
/// # use ppe::Diagrams;
/// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
/// #     .with_labels((0..24).map(|row| row % 2))?;
/// let mut settings = Config::default().settings(&data)?;
/// assert!(settings.of_member(1).frequency_scale > settings.frequency_scale);
/// assert!(settings.rate_at(0, 10) < settings.rate);
/// settings.dropout = 2.0;
/// assert!(settings.check().is_err());
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// What is predicted.
    pub task: Task,
    /// The score that chooses the epoch.
    pub metric: Metric,
    /// How much each class counts in the loss.
    pub class_weights: ClassWeights,
    /// Whether the network reads the data's covariates, if it has any.
    pub covariates: bool,
    /// The shape of the network.
    #[serde(flatten)]
    pub architecture: Architecture,
    /// The coordinate map.
    pub coordinates: Coordinates,
    /// What becomes of points that never die.
    pub essential_points: EssentialPoints,
    /// The most finite points that a diagram keeps in each channel: the longest-lived. All if absent.
    pub max_points: Option<usize>,
    /// The deviation of the Fourier frequencies, in turns per unit of the mapped coordinates.
    pub frequency_scale: f64,
    /// The frequencies' own deviations are spread evenly over this many octaves around that.
    pub frequency_octaves: f64,
    /// The frequencies are learned at this many times the rate, and the decay divided by it. With
    /// 0 they stay as drawn.
    pub frequency_rate: f64,
    /// The share of values that each dropout site zeroes.
    pub dropout: f64,
    /// The highest learning rate.
    pub rate: f64,
    /// AdamW's weight decay.
    pub decay: f64,
    /// The largest norm of the gradient.
    pub clip: f64,
    /// The label smoothing.
    pub smoothing: f64,
    /// The diagrams in a step. An epoch's last step may have fewer.
    pub batch: usize,
    /// The most epochs; the rate reaches zero at their end.
    pub epochs: usize,
    /// The epochs over which the rate rises.
    pub warmup: f64,
    /// A run stops after this many epochs without a better one. Warm-up epochs do not count.
    pub patience: usize,
    /// Which of several best epochs is kept.
    pub ties: Ties,
    /// The share of the diagrams that choose the epoch and are not trained on. With 0, the last
    /// epoch is kept.
    pub validation: f64,
    /// The runs, each with its own seed, that make up one model.
    pub members: usize,
    /// The ratio between the frequency scales of neighbouring members: see [`Self::of_member`].
    pub member_ratio: f64,
    /// The dropout of every second member, in place of [`Self::dropout`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_dropout: Option<f64>,
}

impl Settings {
    /// Refuses values that cannot be trained with.
    pub fn check(&self) -> Result<()> {
        self.architecture.check()?;
        let Self { task, metric, .. } = *self;
        if !metric.suits(task) {
            let suited: Vec<_> = Metric::all_for(task).iter().map(Metric::to_string).collect();
            return Err(Error::input(format!("the metric {metric} cannot score the task {task}"))
                .help(message!("use one of {}, or another {}", suited.join(", "), flag("task"))));
        }
        if task == Task::Regression && self.class_weights != ClassWeights::None {
            return Err(Error::input("a regression has no classes to weigh")
                .help(message!("leave out the class weights, or pass {}", Task::Classes.flag())));
        }
        if self.frequency_rate > 0.0 && self.architecture.ignores("frequencies") {
            return Err(Error::input(format!(
                "the encoder {} has no frequencies to learn",
                self.architecture.encoder
            ))
            .help("leave out the frequency rate, or use the encoder fourier"));
        }
        let ranges = [
            ("max_points", self.max_points.unwrap_or(1) as f64, 1.0, 1e9),
            ("frequency_scale", self.frequency_scale, 1e-30, 1e30),
            ("frequency_octaves", self.frequency_octaves, 0.0, 20.0),
            ("frequency_rate", self.frequency_rate, 0.0, 1e6),
            ("dropout", self.dropout, 0.0, 0.99),
            ("rate", self.rate, 0.0, 1e30),
            ("decay", self.decay, 0.0, 1e30),
            ("clip", self.clip, 1e-30, f64::INFINITY),
            ("smoothing", self.smoothing, 0.0, 1.0),
            ("batch", self.batch as f64, 1.0, 1e9),
            ("epochs", self.epochs as f64, 1.0, 1e6),
            ("warmup", self.warmup, 0.0, self.epochs as f64),
            ("patience", self.patience as f64, 1.0, 1e9),
            ("validation", self.validation, 0.0, 0.5),
            ("members", self.members as f64, 1.0, 1000.0),
            ("member_ratio", self.member_ratio, 1.0, 10.0),
            ("member_dropout", self.member_dropout.unwrap_or(0.0), 0.0, 0.99),
        ];
        let Some((name, value, low, high)) =
            ranges.into_iter().find(|&(_, value, low, high)| !(low..=high).contains(&value))
        else {
            return Ok(());
        };
        let [value, low, high] = [value, low, high].map(|number| format!("{number:?}"));
        let [value, low, high] = [&value, &low, &high].map(|text| text.trim_end_matches(".0"));
        Err(Error::input(format!("the setting `{name}` is {value}"))
            .help(format!("use a value from {low} to {high}")))
    }

    /// The settings of a model's member number `member`, counting from 0. The first has these. The
    /// next two lie one ratio finer and one coarser, and so on round. The finer ones take
    /// [`Coordinates::Blend`] in place of [`Coordinates::Power`], and the odd ones any
    /// [`Self::member_dropout`].
    #[must_use]
    pub fn of_member(&self, member: usize) -> Self {
        let factor = self.member_ratio.powi([0, 1, -1][member % 3]);
        let blends = factor > 1.0 && self.coordinates == Coordinates::Power;
        Self {
            frequency_scale: self.frequency_scale * factor,
            dropout: self.member_dropout.filter(|_| member % 2 == 1).unwrap_or(self.dropout),
            coordinates: if blends { Coordinates::Blend } else { self.coordinates },
            ..*self
        }
    }

    /// The learning rate of step `step`, counting from 0, when an epoch has `steps_per_epoch`: a
    /// linear rise over the warm-up, then half a cosine down to zero.
    pub fn rate_at(&self, step: usize, steps_per_epoch: usize) -> f64 {
        let [warmup, end] = [self.warmup, self.epochs as f64].map(|epochs| epochs * steps_per_epoch as f64);
        let step = step as f64;
        if step < warmup {
            return self.rate * ((step + 1.0) / warmup).min(1.0);
        }
        self.rate * (1.0 + (PI * ((step - warmup) / (end - warmup)).min(1.0)).cos()) / 2.0
    }

    /// The covariates that a run with these settings reads.
    pub(crate) fn covariates_of<'a>(&self, data: &'a Diagrams) -> Option<&'a Variables> {
        data.covariates().filter(|_| self.covariates)
    }

    /// The epoch, counting from 1, after which a run stops unless it finds a better one than `best`.
    pub(crate) fn last_epoch(&self, best: usize) -> usize {
        (best.max(self.warmup.ceil() as usize) + self.patience).min(self.epochs)
    }
}
