//! Several methods on the same folds, each beside the first.

mod difference;
mod method;
mod outside;
mod table;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

pub use difference::Difference;
pub use method::Method;
pub use outside::Candidate;
use serde::Serialize;
use serde_json::{Value, json};

use super::scores::FoldPredictions;
use super::search::judging_settings;
use super::{
    CrossValidation, Folds, PartScores, Partition, Scheme, Scores, Search, Selection, Strategy, Summary,
};
use crate::config::Settings;
use crate::task::{Metric, Task, Truth};
use crate::train::Split;
use crate::{Config, Diagrams, Error, ErrorKind, Message, Result, Trainer, message};

/// What follows a method's name in the rows of its parts.
const ALONE: [&str; 2] = [", network alone", ", ridge head alone"];

/// How methods are compared. The default is 5 seeds on each of the [folds](Folds) that the data calls for.
///
/// ```
/// use ppe::study::{Compare, Folds, Method};
/// use ppe::{Config, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..24).map(|row| row % 2))?;
/// let config: Config = "width = 32\nepochs = 20\nmembers = 1".parse()?;
/// let mut compare = Compare::default();
/// (compare.folds, compare.seeds) = (Folds::random(3), 1);
///
/// let methods = [Method::new("ppe", config.clone()), Method::parse("rate=0", &config)?];
/// let comparison = compare.run(&mut Trainer::new(Device::cpu()), &data, &config, &methods)?;
/// assert!(comparison.methods[1].difference.unwrap().mean <= 0.0);
/// println!("{comparison}");
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Compare {
    /// The folds that all methods share.
    pub folds: Folds,
    /// The models of each method that are tested on each fold.
    pub seeds: usize,
    /// That of each method's search: see [`Search::strategy`].
    pub strategy: Option<Strategy>,
    /// For every method that has a choice: see [`Search::selection`].
    pub selection: Option<Selection>,
}

/// The methods that have been scored so far. It displays as their table. The example of [`Candidate`]
/// adds a method from outside.
///
/// ```
/// use ppe::study::{Compare, Folds, Method};
/// use ppe::{Config, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..8).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..8).map(|row| row % 2))?;
/// let config: Config = "width = 32\nepochs = 2\nmembers = 1".parse()?;
/// let mut compare = Compare::default();
/// (compare.folds, compare.seeds) = (Folds::random(2), 1);
///
/// let (mut comparison, methods) = (compare.begin(&data, &config)?, [Method::new("ppe", config)]);
/// comparison.check(&data, &methods)?;
/// comparison.train(&mut Trainer::new(Device::cpu()), &data, &methods[0])?;
/// let entry: &ppe::study::Entry = &comparison.methods[0];
/// assert_eq!((entry.name.as_str(), entry.folds.len(), entry.difference), ("ppe", 2, None));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// What was predicted.
    pub task: Task,
    /// What the scores and the differences measure.
    pub metric: Metric,
    /// How the folds were made.
    pub scheme: Scheme,
    /// Which rows chose each fold's trial or candidate.
    pub selection: Selection,
    /// As [`Scores::baseline`].
    pub baseline: Option<f64>,
    /// In the order in which they came. The first is the one that the others are set against.
    pub methods: Vec<Entry>,
    /// What the user should know.
    pub warnings: Vec<Message>,
    /// Their names.
    folds: Vec<String>,
    #[serde(skip)]
    compare: Compare,
    #[serde(skip)]
    pub(super) base: (Config, Settings),
    #[serde(skip)]
    partition: Partition,
    #[serde(skip)]
    truth: Truth,
    #[serde(skip)]
    fingerprint: u128,
}

/// One method's results in a [`Comparison`].
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The method's name.
    pub name: String,
    /// As [`Scores::mean`].
    pub mean: Option<f64>,
    /// As [`Scores::std`].
    pub std: Option<f64>,
    /// Its score less the first method's. Absent for that one.
    pub difference: Option<Difference>,
    /// As [`Scores::validation`].
    pub validation: Option<f64>,
    /// Each fold's test score.
    pub folds: Vec<Option<f64>>,
    /// Every metric that suits the task.
    pub metrics: BTreeMap<Metric, Summary>,
    /// The configurations that it chose among.
    pub trials: usize,
    /// If it was tuned or came from outside, the values that were tested on each fold.
    pub choices: Vec<Value>,
    /// Unless it came from outside, its settings; after a search, those that all folds chose.
    pub settings: Option<Settings>,
    /// If it came from outside, all its settings before any of its `choices`. Whoever adds it sets them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Value>,
    /// The time of all its training and predicting, search included.
    pub seconds: f64,
}

