//! A study's results as one self-contained HTML page, and as JSON. See `docs/formats.md`.

mod chart;
mod evaluation;
mod html;
mod page;

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use evaluation::{EvaluatedRows, Evaluation};
use serde::Serialize;

use super::{Comparison, Findings, Scores, Selection, Space, Stage, Strategy, Trial};
use crate::config::Settings;
use crate::diagram::DataSummary;
use crate::task::{Metric, Task, Truth};
use crate::train::{Epoch, Fitted};
use crate::{Config, Diagrams, Error, Message, Result, output};

const FORMAT_VERSION: u64 = 1;

/// All that a reader needs to judge a training, a cross-validation, a search or a comparison, and to repeat it.
///
/// ```
/// use ppe::study::Report;
/// use ppe::{Config, CrossValidation, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..12).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..12).map(|row| row % 2))?;
/// let (config, device): (Config, _) = ("width = 32\nlayers = 1\nepochs = 3".parse()?, Device::cpu());
/// let scores = CrossValidation::new(2, 1).run(&mut Trainer::new(device.clone()), &data, &config)?;
/// let report = Report::of_cross_validation(&scores, &data, &config)?.data_name("toy").device(&device);
/// assert!(report.html()?.contains("Cross-validation on toy"));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Report {
    format_version: u64,
    kind: StudyKind,
    task: Task,
    metric: Metric,
    warnings: Vec<Message>,
    /// Absent for a single training.
    scores: Option<Scores>,
    search: Option<SearchSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<Comparison>,
    runs: Vec<Curve>,
    /// Absent for a comparison.
    tested: Option<Evaluation>,
    data: DataDescription,
    repeat: Repeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum StudyKind {
    Train,
    Cv,
    Search,
    Compare,
}

/// [`Findings`], without their scores.
#[derive(Clone, Debug, Serialize)]
struct SearchSummary {
    strategy: Strategy,
    selection: Selection,
    space: Space,
    stages: Vec<Stage>,
    trials: Vec<Trial>,
    fold_choices: Vec<usize>,
    chosen: usize,
    /// The text of a configuration file.
    config: String,
}

/// One run's learning curve.
#[derive(Clone, Debug, Serialize)]
struct Curve {
    fold: Option<String>,
    best_epoch: Option<usize>,
    diverged: bool,
    history: Vec<Epoch>,
}

#[derive(Clone, Debug, Serialize)]
struct DataDescription {
    name: Option<String>,
    fingerprint: String,
    origin: Option<String>,
    covariates: Vec<String>,
    #[serde(flatten)]
    summary: DataSummary,
}

#[derive(Clone, Debug, Serialize)]
struct Repeat {
    version: &'static str,
    command: Option<Vec<String>>,
    /// The text of a configuration file.
    config: String,
    settings: Settings,
    device: Option<String>,
    seconds: Option<f64>,
}

impl Report {
    /// The names of the files that [`Self::save`] writes.
    pub const FILES: [&str; 2] = ["report.html", "report.json"];

    /// Of what [`Trainer::fit`](crate::Trainer::fit) made of `data` and `config`. The model is judged
    /// on the test rows; if there are none, on the validation rows, or else on the training
    /// rows: by their held-out predictions, if the model is calibrated.
    pub fn of_training(fitted: &Fitted, data: &Diagrams, config: &Config) -> Result<Self> {
        let Fitted { model, settings, split, outcomes, warnings, .. } = fitted;
        let predicted = |rows| data.subset(rows).and_then(|own| Ok(model.predict(&own)?.values().clone()));
        let (kind, rows, predictions) = match (split.test(), split.validation(), &fitted.judged) {
            ([], [], Some((rows, predictions))) => (EvaluatedRows::HeldOut, &rows[..], predictions.clone()),
            ([], [], None) => (EvaluatedRows::Training, split.train(), predicted(split.train())?),
            ([], rows, _) => (EvaluatedRows::Validation, rows, predicted(rows)?),
            (rows, ..) => (EvaluatedRows::Test, rows, fitted.test.clone()),
        };
        let truth = Truth::of(data, settings.task)?;
        let tested = Evaluation::new(kind, data, &truth, settings.task, rows, &predictions, |_| None);
        let runs = outcomes.iter().map(|run| Curve {
            fold: None,
            best_epoch: run.best_epoch,
            diverged: run.diverged,
            history: run.history.clone(),
        });
        let report = Self::new(StudyKind::Train, data, config, *settings, warnings)?;
        Ok(Self { runs: runs.collect(), tested: Some(tested), ..report })
    }

