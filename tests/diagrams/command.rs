use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use ppe::Diagrams;
use serde_json::{Value, json};

use crate::support::{assert_matches_fixture, fixture};

fn ppe_diagrams(folder: &Path, arguments: &str, threads: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ppe"));
    command.current_dir(folder).env("RAYON_NUM_THREADS", threads).arg("diagrams").args(arguments.split(' '));
    command.output().unwrap()
}

fn folder_with_graphs() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("graphs.zip"), folder.path().join("renamed")).unwrap();
    folder
}

#[test]
fn orbits_depend_on_the_seed_and_not_on_the_threads() {
    let folder = tempfile::tempdir().unwrap();
    let file = |seed: u64, threads| {
        let arguments = format!("orbit -o out.npz --per-class 70 --points 20 --seed {seed}");
        let output = ppe_diagrams(folder.path(), &arguments, threads);
        assert!(output.stdout.starts_with(b"out.npz: 350 diagrams, 5 classes"), "{output:?}");
        fs::read(folder.path().join("out.npz")).unwrap()
    };
    assert!(file(1, "1") == file(1, "3"));
    assert!(file(1, "1") != file(2, "1"));
}

#[test]
fn graphs_follow_the_recipe_and_times() {
    let folder = folder_with_graphs();
    let summary = |options: &str| {
        let output = ppe_diagrams(folder.path(), &format!("graphs renamed -o out.npz --json {options}"), "2");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    assert_eq!(summary("--recipe paper")["classes"], json!(["-1", "1", "2", "10"]));
    assert_matches_fixture(&Diagrams::load(folder.path().join("out.npz")).unwrap(), "graphs_paper.npz");
    for times in ["0.1 3", "0.1,3"] {
        assert_eq!(
            summary(&format!("--recipe paper --times {times}"))["channels"],
            json!(["H0 t=0.1", "H0 t=3"])
        );
    }
}

#[test]
fn ogb_sets_and_clouds_reach_the_file_with_their_splits_and_labels() {
    let folder = tempfile::tempdir().unwrap();
    for (source, name, options, reference, said) in [
        ("graphs", "ogb.zip", " --times 0.001,3,500", "ogb_times.npz", "splits: test 2, train 3, valid 2"),
        ("clouds", "planar_named.npz", "", "planar_diagrams.npz", "3 diagrams, 2 classes"),
    ] {
        fs::copy(fixture(name), folder.path().join(name)).unwrap();
        let output = ppe_diagrams(folder.path(), &format!("{source} {name} -o out.npz{options}"), "2");
        assert!(String::from_utf8_lossy(&output.stdout).contains(said), "{output:?}");
        assert_matches_fixture(&Diagrams::load(folder.path().join("out.npz")).unwrap(), reference);
    }
}

#[test]
fn a_failure_gives_one_message_and_no_file() {
    let folder = folder_with_graphs();
    for (arguments, expected) in [
        ("graphs missing.zip -o out.npz", "cannot read missing.zip"),
        ("graphs missing.zip -o nowhere/out.npz", "cannot write nowhere/out.npz"),
        ("graphs renamed -o renamed", "renamed is both input and output"),
        ("graphs renamed -o out.npz --times -1", "diffusion time -1 is out of range"),
        ("graphs renamed -o out.npz --task 1", "renamed: a TUDataset has one task"),
        ("clouds renamed -o renamed", "renamed is both input and output"),
        ("orbit -o out.npz --noise 20", "the noise is 20"),
        ("orbit -o out.npz --per-class 0", "cannot make 0 orbits"),
    ] {
        let output = ppe_diagrams(folder.path(), arguments, "2");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            message.starts_with(&format!("error: {expected}")) && message.lines().count() <= 2,
            "{message}"
        );
        assert!(!output.status.success() && output.stdout.is_empty());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
