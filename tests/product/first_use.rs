//! The check on first use, on emulated cards that are wrong, and on one that only rounds otherwise.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use ppe::device::cuda::cudarc::driver::{CudaContext, sys};
use ppe::direct::{FourierEmbed, SetAttention};
use ppe::model::{Architecture, Network};
use ppe::ops::{Attention, CrossEntropy, Extent, Parameters, Precision, Rows, Weights};
use ppe::study::Method;
use ppe::tape::Tape;
use ppe::train::Executor;
use ppe::{Config, Device, ErrorKind, Model, Result, Trainer};
use tempfile::TempDir;

use crate::emulator::{self, isolate};
use crate::program::{Folder, binary, results, succeeds};
use crate::support::{assert_refused, fit, tiny, toy};
use crate::workspace::trained;

const FAULT: &str = "PPE_EMULATOR_FAULT";
const FAILED: &str = "cuda:0 (GPU emulated on the CPU, sm_86) failed its check: ";
const TRAIN: &str = "train toy.npz -o out --config tiny.toml --epochs 1";

fn on_card(folder: &Folder, fault: &str, arguments: &str) -> Command {
    let mut command = folder.command(arguments);
    command.env("LD_LIBRARY_PATH", emulator::folder()).env("PPE_NVRTC", emulator::folder());
    command.env("PPE_CACHE_DIR", emulator::folder().join("cache")).env(FAULT, fault);
    command
}

/// `auto` must give what the CPU gives, with one warning, and `cuda` must refuse. Both say `cause`.
#[track_caller]
fn assert_falls_back(folder: &Folder, arguments: &str, cause: &str, card: impl Fn(&str) -> Command) {
    let outcome = |device: &str| {
        let printed = succeeds(&mut card(&format!("{arguments} --json --device {device}")));
        let (file, _) = (fs::read(folder.path("out")).ok(), fs::remove_file(folder.path("out")));
        assert!(printed.json()["device"].as_str().unwrap().starts_with("cpu"), "{}", printed.out);
        let mut summary = results(&printed);
        // A comparison also times each of its methods.
        for method in summary.get_mut("methods").and_then(|own| own.as_array_mut()).into_iter().flatten() {
            method["seconds"].take();
        }
        ((summary, file), printed.err)
    };
    let ((on_cpu, _), (on_auto, notes)) = (outcome("cpu"), outcome("auto"));
    assert!(on_auto == on_cpu, "{arguments}: {notes}");
    let refusal = card(&format!("{arguments} --device cuda")).output().unwrap();
    assert_eq!((refusal.status.code(), folder.path("out").exists()), (Some(1), false), "{refusal:?}");
    for (text, start) in
        [(notes, "warning: the GPU is not used: "), (String::from_utf8(refusal.stderr).unwrap(), "error: ")]
    {
        assert_eq!(text.matches(FAILED).count(), 1, "{text}");
        let parts = [start, cause, "help: report this message with the output of `ppe doctor`"];
        assert!(parts.iter().all(|part| text.contains(part)), "{arguments}: {text}");
    }
}

#[test]
fn on_a_wrong_card_auto_gives_the_cpus_model_and_cuda_refuses() {
    let folder = Folder::new();
    for (fault, cause) in [
        ("mma", "mma after ldmatrix gives"),
        ("ldmatrix", "mma after ldmatrix gives"),
        ("ex2", "ex2 gives"),
        // Where only the job's own kernels are wrong, as after a compiler's mistake.
        ("mma:Embed", "the result of op 0 (Embed) differs"),
        ("ldmatrix:AttentionForward", "(Attention) differs"),
        ("ex2:AttentionBackward", "the gradient of parameter"),
        ("mma:PartialGradients", "the gradient of parameter"),
        ("load:Pack", "cannot load kernel ppe_Pack"),
        ("load:AdamW", "cannot load kernel ppe_AdamW"),
        ("crash:ReadoutBackward", "an illegal instruction"),
    ] {
        assert_falls_back(&folder, TRAIN, cause, |arguments| on_card(&folder, fault, arguments));
    }
}

