//! From labelled diagrams to one model.

use std::sync::Arc;

use super::{
    Config, Outcome, Run, Seed, Settings, Split, Trainer, all_diverged, class_labels, data_warnings, mean,
};
use crate::diagram::{Channels, TrainingRange};
use crate::model::{Description, Member};
use crate::{Diagrams, Model, Result};

/// A trained model, and how its training went.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// The best epoch of each run, on the trainer's device.
    pub model: Model,
    /// The settings that the configuration came to.
    pub settings: Settings,
    /// The rows that were trained on, and those that chose the epoch.
    pub split: Arc<Split>,
    /// One for each run. Their weights have moved into the model.
    pub outcomes: Vec<Outcome>,
    /// What the user should know, such as a run that diverged.
    pub warnings: Vec<String>,
}

impl Fitted {
    /// The members' mean accuracy on the validation rows. Those rows chose the epoch, so new data
    /// will score a little lower.
    pub fn validation_score(&self) -> Option<f64> {
        mean(self.outcomes.iter().filter_map(Outcome::validation_score))
    }
}

impl Trainer<'_> {
    /// Trains one model on `data`, of which a stratified share chooses the epoch.
    pub fn fit(&mut self, data: &Diagrams, config: &Config) -> Result<Fitted> {
        let (labels, settings, seed) = (class_labels(data)?, config.settings(data)?, Seed(config.seed));
        let split =
            Arc::new(Split::holding_out(labels, Vec::new(), settings.validation, seed.named("validation"))?);
        let run = |member| Run {
            keep_weights: true,
            ..Run::new(settings, Arc::clone(&split), seed.named("members").numbered(member).0)
        };
        let mut outcomes = self.train(data, &(0..settings.members).map(run).collect::<Vec<_>>())?;

        let mut warnings = data_warnings(data, labels, &settings);
        let (mut members, mut weights) = (Vec::new(), Vec::new());
        for (member, outcome) in outcomes.iter_mut().enumerate() {
            warnings.extend(outcome.divergence().map(|fate| format!("member {member} {fate}")));
            if let Some(flat) = outcome.weights.take() {
                members.push(Member { preparation: outcome.preparation.clone() });
                weights.push(flat);
            }
        }
        if members.is_empty() {
            return Err(all_diverged(&settings));
        }
        let channels = Channels::of(data, settings.essential_points)?;
        let description = Description {
            architecture: settings.architecture,
            range: Some(TrainingRange::of(&channels, data)),
            channels,
            classes: labels.names().into(),
            origin: data.origin().map(str::to_owned),
            members,
            training: serde_json::json!({ "recipe": config.recipe, "seed": config.seed, "settings": settings }),
        };
        let model = Model::new(description, &weights, &self.device)?;
        Ok(Fitted { model, settings, split, outcomes, warnings })
    }
}