    /// Of what [`CrossValidation::run`](super::CrossValidation::run) made of `data` and `config`.
    pub fn of_cross_validation(scores: &Scores, data: &Diagrams, config: &Config) -> Result<Self> {
        let own = &scores.out_of_fold;
        if own.truth().rows() != data.len() {
            let (scored, given) = (own.truth().rows(), data.len());
            return Err(Error::input(format!(
                "the scores are of {scored} diagrams, and the data has {given}"
            ))
            .help("give the data that was scored"));
        }
        let fold = |place: usize| Some(scores.folds[own.folds()[place]].name.clone());
        let (kind, truth) = (EvaluatedRows::OutOfFold, own.truth());
        let tested = Evaluation::new(kind, data, truth, scores.task, own.rows(), own.values(), fold);
        let runs = scores.folds.iter().flat_map(|fold| {
            fold.runs.iter().map(|run| Curve {
                fold: Some(fold.name.clone()),
                best_epoch: run.best_epoch,
                diverged: run.diverged,
                history: run.history.clone(),
            })
        });
        let report = Self::new(StudyKind::Cv, data, config, scores.settings, &scores.warnings)?;
        Ok(Self { scores: Some(scores.clone()), runs: runs.collect(), tested: Some(tested), ..report })
    }

    /// Of what [`Search::run`](super::Search::run) made of `data` and `config`.
    pub fn of_search(findings: &Findings, data: &Diagrams, config: &Config) -> Result<Self> {
        let report = Self::of_cross_validation(&findings.scores, data, config)?;
        let search = SearchSummary {
            strategy: findings.strategy,
            selection: findings.selection,
            space: findings.space.clone(),
            stages: findings.stages.clone(),
            trials: findings.trials.clone(),
            fold_choices: findings.fold_choices.clone(),
            chosen: findings.chosen,
            config: findings.config.to_toml()?,
        };
        Ok(Self { kind: StudyKind::Search, search: Some(search), ..report })
    }

    /// Of the methods that have been compared on `data`.
    pub fn of_comparison(comparison: &Comparison, data: &Diagrams) -> Result<Self> {
        comparison.check_data(data)?;
        let (config, settings) = &comparison.base;
        let report = Self::new(StudyKind::Compare, data, config, *settings, &comparison.warnings)?;
        Ok(Self { comparison: Some(comparison.clone()), ..report })
    }

    fn new(
        kind: StudyKind,
        data: &Diagrams,
        config: &Config,
        settings: Settings,
        warnings: &[Message],
    ) -> Result<Self> {
        Ok(Self {
            format_version: FORMAT_VERSION,
            kind,
            task: settings.task,
            metric: settings.metric,
            warnings: warnings.into(),
            scores: None,
            search: None,
            comparison: None,
            runs: Vec::new(),
            tested: None,
            data: DataDescription {
                name: None,
                fingerprint: format!("{:032x}", data.fingerprint()),
                origin: data.origin().map(str::to_owned),
                covariates: settings.covariates_of(data).map_or_else(Vec::new, |own| own.names().into()),
                summary: data.summary(),
            },
            repeat: Repeat {
                version: env!("CARGO_PKG_VERSION"),
                command: None,
                config: config.to_toml()?,
                settings,
                device: None,
                seconds: None,
            },
        })
    }

    /// Names the data, such as by its file.
    pub fn data_name(mut self, name: impl Into<String>) -> Self {
        self.data.name = Some(name.into());
        self
    }

    /// Records the program and the arguments that did the work.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.repeat.command = Some(words.into_iter().map(Into::into).collect());
        self
    }

    /// Records where the work was done.
    pub fn device(mut self, device: impl Display) -> Self {
        self.repeat.device = Some(device.to_string());
        self
    }

    /// Records how long it took.
    pub fn time(mut self, time: Duration) -> Self {
        self.repeat.seconds = Some(time.as_secs_f64());
        self
    }

    /// The page. It loads nothing and runs no script.
    pub fn html(&self) -> Result<String> {
        page::page(self).map_err(|cause| Error::io("draw", Path::new(Self::FILES[0]), cause))
    }

    /// Fails now if [`Self::save`] could not write to `folder` later, and leaves nothing behind.
    /// Gives the files that it would replace.
    pub fn check(folder: &Path) -> Result<Vec<PathBuf>> {
        let files = Self::FILES.map(|name| folder.join(name));
        if folder.is_dir() {
            files.iter().try_for_each(|file| output::check(file))?;
            return Ok(files.into_iter().filter(|file| file.exists()).collect());
        }
        if folder.symlink_metadata().is_ok() {
            return Err(Error::io("write", folder, "it is not a folder").help("give the name of a folder"));
        }
        // A folder can be made wherever a file can.
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
        let first_made = folder.ancestors().take_while(is_missing).last().unwrap_or(folder);
        output::check(&first_made.components().collect::<PathBuf>()).map(|()| Vec::new())
    }

    /// Writes [`Self::FILES`] in `folder`, which is made if need be.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let ([page, json], html) = (Self::FILES.map(|name| folder.join(name)), self.html()?);
        fs::create_dir_all(folder).map_err(|cause| Error::io("make the folder", folder, cause))?;
        output::write(&json, |out| {
            serde_json::to_writer(&mut *out, self)?;
            writeln!(out)
        })?;
        output::write(&page, |out| out.write_all(html.as_bytes()))
    }
}
