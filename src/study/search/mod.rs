//! A random search for settings, inside a cross-validation.

mod findings;
mod ranking;
mod space;
mod trial_runs;

pub use findings::{Findings, Trial};
use ranking::Ranking;
pub(super) use ranking::fold_choices;
pub use ranking::{Stage, Standing};
use serde::{Deserialize, Serialize};
use serde_json::json;
pub use space::Space;
use space::TrialConfig;
pub(super) use space::with_values;
use trial_runs::TrialRuns;

use super::cross_validation::{FoldModels, check_seeds};
use super::{Folds, Partition, Scores};
use crate::config::{Recipe, SearchLimit, Settings};
use crate::names::by_name;
use crate::task::Truth;
use crate::train::{Job, Need, Scheduler, Shard, to_the_end};
use crate::{Config, Diagrams, Error, Message, Result, Trainer, flag, message};

const MAX_TRIALS: usize = 10_000;
/// The share of rows that judge the trials, if the settings hold out none of their own.
const JUDGING_SHARE: f64 = 0.1;

/// How the work is shared among the trials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Successive halving: all start with few epochs and one seed, and the best third get more.
    Halving,
    /// Every trial is trained in full with one seed, and the best tenth with all seeds. No run waits half done.
    Screening,
    /// Every trial is trained in full, on every fold with every seed.
    Full,
}

/// Which rows choose the trial that is tested on a fold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Selection {
    /// That fold's own validation rows, so its test rows have no say.
    Nested,
    /// The validation rows of all folds, as in the paper. They include that fold's test rows.
    Pooled,
}

/// A random search. The default is 30 trials from a space that suits the recipe, with 5 seeds on each of the
/// [folds](Folds) that the data calls for.
///
/// ```
/// use ppe::study::{Folds, Search};
/// use ppe::{Config, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let config: Config = "width = 32\nlayers = 1\nepochs = 20".parse()?;
/// let mut search = Search::default();
/// (search.folds, search.seeds) = (Folds::random(3), 1);
/// search.space = Some("rate = [1e-9, 1e-3]".parse()?);
///
/// let mut trainer = Trainer::new(Device::cpu());
/// let findings = search.run(&mut trainer, &data, &config)?;
/// assert_eq!((findings.config.rate, findings.scores.mean), (Some(1e-3), Some(1.0)));
/// let model = trainer.fit(&data, &findings.config)?.model;
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Search {
    /// The most configurations to try. A small space may have fewer.
    pub trials: usize,
    /// The outer folds.
    pub folds: Folds,
    /// The models that are tested on each fold.
    pub seeds: usize,
    /// What to vary. If absent, the part that the configuration leaves open of a space around the
    /// default recipe, or of [`Space::paper_for`] under another recipe or method;
    /// the first trial is then the configuration itself, except under the paper's recipe.
    pub space: Option<Space>,
    /// If absent, [`Strategy::Full`] under the paper's recipe, [`Strategy::Screening`] in the default
    /// recipe's own space, and otherwise [`Strategy::Halving`].
    pub strategy: Option<Strategy>,
    /// If absent, [`Selection::Pooled`] under the paper's recipe, and otherwise [`Selection::Nested`].
    pub selection: Option<Selection>,
}

impl Default for Search {
    fn default() -> Self {
        Self { trials: 30, folds: Folds::default(), seeds: 5, space: None, strategy: None, selection: None }
    }
}

impl Search {
    /// Chooses a trial for each fold and tests it there, and chooses one for the final model.
    /// `config` gives all that the space does not.
    pub fn run(&self, trainer: &mut Trainer, data: &Diagrams, config: &Config) -> Result<Findings> {
        let findings = trainer.or_on_cpu(|trainer| self.run_as(trainer, data, config, None))?;
        Ok(findings.expect("only a shard leaves work to others"))
    }

