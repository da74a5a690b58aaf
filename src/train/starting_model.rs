//! Training that starts from a trained model: its shape, maps and weights, and the rows that may still judge it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calibration::group;
use super::{Outcome, Run, Split};
use crate::config::{Config, KEYS, Settings};
use crate::diagram::{Channels, Preparation, TrainingRange};
use crate::model::rivals::Method;
use crate::model::{Description, Exposure, Network, Seen};
use crate::seed::Seed;
use crate::task::{Scaling, Truth};
use crate::{Diagrams, Error, Message, Model, Result, message};

/// The settings that made a model's maps and frequencies. They are kept with its shape.
const KEPT: [&str; 6] =
    ["coordinates", "essential_points", "max_points", "frequency_scale", "frequency_octaves", "member_ratio"];

/// What a run takes in place of fitting a map and drawing weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Start {
    pub channels: Channels,
    pub preparation: Preparation,
    #[serde(skip)]
    pub weights: Vec<f32>,
}

/// A model, beside the data that is to be learnt from there.
pub(super) struct StartingModel<'a> {
    pub model: &'a Model,
    data: &'a Diagrams,
    /// For each diagram. Absent if the model has no record.
    exposures: Option<Vec<Exposure>>,
    input_warnings: Vec<String>,
}

impl<'a> StartingModel<'a> {
    pub fn new(model: &'a Model, data: &'a Diagrams) -> Result<Self> {
        let input_warnings = model.check_handover(data)?;
        Ok(Self {
            model,
            data,
            exposures: model.seen.as_ref().map(|seen| seen.exposures(data)),
            input_warnings,
        })
    }

    /// Those of `config`, with the model's shape and maps. It may repeat those, but not change them.
    pub fn settings(&self, config: &Config) -> Result<Settings> {
        let shape = *self.model.network().architecture();
        let mut kept = json!(shape);
        let spelt_out = json!({
            "method": shape.method(),
            "encoder": shape.encoder,
            "body": shape.body,
            "summary": shape.summary,
            "attended_points": shape.attended_points,
            "feed_forward": shape.hidden_width(),
            "members": self.model.members(),
        });
        for part in [spelt_out, kept["rival"].take()] {
            part.as_object().into_iter().flatten().for_each(|(key, value)| kept[key] = value.clone());
        }
        KEPT.iter().for_each(|&key| kept[key] = self.model.training()["settings"][key].clone());

        let mut merged = json!(config);
        for key in KEYS {
            let (Some(own), given) = (kept.get(key.name), &mut merged[key.name]) else { continue };
            if !given.is_null() && given != own {
                let own = if own.is_null() { &Value::from("none") } else { own };
                return Err(Error::input(format!(
                    "`{}` is {given}, but the starting model has {own}",
                    key.name
                ))
                .help("leave it out, as the starting model's shape and maps are kept"));
            }
            // A rival's own keys reach the settings with its shape.
            let is_read =
                key.methods.is_empty() || (key.methods.contains(&Method::Ppe) && shape.rival.is_none());
            *given = if is_read || key.name == "orbit" { own.clone() } else { Value::Null };
        }
        let merged: Config = serde_json::from_value(merged).map_err(|cause| {
            Error::input(format!("the starting model's record of its settings cannot be read: {cause}"))
        })?;
        // JSON has no infinity.
        Ok(Settings { architecture: shape, ..Config { clip: config.clip, ..merged }.settings(self.data)? })
    }

    /// Changes the rows that the members leave out, so that none is judged on a group that it has learnt
    /// from before. The member that left a diagram out then does so again.
    pub fn leave_out_unseen(&self, whole: &Split, of_members: &mut [Arc<Split>]) {
        let Some(exposures) = &self.exposures else { return };
        let mut of_groups = HashMap::new();
        for &row in whole.train() {
            let known = of_groups.entry(group(self.data, row)).or_insert(Exposure::Unseen);
            *known = known.and(exposures[row]);
        }
        for (member, split) in of_members.iter_mut().enumerate() {
            let is_left_out = |row: &usize| match of_groups[&group(self.data, *row)] {
                Exposure::Unseen => split.held_out().binary_search(row).is_ok(),
                known => known == Exposure::LeftOutBy(member),
            };
            *split = Arc::new(whole.leaving_out(whole.train().iter().copied().filter(is_left_out).collect()));
        }
    }

