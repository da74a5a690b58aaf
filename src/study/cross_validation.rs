//! The paper's protocol: every fold and seed, trained together, and scored at the epoch that
//! validation chose.

use std::sync::Arc;

use super::{Folds, Scores};
use crate::train::{Run, Seed};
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
    pub fn over(folds: Folds, seeds: usize) -> Self {
        Self { folds, seeds }
    }

    /// Trains and scores them all.
    pub fn run(&self, trainer: &mut Trainer, data: &Diagrams, config: &Config) -> Result<Scores> {
        let settings = config.settings(data)?;
        let partition = self.folds.partition(data, &settings, config.seed)?;
        let most_seeds = MAX_RUNS / (partition.splits.len() * settings.members);
        if !(1..=most_seeds).contains(&self.seeds) {
            return Err(Error::input(format!("cannot train {} seeds on each fold", self.seeds)).help(
                format!("use at least one seed, and at most {MAX_RUNS} runs over all folds and members"),
            ));
        }
        let mut runs = Vec::new();
        for (fold, split) in partition.splits.iter().enumerate() {
            for seed in 0..self.seeds {
                let seed = Seed(config.seed).named("runs").numbered(fold).numbered(seed);
                let run = |member| Run::new(settings, Arc::clone(split), seed.numbered(member).0);
                runs.extend((0..settings.members).map(run));
            }
        }
        let outcomes = trainer.train(data, &runs)?;

        let folds = outcomes.chunks(self.seeds * settings.members);
        let models: Vec<_> = folds.map(|fold| fold.chunks(settings.members).collect()).collect();
        let mut scores = Scores::new(data, &partition, settings, &models)?;
        scores.warnings.splice(..0, config.doubt(data, &settings));
        Ok(scores)
    }
}
