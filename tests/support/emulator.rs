//! Builds the kernel emulator, and starts processes that see it as their GPU.
//!
//! A test binary includes it with `#[path = "../support/emulator.rs"] mod emulator;`.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{any, env};

/// Set in a process that [`isolate`] has started.
const CHILD: &str = "PPE_TEST_ISOLATED";

/// The folder with `libcuda.so` and `libnvrtc.so`. Its `driver-only` and `nvrtc-only` hold one each.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/emulator");
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tools/emulator/build");
        let built = Command::new(script).arg(&folder).output().expect("tools/emulator/build must start");
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        folder
    });
    &FOLDER
}

/// A command whose only GPU is the emulated one. `PPE_EMULATOR_*` variables set on it choose the card.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", folder()).env("PPE_CACHE_DIR", folder().join("cache"));
    command.env_remove("PPE_NVRTC");
    command
}

/// Runs `body` on the emulator in a process of its own, by starting the calling test again with
/// `variables` set. `body` must be a closure written in the test function itself.
///
/// Returns what that process wrote to standard error; in that process itself, `None`.
pub fn isolate(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    if env::var_os(CHILD).is_some() {
        body();
        return None;
    }
    let (_crate, path) = any::type_name_of_val(&body).split_once("::").expect("a closure has a path");
    let test = path.trim_end_matches("::{{closure}}");
    let output = command(env::current_exe().expect("the test binary has a path"))
        .args([test, "--exact", "--nocapture", "--include-ignored"])
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .expect("the test binary must start");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{}\n{stdout}\n{stderr}", output.status);
    Some(stderr)
}

/// Runs `body` on the CUDA device that is present if `PPE_TEST_DEVICE=cuda`, else as [`isolate`] does.
pub fn on_any_gpu(body: impl FnOnce()) {
    if env::var_os("PPE_TEST_DEVICE").is_some_and(|device| device == "cuda") {
        body();
    } else {
        isolate(&[], body);
    }
}
