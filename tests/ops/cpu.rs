//! What is particular to the CPU device: its memory, and weights that threads share.

use ppe::model::{Architecture, Network};
use ppe::ops::{Batch, CrossEntropy, Extent, Point, Set, Step, Weights};
use ppe::tape::Tape;
use ppe::{Device, ErrorKind};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

fn network() -> Network {
    Network::new(&Architecture::new(64, 2, 2), 1, 2).unwrap()
}

fn training_tape(network: &Network) -> Tape {
    let mut tape = Tape::training(network.parameters());
    let logits = network.logits(&mut tape, true).unwrap();
    let loss = tape.apply(CrossEntropy { logits, classes: 2 }).unwrap();
    tape.minimise(loss).unwrap();
    tape
}

/// Enough work to be spread over threads.
fn batch(run: usize) -> Batch {
    let mut batch = Batch::new();
    let point = |index| Point { birth: index as f32 / 300.0, death: 1.0, channel: 0 };
    batch.points_mut().extend((0..300).map(point));
    batch.push_run(run, Step { rate: 1e-3, ..Step::default() }, [0..300, 0..40].map(Set::of_points));
    batch
}

#[test]
fn the_memory_estimates_are_what_is_taken() {
    let (network, device) = (network(), Device::cpu());
    let weights = Weights::trainable(&device, network.parameters(), 1).unwrap();
    let held = Weights::trainable_bytes(&device, network.parameters());
    assert_eq!(device.peak_memory(), held);

    let (tape, extent) = (training_tape(&network), Extent::of_draws(&[301, 41], 2, 1).carrying_points());
    let estimate = tape.bytes(&device, 1, &extent).unwrap();
    let mut program = tape.compile(&weights).unwrap();
    program.reserve(&extent).unwrap();
    program.load(&batch(0)).unwrap();
    program.run().unwrap();
    assert_eq!(device.peak_memory(), held + estimate);
}

#[test]
fn more_memory_than_the_system_has_is_an_error() {
    let network = network();
    let weights = Weights::trainable(&Device::cpu(), network.parameters(), 1).unwrap();
    let mut program = training_tape(&network).compile(&weights).unwrap();
    let error = program.reserve(&Extent::of_draws(&[1 << 40], 1, 1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}

/// A pool's thread that waits inside one program starts others, so a lock held there would hang.
#[test]
fn jobs_of_one_pool_read_write_and_train_the_same_weights() {
    let network = network();
    let weights = Weights::trainable(&Device::cpu(), network.parameters(), 2).unwrap();
    let start = network.initial_weights(1, 1.0);
    (0..2).for_each(|run| weights.write(run, &start).unwrap());
    let encode = |run| {
        let mut tape = Tape::inference(network.parameters());
        let encoding = network.encoding(&mut tape, false).and_then(|var| tape.output(var)).unwrap();
        let mut program = tape.compile(&weights).unwrap();
        program.load(&batch(run)).and_then(|()| program.run()).unwrap();
        program.read(encoding).unwrap()
    };
    let alone = encode(0);
    let job = |job| match job % 4 {
        0 => assert_eq!(encode(0), alone),
        1 => weights.write(0, &start).unwrap(),
        2 => assert!(encode(1).iter().all(|value| value.is_finite())),
        _ => {
            let mut program = training_tape(&network).compile(&weights).unwrap();
            program.load(&batch(1)).and_then(|()| program.run()).unwrap();
        }
    };
    let pool = ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    pool.install(|| (0..64).into_par_iter().with_max_len(1).for_each(job));
    assert_ne!(encode(1), alone);
}