#[test]
fn a_compiler_that_fails_counts_as_a_failed_check() {
    let (folder, cache) = (Folder::new(), TempDir::new().unwrap());
    // The stand-in NVRTC starts the C++ compiler.
    let card = |arguments: &str| {
        let mut command = on_card(&folder, "", arguments);
        command.env("PPE_CACHE_DIR", cache.path()).env("PATH", "/no/such/bin");
        command
    };
    assert_falls_back(&folder, TRAIN, "cannot compile ppe_Instructions", card);
    succeeds(emulator::command(binary()).args(["doctor", "--quick"]).env("PPE_CACHE_DIR", cache.path()));
    assert_falls_back(&folder, TRAIN, "cannot compile ppe_Pack", card);
}

#[test]
fn every_job_is_checked() {
    let folder = Folder::new();
    folder.run(&format!("{} --device cpu", TRAIN.replace("out", "tiny.safetensors")));
    folder.write("space.toml", "rate = [1e-3, 1e-2]");
    let study = "toy.npz --config tiny.toml --epochs 1 --folds 2 --seeds 1";
    for (fault, arguments) in [
        ("mma:Readout", format!("cv {study} --checkpoint saved")),
        ("mma:Readout", format!("search {study} --space space.toml")),
        ("mma:Readout", format!("compare {study} --methods ppe")),
        ("mma:Readout", "predict tiny.safetensors toy.npz -o out".into()),
        ("ex2:Attention", "encode tiny.safetensors toy.npz -o out".into()),
        ("ldmatrix:Attention", "explain tiny.safetensors toy.npz --id 0 -o out".into()),
        ("crash:Readout", "predict tiny.safetensors toy.npz -o out".into()),
    ] {
        assert_falls_back(&folder, &arguments, "", |arguments| {
            let _ = fs::remove_dir_all(folder.path("saved"));
            on_card(&folder, fault, arguments)
        });
    }
    let mut on_two = on_card(&folder, "mma:Readout", &format!("cv {study} --devices 0,1 --no-checkpoint"));
    folder.refuses_command(on_two.env("PPE_EMULATOR_DEVICES", "2"), "failed its check");
}

fn counting_warnings() -> (Device, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let own = Arc::clone(&count);
    let device = Device::auto().on_fallback(move |_| _ = own.fetch_add(1, SeqCst));
    assert!(device.is_cuda());
    (device, move || count.load(SeqCst))
}

#[test]
fn a_models_threads_and_workspaces_go_on_on_the_cpu() {
    isolate(&[(FAULT, "mma:Readout")], || {
        let data = toy(12, 3);
        let on_cpu = trained(&Device::cpu(), &data, "");
        let (bytes, expected) = (on_cpu.to_bytes().unwrap(), on_cpu.encode(&data).unwrap());

        let (device, warnings) = counting_warnings();
        let model = Model::from_bytes(&bytes, device.clone()).unwrap();
        thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(|| assert_eq!(model.encode(&data).unwrap(), expected))));
        });
        assert!(
            device.fallback_reason().unwrap().to_string().starts_with(FAILED) && !model.device().is_cuda()
        );
        assert!(warnings() == 1 && model.to_bytes().unwrap() == bytes);

        let model = Model::from_bytes(&bytes, Device::auto()).unwrap();
        assert_eq!(model.workspace(12, 20).unwrap().encode(&data).unwrap(), &expected);
        let model = Model::from_bytes(&bytes, Device::cuda(0).unwrap()).unwrap();
        assert_refused(model.workspace(12, 20), ErrorKind::Device, FAILED);
        assert_refused(model.predict(&data), ErrorKind::Device, FAILED);
    });
}

#[test]
fn an_executors_workers_are_checked() {
    struct Worker(Device, Vec<Vec<u8>>);
    impl Executor for Worker {
        fn workers(&self) -> usize {
            1
        }
        fn submit(&mut self, parcel: Vec<u8>) -> Result<()> {
            Trainer::new(self.0.clone()).train_parcel(&parcel).map(|answer| self.1.push(answer))
        }
        fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>> {
            Ok(self.1.pop())
        }
    }
    isolate(&[(FAULT, "mma:Readout")], || {
        let (data, (auto, warnings)) = (toy(12, 3), counting_warnings());
        let fit_on = |device| {
            let mut trainer = Trainer::new(Device::cpu()).with_executor(Worker(device, Vec::new()));
            trainer.fit(&data, &tiny("epochs = 1"))?.model.to_bytes()
        };
        assert!(fit_on(auto).unwrap() == fit(&Device::cpu(), &data, "epochs = 1").to_bytes().unwrap());
        assert_eq!(warnings(), 1);
        assert_refused(fit_on(Device::cuda(0).unwrap()), ErrorKind::Device, FAILED);
    });
}

