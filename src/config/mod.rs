//! What a user chooses: a recipe, and any settings that replace its own.

mod rivals;
mod settings;
mod toml_file;

use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::diagram::{Coordinates, EssentialPoints, capped_sizes};
use crate::model::rivals::{Method, Pooling};
use crate::model::{Architecture, Body, Encoder};
use crate::task::{ClassWeights, Metric, Task};
use crate::{Diagrams, Error, Result, output};
pub(crate) use rivals::search_space;
pub use settings::{Settings, Ties};
pub(crate) use toml_file::{parse_toml, read_toml};

/// Diagrams with more points than this on average go in small batches.
const LARGE_DIAGRAM_POINTS: usize = 500;
/// So do data sets with fewer diagrams than this, under the default recipe.
const SMALL_DATA_DIAGRAMS: usize = 500;
/// The default recipe trains for about this many steps, within its bounds on the epochs.
const DEFAULT_STEPS: usize = 600;
/// On more data it goes on until it has seen this many diagrams, within 8 to 20 epochs.
const LEAST_DIAGRAMS_SEEN: usize = 100_000;
/// Its batches grow once an epoch would have more steps than this.
const STEPS_IN_LARGE_EPOCH: usize = 256;
/// A summary's weights grow with the channels. Past this many they would be most of the work.
const MAX_SUMMARISED_CHANNELS: u16 = 128;

/// A complete choice of settings.
///
/// ```
/// use ppe::train::Recipe;
/// use ppe::Config;
///
/// assert_eq!(Config::paper().recipe, "paper".parse::<Recipe>()?);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Recipe {
    /// Six small members that differ in scale and dropout. It does not depend on the data's units, and fits its
    /// schedule to the data's size.
    #[default]
    Default,
    /// The paper's: raw coordinates, no essential points, 50 epochs of warm-up in at most 300.
    Paper,
}

impl FromStr for Recipe {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "default" => Ok(Self::Default),
            "paper" => Ok(Self::Paper),
            _ => Err(Error::input(format!("{text:?} is not a recipe")).help("use default or paper")),
        }
    }
}

/// A recipe, a seed, and the settings that replace the recipe's. Its fields are the keys of a
/// configuration file; `docs/training.md` gives each recipe's values.
///
/// ```
/// let mut config = ppe::Config::paper();
/// config.epochs = Some(60);
/// assert_eq!(config, "recipe = 'paper'\nepochs = 60".parse()?);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Gives every setting that is left out.
    pub recipe: Recipe,
    /// Decides the splits, the first weights, the batches and the dropout masks.
    pub seed: u64,
    /// The network. A rival brings its own sizes, rate and dropout, and one member.
    pub method: Option<Method>,
    /// See [`Settings::task`]. If absent, it follows from the metric, or else from [`Task::of`].
    pub task: Option<Task>,
    /// See [`Settings::metric`].
    pub metric: Option<Metric>,
    /// See [`Settings::class_weights`].
    pub class_weights: Option<ClassWeights>,
    /// See [`Settings::covariates`].
    pub covariates: Option<bool>,
    /// See [`Architecture::encoder`].
    pub encoder: Option<Encoder>,
    /// See [`Architecture::body`].
    pub body: Option<Body>,
    /// See [`Architecture::width`].
    pub width: Option<usize>,
    /// See [`Architecture::heads`].
    pub heads: Option<usize>,
    /// See [`Architecture::layers`].
    pub layers: Option<usize>,
    /// See [`Architecture::feed_forward`].
    pub feed_forward: Option<usize>,
    /// See [`Architecture::frequencies`].
    pub frequencies: Option<usize>,
    /// See [`Architecture::channel_embedding`].
    pub channel_embedding: Option<bool>,
    /// See [`Architecture::summary`].
    pub summary: Option<usize>,
    /// See [`Settings::coordinates`].
    pub coordinates: Option<Coordinates>,
    /// See [`Settings::essential_points`].
    pub essential_points: Option<EssentialPoints>,
    /// See [`Settings::max_points`].
    pub max_points: Option<usize>,
    /// See [`Settings::frequency_scale`].
    pub frequency_scale: Option<f64>,
    /// See [`Settings::frequency_octaves`].
    pub frequency_octaves: Option<f64>,
    /// See [`Settings::frequency_rate`].
    pub frequency_rate: Option<f64>,
    /// See [`Settings::dropout`].
    pub dropout: Option<f64>,
    /// See [`Settings::rate`].
    pub rate: Option<f64>,
    /// See [`Settings::decay`].
    pub decay: Option<f64>,
    /// See [`Settings::clip`].
    pub clip: Option<f64>,
    /// See [`Settings::smoothing`].
    pub smoothing: Option<f64>,
    /// See [`Settings::batch`].
    pub batch: Option<usize>,
    /// See [`Settings::epochs`].
    pub epochs: Option<usize>,
    /// See [`Settings::warmup`].
    pub warmup: Option<f64>,
    /// See [`Settings::patience`].
    pub patience: Option<usize>,
    /// See [`Settings::ties`].
    pub ties: Option<Ties>,
    /// See [`Settings::validation`].
    pub validation: Option<f64>,
    /// See [`Settings::members`].
    pub members: Option<usize>,
    /// See [`Settings::member_ratio`].
    pub member_ratio: Option<f64>,
    /// See [`Settings::member_dropout`].
    pub member_dropout: Option<f64>,
    /// See [`rivals::Xpert::grid`].
    pub grid: Option<usize>,
    /// See [`rivals::Xpert::patch`].
    pub patch: Option<usize>,
    /// See [`rivals::Xpert::feed_forward_ratio`].
    pub feed_forward_ratio: Option<usize>,
    /// See [`rivals::Xpert::orbit`].
    pub orbit: Option<bool>,
    /// See [`rivals::Xpert::attention_dropout`].
    pub attention_dropout: Option<f64>,
    /// See [`rivals::Xpert::drop_path`].
    pub drop_path: Option<f64>,
    /// See [`rivals::Xpert::head_dropout`]; Persformer has one too.
    pub head_dropout: Option<f64>,
    /// See [`rivals::Persformer::pooling`].
    pub pooling: Option<Pooling>,
    /// See [`rivals::Persformer::second_skip`].
    pub second_skip: Option<bool>,
}

