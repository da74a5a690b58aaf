//! Machines that lack something, as the library and `ppe doctor` see them.

use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use ppe::{Device, ErrorKind};
use serde_json::Value;
use tempfile::TempDir;

use crate::emulator::{self, isolate};

/// `cuda` fails with `cause` and a way out, and `auto` takes the CPU for the same reason.
fn assert_refused(cause: &str) {
    let error = Device::cuda(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device);
    let message = error.to_string();
    assert!(message.contains(cause) && message.contains("\nhelp: "), "{message}");
    let auto = Device::auto();
    assert!(!auto.is_cuda());
    assert_eq!(auto.fallback_reason().unwrap().to_string(), message);
}

/// The variables under which the emulator's NVRTC is the only one, whatever this machine has.
fn only_emulated_nvrtc<'a>(variables: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [variables, &[("PPE_NVRTC", emulator::folder().to_str().unwrap())]].concat()
}

#[test]
fn auto_takes_a_usable_gpu() {
    isolate(&[], || {
        let auto = Device::auto();
        assert_eq!(auto.to_string(), "cuda:0 (GPU emulated on the CPU, sm_86)");
        assert!(auto.fallback_reason().is_none());
    });
}

#[test]
fn a_driver_without_a_gpu() {
    isolate(&[("PPE_EMULATOR_DEVICES", "0")], || assert_refused("sees no GPU"));
}

#[test]
fn an_old_driver() {
    isolate(&[("PPE_EMULATOR_DRIVER", "11.8")], || assert_refused("supports CUDA 11.8"));
}

#[test]
fn an_old_card() {
    isolate(&[("PPE_EMULATOR_CAPABILITY", "7.5")], || assert_refused("sm_75) is too old"));
}

#[test]
fn nvrtc_newer_than_the_driver() {
    isolate(&only_emulated_nvrtc(&[("PPE_EMULATOR_DRIVER", "12.8")]), || {
        assert_refused("libnvrtc.so) is newer than the driver, which supports CUDA 12.8");
        assert_refused("nvidia-cuda-nvrtc-cu12");
    });
}

#[test]
fn nvrtc_too_old_for_the_card() {
    let variables = [("PPE_EMULATOR_NVRTC", "12.4"), ("PPE_EMULATOR_CAPABILITY", "12.0")];
    isolate(&only_emulated_nvrtc(&variables), || assert_refused("too old to compile for sm_120"));
}

#[test]
fn nvrtc_older_than_12() {
    isolate(&only_emulated_nvrtc(&[("PPE_EMULATOR_NVRTC", "11.8")]), || assert_refused("12.0 or later"));
}

#[test]
fn a_wrong_override_is_not_passed_over() {
    isolate(&[("PPE_NVRTC", "/no/such/libnvrtc.so")], || assert_refused("PPE_NVRTC: cannot load NVRTC"));
}

/// A new user's home on a machine with the emulated GPU.
struct Machine {
    home: TempDir,
}

impl Machine {
    fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap() }
    }

    fn path(&self, inside_home: &str) -> String {
        self.home.path().join(inside_home).to_str().unwrap().into()
    }

    fn doctor(&self, variables: &[(&str, &str)]) -> Report {
        let output = Command::new(env!("CARGO_BIN_EXE_ppe"))
            .args(["doctor", "--json", "--quick"])
            .current_dir(&self.home)
            .env_clear()
            .env("HOME", self.home.path())
            .env("PATH", env::var_os("PATH").unwrap())
            .env("LD_LIBRARY_PATH", emulator::folder())
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        Report(serde_json::from_slice(&output.stdout).unwrap())
    }

    /// The stand-in NVRTC starts the C++ compiler, so here only a cached kernel can run.
    fn runs_without_compiling(&self) -> bool {
        self.doctor(&[NO_PROGRAMS]).ok("cuda:0")
    }

    fn cache_entry(&self) -> PathBuf {
        let entries: Vec<_> = glob::glob(&self.path(".cache/ppe/*.kernel")).unwrap().collect();
        assert_eq!(entries.len(), 1);
        entries[0].as_ref().unwrap().clone()
    }
}

const NO_PROGRAMS: (&str, &str) = ("PATH", "/no/such/bin");

#[derive(Debug)]
struct Report(Value);

impl Report {
    fn finding(&self, part: &str) -> &Value {
        let found = self.0["findings"].as_array().unwrap().iter().find(|finding| finding["part"] == part);
        found.unwrap_or_else(|| panic!("no {part} in {self:?}"))
    }