/// Whether a workspace on the caller's buffers is refused with these words.
fn assert_no_gpu_workspace(words: &str) {
    let context = CudaContext::new(0).unwrap();
    let model = trained(&Device::in_context(&context).unwrap(), &toy(12, 3), "calibrate = false");
    assert_refused(model.gpu_workspace(&context.default_stream()), ErrorKind::Device, words);
}

#[test]
fn the_kernel_that_joins_the_members_is_checked() {
    isolate(&[(FAULT, "ex2:Collect")], || assert_no_gpu_workspace("joining the members gives"));
}

#[test]
fn the_kernel_that_maps_the_points_is_checked() {
    isolate(&[(FAULT, "idle:MapPoints")], || assert_no_gpu_workspace("the coordinate map gives 0"));
}

#[test]
fn the_kernels_that_move_a_callers_weights_are_checked() {
    isolate(&[(FAULT, "idle:MapWeights")], || {
        let plan = FourierEmbed::new(16, 32).plan(&Device::cuda(0).unwrap(), 5);
        assert_refused(plan.map(drop), ErrorKind::Device, "moving the weights");
    });
}

#[test]
fn a_direct_call_is_checked_even_during_its_callers_capture() {
    isolate(&[(FAULT, "ex2:AttentionBackward")], || {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        let plan = SetAttention::new(2, 16).backward(true).plan(&Device::on_stream(&stream).unwrap(), &[100]);
        assert_refused(plan.map(drop), ErrorKind::Device, "differs from the CPU's");
        assert_eq!(stream.capture_status(), Ok(sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE));
    });
}

fn files(pattern: &str) -> Vec<SystemTime> {
    glob::glob(pattern)
        .unwrap()
        .map(|path| fs::metadata(path.unwrap()).unwrap().modified().unwrap())
        .collect()
}

#[test]
fn a_pass_is_kept_for_its_card_driver_and_compiler_and_changes_no_result() {
    let (folder, cache) = (Folder::new(), TempDir::new().unwrap());
    let train = |(variable, value)| {
        let mut command = on_card(&folder, "", &format!("{TRAIN} --json --device cuda"));
        let printed = succeeds(command.env("PPE_CACHE_DIR", cache.path()).env(variable, value));
        let passes = files(&format!("{}/*.checks/*", cache.path().display()));
        ((folder.read("out"), printed.json()["peak_memory"].clone()), passes)
    };
    let (checked, first) = train((FAULT, ""));
    assert!(!first.is_empty() && train((FAULT, "")) == (checked, first.clone()));
    let others = [(FAULT, "rounding"), ("PPE_EMULATOR_DRIVER", "13.1"), ("PPE_EMULATOR_NVRTC", "12.8")];
    for (earlier, other) in others.into_iter().enumerate() {
        assert_eq!(train(other).1.len(), (earlier + 2) * first.len(), "{other:?}");
    }
}

fn training_tape(network: &Network) -> Tape {
    let mut tape = Tape::training(network.parameters());
    let logits = network.logits(&mut tape, false).unwrap();
    let loss = tape.apply(CrossEntropy { logits, classes: 3 }).unwrap();
    tape.minimise(loss).map(|()| tape).unwrap()
}

