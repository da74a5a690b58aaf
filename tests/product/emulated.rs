//! The program on machines whose GPU cannot be used, or that have two. These tests build the emulator themselves.

use std::io::{self, Write};
use std::process::Command;

use crate::checkpoints::run_files;
use crate::emulator;
use crate::program::{Folder, results, succeeds};

const TRAIN: &str = "train toy.npz -o model.safetensors --config tiny.toml --epochs 1";

fn on_emulator(folder: &Folder, arguments: &str, (variable, value): (&str, &str)) -> Command {
    let mut command = folder.command(arguments);
    command
        .env("LD_LIBRARY_PATH", emulator::folder())
        .env("PPE_NVRTC", emulator::folder())
        .env(variable, value);
    command
}

#[test]
fn cuda_never_falls_back_and_auto_does() {
    let folder = Folder::new();
    for (setting, words) in [
        (("PPE_EMULATOR_DEVICES", "0"), "sees no GPU"),
        (("PPE_EMULATOR_CAPABILITY", "7.5"), "sm_75) is too old"),
        (("PPE_NVRTC", "/no/such/libnvrtc.so"), "cannot load NVRTC"),
    ] {
        folder.refuses_command(&mut on_emulator(&folder, &format!("{TRAIN} --device cuda"), setting), words);
        let printed = succeeds(&mut on_emulator(&folder, &format!("{TRAIN} --device auto"), setting));
        assert!(printed.err.starts_with("device: cpu"), "{}", printed.err);
    }
}

#[test]
fn no_driver() {
    let folder = Folder::new();
    let mut doctor = Command::new(crate::program::binary());
    if !succeeds(doctor.arg("doctor").env_remove("LD_LIBRARY_PATH")).out.contains("no NVIDIA driver") {
        // The harness would hide what `eprintln!` prints.
        return io::stderr().write_all(b"SKIPPED emulated::no_driver: this machine has a driver\n").unwrap();
    }
    let mut train = folder.command(&format!("{TRAIN} --device cuda"));
    folder.refuses_command(train.env_remove("LD_LIBRARY_PATH"), "no NVIDIA driver");
}

#[test]
fn a_card_with_too_little_memory() {
    let folder = Folder::new();
    let mut train = on_emulator(
        &folder,
        "train toy.npz -o new --recipe paper --device cuda",
        ("PPE_EMULATOR_MEMORY_MB", "4"),
    );
    folder.refuses_command(&mut train, "one run needs");
}

#[test]
fn two_cards_give_the_result_of_one_and_resume_its_work() {
    let folder = Folder::new();
    let cv = |options: &str| {
        let arguments =
            format!("cv toy.npz --config tiny.toml --epochs 2 --folds 2 --seeds 2 --json {options}");
        let mut command = on_emulator(&folder, &arguments, ("PPE_EMULATOR_DEVICES", "2"));
        command.env("PPE_CACHE_DIR", emulator::folder().join("cache"));
        command
    };
    let [one, two] =
        ["--device cuda:1 --checkpoint saved", "--devices 0,1"].map(|options| succeeds(&mut cv(options)));
    assert_eq!(results(&one), results(&two));
    // Each card has held half of the runs.
    assert!(two.json()["peak_memory"].as_u64() < one.json()["peak_memory"].as_u64());

    run_files(&folder.path("saved"))[..3].iter().for_each(|path| std::fs::remove_file(path).unwrap());
    assert_eq!(results(&succeeds(&mut cv("--devices 1,0 --checkpoint saved"))), results(&one));
    folder.refuses_command(&mut cv("--device cpu --checkpoint saved"), "whose results differ");
    folder.refuses_command(&mut cv("--devices 0,0"), "names GPU 0 twice");
    folder.refuses_command(&mut cv("--devices 0,2"), "cuda:2");
}