    /// Makes each of `runs` start from one member, under a new last layer.
    pub fn hand_over(&self, runs: &mut [Run], truth: &Truth) -> Result<()> {
        let (channels, settings) = (self.model.channels(), runs[0].settings);
        let covariates = settings.covariates_of(self.data);
        let names = covariates.map_or(&[][..], |own| own.names());
        let network = Network::with_covariates(
            &settings.architecture,
            channels.len(),
            truth.names().len(),
            names.len(),
        )?;
        for (member, run) in runs.iter_mut().enumerate() {
            let fresh = network.initial_weights(Seed(run.seed).named("weights").0, 1.0);
            let scales = Scaling::fit(covariates, truth, run.split.train(), None).covariates;
            let weights = self.model.handed_weights(member, (&network, &fresh), (names, &scales))?;
            let preparation = self.model.preparation(member).clone();
            run.start = Some(Arc::new(Start { channels: channels.clone(), preparation, weights }));
        }
        Ok(())
    }

    /// Gives the new model these channels, and says where it started.
    pub fn describe(&self, description: &mut Description) {
        description.channels = self.model.channels().clone();
        description.range = Some(TrainingRange::of(&description.channels, self.data));
        description.training["started_from"] =
            json!({ "classes": self.model.classes(), "targets": self.model.targets() });
    }

    /// How the data differs from the model's, and which scores its earlier training bears on.
    pub fn warnings(&self, split: &Split, runs: &[Run]) -> Vec<Message> {
        let of_input = self.input_warnings.iter().map(|own| message!("for the starting model, {own}"));
        let mut warnings = Vec::from_iter(of_input);
        let Some(exposures) = &self.exposures else {
            warnings.push(message!(
                "the starting model has no record of its training diagrams; if some of these were among them, the scores are too high"
            ));
            return warnings;
        };
        let count = |rows: &[usize]| rows.iter().filter(|&&row| exposures[row] != Exposure::Unseen).count();
        let of_training = count(split.train());
        let judging: usize = runs.iter().map(|run| count(run.split.held_out())).sum();
        if runs[0].settings.calibrate && judging < of_training {
            let (unfit, all) = (of_training - judging, split.train().len());
            warnings.push(message!(
                "every member of the starting model has learnt from {unfit} of the {all} training diagrams, or from their groups, so those do not calibrate or score the new model"
            ));
        }
        for (part, rows) in [("validation", split.validation()), ("test", split.test())] {
            if let (seen @ 1.., all) = (count(rows), rows.len()) {
                warnings.push(message!(
                    "the starting model has learnt from {seen} of the {all} {part} diagrams, or from equal ones, so the {part} score may be too high"
                ));
            }
        }
        warnings
    }
}

/// The record for the model of `runs` on `split`, if it is to have one. Runs that diverged are not its members.
pub(super) fn seen_by(
    data: &Diagrams,
    split: &Split,
    (runs, outcomes): (&[Run], &[Outcome]),
    start: Option<&StartingModel>,
) -> Option<Seen> {
    // Without a head, a model holds nothing of any one diagram, and users rely on that.
    runs.first().filter(|run| run.settings.ridge)?;
    let (nothing, members) =
        (Seen::default(), || (0..runs.len()).filter(|&run| outcomes[run].best_epoch.is_some()));
    let before = start.map_or(Some(&nothing), |start| start.model.seen.as_ref())?;
    let exposure = |row: usize| {
        let member = runs.iter().position(|run| run.split.held_out().binary_search(&row).is_ok());
        (row, member.map_or(Exposure::Learnt, Exposure::LeftOutBy))
    };
    let rows = Vec::from_iter(split.mapped().into_iter().map(exposure));
    Seen::new(data, &rows, before, |run| members().position(|member| member == run))
}
