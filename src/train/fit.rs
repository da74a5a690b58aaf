//! From labelled diagrams to one model.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::starting_model::{StartingModel, seen_by};
use super::{
    Combined, Ensemble, Outcome, Run, Split, Strata, Trainer, all_diverged, check_covariates, data_warnings,
    duplicate_warnings, group_warning,
};
use crate::config::{Config, Settings};
use crate::diagram::{Channels, TrainingRange};
use crate::model::{Description, Matrix, Member, Novelty};
use crate::seed::Seed;
use crate::task::{Metric, Task, Truth};
use crate::{Diagrams, Message, Model, Result, flag, message};

/// A trained model, and how its training went.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// The best epoch of each run, on the trainer's device.
    pub model: Model,
    /// The settings that the configuration came to.
    pub settings: Settings,
    /// The rows that were trained on, those that chose the epoch, and the data's own test rows.
    pub split: Arc<Split>,
    /// The model's score on the rows that the data's splits call `test`, if they define it.
    pub test_score: Option<f64>,
    /// The same for every metric that suits the task and is defined.
    pub test_metrics: BTreeMap<Metric, f64>,
    /// As [`Self::validation_score`], for every metric that suits the task. Empty unless the model is calibrated.
    pub validation_metrics: BTreeMap<Metric, f64>,
    /// The validation scores of the network alone and of the ridge head alone, if the model has both.
    pub validation_alone: Option<[Option<f64>; 2]>,
    /// One for each run. Their weights have moved into the model.
    pub outcomes: Vec<Outcome>,
    /// What the user should know, such as a run that diverged.
    pub warnings: Vec<Message>,
    validation: Option<f64>,
    /// Its predictions for the test rows.
    #[cfg_attr(not(feature = "plot"), expect(dead_code, reason = "only reports read it"))]
    pub(crate) test: Matrix,
    /// The rows of a calibrated model's validation score, and its predictions for them.
    #[cfg_attr(not(feature = "plot"), expect(dead_code, reason = "only reports read it"))]
    pub(crate) judged: Option<(Vec<usize>, Matrix)>,
}

impl Fitted {
    /// The score on the validation rows, which chose the epoch, so that new data will score a little
    /// lower. Without any, a calibrated model's score on its training rows, each as predicted by the
    /// member and the ridge head that left it out.
    pub fn validation_score(&self) -> Option<f64> {
        self.validation
    }
}