    fn ok(&self, part: &str) -> bool {
        self.finding(part)["ok"].as_bool().unwrap()
    }

    fn detail(&self, part: &str) -> &str {
        self.finding(part)["detail"].as_str().unwrap()
    }

    fn assert_fault(&self, part: &str, cause: &str, way_out: &str) {
        assert!(!self.ok(part) && self.detail(part).contains(cause), "{self:?}");
        assert!(self.finding(part)["help"].as_str().unwrap().contains(way_out), "{self:?}");
    }
}

/// Whether the system has `library` where no variable can hide it. If so, says that the test is skipped.
#[expect(clippy::explicit_write, reason = "the harness would swallow eprintln")]
fn skipped_for_installed(library: &str) -> bool {
    let listing = Command::new("/sbin/ldconfig").arg("-p").output().unwrap().stdout;
    let in_toolkit = ["/usr/local/cuda*/lib*", "/opt/cuda/lib*"]
        .iter()
        .any(|folders| glob::glob(&format!("{folders}/{library}*")).unwrap().next().is_some());
    let installed = in_toolkit || String::from_utf8_lossy(&listing).contains(library);
    if installed {
        let thread = thread::current();
        let test = thread.name().unwrap_or("a test");
        writeln!(io::stderr(), "SKIPPED {test}: needs a machine without {library}").unwrap();
    }
    installed
}

fn driver_only() -> String {
    emulator::folder().join("driver-only").to_str().unwrap().into()
}

#[test]
fn doctor_tries_every_gpu() {
    let report = Machine::new().doctor(&[("PPE_EMULATOR_DEVICES", "2")]);
    assert_eq!(report.0["auto"], "cuda:0");
    assert!(
        ["cpu", "driver", "cuda:0", "cuda:1", "nvrtc", "cache"].iter().all(|part| report.ok(part)),
        "{report:?}"
    );
}

#[test]
fn cuda_12_works_and_a_newer_minor_version_is_no_mismatch() {
    let machine = Machine::new();
    for (driver, nvrtc, card) in [("12.0", "12.8", "8.9"), ("13.0", "12.0", "9.0"), ("13.0", "12.8", "12.1")]
    {
        let report = machine.doctor(&only_emulated_nvrtc(&[
            ("PPE_EMULATOR_DRIVER", driver),
            ("PPE_EMULATOR_NVRTC", nvrtc),
            ("PPE_EMULATOR_CAPABILITY", card),
        ]));
        assert!(report.ok("cuda:0"), "{report:?}");
    }
}

#[test]
fn no_driver() {
    if !skipped_for_installed("libcuda.so") {
        let report = Machine::new().doctor(&[("LD_LIBRARY_PATH", "")]);
        report.assert_fault("driver", "no NVIDIA driver", "--device cpu");
        assert_eq!(report.0["auto"], "cpu");
    }
}

#[test]
fn the_toolkits_stub_does_not_hide_the_driver_and_alone_is_named() {
    let (machine, emulator) = (Machine::new(), emulator::folder().display());
    // Some containers give the stub the driver's name too.
    symlink(emulator::folder().join("stubs/libcuda.so"), machine.path("libcuda.so.1")).unwrap();
    for stubs in [format!("{emulator}/stubs"), machine.path("")] {
        let report = machine.doctor(&[("LD_LIBRARY_PATH", &format!("{stubs}:{emulator}"))]);
        assert!(report.ok("cuda:0"), "{report:?}");
        if !skipped_for_installed("libcuda.so") {
            let report = machine.doctor(&[("LD_LIBRARY_PATH", &stubs)]);
            report.assert_fault(
                "driver",
                &format!("only the CUDA toolkit's stub {stubs}"),
                "install NVIDIA driver",
            );
        }
    }
}

#[test]
fn no_nvrtc() {
    if !skipped_for_installed("libnvrtc.so") {
        let report = Machine::new().doctor(&[("LD_LIBRARY_PATH", &driver_only()), NO_PROGRAMS]);
        report.assert_fault("nvrtc", "was not found", "pip install");
        assert_eq!(report.0["auto"], "cpu");
    }
}

#[test]
fn too_little_memory() {
    let report = Machine::new().doctor(&[("PPE_EMULATOR_MEMORY_MB", "0")]);
    report.assert_fault("cuda:0", "cannot allocate 1.0 KiB", "--device cpu");
}

