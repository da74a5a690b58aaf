//! The benchmarks' batches, floors and reports. Nothing here depends on how long anything takes.

use std::time::Duration;

use ppe::bench::{Bound, Case, Cost, Fit, Limits, Measurement, Sample, Work, Workload};
use ppe::{Diagrams, ErrorKind, Result};

use crate::support::{assert_refused, device, toy};

const LIMITS: Limits = Limits { operations: 100.0, exponentials: Some(10.0), bytes: 1.0 };

fn case(text: &str) -> Case {
    text.parse().unwrap()
}

fn sample() -> Sample {
    Sample::new(toy(24, 3)).unwrap()
}

#[test]
fn a_case_reads_back_as_it_is_printed() {
    for work in Work::all() {
        assert_eq!(case(&Case::new(work, 3).to_string()), Case::new(work, 3));
    }
    assert_eq!(case("train").to_string(), "train:base:64:1");
    assert_eq!(case("embed.backward:256x4x5:2:7").to_string(), "embed.backward:large:2:7");
    for text in ["train:default:64:300", "train:64x8x1+frequencies=32+summary=32:128:1"] {
        assert_eq!(case(text).to_string(), text);
    }
    let recipe = ppe::Config::default().settings(&toy(24, 3)).unwrap();
    assert_eq!(case("encode:default").architecture, recipe.architecture);
    for (text, words) in [
        ("train:base+summary=many", "is not an option of a shape"),
        ("attention:default", "an op of the plain Transformer"),
        ("step", "\"step\" is not a kind of work"),
        ("train:64x8", "\"64x8\" is not a shape"),
        ("train:64x3x1", "3 heads do not divide"),
        ("train:base:0", "1 runs of 0 diagrams"),
        ("train:base:99999999999:99999999999", "99999999999 runs"),
        ("train:base:1:1:1", "\"1:1\" is not a whole number"),
        ("model:base:1:2", "has 2 runs"),
    ] {
        assert_refused(text.parse::<Case>(), ErrorKind::Input, words);
    }
}

#[test]
fn the_typical_batch_is_seeded_and_takes_every_diagram_before_it_repeats_one() -> Result<()> {
    let case = case("train:base:30:2");
    let rows = sample().typical_rows(&case)?;
    assert_eq!((rows.len(), &rows), (60, &sample().typical_rows(&case)?));
    assert_ne!(rows[..30], rows[30..]);
    for run in rows.chunks(30) {
        assert!((0..24).all(|row| matches!(run.iter().filter(|&&own| own == row).count(), 1 | 2)));
    }
    let ramp = Diagrams::from_diagrams((0..100).map(|points| vec![(0, 0.0, 1.0); points]))?;
    assert!((35..65).contains(&Sample::new(ramp)?.typical_tokens(&Case::new(Work::Model, 1))?));
    Ok(())
}

#[test]
fn costs_are_those_worked_out_by_hand() {
    // Sets of 3 and 5 tokens: 6 points and 34 pairs. Width 32, 2 heads, 256 features.
    let of = |work: &str| Cost::of(&case(&format!("{work}:32x2x2:2")), &[3, 5], 2);
    let cost = |operations: u32, exponentials: u32, bytes: u32| Cost {
        operations: operations.into(),
        exponentials: exponentials.into(),
        bytes: bytes.into(),
    };
    assert_eq!(of("attention.forward"), cost(4 * 34 * 32, 2 * 34, 4 * 8 * 32 * 2));
    assert_eq!(of("attention"), cost(14 * 34 * 32, 4 * 34, 11 * 8 * 32 * 2));
    assert_eq!(of("embed.backward"), cost(2 * 6 * 256 * 32, 6 * 256, 6 * 12 + 8 * 32 * 4 + 256 * 32 * 4));
    assert_eq!(of("feed-forward.forward"), cost(4 * 8 * 32 * 64, 8 * 64, 2 * 8 * 32 * 4 + 2 * 32 * 64 * 2));
    assert_eq!(of("optimiser"), cost(0, 0, 28 * (256 * 32 + 2 * 8 * 32 * 32)));
    // A whole layer for the 8 tokens, and the last for the 2 sets, with its folded readout.
    let (embed, products) = (2 * 6 * 256 * 32, 2 * (8 + 2) * 8 * 32 * 32 + 4 * 8 * 2 * 32);
    assert_eq!(of("encode").operations, f64::from(embed + products + 4 * 34 * 32));
    assert_eq!(of("train").operations, f64::from(2 * embed + 3 * products + 14 * 34 * 32));

    let floor = |cost: Cost, limits| (cost.floor(&limits).seconds, cost.floor(&limits).bound);
    assert_eq!(floor(cost(300, 20, 1), LIMITS), (3.0, Bound::Operations));
    assert_eq!(floor(cost(300, 40, 1), LIMITS), (4.0, Bound::Exponentials));
    assert_eq!(floor(cost(300, 90, 5), Limits { exponentials: None, ..LIMITS }), (5.0, Bound::Bytes));
}

