//! `ppe search`: settings chosen on validation rows, and an honest score for the choosing.

use std::path::{Path, PathBuf};
use std::time::Instant;

use ppe::Result;
use ppe::study::{Findings, Report, Search, Selection, Space, Strategy};
use ppe::train::Shard;
use serde_json::json;

use super::console;
use super::data::Data;
use super::job::JobOptions;
use super::options::{TrainingOptions, check_ending, check_output};
use super::report::ReportOptions;
use super::study::StudyOptions;

const SHORTCUTS: &str = "--trials, --seeds, --folds, --epochs, --layers or --width";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// Where to write the chosen settings, for `train --config`
    #[arg(short, long, value_name = "CHOSEN.toml", default_value = "ppe-search.toml")]
    output: PathBuf,
    /// Configurations to try
    #[arg(long, value_name = "N", default_value_t = 30)]
    trials: usize,
    /// What to vary [default: the paper's space, less the settings that are given]
    #[arg(long, value_name = "FILE.toml")]
    space: Option<PathBuf>,
    /// halving, or full to train every trial in full [default: halving; full under --recipe paper]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// nested, or pooled to choose by all folds at once [default: nested; pooled under --recipe paper]
    #[arg(long)]
    selection: Option<Selection>,
    /// Do part I of N, beside other processes that share the checkpoint; run again without it to gather
    #[arg(long, value_name = "I/N", conflicts_with = "no_checkpoint")]
    shard: Option<Shard>,
    #[command(flatten)]
    study: StudyOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    job: JobOptions,
    /// Print the trials and the scores as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let outputs = [&args.output].into_iter().chain(args.study.output()?);
    for output in outputs.clone() {
        args.data.check_output(output, args.training.file())?;
        check_output(output, args.space.as_deref())?;
    }
    check_ending(&args.output, "toml")?;
    let mut search = Search::default();
    (search.trials, search.folds, search.seeds) =
        (args.trials, args.study.folds.folds(), args.study.folds.seeds);
    (search.strategy, search.selection) = (args.strategy, args.selection);
    search.space = args.space.as_ref().map(Space::load).transpose()?;
    args.report.check(&args.data, outputs)?;
    let (config, data) = (args.training.config()?, args.data.load()?);
    let job = args.job.open()?;
    if let Some(shard) = args.shard {
        job.train(SHORTCUTS, |trainer| search.run_shard(trainer, &data, &config, shard))?;
        let seconds = start.elapsed().as_secs_f64();
        return console::result(match args.json {
            true => job.json(json!({ "shard": shard.to_string() }), seconds),
            false => format!(
                "shard {shard} has done its part in {seconds:.1} s
once all have ended, run the same command without --shard"
            ),
        });
    }
    let findings = job.train(SHORTCUTS, |trainer| search.run(trainer, &data, &config))?;
    console::warn(&findings.scores.warnings);
    // The findings are printed even if a file cannot be written.
    let saved = findings.config.save(&args.output);
    let written = args.study.write(&findings.scores, &data);
    let report = || Report::of_search(&findings, &data, &config);
    let written = written.and(args.report.write(&args.data, &job, start, report));

    let seconds = start.elapsed().as_secs_f64();
    let text = if args.json {
        let mut summary = json!(findings);
        summary["output"] = args.output.display().to_string().into();
        job.json(summary, seconds)
    } else {
        describe(&findings, &args.output, seconds)
    };
    console::result(text).and(saved).and(written).inspect(|()| job.finish())
}

fn describe(findings: &Findings, output: &Path, seconds: f64) -> String {
    format!(
        "{findings} ({} trials in {seconds:.1} s)\nall folds together chose trial {}; to train it: ppe train DATA --config {} -o MODEL",
        findings.trials.len(),
        findings.chosen,
        output.display(),
    )
}
