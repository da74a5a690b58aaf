//! `ppe compare`: several methods on the same folds, each beside PPE.

use ppe::Result;
use ppe::study::{Compare, Method, Report, Selection, Strategy};
use serde_json::json;

use super::console;
use super::data::Data;
use super::study::FoldOptions;
use super::work::WorkOptions;

const REFERENCE: &str = "ppe";
const SHORTCUTS: &str = "--methods, --trials, --seeds, --folds, --epochs, --layers or --width";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// What to set against ppe: these names, ridge, KEY=VALUE or FILE.toml, or several joined with +,
    /// as in raw+deepsets. NAME:N gives one method a search of N trials
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values = Method::ALL)]
    methods: Vec<String>,
    /// Give every method a search of this many trials [default: no search]
    #[arg(long, value_name = "N")]
    trials: Option<usize>,
    /// As for search: screening, halving or full
    #[arg(long)]
    strategy: Option<Strategy>,
    /// As for search: nested or pooled
    #[arg(long)]
    selection: Option<Selection>,
    #[command(flatten)]
    folds: FoldOptions,
    #[command(flatten)]
    work: WorkOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let work = args.work.begin(&args.data, &[])?;
    let (data, config) = (&work.data, &work.config);
    let mut methods =
        args.methods.iter().map(|text| Method::parse(text, config)).collect::<Result<Vec<_>>>()?;
    let reference = match methods.iter().position(|method| method.name == REFERENCE) {
        Some(place) => methods.remove(place),
        None => Method::parse(REFERENCE, config)?,
    };
    methods.insert(0, reference);
    methods.iter_mut().for_each(|method| method.trials = method.trials.or(args.trials));
    let mut compare = Compare::default();
    (compare.folds, compare.seeds) = (args.folds.folds(), args.folds.seeds);
    (compare.strategy, compare.selection) = (args.strategy, args.selection);

    let mut comparison = compare.begin(data, config)?;
    comparison.check(data, &methods)?;
    for (number, method) in (1..).zip(&methods) {
        console::note(format_args!("method {number}/{}: {}", methods.len(), method.name.escape_debug()));
        work.job.train(SHORTCUTS, |trainer| comparison.train(trainer, data, method))?;
    }
    let report = || Report::of_comparison(&comparison, data);
    work.finish(&comparison.warnings, Ok(()), report, (json!(comparison), comparison.to_string()))
}
