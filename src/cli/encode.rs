//! `ppe encode`: one vector for each diagram, from a model or from pooled Fourier features.

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ppe::model::{Matrix, PooledEncoder, PooledSettings, Pooling};
use ppe::{Device, Error, Result};
use serde_json::{Value, json};

use super::console;
use super::data::Data;
use super::inference::ModelOptions;
use super::options::check_ending;

#[derive(Debug, clap::Args)]
#[command(override_usage = "ppe encode [OPTIONS] -o <OUT.npy> <MODEL.safetensors> <DATA>...\n       \
                            ppe encode [OPTIONS] -o <OUT.npy> <DATA>")]
pub struct Args {
    /// The float32 matrix to write
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten)]
    paths: Data,
    #[command(flatten)]
    pooled: PooledOptions,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Without a model")]
struct PooledOptions {
    /// Take every path as data; otherwise the first of several is a model
    #[arg(long)]
    no_model: bool,
    /// Take the channels and their scales from these diagrams. Vectors can be compared only if they
    /// share their reference and these options [default: DATA]
    #[arg(long, value_name = "DATA")]
    reference: Vec<PathBuf>,
    /// Each gives two columns for each channel [default: 64]
    #[arg(long, value_name = "N")]
    frequencies: Option<usize>,
    /// The sum over a channel's points, their mean, or their sum weighted by lifetime; or ranks, for vectors
    /// whose Euclidean distances need no scaling [default: sum]
    #[arg(long, value_parser = PossibleValuesParser::new(["sum", "mean", "lifetime", "ranks"]).try_map(|name| name.parse::<Pooling>()))]
    pooling: Option<Pooling>,
    /// Decides the frequencies [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Keep each channel's N longest-lived points [default: all]
    #[arg(long, value_name = "N")]
    max_points: Option<usize>,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let (vectors, mut summary) = match args.paths.split_first().filter(|_| !args.pooled.no_model) {
        Some((model, data)) => with_model(args, model, &data)?,
        None => without_model(args)?,
    };
    vectors.save(&args.output)?;

    let (path, rows, columns) = (args.output.display(), vectors.rows(), vectors.columns());
    if args.json {
        summary["output"] = path.to_string().into();
        summary["diagrams"] = rows.into();
        summary["columns"] = columns.into();
        summary["seconds"] = start.elapsed().as_secs_f64().into();
        return console::result(format_args!("{summary:#}"));
    }
    console::result(format_args!("{path}: {rows} rows of {columns} values"))
}

fn with_model(args: &Args, model: &Path, data: &Data) -> Result<(Matrix, Value)> {
    if args.pooled != PooledOptions::default() {
        return Err(Error::input(format!(
            "{} is taken as a model, but some options are for encoding without one",
            model.display()
        ))
        .help(
            "leave out --reference, --frequencies, --pooling, --seed and --max-points, or add --no-model if \
             every path is data",
        ));
    }
    let (model, data, warnings) = args.options.load(model, data, Some(&args.output), "npy")?;
    Ok((model.encode(&data)?, json!({ "warnings": warnings, "device": model.device().to_string() })))
}

fn without_model(args: &Args) -> Result<(Matrix, Value)> {
    let (source, options) = (&args.paths, &args.pooled);
    if source.to_string().ends_with(".safetensors") {
        return Err(Error::input(format!("{source} is a model, and there is no data"))
            .help("name the diagrams after it"));
    }
    if args.options.device.insists_on_gpu() {
        return Err(Error::input("encoding without a model runs on the CPU alone").help("leave out --device"));
    }
    if args.options.precision.is_bf16() {
        return Err(
            Error::input("encoding without a model has no products in bf16").help("leave out --precision")
        );
    }
    let other = (!options.reference.is_empty()).then(|| source.at(&options.reference));
    [source].into_iter().chain(&other).try_for_each(|data| data.check_output(&args.output, None))?;
    check_ending(&args.output, "npy")?;
    let mut settings = PooledSettings::default();
    settings.frequencies = options.frequencies.unwrap_or(settings.frequencies);
    settings.pooling = options.pooling.unwrap_or(settings.pooling);
    settings.seed = options.seed.unwrap_or(settings.seed);
    settings.max_points = options.max_points;

    let (mut data, reference) = (source.load()?, other.as_ref().map(Data::load).transpose()?);
    let name = other.as_ref().unwrap_or(source);
    let encoder =
        PooledEncoder::fit(reference.as_ref().unwrap_or(&data), &settings).map_err(|error| error.at(name))?;
    let mut warnings = Vec::new();
    if let Some(reference) = &reference {
        if let (true, Some(origin)) = (args.options.ignore_origin, reference.origin()) {
            warnings.extend(encoder.origin_conflict(&data));
            data = data.with_origin(origin);
        }
        let place = format!("{source}, with {name} as the training data");
        warnings.extend(encoder.warnings(&data).map_err(|error| error.at(place))?);
        console::warn(&warnings);
    } else {
        console::note(format_args!(
            "no model: pooling Fourier features on the scale of {name}; for vectors of other diagrams that \
             compare with these, pass it as their --reference"
        ));
    }
    let summary = json!({
        "reference": name.to_string(),
        "channels": encoder.channels().names(),
        "names": encoder.column_names(),
        "frequencies": encoder.frequencies(),
        "warnings": warnings,
        "device": Device::cpu().to_string(),
    });
    Ok((encoder.encode(&data)?, summary))
}
