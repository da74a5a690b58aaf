//! Whole networks on groups of runs, and the promise that a run's bits depend on that run alone.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use ppe::device::{Knob, Tuning};
use ppe::ops::{Extent, Precision, Rows};
use rayon::ThreadPoolBuilder;

use crate::harness::{
    Matrix, Mode, Net, Node, Product, Run, Runner, Shape, Tensor, assert_same_bits, check, device,
};

const SMALL: Shape = Shape { width: 64, heads: 4, hidden: 96, full_layers: 1 };

fn unequal_runs(net: &Net) -> Vec<Run> {
    let mut runs = vec![net.draw(0, &[17, 1, 70, 5, 33, 2]), net.draw(1, &[3; 9]), net.draw(3, &[66, 8, 1])];
    runs.iter_mut().for_each(|run| (run.step.rate, run.step.decay, run.step.clip) = (0.01, 0.1, 0.5));
    runs
}

/// Two optimiser steps from fresh moments. Gives the second step's tensors, and the weights after it.
fn train(net: &Net, runs: &[Run], extent: Option<&Extent>) -> Vec<Vec<Tensor>> {
    let mut runner = Runner::new(net, Mode::Learn);
    if let Some(extent) = extent {
        runner.program.reserve(extent).unwrap();
    }
    runner.run(runs);
    let mut found = runner.step(runs);
    for (tensors, run) in found.iter_mut().zip(runs) {
        let weights = runner.weights.read(run.index).unwrap();
        tensors.push(Tensor::new("weights", None, Matrix::from_f32(weights.len(), &weights)));
    }
    found
}

fn assert_same_runs(what: &str, runs: &[Run], first: &[Vec<Tensor>], second: &[Vec<Tensor>]) {
    for (index, run) in runs.iter().enumerate() {
        assert_same_bits(what, run, &first[index], &second[index]);
    }
}

#[test]
fn a_transformer_matches_the_reference() {
    let net = Net::transformer(SMALL);
    check(&net, Mode::Loss, &net.draw_group());
}

#[test]
fn an_inference_tape_drops_nothing() {
    let net = Net::transformer(SMALL);
    check(&net, Mode::Inference, &net.draw_group());
}

#[test]
fn a_program_grows_and_shrinks_between_batches() {
    let net = Net::transformer(SMALL);
    let small = [net.draw(1, &[65, 4, 9, 1, 2, 7, 3, 3])];
    let many_sets = [net.draw(0, &[2; 70]), net.draw(2, &[3, 66])];
    let mut runner = Runner::new(&net, Mode::Loss);
    let first = runner.check(&small);
    for larger in [&unequal_runs(&net)[..], &many_sets] {
        runner.check(larger);
        assert_same_runs("a small batch, before and after a larger one", &small, &first, &runner.run(&small));
    }
}

#[test]
fn gradients_of_long_runs_are_summed_in_chunks_of_their_own() {
    let mut net = Net::new("a normed product over long runs");
    let x = net.input("x", Rows::Tokens, 32, Precision::Full);
    let norm = Some(net.norm("linear", 32));
    net.linear("linear", x, 32, Product { norm, dropout: true, ..Product::default() });
    let runs = [net.draw(0, &[2100]), net.draw(1, &[5]), net.draw(2, &[1025]), net.draw(3, &[17_000])];
    let mut runner = Runner::new(&net, Mode::Upstream);
    let together = runner.check(&runs);
    for (index, run) in runs.iter().enumerate().take(3) {
        let alone = Runner::new(&net, Mode::Upstream).run(&runs[index..=index]);
        assert_same_bits("beside a longer run, then alone", run, &together[index], &alone[0]);
    }
    // What the long run left in its later chunks must not be counted.
    runner.check(&[net.draw(3, &[70])]);
}

#[test]
fn a_run_gives_the_same_bits_again_alone_and_in_any_place_of_a_group() {
    let net = Net::transformer(SMALL);
    let runs = unequal_runs(&net);
    let together = train(&net, &runs, None);
    assert_same_runs("a group, twice", &runs, &together, &train(&net, &runs, None));
    for (run, together) in runs.iter().zip(&together) {
        let alone = train(&net, &[Run { index: 2, ..run.clone() }], None);
        assert_same_bits("in a group, then alone", run, together, &alone[0]);
    }
}

