//! The PPE network, and trained models: their file and their inference.

mod architecture;
mod attended;
#[doc(hidden)]
pub mod backbone;
mod batching;
mod blend;
mod blending;
mod builder;
mod conformal;
mod encoder;
mod explain;
mod file;
mod gpu;
mod handover;
mod inference;
mod input;
mod layout;
mod network;
mod novelty;
mod points;
mod pooled;
mod range;
mod readout;
mod results;
mod ridge;
pub mod rivals;
mod seen;
mod set_bodies;
mod summary;
mod table;
mod transformer;
mod weights;
mod workspace;

use std::fmt;
use std::ops::{ControlFlow, Range};

pub use architecture::{Architecture, Body, Encoder};
pub(crate) use blend::{Blend, Parts, Term};
pub use conformal::Conformal;
pub(crate) use conformal::HeldOutErrors;
pub use explain::{Contribution, Explainer, Explanation, Explanations};
pub use gpu::{GpuDiagrams, GpuWorkspace};
use inference::{Observer, Output, Runners};
pub use layout::Tensor;
pub use network::Network;
pub(crate) use novelty::Novelty;
pub(crate) use points::append_points;
use points::append_points_here;
pub use pooled::{PooledEncoder, PooledSettings, Pooling};
pub(crate) use range::check_range;
pub use results::{Matrix, Predictions};
pub(crate) use ridge::{Examples, Ridge, Source};
pub(crate) use seen::{Exposure, Seen};
use serde::{Deserialize, Serialize};
pub(crate) use table::write_names;
use weights::MemberWeights;
pub use workspace::Workspace;
use workspace::go_on;
pub(crate) use {gpu::moments::GpuMoments, summary::Moments};

use crate::diagram::{Channels, Preparation, Prepared, TrainingRange, Variables};
use crate::task::{Scaling, Task};
use crate::{Device, Diagrams, Error, Result};

/// A trained model on one device: members of one shape and a ridge head, whose predictions are blended.
///
/// One model serves any number of threads. It keeps its compiled programs between calls.
///
/// ```
/// use ppe::{Device, Diagrams, Model};
///
/// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::auto())?;
/// let diagrams = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
/// assert_eq!(model.encode(&diagrams)?.row(0).len(), model.encoding_width());
/// println!("{}", model.predict(&diagrams)?.class(0));
/// model.warnings(&diagrams)?.iter().for_each(|warning| println!("warning: {warning}"));
/// assert_eq!(model.origin_conflict(&diagrams), None);
///
/// println!("{} members of {:?} on {}", model.members(), model.network().architecture(), model.device());
/// println!("from {:?} and {:?}, made by {:?}", model.channels().names(), model.covariates(), model.origin());
/// println!("to {}: {:?} or {:?}, trained with {}", model.task(), model.classes(), model.targets(), model.training());
/// # Ok::<(), ppe::Error>(())
/// ```
pub struct Model {
    description: Description,
    network: Network,
    weights: MemberWeights,
    runners: Runners,
    /// Absent without a ridge head: such a model holds nothing of any one diagram.
    pub(crate) seen: Option<Seen>,
}

/// All of a model but its members' weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub architecture: Architecture,
    pub channels: Channels,
    /// Either these or the `targets` are empty.
    pub classes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    /// Whether the targets are labels of 0 or 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multilabel: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covariates: Vec<String>,
    /// How the training diagrams were made.
    pub origin: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<TrainingRange>,
    pub members: Vec<Member>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ridge: Option<Ridge>,
    /// Absent if the members' predictions are simply averaged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blend: Option<Blend>,
    /// Like the next, present only with a blend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<HeldOutErrors>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub novelty: Option<Novelty>,
    /// A record of the settings; inference does not read it.
    pub training: serde_json::Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    pub preparation: Preparation,
    #[serde(default, skip_serializing_if = "Scaling::is_empty")]
    pub scaling: Scaling,
}

impl Member {
    /// Appends the covariates at `places` of each of `rows`, as it sees them.
    fn append_covariates(
        &self,
        given: Option<&Variables>,
        places: &[usize],
        rows: Range<usize>,
        values: &mut Vec<f32>,
    ) {
        let Some(given) = given else { return };
        for row in rows {
            let scales = self.scaling.covariates.iter().zip(places);
            values.extend(scales.map(|(scale, &place)| scale.apply(given.row(row)[place])));
        }
    }
}

