//! Checkpoint folders that other programs wrote. Those of format 1 are 0.1.0's own, each beside the
//! predictions that it gave.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::checkpoints::run_files;
use crate::program::Folder;

const FORMAT_1: &str = "tests/fixtures/checkpoint.v1";
const FORMAT_2: &str = "tests/fixtures/checkpoint.v2";
const PAPER_CV: &str = "cv data.npz --config paper.toml --folds 2 --seeds 1 --device cpu --checkpoint saved";

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths.map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap())).collect()
}

/// With the fixtures' data and settings, and a copy of `checkpoint` as `saved`.
fn folder_with(checkpoint: &str) -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.path("saved")).unwrap();
    for (from, to) in [(FORMAT_1, folder.path("")), (checkpoint, folder.path("saved"))] {
        files(from.as_ref()).into_iter().for_each(|(name, bytes)| fs::write(to.join(name), bytes).unwrap());
    }
    folder
}

/// Makes the files of `saved` seem to be from another program, whose name is as long.
fn rename_maker(folder: &Folder, from: &str, to: &str) {
    for (name, mut bytes) in files(&folder.path("saved")) {
        if let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
            bytes[at..][..to.len()].copy_from_slice(to.as_bytes());
            fs::write(folder.path("saved").join(name), bytes).unwrap();
        }
    }
}

/// Runs `command`, which must train nothing and say whose runs it uses.
#[track_caller]
fn gives_its_runs(folder: &Folder, command: &str, release: &str) {
    let before = files(&folder.path("saved"));
    let printed = folder.run(command);
    assert!(printed.err.contains(&format!("which ppe {release} wrote")), "{}", printed.err);
    let mut after = files(&folder.path("saved"));
    after.remove(Path::new("job.lock"));
    assert!(after == before, "{command} trained runs again");
}

#[test]
fn the_finished_runs_of_format_1_are_given_under_every_kind_of_setting() {
    for (name, command) in [
        ("changed", "cv --config changed.toml"),
        ("sum", "cv --config paper.toml --body mean-sum --frequency-rate 2"),
        ("xpert", "cv --recipe paper --method xpert --width 32 --layers 1 --epochs 2"),
        ("persformer", "cv --recipe paper --method persformer --epochs 2"),
        ("search", "search --config paper.toml --space space.toml"),
    ] {
        let folder = folder_with(&format!("{FORMAT_1}/{name}"));
        let rest = "data.npz --folds 2 --seeds 1 --device cpu --checkpoint saved --predictions new.csv";
        gives_its_runs(&folder, &format!("{command} {rest}"), "0.1.0");
        assert!(folder.read("new.csv") == folder.read(&format!("{name}.csv")), "{name}");
    }
}

#[test]
fn the_weights_of_format_1_make_the_same_model() {
    let folder = folder_with(&format!("{FORMAT_1}/train"));
    let command = "train data.npz --config paper.toml -o new.safetensors --device cpu --checkpoint saved";
    gives_its_runs(&folder, command, "0.1.0");
    folder.run("predict new.safetensors data.npz --device cpu -o new.csv");
    let [new, old] = ["new.csv", "train.csv"].map(|name| {
        let text = String::from_utf8(folder.read(name)).unwrap();
        text.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse().unwrap()).collect::<Vec<_>>()
    });
    crate::support::assert_close(&new, &old, 1e-5);
}

#[test]
fn an_unfinished_run_of_format_1_trains_again_and_is_then_kept() {
    let folder = folder_with(&format!("{FORMAT_1}/interrupted"));
    let old = files(&folder.path("saved"));
    folder.run(&format!("{PAPER_CV} --predictions resumed.csv"));
    let new = files(&folder.path("saved"));
    assert!(
        old.iter().all(|(name, bytes)| new[name] == *bytes) && run_files(&folder.path("saved")).len() == 3
    );
    fs::remove_file(folder.path("saved/job.lock")).unwrap();
    gives_its_runs(&folder, PAPER_CV, "0.1.0");

    // Each diagram's prediction is that of the stored run, or that of a run trained from its start.
    folder.run(&PAPER_CV.replace("--checkpoint saved", "--predictions fresh.csv"));
    let [resumed, stored, fresh] = ["resumed.csv", "interrupted.csv", "fresh.csv"]
        .map(|name| String::from_utf8(folder.read(name)).unwrap());
    assert_eq!(resumed.lines().count(), 17);
    assert!(resumed.lines().all(|line| stored.lines().chain(fresh.lines()).any(|other| other == line)));
}

#[test]
fn an_earlier_releases_folder_of_another_job_is_refused_untouched() {
    let folder = folder_with(&format!("{FORMAT_1}/interrupted"));
    let before = files(&folder.path("saved"));
    for change in ["--epochs 31", "--seed 1", "--recipe default", "--max-points 100"] {
        folder.refuses(
            &format!("{PAPER_CV} {change}"),
            "of ppe 0.1.0 made by another command, or with other settings",
        );
    }
    folder.refuses(&PAPER_CV.replace("data.npz", "toy.npz"), "of ppe 0.1.0 made for other data");
    assert!(files(&folder.path("saved")) == before);
}

#[test]
fn format_2_gives_a_later_release_its_finished_runs() {
    let folder = folder_with(FORMAT_2);
    rename_maker(&folder, "0.2.0+", "0.0.2+");
    gives_its_runs(&folder, PAPER_CV, "0.0.2");
}

#[test]
fn another_build_of_this_version_or_a_later_one_is_refused() {
    let folder = folder_with(FORMAT_2);
    let label = String::from_utf8(folder.read("saved/job.json")).unwrap();
    for version in [env!("CARGO_PKG_VERSION"), "10.0.0"] {
        folder.write("saved/job.json", label.replace("0.2.0+", &format!("{version}+0")));
        folder.refuses(PAPER_CV, "by another build of ppe");
    }
}
