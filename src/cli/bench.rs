//! `ppe bench`: speed and memory on this machine.

use std::time::Duration;

use ppe::bench::{Case, Fit, Limits, Measurement, Sample, Trial, Work};
use ppe::device::{Bytes, Knob};
use ppe::{Device, Error, Result};
use serde_json::{Value, json};

use super::console;
use super::data::Data;
use super::options::{DeviceOptions, PrecisionOption};
use crate::text_table::aligned;

/// Of the JSON report.
const FORMAT_VERSION: u32 = 1;
/// A 24 GiB card keeps the rest for its context and its display.
const CARD_BYTES: usize = 24_000_000_000;
const CASE_TIME: Duration = Duration::from_millis(500);
const TRIAL_TIME: Duration = Duration::from_millis(100);
const MAX_SECONDS: f64 = 3600.0;

#[derive(Debug, clap::Args)]
#[command(mut_arg("data", |data| {
    data.required(false).help("The diagrams to draw batches from [default: generated ones, short and long]")
}))]
pub struct Args {
    #[command(flatten)]
    data: Option<Data>,
    /// What to time, such as train:base:64:50 [default: training, encoding and one diagram]
    ///
    /// WORK is train, encode, model (Model::encode), optimiser, or an op: embed, linear, attention
    /// or feed-forward, with .forward or .backward for one pass. SHAPE is default (that recipe's),
    /// small, base, large or WIDTHxHEADSxLAYERS. Fields that are left out are base:64:1.
    #[arg(long = "case", value_name = "WORK[:SHAPE[:BATCH[:RUNS]]]", value_delimiter = ',')]
    cases: Vec<Case>,
    /// The dropout rate of training and of the ops [default: 0.1]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    dropout: Option<f32>,
    /// About how long to time each case [default: 0.5; with --tune, 0.1 for each value]
    #[arg(long, value_name = "S", value_parser = parse_seconds, allow_negative_numbers = true)]
    seconds: Option<Duration>,
    /// Also time each kernel launch
    #[arg(long)]
    profile: bool,
    /// Time the cases with each value of the GPU's tunable parameters, and keep the fastest for later jobs
    #[arg(long, conflicts_with_all = ["profile", "rows"])]
    tune: bool,
    /// Time nothing; print the rows of each case's batch as JSON, for another program to time
    #[arg(long, requires_all = ["data", "cases"])]
    rows: bool,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    precision: PrecisionOption,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("use a number from 0 to {MAX_SECONDS}"))
}

struct CaseResult<'a> {
    data: &'a str,
    case: Case,
    outcome: Result<Measurement>,
    fit: Option<Fit>,
}

/// A case that fails has its error in its row; the others still run.
pub fn run(args: &Args) -> Result<()> {
    let with_dropout = |mut case: Case| {
        case.dropout = args.dropout.unwrap_or(case.dropout);
        case.check().map(|()| case)
    };
    with_dropout(Case::new(Work::Train, 1))?;
    let samples = match &args.data {
        Some(data) => vec![(data.name(), Sample::new(data.load()?).map_err(|error| error.at(data))?)],
        None => vec![("short".into(), Sample::short_orbits()?), ("long".into(), Sample::long_orbits()?)],
    };
    if args.rows {
        let rows = args.cases.iter().map(|case| samples[0].1.typical_rows(case));
        return console::result(json!(rows.collect::<Result<Vec<_>>>()?));
    }

    let device = args.precision.open(&args.device)?;
    let mut cases = Vec::new();
    for (data, sample) in &samples {
        let usual = if args.tune { Sample::tuning_cases } else { Sample::usual_cases };
        for case in if args.cases.is_empty() { usual(sample, &device) } else { args.cases.clone() } {
            cases.push((data, (sample, with_dropout(case)?)));
        }
    }
    if args.tune {
        return tune(args, &device, &Vec::from_iter(cases.into_iter().map(|(_, case)| case)));
    }
    let (limits, seconds) = (Limits::measure(&device)?, args.seconds.unwrap_or(CASE_TIME));
    let mut rows = Vec::new();
    for (data, (sample, case)) in cases {
        console::note(format_args!("timing {case} on {data}"));
        let outcome = Measurement::take(&device, &limits, sample, &case, seconds, args.profile);
        let fit = (case.work == Work::Train).then(|| Fit::within(CARD_BYTES, &device, sample, &case));
        rows.push(CaseResult { data, case, outcome, fit: fit.transpose()? });
    }

    if args.json {
        let report = json!({
            "version": FORMAT_VERSION,
            "ppe": env!("CARGO_PKG_VERSION"),
            "device": device.to_string(),
            "card": card(&device),
            "limits": limits,
            "cases": rows.iter().map(CaseResult::json).collect::<Vec<_>>(),
        });
        console::result(format_args!("{report:#}"))?;
    } else {
        let tables =
            [speed_table(&rows), memory_table(&rows)].into_iter().chain(rows.iter().filter_map(profile));
        let tables: Vec<_> = tables.collect();
        console::result(format_args!("{device}\n{}\n\n{}", describe(&limits), tables.join("\n\n")))?;
    }
    let failure = |row: CaseResult| {
        row.outcome.err().map(|error: Error| error.at(format!("{} on {}", row.case, row.data)))
    };
    rows.into_iter().find_map(failure).map_or(Ok(()), Err)
}

