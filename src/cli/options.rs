//! Options that several commands share.

use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use ppe::model::{Body, Encoder};
use ppe::rivals::Method;
use ppe::task::{ClassWeights, Metric, Task};
use ppe::train::Recipe;
use ppe::{Config, Device, DeviceChoice, Error, ErrorKind, Result};

use super::console;

#[derive(Debug, clap::Args)]
pub struct DeviceOptions {
    /// Where to run: auto, cpu, cuda or cuda:N
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    /// The most memory to take on the device, such as 8GB
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    max_memory: Option<usize>,
}

impl DeviceOptions {
    /// Whether a GPU was asked for.
    pub fn insists_on_gpu(&self) -> bool {
        !matches!(self.device, DeviceChoice::Auto | DeviceChoice::Cpu)
    }

    /// `auto` says which device it took.
    pub fn open(&self) -> Result<Device> {
        let device = self.device.open()?;
        if self.device == DeviceChoice::Auto {
            let hint = if device.is_cuda() { "" } else { "; `ppe doctor` says why no GPU is used" };
            console::note(format_args!("device: {device}{hint}"));
        }
        Ok(self.limit(device))
    }

    pub fn limit(&self, device: Device) -> Device {
        device.with_max_memory(self.max_memory.unwrap_or(usize::MAX))
    }
}

fn parse_bytes(text: &str) -> Result<usize, String> {
    let bytes = parse_size::parse_size(text).map_err(|_| "use a size such as 500MB, 8GB or 24GiB")?;
    Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct TrainingOptions {
    /// The settings to start from [default: default]
    #[arg(long, value_parser = PossibleValuesParser::new(["default", "paper"]).try_map(|name| name.parse::<Recipe>()))]
    recipe: Option<Recipe>,
    /// Settings that replace the recipe's; the other options replace these
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// The network: ppe, xpert or persformer. The last two have their own default sizes and rate
    /// [default: ppe]
    #[arg(long)]
    method: Option<Method>,
    /// What to predict: classes, binary or regression [default: by the data]
    #[arg(long)]
    task: Option<Task>,
    /// The score that chooses the epoch: accuracy, balanced_accuracy, f1, roc_auc, rmse, mae or r2
    /// [default: by the task]
    #[arg(long)]
    metric: Option<Metric>,
    /// none, or balanced to make all classes count alike in the loss [default: none]
    #[arg(long, value_name = "WEIGHTS")]
    class_weights: Option<ClassWeights>,
    /// Learn from the diagrams alone, even if the data has covariates
    #[arg(long)]
    ignore_covariates: bool,
    /// Decides the splits, the first weights, the batches and the dropout [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The most epochs [default: by the recipe and the data's size]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Diagrams in each step [default: 16 to 128, by the recipe and the data's size]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// The highest learning rate [default: 0.002; the paper's: 0.0005]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    rate: Option<f64>,
    /// What turns a point into a token: fourier, mlp or raw [default: fourier]
    #[arg(long)]
    encoder: Option<Encoder>,
    /// What turns the tokens into one vector: transformer, deepsets, query, mean, sum or mean-sum.
    /// The last three are the fastest [default: transformer]
    #[arg(long)]
    body: Option<Body>,
    /// Learn the Fourier frequencies, at C times the rate and 1/C times the weight decay
    /// [default: 0, which keeps them as drawn]
    #[arg(long, value_name = "C", allow_negative_numbers = true)]
    frequency_rate: Option<f64>,
    /// Whether each channel has a learned vector [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    channel_embedding: Option<bool>,
    /// The model's width: a multiple of 32 up to 512 [default: 64; the paper's: 128]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// Attention heads; they divide the width [default: 8; the paper's: 4]
    #[arg(long, value_name = "N")]
    heads: Option<usize>,
    /// Transformer layers [default: 1; the paper's: 3]
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// Runs that are averaged in one model [default: 6; the paper's: 1]
    #[arg(long, value_name = "N")]
    members: Option<usize>,
    /// The share of the training diagrams that is held out to choose the epoch and give a
    /// validation score [default: 0; the paper's: 0.1]
    #[arg(long, value_name = "SHARE")]
    validation: Option<f64>,
    /// Keep each channel's N longest-lived points, here and at prediction [default: all]
    #[arg(long, value_name = "N")]
    max_points: Option<usize>,
}

impl TrainingOptions {
    pub fn file(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn config(&self) -> Result<Config> {
        let mut config = self.file().map(Config::load).transpose()?.unwrap_or_default();
        config.recipe = self.recipe.unwrap_or(config.recipe);
        config.seed = self.seed.unwrap_or(config.seed);
        config.method = self.method.or(config.method);
        config.task = self.task.or(config.task);
        config.metric = self.metric.or(config.metric);
        config.class_weights = self.class_weights.or(config.class_weights);
        config.covariates = self.ignore_covariates.then_some(false).or(config.covariates);
        config.epochs = self.epochs.or(config.epochs);
        config.batch = self.batch.or(config.batch);
        config.rate = self.rate.or(config.rate);
        config.encoder = self.encoder.or(config.encoder);
        config.body = self.body.or(config.body);
        config.frequency_rate = self.frequency_rate.or(config.frequency_rate);
        config.channel_embedding = self.channel_embedding.or(config.channel_embedding);
        config.width = self.width.or(config.width);
        config.heads = self.heads.or(config.heads);
        config.layers = self.layers.or(config.layers);
        config.members = self.members.or(config.members);
        config.validation = self.validation.or(config.validation);
        config.max_points = self.max_points.or(config.max_points);
        Ok(config)
    }
}

/// Fails now if `output` could not be written later, or would replace an input.
pub fn check_output<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    ppe::output::check(output)?;
    inputs.into_iter().try_for_each(|input| ppe::output::check_differs(output, input))
}

/// Refuses an `output` whose name promises another format than the one that has this `ending`.
pub fn check_ending(output: &Path, ending: &str) -> Result<()> {
    const FORMATS: [&str; 7] = ["csv", "json", "npy", "npz", "safetensors", "tsv", "xlsx"];
    let given = output.extension().unwrap_or_default().to_ascii_lowercase();
    if given == ending || !FORMATS.iter().any(|format| given == *format) {
        return Ok(());
    }
    let message = format!("{}: this command writes only .{ending} files", output.display());
    Err(Error::new(ErrorKind::Input, message).help(format!("end the name in .{ending}")))
}