#[test]
fn a_diverged_run_and_one_left_out_keep_their_weights_and_touch_no_other() {
    let net = Net::transformer(SMALL);
    let mut runs = unequal_runs(&net);
    let healthy = train(&net, &runs, None);
    let left_out = net.draw(2, &[4]);
    runs[1].points[4].birth = f32::NAN;

    let mut runner = Runner::new(&net, Mode::Learn);
    runner.write_weights(std::slice::from_ref(&left_out));
    runner.run(&runs);
    let found = runner.step(&runs);
    for index in [0, 2] {
        let (_weights, expected) = healthy[index].split_last().unwrap();
        assert_same_bits("beside a healthy run, then a diverged one", &runs[index], expected, &found[index]);
    }
    for run in [&runs[1], &left_out] {
        let weights = Matrix::from_f32(1, &runner.weights.read(run.index).unwrap());
        assert!(weights.values == run.weights, "the weights of run {} changed", run.index);
    }
    let progress = runner.weights.take_progress().unwrap();
    let states: Vec<_> = progress.iter().map(|run| (run.diverged(), run.mean_loss().is_some())).collect();
    assert_eq!(states, [(false, true), (true, false), (false, false), (false, true)]);

    // The NaN that is still in the buffers, now in spare rows too, must not reach a later batch.
    runner.check(&[net.draw(0, &[2, 65, 3, 3, 1, 6, 2, 4]), net.draw(2, &[1, 2]), net.draw(3, &[5])]);
}

/// Trains with each reserved extent that gives other kernels. Those named `kernel` must be among them.
fn check_reserved_extents(net: &Net, kernel: &str) {
    const MAX_BYTES: usize = 512 << 20;
    let (tape, lengths) = (net.tape(Mode::Learn), [66, 9, 1, 20]);
    let mut runs = [net.draw(0, &lengths)];
    runs[0].step.rate = 0.01;
    let multiprocessors = device().gpu().map_or(4, |gpu| gpu.multiprocessors());
    let snug = train(net, &runs, None);

    let mut variants: HashMap<String, HashSet<String>> = HashMap::new();
    let mut seen = HashSet::new();
    for repeats in (0..10).map(|power| 1_usize << power) {
        let population = lengths.repeat(repeats);
        let extent = Extent::of_draws(&population, population.len(), repeats.div_ceil(16)).carrying_points();
        if tape.bytes(&device(), 4, &extent).unwrap() > MAX_BYTES {
            break;
        }
        let kernels = tape.kernels(multiprocessors, &extent).unwrap();
        let sources: Vec<_> = kernels.into_iter().map(|kernel| kernel.source).collect();
        for source in sources.iter().filter(|source| source.name.contains(kernel)) {
            variants.entry(source.name.clone()).or_default().insert(source.text.clone());
        }
        if seen.insert(sources) {
            let what = format!("{}: no room reserved, then {extent:?}", net.name);
            assert_same_runs(&what, &runs, &snug, &train(net, &runs, Some(&extent)));
        }
    }
    assert!(variants.values().any(|texts| texts.len() > 1), "every extent gave the same {kernel} kernel");
}

#[test]
fn taller_tiles_give_the_same_bits() {
    let shape = Shape { width: 128, heads: 4, hidden: 160, full_layers: 1 };
    check_reserved_extents(&Net::transformer(shape), "FeedBackward");
}

#[test]
fn attention_inside_chains_gives_the_same_bits() {
    let net = Net::transformer(Shape { width: 64, heads: 2, hidden: 64, full_layers: 2 });
    // Tiles that are full, cut short by a long set, and ended by a run.
    let lengths = [&[31, 33, 64, 1, 70, 5, 40, 23, 1][..], &[33, 31], &[2, 131, 3]];
    let mut runs: Vec<_> = lengths.iter().enumerate().map(|(index, own)| net.draw(index, own)).collect();
    runs.iter_mut().for_each(|run| run.step.rate = 0.01);
    let multiprocessors = device().gpu().map_or(4, |gpu| gpu.multiprocessors());
    let population = [20, 20, 20, 70].repeat(2 * multiprocessors);
    let extent = Extent::of_draws(&population, population.len(), 3).carrying_points();
    let kernels = net.tape(Mode::Learn).kernels(multiprocessors, &extent).unwrap();
    for stage in ["AttentionForward", "AttentionBackward"] {
        let holds_both = |name: &str| name.contains("Linear") && name.matches(stage).count() == 2;
        assert!(kernels.iter().any(|kernel| holds_both(&kernel.source.name)), "no chain holds {stage}");
    }
    let apart = train(&net, &runs, None);
    assert_same_runs("attention apart, then in chains", &runs, &apart, &train(&net, &runs, Some(&extent)));
}

