//! Interrupted training, through the library.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ppe::ops::{Parameters, Weights};
use ppe::train::{Checkpoints, Notice, Outcome, Run};
use ppe::{Device, Diagrams, ErrorKind, Result, Trainer};
use tempfile::tempdir;

use crate::support::{assert_refused, device, fast_device, labelled, run, toy, toy_points, train};

/// A trainer that counts its steps, and is cancelled after `limit` of them.
pub fn counting<'a>(trainer: Trainer<'a>, steps: &'a mut usize, limit: usize) -> Trainer<'a> {
    trainer.on_progress(move |_| {
        *steps += 1;
        if *steps < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })
}

/// With the steps that it took.
fn attempt(
    device: Device,
    saves: Checkpoints,
    data: &Diagrams,
    runs: &[Run],
    limit: usize,
) -> (Result<Vec<Outcome>>, usize) {
    let mut steps = 0;
    let result = counting(Trainer::new(device).with_checkpoints(saves), &mut steps, limit).train(data, runs);
    (result, steps)
}

pub fn run_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().ends_with(".run.safetensors")).collect()
}

/// With epochs of 3, 2 and 1 steps; the last diverges. Together they take 9 steps.
fn uneven_runs(data: &Diagrams) -> [Run; 3] {
    let mut runs = [
        run(data, "epochs = 3\nbatch = 4", 1, 0, [11, 5, 4]),
        run(data, "epochs = 2\nbatch = 3", 2, 7, [6, 0, 3]),
        run(data, "epochs = 3\nbatch = 8", 3, 3, [8, 4, 2]),
    ];
    runs[2].settings.rate = 1e30;
    runs
}

#[test]
fn training_that_is_stopped_after_every_step_repeats_none_and_gives_the_same_bits() {
    let (data, folder) = (toy(20, 2), tempdir().unwrap());
    let runs = uneven_runs(&data);
    let again = |limit| attempt(device(), Checkpoints::at(folder.path()), &data, &runs, limit);
    for _ in 0..9 {
        assert_refused(again(1).0, ErrorKind::Cancelled, "cancelled");
    }
    let whole = train(&device(), &data, &runs);
    // The first time scores the last epoch; the second only reads the outcomes.
    for _ in 0..2 {
        let (resumed, steps) = again(usize::MAX);
        assert!(resumed.unwrap() == whole && steps == 0, "{steps}");
    }
}

#[test]
fn the_second_attempt_may_group_the_runs_in_any_way() {
    let (data, roomy) = (toy(20, 2), device());
    let runs: Vec<_> = (0..4).map(|seed| run(&data, "epochs = 2\nbatch = 4", seed, 0, [12, 4, 4])).collect();
    let whole = train(&roomy, &data, &runs);
    let tight = || device().with_max_memory(roomy.peak_memory() * 7 / 10);
    // From the smaller groups, runs that have finished, begun and not begun come together.
    for (first, limit, second) in [(tight(), 8, vec![device()]), (device(), 4, vec![tight(), tight()])] {
        let folder = tempdir().unwrap();
        assert!(attempt(first, Checkpoints::at(folder.path()), &data, &runs, limit).0.is_err());
        let mut trainer =
            Trainer::on_devices(second).unwrap().with_checkpoints(Checkpoints::at(folder.path()));
        assert!(trainer.train(&data, &runs).unwrap() == whole);
    }
}

