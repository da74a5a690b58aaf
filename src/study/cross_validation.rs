//! The paper's protocol: every fold and seed, trained together, and scored at the epoch that
//! validation chose.

use std::sync::Arc;

use super::{Folds, Partition, Scores};
use crate::config::Settings;
use crate::seed::Seed;
use crate::task::Truth;
use crate::train::{Ensemble, Run};
use crate::{Config, Diagrams, Error, Result, Trainer};

const MAX_RUNS: usize = 100_000;

/// Cross-validation. The default is 5 seeds on each of the [folds](Folds) that the data calls for,
/// which for data without groups or splits is the paper's protocol.
///
/// ```
/// use ppe::{Config, CrossValidation, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let config: Config = "width = 32\nlayers = 1\nepochs = 20".parse()?;
/// let scores = CrossValidation::new(3, 2).run(&mut Trainer::new(Device::cpu()), &data, &config)?;
/// assert_eq!((scores.mean, scores.folds.len()), (Some(1.0), 3));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrossValidation {
    folds: Folds,
    seeds: usize,
}

impl Default for CrossValidation {
    fn default() -> Self {
        Self::over(Folds::default(), 5)
    }
}

impl CrossValidation {
    /// `folds` [random](Folds::random) folds, on each of which `seeds` models are trained.
    pub fn new(folds: usize, seeds: usize) -> Self {
        Self::over(Folds::random(folds), seeds)
    }

    /// Any choice of folds, on each of which `seeds` models are trained.
    ///
    /// ```
    /// use ppe::study::{Folds, Scheme};
    /// use ppe::{CrossValidation, Device, Trainer};
    ///
    /// # use ppe::{Config, Diagrams};
    /// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
    /// #     .with_labels((0..24).map(|row| row % 2))?;
    /// # let config: Config = "width = 32\nepochs = 3\nmembers = 1".parse()?;
    /// let data = data.with_groups((0..24).map(|row| row / 4))?;
    /// let folds = Folds { scheme: Some(Scheme::Grouped), count: Some(2) };
    /// let scores = CrossValidation::over(folds, 1).run(&mut Trainer::new(Device::cpu()), &data, &config)?;
    /// assert_eq!(scores.scheme, Scheme::Grouped);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn over(folds: Folds, seeds: usize) -> Self {
        Self { folds, seeds }
    }

    /// Trains and scores them all.
    pub fn run(&self, trainer: &mut Trainer, data: &Diagrams, config: &Config) -> Result<Scores> {
        let settings = config.settings(data)?;
        let partition = self.folds.partition(data, &settings, config.seed)?;
        check_seeds(self.seeds, partition.splits.len() * settings.members.max(1))?;
        let truth = Truth::of(data, settings.task)?;
        let plan = FoldModels::new(data, &truth, &partition, (config.seed, self.seeds), |_| settings);
        let outcomes = trainer.train(data, &plan.runs())?;
        let mut scores = Scores::new(trainer, &plan, settings, &outcomes)?;
        scores.warnings.splice(..0, config.doubts(data, &[settings]));
        Ok(scores)
    }
}

/// Refuses a number of seeds that makes no runs or too many, when each seed makes `runs`.
pub(super) fn check_seeds(seeds: usize, runs: usize) -> Result<()> {
    if (1..=MAX_RUNS / runs).contains(&seeds) {
        return Ok(());
    }
    Err(Error::input(format!("cannot train {seeds} seeds on each fold"))
        .help(format!("use at least one seed, and at most {MAX_RUNS} runs in all; each seed makes {runs}")))
}

/// The seed of the model number `model` on a fold. Its members' seeds are numbered from it.
pub(super) fn model_seed(seed: u64, fold: usize, model: usize) -> Seed {
    Seed(seed).named("runs").numbered(fold).numbered(model)
}

/// The models to test: `seeds` on each fold.
pub(super) struct FoldModels<'a> {
    pub data: &'a Diagrams,
    pub truth: &'a Truth,
    pub partition: &'a Partition,
    pub ensembles: Vec<Ensemble<'a>>,
    pub seeds: usize,
    seed: u64,
}

impl<'a> FoldModels<'a> {
    pub fn new(
        data: &'a Diagrams,
        truth: &'a Truth,
        partition: &'a Partition,
        (seed, seeds): (u64, usize),
        settings_of: impl Fn(usize) -> Settings,
    ) -> Self {
        let ensemble = |(fold, split)| {
            Ensemble::new(
                data,
                truth,
                settings_of(fold),
                Arc::clone(split),
                Seed(seed).named("folds").numbered(fold),
            )
        };
        Self {
            data,
            truth,
            partition,
            ensembles: partition.splits.iter().enumerate().map(ensemble).collect(),
            seeds,
            seed,
        }
    }

    /// Fold after fold and seed after seed, one for each member.
    pub fn runs(&self) -> Vec<Run> {
        let models =
            (0..self.ensembles.len()).flat_map(|fold| (0..self.seeds).map(move |model| (fold, model)));
        models
            .flat_map(|(fold, model)| self.ensembles[fold].runs(model_seed(self.seed, fold, model)))
            .collect()
    }
}