fn tune(args: &Args, device: &Device, cases: &[(&Sample, Case)]) -> Result<()> {
    let mut trials = Vec::new();
    let tuning = ppe::bench::tune(device, cases, args.seconds.unwrap_or(TRIAL_TIME), |trial| {
        if trial.chosen {
            console::note(format_args!("timed {}", trial.knob));
        }
        trials.push(trial);
    })?;
    let tuned = device.clone().with_tuning(tuning);
    if args.json {
        let report = json!({ "version": FORMAT_VERSION, "ppe": env!("CARGO_PKG_VERSION"), "card": card(&tuned), "trials": trials });
        console::result(format_args!("{report:#}"))?;
    } else {
        let cells = |trial: &Trial| {
            let time = trial.time.map_or("out of memory".into(), console::percent);
            vec![
                trial.knob.into(),
                trial.value.to_string(),
                time,
                if trial.chosen { "yes" } else { "" }.into(),
            ]
        };
        let table = align(&["parameter", "value", "time", "kept"], trials.iter().map(cells));
        console::result(format_args!("{device}\n\n{table}"))?;
    }
    tuned.keep_tuning()
}

fn card(device: &Device) -> Option<Value> {
    let mut card = json!(device.gpu()?.card());
    card["tuning"] = Knob::ALL.iter().map(|&knob| (knob.name(), device.tuning().get(knob))).collect();
    Some(card)
}

impl CaseResult<'_> {
    fn json(&self) -> Value {
        let mut row = match &self.outcome {
            Ok(measurement) => json!(measurement),
            Err(error) => json!({ "error": error.to_string() }),
        };
        row["data"] = self.data.into();
        row["case"] = self.case.to_string().into();
        row["dropout"] = json!((f64::from(self.case.dropout) * 1e6).round() / 1e6);
        row["fit"] = json!(self.fit);
        row
    }

    fn cells(&self, figures: impl Fn(&Measurement) -> Vec<String>) -> Vec<String> {
        let figures = self.outcome.as_ref().map_or_else(|_| vec!["failed".into()], figures);
        [vec![self.data.into(), self.case.to_string()], figures].concat()
    }
}

fn describe(limits: &Limits) -> String {
    let exponentials = limits.exponentials.map(|rate| format!("{:.0} G exponentials/s, ", rate / 1e9));
    let (operations, bytes) = (limits.operations / 1e9, limits.bytes / 1e9);
    format!("limits: {operations:.0} GFLOP/s, {}{bytes:.0} GB/s", exponentials.unwrap_or_default())
}

fn speed_table(rows: &[CaseResult]) -> String {
    let figures = |m: &Measurement| {
        vec![
            m.tokens.to_string(),
            format!("{:.4}", 1e3 * m.seconds),
            console::percent(m.spread),
            format!("{:.0}", m.diagrams_per_second),
            format!("{:.0}", m.tokens_per_second),
            console::percent(m.share_of_floor),
            format!("{:?}", m.floor.bound).to_lowercase(),
        ]
    };
    let head = ["data", "case", "tokens", "ms", "spread", "diagrams/s", "tokens/s", "of floor", "bound by"];
    align(&head, rows.iter().map(|row| row.cells(figures)))
}

fn memory_table(rows: &[CaseResult]) -> String {
    let size = |bytes: Option<usize>| bytes.map_or("-".into(), |bytes| Bytes(bytes).to_string());
    let cells = |row: &CaseResult| {
        row.cells(|Measurement { memory, start_seconds, .. }| {
            let mut cells = vec![format!("{start_seconds:.2}")];
            cells.extend([Some(memory.peak), memory.driver, memory.estimate].map(size));
            cells.extend(row.fit.iter().flat_map(|fit| [fit.batch.to_string(), fit.runs.to_string()]));
            cells
        })
    };
    let head =
        ["data", "case", "start s", "peak", "by driver", "estimate", "batch in 24 GB", "runs in 24 GB"];
    align(&head, rows.iter().map(cells))
}

fn profile(row: &CaseResult) -> Option<String> {
    let launches = Some(&row.outcome.as_ref().ok()?.launches).filter(|launches| !launches.is_empty())?;
    let total: f32 = launches.iter().map(|launch| launch.microseconds).sum();
    let lines = launches.iter().enumerate().map(|(place, launch)| {
        let share = console::percent(f64::from(launch.microseconds / total));
        vec![place.to_string(), launch.name.clone(), format!("{:.1}", launch.microseconds), share]
    });
    let table = align(&["", "launch", "microseconds", "share"], lines);
    Some(format!("{} on {}: {total:.1} microseconds, one launch at a time\n{table}", row.case, row.data))
}

/// Two columns of names to the left, then figures to the right.
fn align(head: &[&str], body: impl Iterator<Item = Vec<String>>) -> String {
    let head = head.iter().map(|&name| name.into()).collect();
    aligned(&Vec::from_iter([head].into_iter().chain(body)), 2)
}
