//! The paper's protocol: every fold and seed, trained together, and scored at the epoch that
//! validation chose.

use std::sync::Arc;

use super::{Folds, Partition, Scores};
use crate::config::Settings;
use crate::seed::Seed;
use crate::train::Run;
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
        check_seeds(self.seeds, partition.splits.len() * settings.members)?;
        let runs_of = |fold| fold_runs(settings, &partition, config.seed, fold, self.seeds);
        let runs: Vec<_> = (0..partition.splits.len()).flat_map(runs_of).collect();
        let outcomes = trainer.train(data, &runs)?;

        let folds = outcomes.chunks(self.seeds * settings.members);
        let models: Vec<_> = folds.map(|fold| fold.chunks(settings.members).collect()).collect();
        let mut scores = Scores::new(data, &partition, settings, &models)?;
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

/// The runs of one fold: seed after seed, one for each member.
pub(super) fn fold_runs(
    settings: Settings,
    partition: &Partition,
    seed: u64,
    fold: usize,
    seeds: usize,
) -> impl Iterator<Item = Run> {
    let of_fold = Seed(seed).named("runs").numbered(fold);
    let run = move |seed, member| {
        let seed = of_fold.numbered(seed).numbered(member);
        Run::new(settings.of_member(member), Arc::clone(&partition.splits[fold]), seed.0)
    };
    (0..seeds).flat_map(move |seed| (0..settings.members).map(move |member| run(seed, member)))
}