#[test]
fn every_workload_gives_finite_results_and_runs_the_passes_that_it_names() -> Result<()> {
    let sample = sample();
    for work in Work::all() {
        let name = work.to_string();
        let case = case(&format!("{name}:32x2x1:3:{}", if work == Work::Model { 1 } else { 2 }));
        let mut workload = Workload::new(&device(), &sample, &case)?;
        workload.time(2)?;
        workload.check().map_err(|error| error.at(case))?;
        assert_eq!((workload.diagrams(), workload.tokens()), (3 * case.runs, sample.typical_tokens(&case)?));

        let launches: String = workload.profile(1)?.into_iter().map(|(name, _)| name).collect();
        let only_forward = name.ends_with(".forward") || matches!(work, Work::Encode | Work::Model);
        assert_eq!(launches.contains("Backward") || launches.contains("Gradients"), !only_forward, "{name}");
        assert_eq!(launches.contains("AdamW"), matches!(work, Work::Train | Work::Optimiser), "{name}");
    }
    Ok(())
}

#[test]
fn the_estimate_is_near_the_peak_and_the_largest_sizes_fit() -> Result<()> {
    let (sample, device, small) = (sample(), device(), case("train:32x2x1:3:2"));
    let memory = |case: &Case| -> Result<(usize, usize)> {
        let memory = Measurement::take(&device, &LIMITS, &sample, case, Duration::ZERO, false)?.memory;
        Ok((memory.peak, memory.estimate.unwrap()))
    };
    let (peak, estimate) = memory(&small)?;
    assert!(peak.abs_diff(estimate) * 100 <= 15 * peak, "{estimate} were expected, and {peak} taken");

    let fit = Fit::within(estimate, &device, &sample, &small)?;
    assert_eq!(fit.runs, 2);
    let alone = |batch: usize| memory(&case(&format!("train:32x2x1:{batch}")));
    assert!(alone(fit.batch)?.1 <= estimate && alone(fit.batch + 1)?.1 > estimate);
    assert_eq!(Fit::within(1000, &device, &sample, &small)?, Fit { bytes: 1000, batch: 0, runs: 0 });
    Ok(())
}

#[cfg(feature = "cli")]
mod command {
    use serde_json::Value;

    use crate::program::Folder;

    fn keys(value: &Value) -> Vec<&String> {
        value.as_object().unwrap().keys().collect()
    }

    #[test]
    fn the_report_has_the_fields_of_version_1_and_the_batch_that_rows_prints() {
        let stored: Value = serde_json::from_str(include_str!("../fixtures/bench.v1.json")).unwrap();
        let (folder, bench) = (Folder::new(), "bench toy.npz --case train:32x2x1:3:2 --seconds 0 --profile");
        let report = folder.run(&format!("{bench} --json")).json();
        for place in ["", "/limits", "/cases/0", "/cases/0/memory", "/cases/0/fit", "/cases/0/launches/0"] {
            assert_eq!(keys(report.pointer(place).unwrap()), keys(stored.pointer(place).unwrap()), "{place}");
        }
        assert!(["operations", "bytes"].iter().all(|rate| report["limits"][rate].as_f64().unwrap() > 0.0));

        let data = ppe::Diagrams::load(folder.path("toy.npz")).unwrap();
        let rows: Vec<Vec<usize>> =
            serde_json::from_value(folder.run(&format!("{bench} --rows")).json()).unwrap();
        assert_eq!(
            report["cases"][0]["tokens"],
            rows[0].iter().map(|&row| data.diagram(row).len() + 1).sum::<usize>()
        );
        let table = folder.run(bench).out;
        assert!(["tokens/s", "runs in 24 GB", "AdamW"].iter().all(|words| table.contains(words)), "{table}");
    }

    #[test]
    fn a_case_that_does_not_fit_fails_alone() {
        let arguments =
            "bench toy.npz --case train:large:64:50,model:32x2x1:1 --seconds 0 --max-memory 8MB --json";
        let output = Folder::new().command(arguments).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(report["cases"][0]["error"].as_str().unwrap().contains("memory limit"));
        assert_eq!(report["cases"][1]["diagrams"], 1);
    }

    #[test]
    fn bad_input_is_refused_before_any_timing() {
        Folder::new().refuses("bench absent.npz", "absent.npz");
        Folder::new().refuses("bench toy.npz --dropout 1", "the dropout rate is 1");
    }
}