impl Description {
    pub fn network(&self) -> Result<Network> {
        let (targets, covariates) = (self.targets.len(), self.covariates.len());
        if targets > 0 && !self.classes.is_empty() {
            return Err(Error::input("the model has both classes and targets"));
        }
        if let Some(member) = self.inputs().position(|member| !member.scaling.suits(covariates, targets)) {
            return Err(Error::input(format!(
                "member {member} has no sound scaling for {covariates} covariates and {targets} targets"
            )));
        }
        let suits =
            |blend: &Blend| blend.terms.len() == self.outputs().len() && blend.of_classes == (targets == 0);
        if self.inputs().next().is_none() || !self.blend.as_ref().map_or(self.ridge.is_none(), suits) {
            return Err(Error::input("the model has no members, or no blend that suits them"));
        }
        if !self.errors.as_ref().is_none_or(|own| own.suits(self.task(), self.outputs().len()))
            || !self.novelty.as_ref().is_none_or(|own| own.suits(self.channels.len()) && self.blend.is_some())
        {
            return Err(Error::input("the model's held-out errors or its scale of novelty do not suit it"));
        }
        Network::with_covariates(&self.architecture, self.channels.len(), self.outputs().len(), covariates)
    }

    /// How each member sees a diagram, and then how the head does.
    fn inputs(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().chain(self.ridge.as_ref().map(|ridge| &ridge.input))
    }

    fn task(&self) -> Task {
        match self.targets[..] {
            [] => Task::Classes,
            _ if self.multilabel => Task::Multilabel,
            _ => Task::Regression,
        }
    }

    fn outputs(&self) -> &[String] {
        if self.targets.is_empty() { &self.classes } else { &self.targets }
    }
}

impl Model {
    /// `members` holds each member's flat weights.
    pub(crate) fn new(description: Description, members: &[Vec<f32>], device: &Device) -> Result<Self> {
        let network = description.network()?;
        let weights = MemberWeights::new(device, network.parameters(), members)?;
        Ok(Self { description, network, weights, runners: Runners::default(), seen: None })
    }

    /// One row of [`Self::encoding_width`] values for each diagram: each member's normalised CLS
    /// token, side by side.
    pub fn encode(&self, diagrams: &Diagrams) -> Result<Matrix> {
        self.encode_with_progress(diagrams, go_on)
    }

    /// As [`Self::encode`]. After each chunk `observer` hears the share that is done; if it breaks,
    /// the call ends with an error of kind [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use ppe::{Device, Diagrams, ErrorKind, Model};
    ///
    /// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
    /// let diagrams = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
    /// let vectors = model.encode_with_progress(&diagrams, |_share| ControlFlow::Continue(()))?;
    /// assert_eq!(vectors.rows(), 1);
    /// let cancelled = model.predict_with_progress(&diagrams, |_share| ControlFlow::Break(()));
    /// assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn encode_with_progress(
        &self,
        diagrams: &Diagrams,
        mut observer: impl FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Matrix> {
        self.infer(Output::Encoding, diagrams, &mut observer)
    }