#[test]
fn a_chain_with_attention_takes_more_tiles_than_it_has_blocks() {
    for starts_with_attention in [false, true] {
        let mut net = Net::new("attention before a product and a feed-forward block");
        let x = net.input("x", Rows::Tokens, 64, Precision::Full);
        let tokens = if starts_with_attention {
            net.input("tokens", Rows::Tokens, 192, Precision::Half)
        } else {
            let norm = Some(net.norm("qkv", 64));
            net.linear("qkv", x, 192, Product { norm, ..Product::default() })
        };
        let mixed = net.push(Node::Attention { tokens, heads: 2, options: Default::default() });
        let x = net.linear("out", mixed, 64, Product { residual: Some(x), ..Product::default() });
        net.feed_forward("feed", x, 128, false);
        // No two of these sets fit in one tile.
        let multiprocessors = device().gpu().map_or(4, |gpu| gpu.multiprocessors());
        let lengths = [vec![33; 8 * multiprocessors], vec![70]].concat();
        let extent = Extent::of_draws(&lengths, lengths.len(), 1);
        let kernels = net.tape(Mode::Upstream).kernels(multiprocessors, &extent).unwrap();
        assert!(kernels[0].source.text.contains("SetChain"));
        check(&net, Mode::Upstream, &[net.draw(0, &lengths)]);
    }
}

#[test]
fn larger_gradient_squares_give_the_same_bits() {
    // Wide enough for large squares, with too few of them to fill the smallest card.
    let mut net = Net::new("an embedding and one product");
    let tokens = net.embed(128, 16, 3);
    let norm = Some(net.norm("linear", 128));
    let x = net.linear("linear", tokens, 160, Product { norm, full_precision: true, ..Product::default() });
    let logits = net.push(Node::FirstRows(x));
    net.push(Node::CrossEntropy { logits, classes: 160 });
    check_reserved_extents(&net, "PartialGradients");
}

#[test]
fn every_tuning_of_the_kernels_gives_the_same_bits() {
    let mut net = Net::new("an embedding, one product and attention");
    let tokens = net.embed(128, 16, 3);
    let norm = Some(net.norm("linear", 128));
    let tokens = net.linear("linear", tokens, 384, Product { norm, ..Product::default() });
    net.push(Node::Attention { tokens, heads: 4, options: Default::default() });
    let (tape, lengths) = (net.tape(Mode::Upstream), [66, 9, 1, 20]);
    let runs = [net.draw(0, &lengths)];
    // With this much room, the default tiles are neither the tallest nor the shortest.
    let multiprocessors = device().gpu().map_or(4, |gpu| gpu.multiprocessors());
    let extent = Extent::of_draws(&lengths.repeat(3), 12, multiprocessors.div_ceil(4)).carrying_points();
    let results = |tuning| {
        let mut runner = Runner::on(&device().with_tuning(tuning), &net, Mode::Upstream);
        runner.program.reserve(&extent).unwrap();
        runner.run(&runs)
    };
    let sources = |tuning| {
        let kernels = tape.tuned_kernels(multiprocessors, tuning, &extent).unwrap();
        Vec::from_iter(kernels.into_iter().map(|kernel| kernel.source))
    };
    let (default, expected) = (Tuning::default(), results(Tuning::default()));
    // The tests of training and inference have the knobs that size groups and chunks.
    for knob in Knob::ALL.into_iter().filter(|knob| !knob.name().ends_with("_tokens")) {
        // Only the tallest tiles hold attention.
        let tall = default.others(Knob::ChainWarps).next().filter(|_| knob == Knob::AttentionInChains);
        let start = tall.unwrap_or(default);
        assert!(start.others(knob).any(|own| sources(own) != sources(start)), "{knob:?} changes nothing");
        for tuning in start.others(knob) {
            assert_same_runs(
                &format!("{knob:?} of {}", tuning.get(knob)),
                &runs,
                &expected,
                &results(tuning),
            );
        }
    }
}

#[test]
fn the_thread_count_does_not_change_the_bits() {
    if device().is_cuda() {
        // The harness would hide what `eprintln!` prints.
        return io::stderr()
            .write_all(b"SKIPPED the thread count: only the CPU device has threads\n")
            .unwrap();
    }
    let net = Net::transformer(SMALL);
    let mut runs = unequal_runs(&net);
    let step = runs[0].step;
    runs[0] = Run { step, ..net.draw(0, &[300, 40, 7, 129].repeat(5)) };
    // A run that has the threads to itself also spreads its optimiser, and the blocks of a long set.
    for runs in [runs, vec![Run { step, ..net.draw(0, &[1100, 9]) }]] {
        let on = |threads| {
            ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap()
                .install(|| train(&net, &runs, None))
        };
        let single = on(1);
        for threads in [2, 3, 8] {
            assert_same_runs(&format!("1 thread, then {threads}"), &runs, &single, &on(threads));
        }
    }
}