    /// Does one shard's part of the training, beside other processes whose trainers have the same
    /// [checkpoint](crate::train::Checkpoints) folder. Once they have ended, [`Self::run`] gathers
    /// their work, trains what they left out, and returns what it would have returned alone.
    ///
    /// ```
    /// use ppe::train::{Checkpoints, Shard};
    /// use ppe::{Device, Trainer};
    ///
    /// # use ppe::study::{Folds, Search};
    /// # use ppe::{Config, Diagrams};
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
    /// #     .with_labels((0..24).map(|row| row % 2))?;
    /// # let config: Config = "width = 32\nepochs = 3\nmembers = 1".parse()?;
    /// # let mut search = Search::default();
    /// # (search.folds, search.seeds) = (Folds::random(2), 1);
    /// # search.space = Some("rate = [1e-5, 1e-4, 1e-3, 1e-2]".parse()?);
    /// # let findings = search.run(&mut Trainer::new(Device::cpu()), &data, &config)?;
    /// let trainer = || Trainer::new(Device::cpu()).with_checkpoints(Checkpoints::at(folder));
    /// for index in 0..2 {
    ///     search.run_shard(&mut trainer(), &data, &config, Shard::new(index, 2)?)?;
    /// }
    /// assert_eq!(search.run(&mut trainer(), &data, &config)?, findings);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_shard(
        &self,
        trainer: &mut Trainer,
        data: &Diagrams,
        config: &Config,
        shard: Shard,
    ) -> Result<()> {
        trainer.or_on_cpu(|trainer| self.run_as(trainer, data, config, Some(shard))).map(drop)
    }

    /// A shard has no findings.
    fn run_as(
        &self,
        trainer: &mut Trainer,
        data: &Diagrams,
        config: &Config,
        shard: Option<Shard>,
    ) -> Result<Option<Findings>> {
        let screens = self.space.is_none() && Space::is_short_for(config);
        let strategy =
            self.strategy.unwrap_or(if screens { Strategy::Screening } else { Strategy::usual(config) });
        let selection = self.selection.unwrap_or(Selection::usual(config));
        let mut warnings = Vec::new();
        let (space, candidates) = self.candidates(data, config, &mut warnings)?;
        let shared = candidates[0].settings;
        let partition = self.folds.partition(data, &shared, config.seed)?;
        let folds = partition.splits.len();
        check_seeds(self.seeds, folds * candidates.len().max(shared.members))?;
        let judging = self.judging_partition(data, shared, config.seed)?;

        let trial_runs = TrialRuns::new(&candidates, &judging, self.seeds, config.seed);
        let job =
            Job { data, runs: &trial_runs.runs, purpose: &[strategy.to_string(), selection.to_string()] };
        let mut scheduler = Scheduler::new(trainer, job, shard)?;
        let mut rankings = Ranking::all(selection, folds, candidates.len());
        let stages = Stage::plan(strategy, candidates.len(), self.seeds);
        let untrained_members = shared.members - usize::from(judging == partition && !shared.calibrate);
        if !trial_runs.hold(&mut scheduler, &mut rankings, &stages, self.seeds * untrained_members)? {
            return Ok(None);
        }

        let (chosen, own) = (rankings[0].leader(), &rankings[1..]);
        let fold_choices = Ranking::fold_choices(&rankings);
        let (truth, settings_of) =
            (Truth::of(data, shared.task)?, |fold: usize| candidates[fold_choices[fold]].settings);
        let plan = FoldModels::new(data, &truth, &partition, (config.seed, self.seeds), settings_of);
        let runs = plan.runs();
        if shard.is_some() {
            return scheduler.share(&to_the_end(&runs), Need::None).map(|_| None);
        }
        let outcomes = scheduler.finish(&runs)?;
        let mut scores = Scores::new(trainer, &plan, candidates[chosen].settings, &outcomes)?;
        warnings.extend(config.doubts(data, &Vec::from_iter(candidates.iter().map(|own| own.settings))));
        warnings.extend(pooling_warning(selection, folds, candidates.len()));
        scores.warnings.splice(..0, warnings);

        let trial = |(number, candidate): (usize, &TrialConfig)| {
            let settings = json!(candidate.settings);
            let value = |key: &str| {
                let settled = settings.get(key).unwrap_or(&settings["rival"][key]);
                candidate.values.get(key).map_or_else(|| settled.clone(), |drawn| json!(drawn))
            };
            Trial {
                number,
                values: space.keys().map(|key| (key.to_owned(), value(key))).collect(),
                standing: rankings[0].standings[number],
                folds: own.iter().map(|ranking| ranking.standings[number]).collect(),
            }
        };
        let (trials, config) =
            (candidates.iter().enumerate().map(trial).collect(), candidates[chosen].config.clone());
        Ok(Some(Findings {
            scores,
            strategy,
            selection,
            space,
            stages,
            trials,
            fold_choices,
            chosen,
            config,
        }))
    }

    /// Fails now if [`Self::run`] could draw no trials.
    pub(super) fn check(&self, data: &Diagrams, config: &Config) -> Result<()> {
        self.candidates(data, config, &mut Vec::new()).map(drop)
    }

    fn candidates(
        &self,
        data: &Diagrams,
        config: &Config,
        warnings: &mut Vec<Message>,
    ) -> Result<(Space, Vec<TrialConfig>)> {
        if !(1..=MAX_TRIALS).contains(&self.trials) {
            return Err(Error::input(format!("cannot make {} trials", self.trials))
                .help(message!("set {} to a number from 1 to {MAX_TRIALS}", flag("trials"))));
        }
        if config.settings(data).is_ok_and(|settings| settings.members == 0) {
            return Err(Error::input(
                "the ridge head chooses its own settings, so there is nothing to search",
            )
            .help("cross-validate it instead"));
        }
        let mut candidates = Vec::new();
        let space = match &self.space {
            Some(space) => {
                let (_, set) = space.left_open_by(config)?;
                warnings
                    .extend(set.iter().map(|key| message!("the search space replaces the given `{key}`")));
                if let Some(key) = space.keys().find(|key| SearchLimit::LaterMembers.applies_to(key)) {
                    let fault =
                        format!("trials are judged on their first member, which `{key}` does not change");
                    let help =
                        message!("cross-validate its values with {} instead", flag("validation").with(0.1));
                    return Err(Error::input(fault).help(help));
                }
                space.check(config, data).map(|()| space.clone())?
            }
            None => {
                let untuned = TrialConfig::new(config, toml::Table::new(), data)?;
                let architecture = untuned.settings.architecture;
                candidates.extend((config.recipe != Recipe::Paper).then_some(untuned));
                Space::usual_for(config).left_open_by(config)?.0.without(|key| architecture.ignores(key))
            }
        };
        space.draw(config, data, self.trials, &mut candidates)?;
        Ok((space, candidates))
    }

    /// The same test rows as the settings' own, with validation rows in every fold.
    fn judging_partition(&self, data: &Diagrams, settings: Settings, seed: u64) -> Result<Partition> {
        let partition = self.folds.partition(data, &judging_settings(settings), seed)?;
        match partition.splits.iter().position(|split| split.validation().is_empty()) {
            Some(fold) => Err(Error::input(format!(
                "fold {} has no diagram to spare for validation, so nothing can choose a trial",
                partition.names[fold].escape_debug()
            ))
            .help("use more folds or more diagrams, or cross-validate with no search")),
            None => Ok(partition),
        }
    }
}

/// The settings whose validation rows judge the trials.
pub(super) fn judging_settings(settings: Settings) -> Settings {
    Settings {
        validation: if settings.validation > 0.0 { settings.validation } else { JUDGING_SHARE },
        ..settings
    }
}

pub(super) fn pooling_warning(selection: Selection, folds: usize, trials: usize) -> Option<Message> {
    (selection == Selection::Pooled && folds > 1 && trials > 1).then(|| {
        message!("each fold's test rows helped choose the trial, as in the paper, which may flatter the score; {} avoids that", flag("selection").with("nested"))
    })
}

impl Strategy {
    pub(super) fn usual(config: &Config) -> Self {
        if config.recipe == Recipe::Paper { Self::Full } else { Self::Halving }
    }
}

impl Selection {
    pub(super) fn usual(config: &Config) -> Self {
        if config.recipe == Recipe::Paper { Self::Pooled } else { Self::Nested }
    }
}

by_name!(Strategy, Selection);