fn install_nvrtc(file: &str) {
    fs::create_dir_all(Path::new(file).parent().unwrap()).unwrap();
    symlink(emulator::folder().join("libnvrtc.so"), file).unwrap();
}

#[test]
fn nvrtc_is_found_off_the_loaders_path() {
    if skipped_for_installed("libnvrtc.so") {
        return;
    }
    for (variable, value, file) in [
        ("CUDA_HOME", "cuda", "cuda/lib64/libnvrtc.so"),
        ("CUDA_PATH", "cuda", "cuda/lib64/libnvrtc.so.13"),
        ("CONDA_PREFIX", "env", "env/lib/libnvrtc.so.12"),
        ("VIRTUAL_ENV", "a [b]", "a [b]/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13"),
        ("PATH", "py/bin", "py/lib/python3.10/dist-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
        ("PYTHONPATH", "site", "site/nvidia/cu13/lib/libnvrtc.so.13"),
        ("HOME", "", ".local/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
    ] {
        let machine = Machine::new();
        let (value, file) = (machine.path(value), machine.path(file));
        install_nvrtc(&file);
        let report = machine.doctor(&[("LD_LIBRARY_PATH", &driver_only()), NO_PROGRAMS, (variable, &value)]);
        assert_eq!(report.detail("nvrtc"), format!("NVRTC 13.0 ({file})"));
    }
}

#[test]
fn the_override_beats_the_loaders_path() {
    let machine = Machine::new();
    let file = machine.path("libnvrtc.so.13");
    install_nvrtc(&file);
    for value in [&file, &machine.path("")] {
        assert_eq!(machine.doctor(&[("PPE_NVRTC", value)]).detail("nvrtc"), format!("NVRTC 13.0 ({file})"));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn an_unsuitable_copy_does_not_hide_the_real_nvrtc() {
    let real = ppe::device::cuda::Nvrtc::find().unwrap();
    let machine = Machine::new();
    symlink(real.file().canonicalize().unwrap().parent().unwrap(), machine.path("lib")).unwrap();
    let report = machine.doctor(&[("PPE_EMULATOR_NVRTC", "14.0"), ("CUDA_HOME", &machine.path(""))]);
    assert!(report.ok("nvrtc") && !report.detail("nvrtc").starts_with("NVRTC 14"), "{report:?}");
}

#[test]
fn a_cached_kernel_is_reused_and_a_damaged_one_replaced() {
    let machine = Machine::new();
    assert!(!machine.runs_without_compiling());
    assert!(machine.doctor(&[]).ok("cuda:0"));
    assert!(machine.runs_without_compiling());
    for changed in [("PPE_EMULATOR_CAPABILITY", "8.9"), ("PPE_EMULATOR_NVRTC", "12.8")] {
        assert!(!machine.doctor(&[NO_PROGRAMS, changed]).ok("cuda:0"), "{changed:?} must miss the cache");
    }

    let mut entry = fs::read(machine.cache_entry()).unwrap();
    *entry.iter_mut().nth_back(100).unwrap() ^= 1;
    fs::write(machine.cache_entry(), entry).unwrap();
    assert!(!machine.runs_without_compiling());
    assert!(machine.doctor(&[]).ok("cuda:0"));
    assert!(machine.runs_without_compiling());
}

#[test]
fn a_read_only_cache_is_read_and_its_damage_costs_only_time() {
    let machine = Machine::new();
    assert!(machine.doctor(&[]).ok("cuda:0"));
    let entry = machine.cache_entry();
    let set_mode = |mode| fs::set_permissions(&entry, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o444);
    assert!(machine.runs_without_compiling());

    set_mode(0o644);
    fs::write(&entry, "damaged").unwrap();
    set_mode(0o444);
    assert!(machine.doctor(&[]).ok("cuda:0"));
    assert_eq!(fs::read(&entry).unwrap(), b"damaged");
}

#[test]
fn a_cache_that_cannot_be_created_is_reported_and_costs_only_time() {
    let machine = Machine::new();
    fs::write(machine.path("file"), "").unwrap();
    let report = machine.doctor(&[("PPE_CACHE_DIR", &machine.path("file/cache"))]);
    assert!(report.ok("cuda:0"), "{report:?}");
    report.assert_fault("cache", "cannot create", "PPE_CACHE_DIR");
}

#[test]
fn processes_share_a_cache() {
    let machine = Machine::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(machine.doctor(&[]).ok("cuda:0")));
        }
    });
    assert!(machine.cache_entry().is_file() && machine.runs_without_compiling());
}