impl Default for Compare {
    fn default() -> Self {
        let Search { folds, seeds, strategy, selection, .. } = Search::default();
        Self { folds, seeds, strategy, selection }
    }
}

impl Compare {
    /// Checks all of `methods`, then trains each. `config` is as in [`Self::begin`].
    pub fn run(
        &self,
        trainer: &mut Trainer,
        data: &Diagrams,
        config: &Config,
        methods: &[Method],
    ) -> Result<Comparison> {
        let mut comparison = self.begin(data, config)?;
        comparison.check(data, methods)?;
        methods.iter().try_for_each(|method| comparison.train(trainer, data, method))?;
        Ok(comparison)
    }

    /// A comparison with no methods yet. `config` gives the seed, the task, the metric and the
    /// share of validation rows.
    pub fn begin(&self, data: &Diagrams, config: &Config) -> Result<Comparison> {
        let settings = config.settings(data)?;
        let partition = self.folds.partition(data, &judging_settings(settings), config.seed)?;
        let (Settings { task, metric, .. }, truth) = (settings, Truth::of(data, settings.task)?);
        let blind: Vec<_> =
            partition.splits.iter().map(|split| FoldPredictions::new(&truth, split, Vec::new())).collect();
        let baseline = Summary::of(metric, &blind).baseline;
        Ok(Comparison {
            task,
            metric,
            scheme: partition.scheme,
            selection: self.selection.unwrap_or(Selection::usual(config)),
            baseline,
            methods: Vec::new(),
            warnings: partition.warnings.clone(),
            folds: partition.names.clone(),
            compare: self.clone(),
            base: (config.clone(), settings),
            partition,
            truth,
            fingerprint: data.fingerprint(),
        })
    }
}

impl Comparison {
    /// The shared folds. They hold out validation rows even if the configuration does not.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The folds on which an untuned method is tested. They hold out validation rows only if the
    /// configuration does.
    #[doc(hidden)]
    pub fn tested_partition(&self, data: &Diagrams) -> Result<Partition> {
        let (config, settings) = &self.base;
        self.compare.folds.partition(data, settings, config.seed)
    }

    /// How many seeds judge a candidate from outside, under the comparison's strategy.
    #[doc(hidden)]
    pub fn judging_seeds(&self) -> usize {
        let strategy = self.compare.strategy.unwrap_or(Strategy::usual(&self.base.0));
        if strategy == Strategy::Full { self.compare.seeds } else { 1 }
    }

    /// The classes or the targets, in the order of a prediction's values.
    pub fn outputs(&self) -> &[String] {
        self.truth.names()
    }

    /// Fails now if [`Self::train`] would refuse one of `methods` later.
    pub fn check(&self, data: &Diagrams, methods: &[Method]) -> Result<()> {
        self.check_data(data)?;
        self.check_names(methods.iter().map(|method| method.name.as_str()))?;
        let check = |method: &Method| {
            let (settings, seed) = (method.config.settings(data)?, method.config.seed);
            if (seed, settings.task, settings.metric) != (self.base.0.seed, self.task, self.metric) {
                return Err(Error::input("its seed, task or metric differs from the comparison's")
                    .help("all methods share these, so set them for the whole comparison"));
            }
            self.search(method).map_or(Ok(()), |search| search.check(data, &method.config))
        };
        methods.iter().try_for_each(|method| {
            check(method).map_err(|error| error.at(format_args!("method {:?}", method.name)))
        })
    }

