//! Options that several commands share.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ppe::ops::Precision;
use ppe::train::Recipe;
use ppe::{Config, Device, DeviceChoice, Error, Result};

use super::console;
use crate::config::SettingFlags;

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

    /// `auto` says which device it took, and warns if it leaves a GPU unused.
    pub fn open(&self) -> Result<Device> {
        self.open_in(None)
    }

    fn open_in(&self, precision: Option<Precision>) -> Result<Device> {
        let device = self.device.open_for_inference(precision)?;
        if precision.is_some_and(|wanted| wanted != device.precision()) {
            console::note(format_args!("this processor has no bf16 products, so it computes in f32"));
        }
        if self.device == DeviceChoice::Auto && precision != Some(Precision::Full) {
            let hint = if device.is_cuda() { "" } else { "; `ppe doctor` says why no GPU is used" };
            console::note(format_args!("device: {device}{hint}"));
        }
        let warn = |reason: &Error| console::warn(&[format!("the GPU is not used: {reason}")]);
        Ok(self.limit(device.on_fallback(warn)))
    }

    pub fn limit(&self, device: Device) -> Device {
        device.with_max_memory(self.max_memory.unwrap_or(usize::MAX))
    }
}

#[derive(Debug, clap::Args)]
pub struct PrecisionOption {
    /// Of the products in encoding and prediction: f32, or bf16 if the processor has it [default: f32 on
    /// the CPU; a GPU has only bf16]
    #[arg(long)]
    precision: Option<Precision>,
}

impl PrecisionOption {
    pub fn is_bf16(&self) -> bool {
        self.precision == Some(Precision::Half)
    }

    pub fn open(&self, device: &DeviceOptions) -> Result<Device> {
        device.open_in(self.precision)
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
    /// Learn from the diagrams alone, even if the data has covariates
    #[arg(long)]
    ignore_covariates: bool,
    /// Decides the splits, the first weights, the batches and the dropout [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    settings: SettingFlags,
}

impl TrainingOptions {
    pub fn file(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn config(&self) -> Result<Config> {
        let mut config = self.file().map(Config::load).transpose()?.unwrap_or_default();
        config.recipe = self.recipe.unwrap_or(config.recipe);
        config.seed = self.seed.unwrap_or(config.seed);
        config.covariates = self.ignore_covariates.then_some(false).or(config.covariates);
        self.settings.apply(&mut config);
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
    Err(Error::input(message).help(format!("end the name in .{ending}")))
}