#[test]
fn the_check_runs_the_very_kernels_of_a_large_job() {
    let cache = TempDir::new().unwrap();
    isolate(
        &[("PPE_CACHE_DIR", cache.path().to_str().unwrap()), ("PPE_EMULATOR_MULTIPROCESSORS", "12")],
        || {
            let network = Network::new(&Architecture::new(128, 8, 1), 2, 3).unwrap();
            let tape = training_tape(&network);
            let [small, large] =
                [(3, 1), (40, 4)].map(|(sets, runs)| Extent::of_draws(&[9, 90].repeat(20), sets, runs));
            let sources = |extent| -> HashSet<_> {
                tape.kernels(12, extent).unwrap().into_iter().map(|kernel| kernel.source).collect()
            };
            let own = sources(&large);
            assert!(
                own.difference(&sources(&small)).count() >= 3,
                "a large job must have kernels of its own"
            );

            let weights = Weights::trainable(&Device::cuda(0).unwrap(), network.parameters(), 4).unwrap();
            let count = |pattern| files(&format!("{}/{pattern}", env::var("PPE_CACHE_DIR").unwrap())).len();
            let before = [count("*.kernel"), count("*.checks/*")];
            tape.compile(&weights).unwrap().reserve(&large).unwrap();
            assert_eq!([count("*.kernel"), count("*.checks/*")], [before[0] + own.len(), before[1] + 1]);
        },
    );
}

/// The ops' and the models' own tests put every other shape through the check.
#[test]
fn a_card_that_only_rounds_otherwise_is_never_refused() {
    let cache = TempDir::new().unwrap();
    isolate(&[(FAULT, "rounding"), ("PPE_CACHE_DIR", cache.path().to_str().unwrap())], || {
        let (device, data) = (Device::cuda(0).unwrap(), toy(12, 3));
        let base = "width = 32\nheads = 2\nlayers = 1\nepochs = 1\nmembers = 1".parse().unwrap();
        for name in ["ppe", "sum", "xpert", "persformer"] {
            Trainer::new(device.clone()).fit(&data, &Method::parse(name, &base).unwrap().config).unwrap();
        }
        // Deep stacks make attention's gradients cancel out, or with no norm make all results chaotic.
        for settings in ["recipe = 'paper'\nlayers = 8", "method = 'persformer'\nlayers = 6"] {
            let config: Config = format!("width = 32\nheads = 2\n{settings}").parse().unwrap();
            let network = Network::new(&config.settings(&data).unwrap().architecture, 2, 3).unwrap();
            let weights = Weights::trainable(&device, network.parameters(), 1).unwrap();
            training_tape(&network)
                .compile(&weights)
                .unwrap()
                .reserve(&Extent::of_draws(&[90], 1, 1))
                .unwrap();
        }
        let large = fit(&Device::cpu(), &data, "epochs = 3\nrate = 30.0").to_bytes().unwrap();
        Model::from_bytes(&large, device.clone()).unwrap().predict(&data).unwrap();

        // A sharp softmax magnifies rounding, and a flat one leaves gradients of next to nothing.
        for scale in [1e-6, 3.0, 100.0, 1e6] {
            let mut tape = Tape::training(&Parameters::new());
            let qkv = tape.input(Rows::Tokens, 96, Precision::Half).unwrap();
            let y = tape.apply(Attention::within(qkv, 2).scale(scale)).unwrap();
            tape.backward_from(y).and_then(|_| tape.gradient(qkv)).unwrap();
            let mut program =
                tape.compile(&Weights::frozen(&device, &Parameters::new(), 1).unwrap()).unwrap();
            program.reserve(&Extent::of_draws(&[9, 90], 2, 1)).unwrap();
        }
    });
}

#[test]
fn doctor_checks_both_shapes_and_long_attention_whatever_is_cached() {
    let checks = |fault| -> Vec<_> {
        let report =
            succeeds(emulator::command(binary()).args(["doctor", "--json"]).env(FAULT, fault)).json();
        let findings = report["findings"].as_array().unwrap().iter().filter(|own| own["part"] == "check");
        findings.map(|own| own["ok"].as_bool().unwrap()).collect()
    };
    // The default shape has no attention but its readout.
    assert_eq!(checks("ex2:AttentionBackward"), [true, false, false]);
    assert_eq!(checks("rounding:Forward"), [true; 3]);

    let cache = TempDir::new().unwrap();
    let written = || {
        succeeds(emulator::command(binary()).args(["doctor", "--quick"]).env("PPE_CACHE_DIR", cache.path()));
        files(&format!("{}/*.checks/*", cache.path().display()))
    };
    assert!(written() < written());
}
