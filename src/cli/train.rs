//! `ppe train`: from labelled diagrams to a model file.

use std::path::PathBuf;
use std::time::Instant;

use ppe::Result;
use ppe::study::Report;
use serde_json::json;

use super::console;
use super::data::Data;
use super::job::JobOptions;
use super::options::{TrainingOptions, check_ending};
use super::report::ReportOptions;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// The model file to write
    #[arg(short, long, value_name = "MODEL.safetensors")]
    output: PathBuf,
    /// Use every diagram, even if the data's splits call some `test`
    #[arg(long)]
    ignore_splits: bool,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    job: JobOptions,
    /// Print the summary as JSON, with every epoch's scores
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    args.data.check_output(&args.output, args.training.file())?;
    check_ending(&args.output, "safetensors")?;
    args.report.check(&args.data, [&args.output])?;
    let (config, data) = (args.training.config()?, args.data.load()?);
    let data = if args.ignore_splits { data.without_splits() } else { data };
    let job = args.job.open()?;
    let fitted = job.train("--epochs, --layers or --width", |trainer| trainer.fit(&data, &config))?;
    fitted.model.save(&args.output)?;
    console::warn(&fitted.warnings);
    args.report.write(&args.data, &job, start, || Report::of_training(&fitted, &data, &config))?;
    job.finish();

    let (path, seconds) = (args.output.display(), start.elapsed().as_secs_f64());
    let (trained, held_out) = (fitted.split.train().len(), fitted.split.validation().len());
    let (metric, tested) = (fitted.settings.metric, fitted.split.test().len());
    if args.json {
        let runs = fitted.outcomes.iter().map(|outcome| {
            json!({ "best_epoch": outcome.best_epoch, "diverged": outcome.diverged, "history": outcome.history })
        });
        let summary = json!({
            "output": path.to_string(),
            "task": fitted.settings.task,
            "metric": metric,
            "validation": fitted.validation_score(),
            "test": fitted.test_score,
            "training_diagrams": trained,
            "validation_diagrams": held_out,
            "test_diagrams": tested,
            "classes": fitted.model.classes(),
            "targets": fitted.model.targets(),
            "covariates": fitted.model.covariates(),
            "runs": runs.collect::<Vec<_>>(),
            "settings": fitted.settings,
            "warnings": fitted.warnings,
        });
        return console::result(job.json(summary, seconds));
    }
    let kept = fitted
        .outcomes
        .iter()
        .filter_map(|run| Some(format!("{} of {}", run.best_epoch?, run.history.len())));
    let kept: Vec<_> = kept.collect();
    let kept = match &kept[..] {
        [first, others @ ..] if others.iter().all(|other| other == first) => first.clone(),
        _ => kept.join(", "),
    };
    let line = |part: &str, score: Option<f64>, rows: String| {
        score.map_or_else(String::new, |score| {
            format!("\n{part} {}: {} on the {rows}", metric.title(), metric.show(score))
        })
    };
    let validation =
        line("validation", fitted.validation_score(), format!("{held_out} diagrams that chose the epoch"));
    let test = line("test", fitted.test_score, format!("{tested} diagrams of the data's test split"));
    let labels = data.labels().map_or(&[][..], |labels| labels.codes());
    let others = metric.companions(labels, |other| fitted.test_metrics.get(&other).copied());
    console::result(format_args!(
        "{path}: trained on {trained} diagrams in {seconds:.1} s; kept epoch {kept}{validation}{test}{others}"
    ))
}