    /// Scores `method` as [`CrossValidation`] would, or with trials as a [`Search`] would. If all
    /// its runs diverge, it gets no score and a warning.
    pub fn train(&mut self, trainer: &mut Trainer, data: &Diagrams, method: &Method) -> Result<()> {
        self.check(data, std::slice::from_ref(method))?;
        let (Method { name, config, .. }, resumed, start) = (method, trainer.resumed_runs(), Instant::now());
        let result = match self.search(method) {
            None => {
                let study = CrossValidation::over(self.compare.folds, self.compare.seeds);
                study.run(trainer, data, config).map(|scores| Entry::of(name, scores))
            }
            Some(search) => search.run(trainer, data, config).map(|findings| {
                let choices =
                    findings.fold_choices.iter().map(|&trial| json!(findings.trials[trial].values)).collect();
                let (mut entries, warnings) = Entry::of(name, findings.scores);
                let trials = findings.trials.len();
                entries
                    .iter_mut()
                    .for_each(|entry| (entry.trials, entry.choices) = (trials, Vec::clone(&choices)));
                (entries, warnings)
            }),
        };
        let (mut entries, mut warnings) = match result {
            Err(error) if error.kind() == ErrorKind::Diverged => (
                vec![Entry::unscored(name, self.folds.len())],
                vec![error.to_string().replace("\nhelp:", ";").into()],
            ),
            result => result.map_err(|error| error.at(format_args!("method {name:?}")))?,
        };
        // A setting of the whole comparison is meant for the methods that read it.
        warnings.retain(|warning| !config.inherits_doubt(&self.base.0, warning));
        if trainer.resumed_runs() > resumed {
            warnings
                .push("runs came from a checkpoint, and the time leaves out their earlier training".into());
        }
        // The parts of one model show what the controls are to be set against.
        if self.methods.iter().any(|entry| entry.name.ends_with(ALONE[0])) {
            entries.truncate(1);
        }
        let time = start.elapsed();
        entries.into_iter().for_each(|entry| self.push(entry, time, std::mem::take(&mut warnings)));
        Ok(())
    }

    pub(super) fn check_data(&self, data: &Diagrams) -> Result<()> {
        if data.fingerprint() == self.fingerprint {
            return Ok(());
        }
        Err(Error::input("the comparison is of other data").help("give the data with which it began"))
    }

    fn check_names<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut seen: HashSet<_> = self.methods.iter().map(|entry| entry.name.as_str()).collect();
        match names.into_iter().find(|name| !seen.insert(name)) {
            Some(name) => Err(Error::input(format!("two methods are named {name:?}")).help("name each once")),
            None => Ok(()),
        }
    }

    fn search(&self, method: &Method) -> Option<Search> {
        let (&Compare { folds, seeds, strategy, .. }, selection) = (&self.compare, Some(self.selection));
        Some(Search {
            // The head chooses its own settings.
            trials: method.trials.filter(|_| !method.config.is_head_alone())?,
            folds,
            seeds,
            space: method.space.clone(),
            strategy,
            selection,
        })
    }

    fn push(&mut self, entry: Entry, time: Duration, warnings: impl IntoIterator<Item = Message>) {
        for warning in warnings.into_iter().filter(|warning| !self.partition.warnings.contains(warning)) {
            // Most warnings are about the data, so each is given once, after the methods that gave it.
            let (ending, name) = (format!(": {warning}"), entry.name.escape_debug());
            match self.warnings.iter_mut().find(|known| known.ends_with(&ending)) {
                Some(known) => {
                    *known = message!("{}, {name}: {}", &known[..known.len() - ending.len()], warning)
                }
                None => self.warnings.push(message!("{name}: {}", warning)),
            }
        }
        let count = |rows: fn(&Split) -> usize| {
            self.partition.splits.iter().map(|split| rows(split)).sum::<usize>() as f64
        };
        let test_ratio =
            count(|split| split.test().len()) / count(|split| split.train().len() + split.validation().len());
        let difference = self.methods.first().and_then(|first| {
            let pairs = entry.folds.iter().zip(&first.folds);
            let differences: Vec<_> = pairs.filter_map(|(&own, &first)| Some(own? - first?)).collect();
            Difference::over_folds(&differences, test_ratio)
        });
        self.methods.push(Entry { difference, seconds: time.as_secs_f64(), ..entry });
    }
}

impl Entry {
    fn unscored(name: &str, folds: usize) -> Self {
        Self { name: name.into(), folds: vec![None; folds], trials: 1, ..Self::default() }
    }

    /// The method, then any parts of it alone; and its warnings.
    fn of(name: &str, scores: Scores) -> (Vec<Self>, Vec<Message>) {
        let Scores { mean, validation, metrics, settings, .. } = scores;
        let entry = |ending: &str, PartScores { mean, validation, folds, metrics }, settings: Settings| {
            let (std, unscored) =
                (metrics[&settings.metric].std, Self::unscored(&format!("{name}{ending}"), 0));
            Self { mean, std, validation, metrics, folds, settings: Some(settings), ..unscored }
        };
        let folds = scores.folds.iter().map(|fold| fold.score).collect();
        let mut entries = vec![entry("", PartScores { mean, validation, folds, metrics }, settings)];
        let (network, ridge) = (Settings { ridge: false, ..settings }, Settings { members: 0, ..settings });
        entries.extend(scores.network_alone.map(|own| entry(ALONE[0], own, network)));
        entries.extend(scores.ridge_alone.map(|own| entry(ALONE[1], own, ridge)));
        (entries, scores.warnings)
    }
}
