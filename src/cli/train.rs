//! `ppe train`: from labelled diagrams to a model file.

use std::path::PathBuf;
use std::time::Instant;

use ppe::Result;
use serde_json::json;

use super::data::Data;
use super::options::{DeviceOptions, TrainingOptions};
use super::{console, progress};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// The model file to write
    #[arg(short, long, value_name = "MODEL.safetensors")]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
    /// Print the summary as JSON, with every epoch's scores
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    args.data.check_output(&args.output, args.training.file())?;
    let (config, data) = (args.training.config()?, args.data.load()?);
    let device = args.device.open()?;
    let fitted = progress::trainer(&device, "--epochs, --layers or --width").fit(&data, &config)?;
    fitted.model.save(&args.output)?;
    console::warn(&fitted.warnings);

    let (path, seconds) = (args.output.display(), start.elapsed().as_secs_f64());
    let (trained, held_out) = (fitted.split.train().len(), fitted.split.validation().len());
    if args.json {
        let runs = fitted.outcomes.iter().map(|outcome| {
            json!({ "best_epoch": outcome.best_epoch, "diverged": outcome.diverged, "history": outcome.history })
        });
        let summary = json!({
            "output": path.to_string(),
            "metric": "accuracy",
            "validation": fitted.validation_score(),
            "training_diagrams": trained,
            "validation_diagrams": held_out,
            "classes": fitted.model.classes(),
            "runs": runs.collect::<Vec<_>>(),
            "settings": fitted.settings,
            "warnings": fitted.warnings,
            "device": device.to_string(),
            "peak_memory": device.peak_memory(),
            "seconds": seconds,
        });
        return console::result(format_args!("{summary:#}"));
    }
    let kept = fitted
        .outcomes
        .iter()
        .filter_map(|run| Some(format!("{} of {}", run.best_epoch?, run.history.len())));
    let kept = kept.collect::<Vec<_>>().join(", ");
    let validation = fitted.validation_score().map_or_else(String::new, |score| {
        format!(
            "\nvalidation accuracy: {} on the {held_out} diagrams that chose the epoch",
            console::percent(score)
        )
    });
    console::result(format_args!(
        "{path}: trained on {trained} diagrams in {seconds:.1} s; kept epoch {kept}{validation}"
    ))
}
