//! `ppe cv`: a cross-validated score.

use std::time::Instant;

use ppe::study::Report;
use ppe::{CrossValidation, Result};
use serde_json::json;

use super::console;
use super::data::Data;
use super::job::JobOptions;
use super::options::TrainingOptions;
use super::report::ReportOptions;
use super::study::StudyOptions;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    study: StudyOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    job: JobOptions,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let output = args.study.output()?;
    if let Some(output) = output {
        args.data.check_output(output, args.training.file())?;
    }
    args.report.check(&args.data, output)?;
    let (config, data) = (args.training.config()?, args.data.load()?);
    let (job, study) =
        (args.job.open()?, CrossValidation::over(args.study.folds.folds(), args.study.folds.seeds));
    let shortcuts = "--seeds, --folds, --epochs, --layers or --width";
    let scores = job.train(shortcuts, |trainer| study.run(trainer, &data, &config))?;
    console::warn(&scores.warnings);
    // The scores are printed even if the table cannot be written.
    let written = args.study.write(&scores, &data);
    let report = || Report::of_cross_validation(&scores, &data, &config);
    let written = written.and(args.report.write(&args.data, &job, start, report));

    let seconds = start.elapsed().as_secs_f64();
    if args.json {
        return console::result(job.json(json!(scores), seconds)).and(written).inspect(|()| job.finish());
    }
    let runs: usize = scores.folds.iter().map(|fold| fold.runs.len()).sum();
    console::result(format_args!("{scores} ({runs} runs in {seconds:.1} s)"))
        .and(written)
        .inspect(|()| job.finish())
}
