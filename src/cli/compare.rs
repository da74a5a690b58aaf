//! `ppe compare`: several methods on the same folds, each beside PPE.

use std::time::Instant;

use ppe::Result;
use ppe::study::{Compare, Method, Report, Selection, Strategy};
use serde_json::json;

use super::console;
use super::data::Data;
use super::job::JobOptions;
use super::options::TrainingOptions;
use super::report::ReportOptions;
use super::study::FoldOptions;

const REFERENCE: &str = "ppe";
const SHORTCUTS: &str = "--methods, --trials, --seeds, --folds, --epochs, --layers or --width";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// What to set against ppe: these names, KEY=VALUE or FILE.toml, or several joined with +, as
    /// in raw+deepsets. NAME:N gives one method a search of N trials
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values = Method::ALL)]
    methods: Vec<String>,
    /// Give every method a search of this many trials [default: no search]
    #[arg(long, value_name = "N")]
    trials: Option<usize>,
    /// As for search: halving or full
    #[arg(long)]
    strategy: Option<Strategy>,
    /// As for search: nested or pooled
    #[arg(long)]
    selection: Option<Selection>,
    #[command(flatten)]
    folds: FoldOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    job: JobOptions,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    args.report.check(&args.data, None)?;
    let config = args.training.config()?;
    let mut methods =
        args.methods.iter().map(|text| Method::parse(text, &config)).collect::<Result<Vec<_>>>()?;
    let reference = match methods.iter().position(|method| method.name == REFERENCE) {
        Some(place) => methods.remove(place),
        None => Method::parse(REFERENCE, &config)?,
    };
    methods.insert(0, reference);
    methods.iter_mut().for_each(|method| method.trials = method.trials.or(args.trials));
    let mut compare = Compare::default();
    (compare.folds, compare.seeds) = (args.folds.folds(), args.folds.seeds);
    (compare.strategy, compare.selection) = (args.strategy, args.selection);

    let data = args.data.load()?;
    let mut comparison = compare.begin(&data, &config)?;
    comparison.check(&data, &methods)?;
    let job = args.job.open()?;
    for (number, method) in (1..).zip(&methods) {
        console::note(format_args!("method {number}/{}: {}", methods.len(), method.name.escape_debug()));
        job.train(SHORTCUTS, |trainer| comparison.train(trainer, &data, method))?;
    }
    console::warn(&comparison.warnings);
    // The table is printed even if the report cannot be written.
    let written = args.report.write(&args.data, &job, start, || Report::of_comparison(&comparison, &data));
    let text = match args.json {
        true => job.json(json!(comparison), start.elapsed().as_secs_f64()),
        false => comparison.to_string(),
    };
    console::result(text).and(written).inspect(|()| job.finish())
}
