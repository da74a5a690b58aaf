//! Builds the kernel emulator, and starts processes that see it as their GPU.
//!
//! A test binary includes it with `#[path = "../support/emulator.rs"] mod emulator;`.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{any, env, fs};

use ppe::device::cuda::Nvrtc;
use tempfile::NamedTempFile;

/// Set in a process that [`isolate`] has started.
const CHILD: &str = "PPE_TEST_ISOLATED";

/// The folder with `libcuda.so` and `libnvrtc.so`. Its `driver-only` and `nvrtc-only` hold one each.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        // Tests start in the root of the repository, or of an unpacked bundle.
        let folder = env::var_os("PPE_TEST_EMULATOR").unwrap_or("target/emulator".into());
        let folder = path::absolute(folder).unwrap();
        let built = Command::new("tools/emulator/build")
            .arg(&folder)
            .output()
            .expect("tools/emulator/build must start");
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

/// The variables that make the emulator run the real NVRTC's PTX, and look for races.
pub fn ptx_mode() -> [(&'static str, &'static str); 2] {
    static FILES: LazyLock<[PathBuf; 2]> =
        LazyLock::new(|| [folder().join("ptx"), Nvrtc::find().unwrap().file().to_owned()]);
    let [stand_in, real] = FILES.each_ref().map(|file| file.to_str().unwrap());
    [("PPE_NVRTC", stand_in), ("PPE_EMULATOR_PTX", real)]
}

/// CUDA files that no model uses. `ptx_mode` of tests/ops must run them, and that of tests/product all others.
pub const COVERED_BY_THE_OP_TESTS: [&str; 2] = ["custom.cu", "weight_map.cu"];

/// The source files of which a line has run in the PTX mode.
pub struct Coverage(NamedTempFile);

impl Coverage {
    pub fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    /// For the processes that count.
    pub fn variables(&self) -> Vec<(&str, &str)> {
        let own = [("PPE_EMULATOR_COVERAGE", self.0.path().to_str().unwrap()), ("PPE_TEST_DEVICE", "cuda")];
        [ptx_mode(), own].concat()
    }

    pub fn assert_includes(&self, files: &[impl AsRef<str>]) {
        let log = fs::read_to_string(&self.0).unwrap();
        let missed: Vec<_> =
            files.iter().map(AsRef::as_ref).filter(|&file| log.lines().all(|line| line != file)).collect();
        assert!(missed.is_empty(), "no line of {missed:?} has run; add a case to this test");
    }
}

/// Runs the tests of this binary that `arguments` select, on the emulator and in one process.
/// Returns what they wrote to standard error.
pub fn run_tests(arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let output = command(env::current_exe().expect("the test binary has a path"))
        .args(arguments)
        .args(["--nocapture", "--include-ignored"])
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .expect("the test binary must start");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success() && !stdout.contains(" 0 passed"),
        "{}\n{stdout}\n{stderr}",
        output.status
    );
    stderr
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
    Some(run_tests(&[test, "--exact"], variables))
}

/// Runs `body` on the CUDA device that is present if `PPE_TEST_DEVICE=cuda`, else as [`isolate`] does.
pub fn on_any_gpu(body: impl FnOnce()) {
    if env::var_os("PPE_TEST_DEVICE").is_some_and(|device| device == "cuda") {
        body();
    } else {
        isolate(&[], body);
    }
}
