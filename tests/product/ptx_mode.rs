//! Training and prediction on the real NVRTC's PTX, in the emulator, where a race fails its launch.

use std::fs;

use ppe::bench::Limits;
use ppe::{Device, Diagrams};
use rayon::prelude::*;
use serde_json::Value;
use walkdir::WalkDir;

use crate::emulator::{self, COVERED_BY_THE_OP_TESTS, Coverage, on_any_gpu, ptx_mode, run_tests};
use crate::program::{Folder, succeeds};
use crate::support::{labelled, measured, tiny_toml, toy_points};

/// Tests of this binary that launch what no training does.
const OTHER_LAUNCHES: [&str; 2] =
    ["gpu_buffers::device_buffers_give_what_the_host_path_gives", "ptx_mode::the_rate_probes_run"];

/// Short sets, and one that attention and the sums cut into pieces.
fn short_and_long(points: usize) -> Diagrams {
    let mut diagrams = toy_points(11, 2);
    diagrams.push((0..points).map(|place| (0, 0.0, 0.1 + (place * 37 % 101) as f64 / 120.0)).collect());
    labelled(diagrams, 2)
}

/// The data and the settings of a training for each family of kernels.
fn families() -> Vec<(Diagrams, String)> {
    let one_layer = |settings: &str| tiny_toml(&format!("layers = 1\n{settings}"));
    let rival = |settings: &str| format!("heads = 2\nlayers = 1\n{settings}");
    vec![
        (short_and_long(150), tiny_toml("attended_points = 0")),
        // The summary reads the points that have no token.
        (short_and_long(150), one_layer("attended_points = 4")),
        (measured(12, 0), one_layer("frequency_rate = 1.0")),
        (short_and_long(600), one_layer("body = 'mean-sum'\nfrequency_rate = 1.0")),
        (short_and_long(600), one_layer("body = 'deepsets'\nencoder = 'mlp'")),
        (short_and_long(20), rival("method = 'xpert'\nwidth = 32\nfeed_forward = 32\ngrid = 12\npatch = 3")),
        (short_and_long(20), rival("method = 'persformer'\npooling = 'attention_sum'")),
    ]
}

/// Each epoch's training and validation loss, in two folds. The emulator gets `variables`.
fn losses(folder: &Folder, options: &str, device: &str, variables: &[(&str, &str)]) -> Vec<f64> {
    let mut cv = emulator::command(crate::program::binary());
    cv.current_dir(folder.path("")).envs(variables.iter().copied());
    cv.args("cv data.npz --folds 2 --seeds 1 --epochs 2 --no-checkpoint --report report".split(' '));
    succeeds(cv.args(options.split(' ')).args(["--device", device]));
    let report: Value = serde_json::from_slice(&folder.read("report/report.json")).unwrap();
    let epochs = report["runs"].as_array().unwrap().iter().flat_map(|run| run["history"].as_array().unwrap());
    epochs.flat_map(|epoch| [&epoch["loss"], &epoch["validation_loss"]]).filter_map(Value::as_f64).collect()
}

/// A loss over 1 may differ by that share of itself.
fn are_close(found: &[f64], expected: &[f64], tolerance: f64) -> bool {
    let close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.max(1.0);
    expected.len() >= 4 && found.len() == expected.len() && found.iter().zip(expected).all(close)
}

#[test]
#[ignore = "needs NVRTC"]
fn the_papers_recipe_has_the_cpus_losses() {
    let folder = Folder::new();
    folder.write("data.npz", fs::read("tests/fixtures/diagrams/graphs_paper.npz").unwrap());
    let [found, expected] =
        ["cuda", "cpu"].map(|device| losses(&folder, "--recipe paper", device, &ptx_mode()));
    assert!(are_close(&found, &expected, 0.01), "{found:?}, but {expected:?} on the CPU");
}

#[test]
#[ignore = "needs NVRTC"]
fn every_cuda_file_runs_without_a_race() {
    let coverage = Coverage::new();
    let variables = coverage.variables();
    families().into_par_iter().for_each(|(data, settings)| {
        let folder = Folder::new();
        data.save(folder.path("data.npz")).unwrap();
        folder.write("family.toml", &settings);
        let run = |device, variables| losses(&folder, "--config family.toml", device, variables);
        let (found, on_the_cpu) = (run("cuda", &variables), run("cpu", &[]));
        // NVRTC and the host's compiler must make the same arithmetic of one source.
        assert_eq!(found, run("cuda", &[]), "{settings}");
        assert!(are_close(&found, &on_the_cpu, 0.03), "{settings}\n{found:?}, but {on_the_cpu:?} on the CPU");
    });
    for test in OTHER_LAUNCHES {
        run_tests(&[test, "--exact"], &variables);
    }
    // The check of a GPU's instructions runs only while its verdict is not cached.
    let cache = tempfile::tempdir().unwrap();
    let mut doctor = emulator::command(crate::program::binary());
    succeeds(doctor.args(["doctor", "--quick"]).envs(variables).env("PPE_CACHE_DIR", cache.path()));

    let paths = ["kernels", "src"].into_iter().flat_map(WalkDir::new).map(|file| file.unwrap().into_path());
    let with_code = paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "cu" || ending == "cuh"))
        .filter(|path| {
            ["DEVICE ", "__device__", "__global__"]
                .iter()
                .any(|word| fs::read_to_string(path).unwrap().contains(word))
        });
    let mut files: Vec<_> =
        with_code.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect();
    files.retain(|file| !COVERED_BY_THE_OP_TESTS.contains(&file.as_str()));
    assert!(["chain.cu", "collect.cu", "map_points.cu"].iter().all(|&name| files.contains(&name.into())));
    coverage.assert_includes(&files);
}

#[test]
fn the_rate_probes_run() {
    on_any_gpu(|| {
        let limits = Limits::measure(&Device::cuda(0).unwrap().with_max_memory(1 << 20)).unwrap();
        assert!(
            [limits.operations, limits.exponentials.unwrap(), limits.bytes].iter().all(|&rate| rate > 0.0)
        );
    });
}