#[test]
fn a_folder_of_another_job_is_refused_and_left_alone() {
    let (data, folder) = (toy(12, 2), tempdir().unwrap());
    let runs = [run(&data, "epochs = 1", 0, 0, [8, 2, 2])];
    let on = |data: &Diagrams, runs: &[Run]| {
        attempt(fast_device(), Checkpoints::at(folder.path()), data, runs, 9).0
    };
    let first = on(&data, &runs).unwrap();

    let mut points = toy_points(12, 2);
    points[11][1].2 += 1e-12;
    for other in [labelled(points, 2), data.clone().with_labels((0..12).map(|row| row / 6)).unwrap()] {
        assert_refused(on(&other, &runs), ErrorKind::Input, "made for other data");
    }
    for other in [
        run(&data, "epochs = 1\nclip = 2", 0, 0, [8, 2, 2]),
        run(&data, "epochs = 1", 1, 0, [8, 2, 2]),
        run(&data, "epochs = 1", 0, 1, [8, 2, 2]),
    ] {
        assert_refused(on(&data, &[other]), ErrorKind::Input, "with other settings");
    }
    if device().is_cuda() {
        let other = if fast_device().is_cuda() { Device::cpu() } else { device() };
        let moved = attempt(other, Checkpoints::at(folder.path()), &data, &runs, 9).0;
        assert_refused(moved, ErrorKind::Input, "whose results differ");
    }
    assert!(on(&data, &runs).unwrap() == first && run_files(folder.path()).len() == 1);

    fs::write(folder.path().join("job.json"), r#"{"format_version": 3}"#).unwrap();
    assert_refused(on(&data, &runs), ErrorKind::Input, "in format 3");
    fs::remove_file(folder.path().join("job.json")).unwrap();
    assert_refused(on(&data, &runs), ErrorKind::Input, "not a checkpoint");
}

#[test]
fn a_damaged_run_is_trained_again_with_a_notice() {
    let (data, folder, heard) = (toy(20, 2), tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let runs = uneven_runs(&data);
    assert!(attempt(fast_device(), Checkpoints::at(folder.path()), &data, &runs, 4).0.is_err());
    let path = &run_files(folder.path())[0];
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();

    let notices = Arc::clone(&heard);
    let saves =
        Checkpoints::at(folder.path()).on_notice(move |notice| notices.lock().unwrap().push(notice.clone()));
    assert!(
        attempt(fast_device(), saves, &data, &runs, usize::MAX).0.unwrap()
            == train(&fast_device(), &data, &runs)
    );
    assert!(matches!(heard.lock().unwrap()[..], [Notice::Resuming(_), Notice::Damaged(_)]));
}

#[test]
fn automatic_folders_are_made_late_kept_apart_and_cleared_away() {
    let (data, parent) = (toy(12, 2), tempdir().unwrap());
    let start = |seed: u64, limit: usize| {
        let saves = Checkpoints::under(parent.path());
        let _ = attempt(
            fast_device(),
            saves.clone(),
            &data,
            &[run(&data, "epochs = 3", seed, 0, [8, 2, 2])],
            limit,
        );
        saves
    };
    let count = || fs::read_dir(parent.path()).unwrap().count();
    assert!(start(0, usize::MAX).saved_in().is_none() && count() == 0);

    let held = start(1, 1);
    let folders = [held.saved_in(), start(2, 1).saved_in(), start(3, 1).saved_in()].map(Option::unwrap);
    let long_ago = SystemTime::now() - Duration::from_secs(15 * 24 * 3600);
    folders[..2].iter().for_each(|folder| File::open(folder).unwrap().set_modified(long_ago).unwrap());
    start(0, usize::MAX);
    assert_eq!(folders.map(|folder| folder.exists()), [true, false, true]);
    held.discard().unwrap();
    assert_eq!(count(), 1);
}

#[test]
fn a_damaged_label_does_not_keep_an_automatic_folder_from_resuming() {
    let (data, device) = (toy(20, 2), fast_device());
    let runs = uneven_runs(&data);
    let whole = train(&device, &data, &runs);
    for label in [Some(""), Some("{\"format_ver"), Some("{\"format_version\": 9}"), None] {
        let parent = tempdir().unwrap();
        let again = |limit| attempt(device.clone(), Checkpoints::under(parent.path()), &data, &runs, limit);
        assert!(again(4).0.is_err());
        let file = fs::read_dir(parent.path()).unwrap().next().unwrap().unwrap().path().join("job.json");
        let sound = fs::read(&file).unwrap();
        label.map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text)).unwrap();
        let (resumed, steps) = again(usize::MAX);
        assert!(
            resumed.unwrap() == whole && steps == 5 && fs::read(&file).unwrap() == sound,
            "{label:?}: {steps}"
        );
    }
}

#[test]
fn the_state_of_another_program_is_never_resumed() {
    let (data, folder) = (toy(20, 2), tempdir().unwrap());
    let runs = uneven_runs(&data);
    let again = |limit| attempt(fast_device(), Checkpoints::at(folder.path()), &data, &runs, limit);
    assert!(again(4).0.is_err());
    let version = concat!(env!("CARGO_PKG_VERSION"), "+").as_bytes();
    for path in run_files(folder.path()) {
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(version.len()).position(|window| window == version).unwrap();
        bytes[at + version.len()] = b'x';
        fs::write(path, bytes).unwrap();
    }
    let (resumed, steps) = again(usize::MAX);
    assert!(resumed.unwrap() == train(&fast_device(), &data, &runs) && steps == 9, "{steps}");
}

#[test]
fn devices_must_be_of_one_kind_and_a_failure_on_any_is_reported() {
    assert_refused(Trainer::on_devices(Vec::new()).map(drop), ErrorKind::Input, "no device");
    if device().is_cuda() {
        assert_refused(
            Trainer::on_devices(vec![device(), Device::cpu()]).map(drop),
            ErrorKind::Input,
            "same results",
        );
    }
    // Were the roomy device not stopped, it would train for hours.
    let data = toy(12, 2);
    let runs = [0, 1].map(|seed| run(&data, "epochs = 1000000", seed, 0, [8, 0, 0]));
    let mut trainer = Trainer::on_devices(vec![Device::cpu(), Device::cpu().with_max_memory(1000)]).unwrap();
    assert_refused(trainer.train(&data, &runs), ErrorKind::OutOfMemory, "one run needs");
}

#[test]
fn a_state_moves_between_runs_and_must_fit_the_parameters() {
    let mut parameters = Parameters::new();
    parameters.table(1, 32).unwrap();
    let weights = Weights::trainable(&device(), &parameters, 3).unwrap();
    let (zeros, mut state) = (weights.state(0).unwrap(), weights.state(0).unwrap());
    let values = state.weights.iter_mut().chain(&mut state.moments).chain(&mut state.snapshot);
    values.zip(1..).for_each(|(value, number)| *value = number as f32);
    weights.set_state(1, &state).unwrap();
    assert_eq!([0, 1, 2].map(|run| weights.state(run).unwrap()), [zeros.clone(), state.clone(), zeros]);
    weights.restore(1).unwrap();
    assert_eq!(weights.read(1).unwrap(), state.snapshot);

    state.moments.pop();
    assert_refused(weights.set_state(1, &state), ErrorKind::Input, "[32, 63, 32]");
}
