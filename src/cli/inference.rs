//! `ppe predict`, and how any command applies a model file to diagrams.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ppe::task::{Metric, Task};
use ppe::{Diagrams, Model, Result};
use serde_json::json;

use super::console;
use super::data::Data;
use super::options::{DeviceOptions, PrecisionOption, check_ending};

#[derive(Debug, clap::Args)]
pub struct PredictArgs {
    #[command(flatten)]
    input: ModelInput,
    /// The table to write [default: standard output]
    #[arg(short, long, value_name = "OUT.csv")]
    output: Option<PathBuf>,
    /// Add conformal intervals, or sets of classes, that hold the right answer for this share of diagrams, such as 0.9
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    level: Option<f64>,
    /// Print the summary as JSON
    #[arg(long, requires = "output")]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub struct ModelInput {
    /// A model from `ppe train`
    #[arg(value_name = "MODEL.safetensors")]
    pub model: PathBuf,
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub options: ModelOptions,
}

#[derive(Debug, clap::Args)]
pub struct ModelOptions {
    /// Go on even if the diagrams are recorded as made with other settings than the training data
    #[arg(long)]
    pub ignore_origin: bool,
    #[command(flatten)]
    pub device: DeviceOptions,
    #[command(flatten)]
    pub precision: PrecisionOption,
}

impl ModelOptions {
    /// Also prints the warnings, and returns them.
    pub fn load(
        &self,
        model: &Path,
        source: &Data,
        output: Option<&Path>,
        ending: &str,
    ) -> Result<(Model, Diagrams, Vec<String>)> {
        if let Some(output) = output {
            source.check_output(output, Some(model))?;
            check_ending(output, ending)?;
        }
        let model = Model::load(model, self.precision.open(&self.device)?)?;
        let mut data = source.load_for(model.channels().span())?;
        let mut warnings = Vec::new();
        if let (true, Some(origin)) = (self.ignore_origin, model.origin()) {
            warnings.extend(model.origin_conflict(&data));
            data = data.with_origin(origin);
        }
        warnings.extend(model.warnings(&data).map_err(|error| error.at(source))?);
        console::warn(&warnings);
        Ok((model, data, warnings))
    }
}

impl ModelInput {
    /// For a command whose `output` is a table.
    pub fn load(&self, output: Option<&Path>) -> Result<(Model, Diagrams, Vec<String>)> {
        self.options.load(&self.model, &self.data, output, "csv")
    }
}

pub fn predict(args: &PredictArgs) -> Result<()> {
    let start = Instant::now();
    let (model, data, mut warnings) = args.input.load(args.output.as_deref())?;
    let conformal = args.level.map(|level| model.conformal(level)).transpose()?;
    let predictions = model.predict(&data)?;
    let mut doubts = Vec::from_iter(predictions.warning(&data));
    doubts.extend(conformal.iter().flat_map(|own| own.warnings()).cloned());
    console::warn(doubts.as_slice());
    warnings.extend(doubts);
    let write = |out: &mut dyn Write| match &conformal {
        Some(conformal) => conformal.write_csv(&predictions, &data, out),
        None => predictions.write_csv(&data, out),
    };
    let Some(output) = &args.output else {
        return console::stream(write);
    };
    ppe::output::write(output, |out| write(out))?;
    let coverage = conformal.and_then(|own| own.coverage(&predictions, &data));

    let (path, accuracy) = (output.display(), predictions.accuracy(&data));
    let task = model.task();
    let metrics: BTreeMap<_, _> =
        Metric::all_for(task).iter().map(|&metric| (metric, predictions.score(metric, &data))).collect();
    if args.json {
        let summary = json!({
            "output": path.to_string(),
            "diagrams": data.len(),
            "task": task,
            "classes": model.classes(),
            "targets": model.targets(),
            "accuracy": accuracy,
            "metrics": metrics,
            "coverage": coverage,
            "warnings": warnings,
            "device": model.device().to_string(),
            "seconds": start.elapsed().as_secs_f64(),
        });
        return console::result(format_args!("{summary:#}"));
    }
    let score = accuracy.zip(data.labels()).map(|(accuracy, labels)| {
        let others = Metric::Accuracy.companions(labels.codes(), |other| metrics[&other]);
        format!("; {} match the data's labels{others}", console::percent(accuracy))
    });
    let metric = if task == Task::Multilabel { Metric::RocAuc } else { Metric::Rmse };
    let of_targets = metrics.get(&metric).copied().flatten();
    let of_targets =
        of_targets.map(|own| format!("; {} {} against the data's targets", metric.title(), metric.show(own)));
    let score = of_targets.or(score);
    let what = if task == Task::Regression { "intervals" } else { "sets" };
    let coverage = coverage.map(|own| format!("; the {what} hold {} of the answers", console::percent(own)));
    console::result(format_args!(
        "{path}: {} predictions{}",
        data.len(),
        String::from_iter(score.into_iter().chain(coverage))
    ))
}
