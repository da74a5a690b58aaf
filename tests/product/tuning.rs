//! A card's tuning: it sizes groups and chunks, changes no bit, and is kept. These tests build the emulator themselves.

use std::collections::HashSet;
use std::env;
use std::ops::ControlFlow;

use ppe::device::{Knob, Tuning};
use ppe::train::Status;
use ppe::{Device, Model, Trainer};

use crate::emulator;
use crate::support::{fit, labelled, run, toy_points};

const SMALL_CARD: [(&str, &str); 2] = [("PPE_EMULATOR_MULTIPROCESSORS", "1"), ("PPE_EMULATOR_L2_KB", "1024")];

/// Does `work` with each value of each knob. It gives its result, and a sign of how it was cut up.
fn assert_same_results<T: PartialEq>(knobs: [Knob; 2], work: impl Fn(Device) -> (T, usize)) {
    let (card, default) = (Device::cuda(0).unwrap(), Tuning::default());
    let (expected, usual_size) = work(card.clone().with_tuning(default));
    for knob in knobs {
        let mut sizes = HashSet::from([usual_size]);
        for tuning in default.others(knob) {
            let (found, size) = work(card.clone().with_tuning(tuning));
            assert!(found == expected, "{knob:?} of {} changes the result", tuning.get(knob));
            sizes.insert(size);
        }
        assert!(sizes.len() > 1, "{knob:?} changes nothing");
    }
}

/// Each has about 60 tokens.
fn diagrams(count: usize) -> ppe::Diagrams {
    labelled(toy_points(12 * count, 2).chunks(12).map(<[_]>::concat).collect(), 2)
}

#[test]
fn every_size_of_group_gives_the_same_bits() {
    emulator::isolate(&SMALL_CARD, || {
        let data = diagrams(12);
        let runs = [1, 2, 3, 4].map(|seed| run(&data, "epochs = 1\nbatch = 9", seed, 0, [9, 0, 1]));
        assert_same_results([Knob::GroupTokens, Knob::CachedGroupTokens], |device| {
            let mut largest = 0;
            let watch = |status: &Status| {
                largest = largest.max(status.group_runs);
                ControlFlow::Continue(())
            };
            let outcomes = Trainer::new(device).on_progress(watch).train(&data, &runs).unwrap();
            (outcomes, largest)
        });
    });
}

#[test]
fn every_size_of_chunk_gives_the_same_bits() {
    emulator::isolate(&[SMALL_CARD[0], ("PPE_EMULATOR_L2_KB", "256")], || {
        let (data, file) = (diagrams(40), tempfile::NamedTempFile::new().unwrap());
        fit(&Device::cpu(), &data, "epochs = 1").save(file.path()).unwrap();
        assert_same_results([Knob::ChunkTokens, Knob::CachedChunkTokens], |device| {
            let mut chunks = 0;
            let encodings = Model::load(file.path(), device).unwrap().encode_with_progress(&data, |_| {
                chunks += 1;
                ControlFlow::Continue(())
            });
            (encodings.unwrap().into_values(), chunks)
        });
    });
}

#[test]
fn a_kept_tuning_is_found_by_later_processes_on_that_kind_of_card() {
    let cache = tempfile::tempdir().unwrap();
    for (part, l2) in [("keep", "512"), ("find", "512"), ("miss", "256")] {
        let variables =
            [("PPE_CACHE_DIR", cache.path().to_str().unwrap()), ("PART", part), ("PPE_EMULATOR_L2_KB", l2)];
        let log = emulator::isolate(&variables, || {
            let (card, part) = (Device::cuda(0).unwrap(), env::var("PART").unwrap());
            let other = Tuning::default().others(Knob::ChainWarps).next().unwrap();
            assert_eq!(card.tuning(), if part == "find" { other } else { Tuning::default() });
            if part == "keep" {
                card.clone().with_tuning(other).keep_tuning().unwrap();
                assert_eq!(card.tuning(), other);
            }
        });
        if log.is_none() {
            break;
        }
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_tries_every_value_and_later_commands_use_its_choice() {
    let folder = crate::program::Folder::new();
    folder.refuses("bench toy.npz --tune --device cpu", "only a GPU has anything to tune");
    let bench = |options: &str| {
        let mut command =
            folder.command(&format!("bench toy.npz --device cuda --seconds 0 --json {options}"));
        command.env("LD_LIBRARY_PATH", emulator::folder()).env("PPE_NVRTC", emulator::folder());
        // Times mean nothing here, and the choice must not reach other tests.
        command.env("PPE_EMULATOR_IDLE", "1").env("PPE_CACHE_DIR", folder.path("tuned"));
        crate::program::succeeds(&mut command).json()
    };
    let tuned = bench("--tune --case train:32x1x1+raw+mean:2:2,model:32x1x1+raw+mean:2");
    for knob in Knob::ALL {
        let trials = tuned["trials"].as_array().unwrap().iter().filter(|trial| trial["knob"] == knob.name());
        assert_eq!(trials.clone().count(), 1 + Tuning::default().others(knob).count());
        let chosen: Vec<_> =
            trials.filter(|trial| trial["chosen"] == true).map(|trial| &trial["value"]).collect();
        assert_eq!(chosen, [&tuned["card"]["tuning"][knob.name()]]);
    }
    assert_eq!(bench("--case model:32x1x1+raw+mean:2")["card"], tuned["card"]);
}