    /// Each diagram's probabilities of the classes or of the labels, or its values of the targets.
    pub fn predict(&self, diagrams: &Diagrams) -> Result<Predictions<'_>> {
        self.predict_with_progress(diagrams, go_on)
    }

    /// As [`Self::predict`], with the `observer` of [`Self::encode_with_progress`].
    pub fn predict_with_progress(
        &self,
        diagrams: &Diagrams,
        mut observer: impl FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Predictions<'_>> {
        let mut predictions = self.predictions(Matrix::new(Vec::new(), self.columns(Output::Logits)));
        self.runners.infer((self, Output::Logits), diagrams, predictions.results(), &mut observer)?;
        Ok(predictions)
    }

    fn infer(&self, output: Output, diagrams: &Diagrams, observer: Observer) -> Result<Matrix> {
        let mut values = Vec::new();
        self.runners.infer((self, output), diagrams, [&mut values, &mut Vec::new()], observer)?;
        Ok(Matrix::new(values, self.columns(output)))
    }

    fn predictions(&self, values: Matrix) -> Predictions<'_> {
        Predictions::new(self.description.outputs(), self.task(), values)
    }

    /// What a user should know before trusting the results for `diagrams`: that they lie far from
    /// the training data, that they lack a filtration, or that points are left out. Diagrams of
    /// another origin or another filtration are an error, here as in [`Self::predict`]. The predictions
    /// have a [warning](Predictions::warning) of their own.
    pub fn warnings(&self, diagrams: &Diagrams) -> Result<Vec<String>> {
        let range = self.description.range.as_ref();
        let mut warnings = input::input_warnings(&self.prepare(diagrams)?, self.channels(), range, diagrams)?;
        if let Some(covariates) = self.covariates_in(diagrams)? {
            let first = self.description.inputs().take(1);
            warnings.extend(first.flat_map(|own| own.scaling.warnings(&covariates)));
        }
        Ok(warnings)
    }

    /// Says how both were made, if `diagrams` are recorded as made in another way than the training
    /// data. To use them all the same, give them the model's [`origin`](Self::origin).
    pub fn origin_conflict(&self, diagrams: &Diagrams) -> Option<String> {
        input::origin_conflict(self.origin(), diagrams)
    }

    /// What it predicts. A model of two classes gives [`Task::Classes`] too.
    pub fn task(&self) -> Task {
        self.description.task()
    }

    /// The class names, in the order of the probabilities. Empty if it has [targets](Self::targets).
    pub fn classes(&self) -> &[String] {
        &self.description.classes
    }

    /// The names of a regression's targets or of several labels, in the order of its values. Empty for classes.
    pub fn targets(&self) -> &[String] {
        &self.description.targets
    }

    /// The names of the covariates that each diagram must come with.
    pub fn covariates(&self) -> &[String] {
        &self.description.covariates
    }

    /// The channels of the training data.
    #[doc(hidden)]
    pub fn channels(&self) -> &Channels {
        &self.description.channels
    }

    /// How the training diagrams were made, if known.
    pub fn origin(&self) -> Option<&str> {
        self.description.origin.as_deref()
    }

    /// The record of how it was trained: its `recipe`, `seed` and `settings`.
    pub fn training(&self) -> &serde_json::Value {
        &self.description.training
    }

    /// The network that all members share.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The number of members. It is 0 if the model is a ridge head alone.
    pub fn members(&self) -> usize {
        self.description.members.len()
    }

    /// The length of a row of [`Self::encode`].
    pub fn encoding_width(&self) -> usize {
        self.members() * self.network.architecture().width
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.weights.device()
    }

    /// The covariates of `diagrams` that it reads, in its own order.
    fn covariates_in(&self, diagrams: &Diagrams) -> Result<Option<Variables>> {
        let names = self.covariates();
        if names.is_empty() || diagrams.is_empty() {
            return Ok(None);
        }
        self.find_covariates(diagrams.covariates(), &mut Vec::new())?;
        diagrams.covariates().map(|given| given.select(names)).transpose()
    }

    /// Replaces `places` with where each covariate that it reads is among those `given`.
    fn find_covariates(&self, given: Option<&Variables>, places: &mut Vec<usize>) -> Result<()> {
        let names = self.covariates();
        places.clear();
        for name in names {
            let place =
                given.ok_or_else(|| Error::input("the data has none")).and_then(|own| own.place_of(name));
            places.push(place.map_err(|error| {
                let names = &names[..names.len().min(12)];
                error
                    .at(format!("the model needs the covariates {names:?}"))
                    .help("give them under the names that they had in training")
            })?);
        }
        Ok(())
    }

    /// `diagrams` as each member and the head see them.
    fn prepare<'a>(&'a self, diagrams: &'a Diagrams) -> Result<Vec<Prepared<'a>>> {
        input::check_origin(self.origin(), diagrams)?;
        self.description.inputs().map(|member| member.preparation.apply(self.channels(), diagrams)).collect()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Model");
        fields.field("description", &self.description).field("device", self.device()).finish_non_exhaustive()
    }
}
