//! `ppe cv`: a cross-validated score.

use std::time::Instant;

use ppe::study::Scores;
use ppe::{CrossValidation, Result};
use serde_json::json;

use super::console::{self, percent};
use super::data::Data;
use super::options::{DeviceOptions, TrainingOptions};
use super::progress;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// Stratified folds
    #[arg(long, value_name = "N", default_value_t = 10)]
    folds: usize,
    /// Models trained on each fold
    #[arg(long, value_name = "N", default_value_t = 5)]
    seeds: usize,
    #[command(flatten)]
    device: DeviceOptions,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let (config, data) = (args.training.config()?, args.data.load()?);
    let device = args.device.open()?;
    let mut trainer = progress::trainer(&device, "--seeds, --folds, --epochs, --layers or --width");
    let scores = CrossValidation::new(args.folds, args.seeds).run(&mut trainer, &data, &config)?;
    drop(trainer);
    console::warn(&scores.warnings);

    let seconds = start.elapsed().as_secs_f64();
    if args.json {
        let mut summary = json!(scores);
        summary["device"] = device.to_string().into();
        summary["peak_memory"] = device.peak_memory().into();
        summary["seconds"] = seconds.into();
        return console::result(format_args!("{summary:#}"));
    }
    console::result(table(&scores, seconds))
}

fn table(scores: &Scores, seconds: f64) -> String {
    let line = |fold: &str, validation: &str, test: &str| format!("{fold:<6}{validation:>10}{test:>8}\n");
    let mut table = line("fold", "validation", "test");
    for (number, fold) in scores.folds.iter().enumerate() {
        table += &line(&number.to_string(), &percent(fold.validation), &percent(fold.score));
    }
    table += &line("mean", &percent(scores.validation), &percent(scores.mean));
    let runs: usize = scores.folds.iter().map(|fold| fold.runs.len()).sum();
    let (metric, mean, deviation) = (scores.metric, percent(scores.mean), 100.0 * scores.std);
    format!(
        "{table}test {metric}: {mean}, deviation {deviation:.1} over folds ({runs} runs in {seconds:.1} s)"
    )
}
