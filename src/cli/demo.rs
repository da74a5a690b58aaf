//! `ppe demo`: the whole job on generated orbits.

use std::path::PathBuf;
use std::time::Instant;

use ppe::diagram::Orbits;
use ppe::{Config, Result, Trainer};
use serde_json::json;

use super::console::{self, percent};
use super::options::{DeviceOptions, check_ending};
use super::progress;

const ORBIT_POINTS: usize = 500;
const TRAINING_PER_CLASS: usize = 400;
const TEST_PER_CLASS: usize = 100;
/// Chosen on validation scores, for two cores. With one layer, the cost is linear in the points.
const CONFIG: &str = "
width = 32
heads = 4
frequencies = 32
frequency_scale = 1.0
frequency_octaves = 0
dropout = 0.0
decay = 1e-4
smoothing = 0
members = 1
calibrate = false
attended_points = 0
rate = 2e-3
validation = 0.1
batch = 16
epochs = 12";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The model file to write
    #[arg(short, long, value_name = "MODEL.safetensors", default_value = "ppe-demo.safetensors")]
    output: PathBuf,
    /// Decides the orbits and the training
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    device: DeviceOptions,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    ppe::output::check(&args.output)?;
    check_ending(&args.output, "safetensors")?;
    let device = args.device.open()?;
    let mut config: Config = CONFIG.parse()?;
    config.seed = args.seed;

    let classes = Orbits::RATES.len();
    console::note(format_args!(
        "making diagrams of orbits in {classes} classes, with {ORBIT_POINTS} points each"
    ));
    let data = Orbits::new(TRAINING_PER_CLASS, ORBIT_POINTS, args.seed)?.diagrams(|| {})?;
    let test = Orbits::new(TEST_PER_CLASS, ORBIT_POINTS, !args.seed)?.diagrams(|| {})?;
    console::note(format_args!("training on {} of them", data.len()));
    let observer = progress::observer(&device, "the load on this machine");
    let fitted = Trainer::new(device.clone()).on_progress(observer).fit(&data, &config)?;
    let accuracy = fitted.model.predict(&test)?.accuracy(&test);
    fitted.model.save(&args.output)?;
    console::warn(&fitted.warnings);

    let (path, seconds) = (args.output.display(), start.elapsed().as_secs_f64());
    if args.json {
        let summary = json!({
            "output": path.to_string(),
            "test_accuracy": accuracy,
            "validation": fitted.validation_score(),
            "test_diagrams": test.len(),
            "device": device.to_string(),
            "seconds": seconds,
        });
        return console::result(format_args!("{summary:#}"));
    }
    console::result(format_args!(
        "test accuracy: {} on {} new orbits (chance is {})\n\
         saved {path} after {seconds:.1} s; to use it:\n  \
         ppe diagrams orbit --points {ORBIT_POINTS} --per-class 4 --seed {} -o new.npz\n  \
         ppe predict {path} new.npz",
        percent(accuracy),
        test.len(),
        percent(1.0 / classes as f64),
        args.seed.wrapping_add(1),
    ))
}