impl Config {
    /// The paper's recipe, unchanged.
    pub fn paper() -> Self {
        Self { recipe: Recipe::Paper, ..Self::default() }
    }

    /// Reads a TOML file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_toml(path.as_ref(), "give a TOML file with lines such as `epochs = 50`")
    }

    /// Writes a TOML file that [`Self::load`] reads back.
    ///
    /// ```
    /// use ppe::Config;
    ///
    /// # use ppe::Diagrams;
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// # let data = Diagrams::from_diagrams((0..24).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
    /// #     .with_labels((0..24).map(|row| row % 2))?;
    /// let (config, file) = (Config::paper(), folder.join("paper.toml"));
    /// config.save(&file)?;
    /// assert_eq!(std::fs::read_to_string(&file)?, config.to_toml()?);
    /// assert_eq!(Config::load(&file)?.settings(&data)?.epochs, 300);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let text = self.to_toml()?;
        output::write(path.as_ref(), |out| out.write_all(text.as_bytes()))
    }

    /// The text of such a file.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self)
            .map_err(|cause| Error::input(format!("the settings cannot be written as TOML: {cause}")))
    }

    /// Every setting, checked. Of `data`, only its size, its number of channels and the kind of its
    /// answers matter.
    pub fn settings(&self, data: &Diagrams) -> Result<Settings> {
        rivals::settings(self, data)?.map_or_else(|| self.recipe_settings(data), Ok)
    }

    /// [`Self::settings`], as if the method were PPE.
    pub(crate) fn recipe_settings(&self, data: &Diagrams) -> Result<Settings> {
        let (count, paper) = (data.len().max(1), self.recipe == Recipe::Paper);
        let large_diagrams =
            capped_sizes(data, self.max_points).sum::<usize>() / count > LARGE_DIAGRAM_POINTS;
        let small_batches = large_diagrams || (!paper && count < SMALL_DATA_DIAGRAMS);
        let batch = self.batch.unwrap_or(if small_batches {
            16
        } else if paper {
            64
        } else {
            (count / STEPS_IN_LARGE_EPOCH).next_power_of_two().clamp(32, 128)
        });
        let least_epochs = (LEAST_DIAGRAMS_SEEN / count).clamp(8, 20);
        let suited_epochs = (DEFAULT_STEPS / count.div_ceil(batch.max(1))).clamp(least_epochs, 100);
        let epochs = self.epochs.unwrap_or(if paper { 300 } else { suited_epochs });

        let standard = match self.recipe {
            Recipe::Paper => Architecture::default(),
            Recipe::Default => Architecture { frequencies: 64, ..Architecture::new(64, 8, 1) },
        };
        let (encoder, body) = (self.encoder.unwrap_or(standard.encoder), self.body.unwrap_or(standard.body));
        let summarises = !paper
            && (encoder, body) == (Encoder::Fourier, Body::Transformer)
            && data.channels().iter().max() < Some(&MAX_SUMMARISED_CHANNELS);
        let channel_embedding = self.channel_embedding.unwrap_or(standard.channel_embedding);
        let architecture = Architecture {
            encoder,
            body,
            summary: self.summary.unwrap_or(if summarises { 32 } else { 0 }),
            width: self.width.unwrap_or(standard.width),
            heads: self.heads.unwrap_or(standard.heads),
            layers: self.layers.unwrap_or(standard.layers),
            feed_forward: self.feed_forward,
            frequencies: self.frequencies.unwrap_or(standard.frequencies),
            channel_embedding,
            channels_apart: !paper && channel_embedding && body.is_pooled(),
            rival: None,
        };
        let (task, metric) = Task::settle(data, self.task, self.metric)?;
        let of_paper = Settings {
            task,
            metric,
            class_weights: self.class_weights.unwrap_or_default(),
            covariates: self.covariates.unwrap_or(true),
            architecture,
            coordinates: Coordinates::Raw,
            essential_points: EssentialPoints::Drop,
            max_points: self.max_points,
            frequency_scale: 10.0,
            frequency_octaves: 0.0,
            frequency_rate: self.frequency_rate.unwrap_or(0.0),
            dropout: 0.1,
            rate: 5e-4,
            decay: 1e-4,
            clip: 1.0,
            smoothing: 0.0,
            batch,
            epochs,
            // A shortened schedule keeps the paper's share of warm-up.
            warmup: (epochs as f64 / 6.0).min(50.0),
            patience: 20,
            ties: Ties::First,
            validation: 0.1,
            members: 1,
            member_ratio: 1.0,
            member_dropout: None,
        };
        // Heavy dropout shifts the size of the outputs, which classes forgive and values do not.
        let regresses = task == Task::Regression;
        let recipe = match self.recipe {
            Recipe::Paper => of_paper,
            Recipe::Default => Settings {
                coordinates: Coordinates::Power,
                essential_points: EssentialPoints::Keep,
                frequency_scale: 2.2,
                frequency_octaves: 4.0,
                dropout: if regresses { 0.1 } else { 0.2 },
                rate: 2e-3,
                decay: 1e-2,
                smoothing: 0.1,
                warmup: epochs as f64 / 10.0,
                patience: (epochs / 3).max(10),
                ties: Ties::Loss,
                validation: 0.0,
                members: 6,
                member_ratio: 2.0,
                // Whoever sets the dropout, or asks for like members, means all of them.
                member_dropout: (!regresses && self.dropout.is_none() && self.member_ratio != Some(1.0))
                    .then_some(0.6),
                ..of_paper
            },
        };
        let settings = Settings {
            coordinates: self.coordinates.unwrap_or(recipe.coordinates),
            essential_points: self.essential_points.unwrap_or(recipe.essential_points),
            frequency_scale: self.frequency_scale.unwrap_or(recipe.frequency_scale),
            frequency_octaves: self.frequency_octaves.unwrap_or(recipe.frequency_octaves),
            dropout: self.dropout.unwrap_or(recipe.dropout),
            rate: self.rate.unwrap_or(recipe.rate),
            decay: self.decay.unwrap_or(recipe.decay),
            clip: self.clip.unwrap_or(recipe.clip),
            smoothing: self.smoothing.unwrap_or(recipe.smoothing),
            warmup: self.warmup.unwrap_or(recipe.warmup),
            patience: self.patience.unwrap_or(recipe.patience),
            ties: self.ties.unwrap_or(recipe.ties),
            validation: self.validation.unwrap_or(recipe.validation),
            members: self.members.unwrap_or(recipe.members),
            member_ratio: self.member_ratio.unwrap_or(recipe.member_ratio),
            member_dropout: self.member_dropout.or(recipe.member_dropout),
            ..recipe
        };
        settings.check().map(|()| settings)
    }
}

impl FromStr for Config {
    type Err = Error;

    /// Parses the text of a TOML file.
    fn from_str(text: &str) -> Result<Self> {
        let help = "write one setting to a line, such as `epochs = 50` or `recipe = \"paper\"`";
        parse_toml(text).map_err(|error| error.help(help))
    }
}
