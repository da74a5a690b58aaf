//! Runs the `ppe` program in a folder of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{FIXTURE, device_name, fast_device, tiny_toml, toy};

pub fn binary() -> PathBuf {
    path::absolute(env::var_os("PPE_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_ppe").into())).unwrap()
}

/// The `--device` of [`fast_device`].
pub fn fast_device_name() -> String {
    if fast_device().is_cuda() { device_name() } else { "cpu".into() }
}

/// Holds `toy.npz`, `tiny.toml` and `model.safetensors` from the start.
pub struct Folder(TempDir);

/// What a command that succeeded has printed.
pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Printed {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        toy(24, 3).save(folder.path("toy.npz")).unwrap();
        folder.write("tiny.toml", tiny_toml(""));
        folder.write("model.safetensors", fs::read(FIXTURE).unwrap());
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The program with these arguments, on the device under test unless they name one.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        // The memory that the CPU takes depends on its threads.
        command.current_dir(&self.0).args(arguments.split_whitespace()).env("RAYON_NUM_THREADS", "2");
        command.env("PPE_CHECKPOINT_DIR", self.path("checkpoints"));
        if !arguments.contains("--device")
            && !["diagrams", "convert", "inspect"].iter().any(|own| arguments.starts_with(own))
        {
            command.args(["--device", &device_name()]);
        }
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Printed {
        succeeds(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &str) {
        self.refuses_command(&mut self.command(arguments), words);
    }

    /// One error with these words, no result, and no file made or changed.
    #[track_caller]
    pub fn refuses_command(&self, command: &mut Command, words: &str) {
        let before = self.files();
        let output = command.output().unwrap();
        let err = String::from_utf8(output.stderr).unwrap();
        let lines: Vec<_> = err.lines().collect();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{command:?}: {err}");
        let is_one_error =
            lines[0].starts_with("error: ") && lines[1..].iter().all(|line| line.starts_with("help: "));
        assert!(is_one_error && lines.len() <= 2, "{command:?}: {err}");
        assert!(err.contains(words), "{command:?}: {err}");
        assert!(self.files() == before, "{command:?} changed the folder");
    }

    fn files(&self) -> BTreeMap<OsString, Option<Vec<u8>>> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).ok())).collect()
    }
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> Printed {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{err}", output.status);
    Printed { out, err }
}

/// The part of a JSON summary that does not depend on the machine.
pub fn results(printed: &Printed) -> Value {
    let mut summary = printed.json();
    summary.as_object_mut().unwrap().retain(|key, _| !["seconds", "peak_memory", "device"].contains(&&**key));
    summary
}
