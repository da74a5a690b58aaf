//! The devices, data and settings that the tests share.

use std::env;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use ppe::diagram::Variables;
use ppe::train::{Outcome, Run, Split};
use ppe::{Config, Device, DeviceChoice, Diagrams, Error, ErrorKind, Model, Result, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

pub const FIXTURE: &str = "tests/fixtures/model.v1.safetensors";
/// The one shape that runs on the emulator, where each shape takes seconds to compile. It is one
/// plain run with validation rows.
const TINY: &str = "width = 32\nheads = 2\nlayers = 2\nfrequencies = 16\nfrequency_scale = 1.0\nrate = 3e-3\n\
     members = 1\nvalidation = 0.1\nsmoothing = 0\nfrequency_octaves = 0\ncalibrate = false\nattended_points = 0\n";

pub type Point = (u16, f64, f64);

pub fn device_name() -> String {
    env::var("PPE_TEST_DEVICE").unwrap_or_else(|_| "cpu".into())
}

/// The device under test, with a memory account of its own.
pub fn device() -> Device {
    static DEVICE: LazyLock<Device> =
        LazyLock::new(|| device_name().parse().and_then(DeviceChoice::open).unwrap());
    DEVICE.clone().with_max_memory(usize::MAX)
}

/// For work that is too much for the emulator, the CPU takes its place.
pub fn fast_device() -> Device {
    if device().to_string().contains("emulated") { Device::cpu() } else { device() }
}

/// How far rounding may move a probability or a value of an encoding.
pub fn rounding(device: &Device) -> f32 {
    if device.precision() == ppe::ops::Precision::Half { 0.03 } else { 1e-4 }
}

/// These lines of TOML, and the tiny shape's for the keys that they leave out.
pub fn tiny_toml(settings: &str) -> String {
    let key = |line: &str| line.split('=').next().unwrap().trim().to_owned();
    let others = TINY.lines().filter(|line| settings.lines().all(|own| key(own) != key(line)));
    others.chain([settings]).collect::<Vec<_>>().join("\n")
}

pub fn tiny(settings: &str) -> Config {
    tiny_toml(settings).parse().unwrap()
}

/// Diagram `row` has class `row % classes`, which sets the death of its one point in channel 1.
pub fn toy_points(count: usize, classes: usize) -> Vec<Vec<Point>> {
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let diagram = |row: usize| {
        let mut points = vec![(0, 0.0, f64::INFINITY)];
        points.extend((0..1 + row % 5).map(|_| (0, 0.0, random.random_range(0.1..1.0))));
        let death = 0.4 + 0.5 * (row % classes) as f64 / classes as f64;
        points.push((1, random.random_range(0.1..0.12), death + random.random_range(0.0..0.02)));
        points
    };
    (0..count).map(diagram).collect()
}

pub fn labelled(points: Vec<Vec<Point>>, classes: usize) -> Diagrams {
    let labels = (0..points.len()).map(|row| row % classes);
    Diagrams::from_diagrams(points).unwrap().with_labels(labels).unwrap()
}

pub fn toy(count: usize, classes: usize) -> Diagrams {
    labelled(toy_points(count, classes), classes)
}

/// A regression. The target `life` is in the diagram. So is the sign of `effect`, whose size is in
/// the covariate `dose`. The covariate `site` is constant.
pub fn measured(count: usize, seed: u64) -> Diagrams {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let (mut diagrams, mut targets, mut covariates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..count {
        let [life, noise, dose] =
            [0.2..0.8, 0.1..1.0, 100.0..200.0].map(|range| random.random_range::<f64, _>(range));
        diagrams.push([(0, 0.0, noise), (1, 0.1, 0.1 + life)]);
        targets.extend([life, 5000.0 + 10.0 * (dose - 150.0) * (life - 0.5).signum()]);
        covariates.extend([dose, 7.0]);
    }
    let data = Diagrams::from_diagrams(diagrams).unwrap();
    let data = data.with_targets(Variables::new(["life", "effect"], targets).unwrap()).unwrap();
    data.with_covariates(Variables::new(["dose", "site"], covariates).unwrap()).unwrap()
}

/// A run that keeps its weights, on consecutive training, validation and test rows from `first` on.
pub fn run(data: &Diagrams, settings: &str, seed: u64, first: usize, sizes: [usize; 3]) -> Run {
    let mut rows = (first..).map(|row| row % data.len());
    let [train, validation, test] = sizes.map(|size| rows.by_ref().take(size).collect());
    let split = Arc::new(Split::new(train, validation, test).unwrap());
    let mut run = Run::new(tiny(settings).settings(data).unwrap(), split, seed);
    run.keep_weights = true;
    run
}

pub fn train(device: &Device, data: &Diagrams, runs: &[Run]) -> Vec<Outcome> {
    Trainer::new(device.clone()).train(data, runs).unwrap()
}

pub fn fit(device: &Device, data: &Diagrams, settings: &str) -> Model {
    Trainer::new(device.clone()).fit(data, &tiny(settings)).unwrap().model
}

/// Runs `work` with this many threads.
pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[track_caller]
pub fn assert_close(a: &[f32], b: &[f32], tolerance: f32) {
    assert_eq!(a.len(), b.len());
    for (place, (a, b)) in a.iter().zip(b).enumerate() {
        assert!((a - b).abs() <= tolerance, "value {place}: {a} and {b} differ by more than {tolerance}");
    }
}

#[track_caller]
pub fn assert_refused(result: Result<impl Debug>, kind: ErrorKind, words: &str) -> Error {
    let error = result.expect_err(words);
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
    error
}