impl Trainer<'_> {
    /// Trains one model on `data`, of which a stratified share, in whole groups, chooses the epoch.
    /// Splits named `train`, `valid` and `test` are honoured: see [`Diagrams::without_splits`].
    pub fn fit(&mut self, data: &Diagrams, config: &Config) -> Result<Fitted> {
        self.fit_with(data, config, None)
    }

    /// As [`Self::fit`], but the members start with the coordinate maps and the weights of those of `model`,
    /// under a new last layer. The classes or targets may be any. `config` cannot change the network's shape.
    ///
    /// ```
    /// use ppe::{Config, Device, Diagrams, Trainer};
    ///
    /// let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row))]))?;
    /// let (mut trainer, config) = (Trainer::new(Device::cpu()), "epochs = 3".parse::<Config>()?);
    /// let first = trainer.fit(&data.clone().with_labels((0..24).map(|row| row / 12))?, &config)?.model;
    /// let second = trainer.fit_from(&first, &data.with_labels((0..24).map(|row| row / 8))?, &config)?.model;
    /// assert_eq!(second.classes(), ["0", "1", "2"]);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn fit_from(&mut self, model: &Model, data: &Diagrams, config: &Config) -> Result<Fitted> {
        self.fit_with(data, config, Some(&StartingModel::new(model, data)?))
    }

    fn fit_with(
        &mut self,
        data: &Diagrams,
        config: &Config,
        start: Option<&StartingModel>,
    ) -> Result<Fitted> {
        let settings = start.map_or_else(|| config.settings(data), |start| start.settings(config))?;
        let seed = Seed(config.seed);
        let truth = Truth::of(data, settings.task)?;
        check_covariates(data, &truth, &settings)?;
        let (strata, share) = (Strata::new(&truth, data.groups()), settings.validation);
        let split = match data.splits().filter(|splits| Split::is_named_in(splits)) {
            Some(splits) => Split::named(splits, &strata, share, seed.named("validation"))?,
            None => Split::holding_out(&strata, Vec::new(), share, seed.named("validation"))?,
        };
        let split = Arc::new(split.weighed(data));
        truth.check_measured(data, split.train())?;
        let mut ensemble = Ensemble::new(data, &truth, settings, Arc::clone(&split), seed);
        start.inspect(|start| ensemble.start_from(start));
        let runs = ensemble.runs(seed.named("members")).map(|run| Run { keep_weights: true, ..run });
        let mut runs: Vec<_> = runs.collect();
        start.map(|start| start.hand_over(&mut runs, &truth)).transpose()?;
        let mut outcomes = self.train(data, &runs)?;
        let mut description = describe(data, &truth, config, &settings, Vec::new())?;
        start.inspect(|start| start.describe(&mut description));
        let (ridge, head) = self
            .fit_ridges(std::slice::from_ref(&ensemble), &description.channels, |ridge| ridge)?
            .pop()
            .flatten()
            .unzip();
        let (Combined { blend, test, validation, judged, errors }, network) =
            ensemble.combine(&outcomes, head.as_ref()).ok_or_else(|| all_diverged(&settings))?;
        let validation_alone =
            network.map(|own| [Some(own), ensemble.head_alone(head.as_ref())].map(|part| part?.validation));

        let mut warnings = config.doubts(data, &[settings]);
        warnings.extend(data_warnings(data, &settings));
        warnings.extend(start.into_iter().flat_map(|start| start.warnings(&split, &runs)));
        warnings.extend(ensemble.warnings().into_iter().map(Message::from));
        warnings.extend(truth.wild_score_warnings(data, split.train()).into_iter().map(Message::from));
        let splits = std::slice::from_ref(&split);
        warnings.extend(group_warning(data, splits, "give all diagrams of a group the same split".into()));
        if let held_out @ 1.. = split.test().len() {
            warnings.push(message!(
                "the {held_out} diagrams in the data's `test` split are not trained on; {} uses them too",
                flag("ignore-splits")
            ));
            warnings.extend(duplicate_warnings(data, settings.covariates_of(data), &truth, splits));
        }
        let scores = |rows: &[usize], predictions: &Matrix| -> BTreeMap<_, _> {
            let score = |&metric: &Metric| Some((metric, metric.score(&truth, rows, predictions.values())?));
            Metric::all_for(settings.task).iter().filter_map(score).collect()
        };
        let (test_metrics, judged) = (scores(split.test(), &test), judged.filter(|_| validation.is_some()));
        let validation_metrics = judged.as_ref().map(|(rows, own)| scores(rows, own)).unwrap_or_default();
        let test_score = test_metrics.get(&settings.metric).copied();
        let (mut members, mut weights) = (Vec::new(), Vec::new());
        for (member, outcome) in outcomes.iter_mut().enumerate() {
            warnings.extend(outcome.divergence().map(|fate| message!("member {member} {fate}")));
            if let Some(flat) = outcome.weights.take() {
                members.push(Member {
                    preparation: outcome.preparation.clone(),
                    scaling: outcome.scaling.clone(),
                });
                weights.push(flat);
            }
        }
        let of_head = head.map(|own| own.novelties).unwrap_or_default();
        let novelty =
            blend.as_ref().map(|_| Novelty::fit(&description.channels, data, split.train(), &of_head));
        let description = Description { members, ridge, blend, errors, novelty, ..description };
        let mut model = Model::new(description, &weights, &self.devices[0])?;
        model.seen = seen_by(data, &split, (&runs, &outcomes), start);
        Ok(Fitted {
            model,
            settings,
            split,
            test_score,
            test_metrics,
            validation_metrics,
            validation_alone,
            outcomes,
            warnings,
            validation,
            test,
            judged,
        })
    }
}

/// A model of `members` alone that learns `truth` from `data`.
pub(super) fn describe(
    data: &Diagrams,
    truth: &Truth,
    config: &Config,
    settings: &Settings,
    members: Vec<Member>,
) -> Result<Description> {
    let (channels, names) = (Channels::of(data, settings.essential_points)?, truth.names().to_vec());
    let (classes, targets) =
        if truth.targets().is_some() { (Vec::new(), names) } else { (names, Vec::new()) };
    Ok(Description {
        architecture: settings.architecture,
        range: Some(TrainingRange::of(&channels, data)),
        channels,
        classes,
        targets,
        multilabel: truth.task() == Task::Multilabel,
        covariates: settings.covariates_of(data).map_or_else(Vec::new, |own| own.names().into()),
        origin: data.origin().map(str::to_owned),
        members,
        ridge: None,
        blend: None,
        errors: None,
        novelty: None,
        training: serde_json::json!({ "recipe": config.recipe, "seed": config.seed, "settings": settings }),
    })
}
