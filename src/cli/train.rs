//! `ppe train`: from labelled diagrams to a model file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ppe::study::Report;
use ppe::task::Metric;
use ppe::{Device, Model, Result};
use serde_json::json;

use super::data::Data;
use super::options::check_ending;
use super::work::WorkOptions;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// The model file to write
    #[arg(short, long, value_name = "MODEL.safetensors")]
    output: PathBuf,
    /// Start with this model's coordinate maps and network, and learn the data's own classes or targets
    #[arg(long, value_name = "MODEL.safetensors")]
    from: Option<PathBuf>,
    /// Use every diagram, even if the data's splits call some `test`
    #[arg(long)]
    ignore_splits: bool,
    #[command(flatten)]
    work: WorkOptions,
}

pub fn run(args: &Args) -> Result<()> {
    args.data.check_output(&args.output, args.from.as_deref())?;
    check_ending(&args.output, "safetensors")?;
    let start = args.from.as_ref().map(|path| Model::load(path, Device::cpu())).transpose()?;
    let mut work = args.work.begin(&args.data, &[&args.output])?;
    if args.ignore_splits {
        work.data = work.data.without_splits();
    }
    let (data, config) = (&work.data, &work.config);
    let fitted = match &start {
        Some(model) => work.job.train("--epochs", |trainer| trainer.fit_from(model, data, config))?,
        None => work.job.train("--epochs, --layers or --width", |trainer| trainer.fit(data, config))?,
    };
    fitted.model.save(&args.output)?;

    let (path, seconds) = (args.output.display(), work.seconds());
    let (trained, held_out) = (fitted.split.train().len(), fitted.split.validation().len());
    let (metric, tested) = (fitted.settings.metric, fitted.split.test().len());
    let runs = fitted.outcomes.iter().map(|outcome| {
        json!({ "best_epoch": outcome.best_epoch, "diverged": outcome.diverged, "history": outcome.history })
    });
    let summary = json!({
        "output": path.to_string(),
        "task": fitted.settings.task,
        "metric": metric,
        "validation": fitted.validation_score(),
        "validation_alone": fitted.validation_alone.map(|[network, ridge]| json!({ "network": network, "ridge": ridge })),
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
    let kept = fitted
        .outcomes
        .iter()
        .filter_map(|run| Some(format!("{} of {}", run.best_epoch?, run.history.len())));
    let kept: Vec<_> = kept.collect();
    let kept = match &kept[..] {
        [first, others @ ..] if others.iter().all(|other| other == first) => first.clone(),
        _ => kept.join(", "),
    };
    let kept = if kept.is_empty() { kept } else { format!("; kept epoch {kept}") };
    let labels = data.labels().map_or(&[][..], |labels| labels.codes());
    let line = |part: &str, score: Option<f64>, rows: String, metrics: &BTreeMap<Metric, f64>| {
        score.map_or_else(String::new, |score| {
            let others = metric.companions(labels, |other| metrics.get(&other).copied());
            format!("\n{part} {}: {} on {rows}{others}", metric.title(), metric.show(score))
        })
    };
    let mut judges = match held_out {
        0 => {
            let judged = fitted.judged.as_ref().map(|(rows, _)| rows.len()).filter(|&rows| rows < trained);
            let part = judged.map(|rows| format!("{rows} of the ")).unwrap_or_default();
            format!("{part}training diagrams, each predicted by what left it out")
        }
        _ if fitted.outcomes.is_empty() => format!("the {held_out} validation diagrams"),
        _ => format!("the {held_out} diagrams that chose the epoch"),
    };
    if let Some([network, ridge]) = fitted.validation_alone.map(|scores| scores.map(|own| metric.show(own))) {
        judges += &format!(" (the network alone {network}, the ridge head alone {ridge})");
    }
    let validation = line("validation", fitted.validation_score(), judges, &fitted.validation_metrics);
    let testers = format!("the {tested} diagrams of the data's test split");
    let test = line("test", fitted.test_score, testers, &fitted.test_metrics);
    let text = format!("{path}: trained on {trained} diagrams in {seconds:.1} s{kept}{validation}{test}");
    work.finish(&fitted.warnings, Ok(()), || Report::of_training(&fitted, data, config), (summary, text))
}
