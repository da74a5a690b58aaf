//! `ppe cv`: a cross-validated score.

use ppe::study::Report;
use ppe::{CrossValidation, Result};
use serde_json::json;

use super::data::Data;
use super::study::StudyOptions;
use super::work::WorkOptions;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    study: StudyOptions,
    #[command(flatten)]
    work: WorkOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let work = args.work.begin(&args.data, args.study.output()?.as_slice())?;
    let (data, config) = (&work.data, &work.config);
    let study = CrossValidation::over(args.study.folds.folds(), args.study.folds.seeds);
    let shortcuts = "--seeds, --folds, --epochs, --layers or --width";
    let scores = work.job.train(shortcuts, |trainer| study.run(trainer, data, config))?;

    let runs: usize = scores.folds.iter().map(|fold| fold.runs.len()).sum();
    let text = format!("{scores} ({runs} runs in {:.1} s)", work.seconds());
    let report = || Report::of_cross_validation(&scores, data, config);
    work.finish(&scores.warnings, args.study.write(&scores, data), report, (json!(scores), text))
}
