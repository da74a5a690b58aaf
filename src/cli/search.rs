//! `ppe search`: settings chosen on validation rows, and an honest score for the choosing.

use std::path::PathBuf;

use ppe::Result;
use ppe::study::{Report, Search, Selection, Space, Strategy};
use ppe::train::Shard;
use serde_json::json;

use super::data::Data;
use super::options::check_ending;
use super::study::StudyOptions;
use super::work::WorkOptions;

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
    /// What to vary [default: a space that suits the recipe, less the settings that are given]
    #[arg(long, value_name = "FILE.toml")]
    space: Option<PathBuf>,
    /// screening, halving, or full to train every trial with every seed [default: screening in the default
    /// recipe's own space; full under --recipe paper; otherwise halving]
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
    work: WorkOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let outputs: Vec<_> = [&args.output].into_iter().chain(args.study.output()?).collect();
    outputs.iter().try_for_each(|output| args.data.check_output(output, args.space.as_deref()))?;
    check_ending(&args.output, "toml")?;
    let mut search = Search::default();
    (search.trials, search.folds, search.seeds) =
        (args.trials, args.study.folds.folds(), args.study.folds.seeds);
    (search.strategy, search.selection) = (args.strategy, args.selection);
    search.space = args.space.as_ref().map(Space::load).transpose()?;
    let work = args.work.begin(&args.data, &outputs)?;
    let (data, config) = (&work.data, &work.config);
    if let Some(shard) = args.shard {
        work.job.train(SHORTCUTS, |trainer| search.run_shard(trainer, data, config, shard))?;
        let done = format!("shard {shard} has done its part in {:.1} s", work.seconds());
        let text = format!("{done}\nonce all have ended, run the same command without --shard");
        return work.print(json!({ "shard": shard.to_string() }), text);
    }
    let findings = work.job.train(SHORTCUTS, |trainer| search.run(trainer, data, config))?;
    let written = findings.config.save(&args.output).and(args.study.write(&findings.scores, data));

    let (mut summary, output) = (json!(findings), args.output.display().to_string());
    let (trials, chosen, seconds) = (findings.trials.len(), findings.chosen, work.seconds());
    let text = format!(
        "{findings} ({trials} trials in {seconds:.1} s)\n\
         all folds together chose trial {chosen}; to train it: ppe train DATA --config {output} -o MODEL"
    );
    summary["output"] = output.into();
    let report = || Report::of_search(&findings, data, config);
    work.finish(&findings.scores.warnings, written, report, (summary, text))
}
