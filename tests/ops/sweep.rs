//! Wider checks than the emulator has time for.

use std::fmt::Debug;
use std::thread;

use ppe::Device;
use ppe::model::{Architecture, Network};
use ppe::ops::{HEAD_SIZES, Point, Step};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::attention::Case;
use crate::folded_readout;
use crate::harness::{Mode, Net, Shape, assert_close, check, device};
use crate::network::Training;

/// Checks every case, so that one run shows all that fail.
fn check_all<T: Copy + Sync + Debug>(cases: &[T], check: impl Fn(T) + Sync) {
    let mut failed: Vec<&T> = Vec::new();
    for wave in cases.chunks(rayon::current_num_threads()) {
        thread::scope(|scope| {
            let started: Vec<_> = wave.iter().map(|case| (case, scope.spawn(|| check(*case)))).collect();
            failed.extend(started.into_iter().filter_map(|(case, thread)| thread.join().err().map(|_| case)));
        });
    }
    assert!(failed.is_empty(), "{} of {} cases failed: {failed:?}", failed.len(), cases.len());
}

fn attention_cases() -> Vec<Case> {
    let options = |size| {
        (0..8).map(move |bits| Case {
            readout: bits & 1 != 0,
            weights: bits & 2 != 0,
            dropout: bits & 4 != 0,
            ..Case::within(size)
        })
    };
    HEAD_SIZES.into_iter().flat_map(options).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn attention_with_every_head_size_and_option() {
    check_all(&attention_cases(), Case::check);
}

#[test]
#[ignore = "needs a GPU"]
fn attention_over_thousands_of_tokens() {
    let mut cases = attention_cases();
    cases.retain(|case| case.weights == case.dropout && [16, 32, 64, 128].contains(&case.size));
    check_all(&cases, |case| {
        let net = case.net();
        let mut run = net.draw(0, &[2500, 3, 1025]);
        case.poison(&mut run);
        check(&net, Mode::Upstream, &[run]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn folded_readouts_of_every_head_size_from_points_and_from_tokens() {
    let sources = [(32, 32), (64, 80), (64, 128), (160, 0), (512, 0)];
    let of_size = |(place, size): (usize, usize)| {
        sources.map(|(width, frequencies)| folded_readout::Case {
            width,
            heads: 4 + place % 3 * 8,
            size,
            frequencies,
            from_cls: place % 2 == 0,
        })
    };
    let cases: Vec<_> = HEAD_SIZES.into_iter().enumerate().flat_map(of_size).collect();
    check_all(&cases, folded_readout::Case::check);
}

#[test]
#[ignore = "needs a GPU"]
fn transformers_of_every_width() {
    let shape = |width: usize| {
        let sizes: Vec<usize> = HEAD_SIZES.into_iter().filter(|size| width.is_multiple_of(*size)).collect();
        Shape {
            width,
            heads: width / sizes[width / 32 % sizes.len()],
            hidden: 2 * width + 32,
            full_layers: 2,
        }
    };
    check_all(&(32..=512).step_by(32).map(shape).collect::<Vec<_>>(), |shape| {
        let net = Net::transformer(shape);
        check(&net, Mode::Loss, &net.draw_group());
    });
}

/// The CPU stands in for the reference, which would be slow here, so the tolerance is a fixed one.
#[test]
#[ignore = "needs a GPU"]
fn networks_of_the_search_space_agree_with_the_cpu() {
    // bf16 keeps 8 bits; through five layers and back, 3 of them may go.
    const SHARE: f64 = 1.0 / 32.0;
    assert!(device().is_cuda(), "set PPE_TEST_DEVICE=cuda");
    let sizes = [64, 128, 192, 256].into_iter().flat_map(|width| [2, 4, 8].map(|heads| (width, heads)));
    let architecture = |(index, (width, heads)): (usize, _)| {
        let mut architecture = Architecture::new(width, heads, 2 + index % 4);
        architecture.frequencies = [64, 128, 256, 384][(index + index / 4) % 4];
        architecture.channel_embedding = index % 2 == 0;
        architecture
    };
    check_all(&sizes.enumerate().map(architecture).collect::<Vec<_>>(), |architecture| {
        let (network, mut rng) = (Network::new(&architecture, 4, 5).unwrap(), Pcg64::seed_from_u64(1));
        let point_counts = vec![16, 0, 1, 14, 15, 62, 63, 64, 300, 1100, 31, 5];
        let point = |_| Point { birth: rng.random(), death: rng.random(), channel: rng.random_range(0..4) };
        let training = Training {
            weights: network.initial_weights(1, 10.0),
            network,
            points: (0..point_counts.iter().sum()).map(point).collect(),
            labels: point_counts.iter().map(|count| *count as u32 % 5).collect(),
            point_counts,
            step: Step { dropout: 0.1, rate: 1e-4, decay: 0.01, clip: 1.0, ..Step::default() },
            steps: 3,
        };
        let [found, expected] = [device(), Device::cpu()].map(|device| training.run(&device).unwrap());
        for (name, expected) in &expected {
            assert_close(&format!("{architecture:?}: {name}"), &found[name], expected, SHARE);
        }
    });
}
