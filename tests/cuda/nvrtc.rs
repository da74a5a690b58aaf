//! The model's kernels under the real NVRTC, which needs no GPU: they compile, fit the shared
//! memory of a consumer card, and keep their inner loops' values in registers.

#[expect(dead_code, reason = "only its op is used")]
#[path = "../../kernels/examples/custom_op.rs"]
mod custom_op;

use std::collections::HashSet;
use std::io::{self, Write};

use ppe::Result;
use ppe::bench::Limits;
use ppe::device::cuda::{Capability, Nvrtc, Source};
use ppe::device::{Knob, Tuning};
use ppe::model::{Architecture, Network};
use ppe::ops::{Attention, CrossEntropy, Extent, HEAD_SIZES, Parameters, Precision, Rows};
use ppe::rivals::{Method, PersformerPooling, Rival};
use ppe::tape::{Kernel, Tape};
use rayon::prelude::*;

use crate::disassembly::spills_in_inner_loops;

/// What one block may have on sm_86, sm_89 and sm_120.
const MAX_SHARED_BYTES: usize = 99 << 10;
/// A few addresses may wait on the stack while a loop runs; an array may not.
const MAX_STACK_BYTES: u32 = 128;
/// Those of an RTX 3090.
const MULTIPROCESSORS: usize = 82;
/// Older versions compile only the base shape, for one target.
const NEWEST_NVRTC: u32 = 13;

/// One run of a few short and long sets, and fifty runs of many.
fn extents() -> [Extent; 2] {
    [(4, 1), (32, 50)].map(|(sets, runs)| Extent::of_draws(&[20, 50, 90, 300].repeat(8), sets, runs))
}

/// The kernels of training at these extents, and of inference at the last.
fn network_kernels(architecture: Architecture, extents: &[Extent]) -> Result<Vec<Kernel>> {
    kernels_of(&Network::new(&architecture, 4, 5)?, extents)
}

fn kernels_of(network: &Network, extents: &[Extent]) -> Result<Vec<Kernel>> {
    tuned_kernels_of(network, Tuning::default(), extents)
}

fn tuned_kernels_of(network: &Network, tuning: Tuning, extents: &[Extent]) -> Result<Vec<Kernel>> {
    let (mut training, mut inference) =
        (Tape::training(network.parameters()), Tape::inference(network.parameters()));
    let logits = network.logits(&mut training, true)?;
    let loss = training.apply(CrossEntropy { logits, classes: network.outputs() })?;
    training.minimise(loss)?;
    network.logits(&mut inference, false)?;
    let mut kernels = inference.tuned_kernels(MULTIPROCESSORS, tuning, &extents[extents.len() - 1])?;
    for extent in extents {
        kernels.extend(training.tuned_kernels(MULTIPROCESSORS, tuning, extent)?);
    }
    Ok(kernels)
}

/// Forward and backward with weights and dropout, which take the most registers.
fn attention_kernels(head_size: usize, readout: bool) -> Result<Vec<Kernel>> {
    let (mut tape, heads) = (Tape::training(&Parameters::new()), 4);
    let tokens =
        tape.input(Rows::Tokens, if readout { 2 } else { 3 } * heads * head_size, Precision::Half)?;
    let attention = if readout {
        Attention::readout(tape.input(Rows::Sets, heads * head_size, Precision::Half)?, tokens, heads)
    } else {
        Attention::within(tokens, heads)
    };
    let weights = tape.input(Rows::Tokens, 1, Precision::Full)?;
    let y = tape.apply(attention.weights(weights).dropout(true))?;
    tape.backward_from(y)?;
    tape.kernels(MULTIPROCESSORS, &extents()[1])
}

/// What is wrong with the kernel, if anything.
fn fault(nvrtc: &Nvrtc, kernel: &Kernel, target: Capability) -> Option<String> {
    let compiled = match nvrtc.compile(&kernel.source, target) {
        Ok(compiled) => compiled,
        Err(error) => return Some(error.to_string()),
    };
    let resources = compiled.resources().expect(&compiled.log);
    let static_bytes = compiled.log.split_once(" bytes smem").map_or(0, |(before, _)| {
        before.rsplit(' ').next().and_then(|count| count.parse().ok()).expect(&compiled.log)
    });
    let shared_bytes = kernel.shared_bytes + static_bytes;
    let spills = resources.stack_bytes > MAX_STACK_BYTES
        || resources.stack_bytes > 0 && spills_in_inner_loops(&compiled.cubin) > 0;
    (spills || shared_bytes > MAX_SHARED_BYTES).then(|| {
        let text = &kernel.source.text;
        let name = text.lines().find_map(|line| line.strip_prefix("using Kernel = ")).unwrap_or(text);
        format!("{target}: {name}\n    {resources:?}, {shared_bytes} bytes of shared memory")
    })
}

fn check(nvrtc: &Nvrtc, mut kernels: Vec<Kernel>, targets: &[Capability]) {
    let mut seen = HashSet::new();
    kernels.retain(|kernel| seen.insert(kernel.source.clone()));
    let jobs: Vec<_> =
        targets.iter().flat_map(|&target| kernels.iter().map(move |kernel| (kernel, target))).collect();
    assert!(!jobs.is_empty());
    let faults: Vec<String> = jobs
        .par_iter()
        .with_max_len(1)
        .filter_map(|&(kernel, target)| fault(nvrtc, kernel, target))
        .collect();
    assert!(
        faults.is_empty(),
        "{nvrtc}: {} of {} kernels fail\n{}",
        faults.len(),
        jobs.len(),
        faults.join("\n")
    );
}

fn check_with_newest(kernels: Vec<Kernel>, targets: &[Capability]) {
    let nvrtc = Nvrtc::find().unwrap();
    if nvrtc.version().major < NEWEST_NVRTC {
        // The harness would hide what `eprintln!` prints.
        let note = format!("SKIPPED a check that needs NVRTC {NEWEST_NVRTC}, not {nvrtc}\n");
        return io::stderr().write_all(note.as_bytes()).unwrap();
    }
    check(&nvrtc, kernels, targets);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_base_shape_on_sm_86() -> Result<()> {
    check(&Nvrtc::find()?, network_kernels(Architecture::default(), &extents())?, &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_base_shape_on_the_other_targets() -> Result<()> {
    let targets: Vec<_> =
        Capability::TARGETS.into_iter().filter(|&target| target != Capability(86)).collect();
    check_with_newest(network_kernels(Architecture::default(), &extents())?, &targets);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_other_tunings_of_a_large_group_on_sm_86() -> Result<()> {
    let (network, default) = (Network::new(&Architecture::default(), 4, 5)?, Tuning::default());
    let (usual, mut kernels) = (kernels_of(&network, &extents())?, Vec::new());
    for tuning in Knob::ALL.into_iter().flat_map(|knob| default.others(knob)) {
        kernels.extend(tuned_kernels_of(&network, tuning, &extents()[1..])?);
    }
    kernels.retain(|kernel| usual.iter().all(|own| own.source != kernel.source));
    check_with_newest(kernels, &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn other_shapes_on_sm_89() -> Result<()> {
    let shapes = [(64, 8, 2), (256, 4, 5), (192, 4, 2), (512, 8, 2)];
    let kernels = shapes
        .map(|(width, heads, layers)| network_kernels(Architecture::new(width, heads, layers), &extents()));
    check_with_newest(kernels.into_iter().collect::<Result<Vec<_>>>()?.concat(), &[Capability(89)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn attention_inside_chains_on_sm_89() -> Result<()> {
    let short_sets = Extent::of_draws(&[20, 50].repeat(16), 32, 50);
    let mut kernels = network_kernels(Architecture::new(128, 4, 2), &[short_sets])?;
    kernels.retain(|kernel| kernel.source.text.contains("SetChain"));
    check_with_newest(kernels, &[Capability(89)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn every_head_size_on_sm_86() -> Result<()> {
    let kernels =
        HEAD_SIZES.into_iter().flat_map(|size| [false, true].map(|readout| attention_kernels(size, readout)));
    check_with_newest(kernels.collect::<Result<Vec<_>>>()?.concat(), &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn a_regression_with_covariates_on_sm_86() -> Result<()> {
    let network = Network::with_covariates(&Architecture::default(), 4, 2, 3)?;
    let mut tape = Tape::training(network.parameters());
    let predictions = network.logits(&mut tape, true)?;
    let targets = tape.apply(ppe::ops::SetValues::new(3..5))?;
    let loss = tape.apply(ppe::ops::SquaredError { predictions, targets })?;
    tape.minimise(loss)?;
    check_with_newest(tape.kernels(MULTIPROCESSORS, &extents()[1].carrying_values(5))?, &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_other_encoders_and_bodies_on_sm_86() -> Result<()> {
    let mut kernels = Vec::new();
    for (encoder, body, frequency_rate) in [
        ("fourier", "query", 1.0),
        ("fourier", "mean-sum", 1.0),
        ("fourier", "mean", 0.0),
        ("mlp", "sum", 0.0),
        ("mlp", "query", 0.0),
        ("raw", "deepsets", 0.0),
    ] {
        let mut architecture = Architecture::default();
        (architecture.encoder, architecture.body) = (encoder.parse()?, body.parse()?);
        let network = Network::new(&architecture, 4, 5)?.with_frequency_rate(frequency_rate);
        kernels.extend(kernels_of(&network, &extents()[1..])?);
    }
    let mut parameters = Parameters::new();
    let sums = ppe::ops::FourierSums::new(parameters.table(1024, 2)?, 4).apart().learned(true);
    let mut tape = Tape::training(&parameters);
    let y = tape.apply(sums)?;
    tape.backward_from(y)?;
    kernels.extend(tape.kernels(MULTIPROCESSORS, &extents()[1])?);
    check_with_newest(kernels, &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_rivals_on_sm_86() -> Result<()> {
    let [xpert, mut persformer] =
        [Method::Xpert, Method::Persformer].map(|own| Architecture::of_rival(own).unwrap());
    if let Some(Rival::Persformer(shape)) = &mut persformer.rival {
        (shape.pooling, shape.second_skip) = (PersformerPooling::AttentionSum, true);
    }
    let kernels = [network_kernels(xpert, &extents())?, network_kernels(persformer, &extents()[1..])?];
    check_with_newest(kernels.concat(), &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_default_recipes_shape_on_sm_86() -> Result<()> {
    let data = ppe::Diagrams::single([(0, 0.0, 1.0)])?.with_labels([0])?;
    let architecture = ppe::Config::default().settings(&data)?.architecture;
    assert!(architecture.summary > 0);
    let mut kernels = kernels_of(&Network::new(&architecture, 12, 2)?, &extents())?;
    // The readout from points is shortest of registers at its widest.
    for (width, frequencies) in [(64, 64), (64, 96), (32, 128)] {
        let mut widest = Architecture::new(width, width / 8, 1);
        widest.frequencies = frequencies;
        let mut own = kernels_of(&Network::new(&widest, 12, 2)?, &extents()[1..])?;
        own.retain(|kernel| kernel.source.text.contains("EmbeddedTokens"));
        assert!(!own.is_empty(), "{widest:?} stores its tokens");
        kernels.extend(own);
    }
    check_with_newest(kernels, &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_rate_probes() -> Result<()> {
    check(&Nvrtc::find()?, Limits::kernels(), &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_direct_calls_on_sm_86() -> Result<()> {
    let mut parameters = Parameters::new();
    let embed = ppe::ops::Embed::new(&mut parameters, 128, 64, 0)?.learned(true);
    let [mut embedding, mut attention] = [(); 2].map(|()| Tape::training(&parameters));
    let points = embedding.input(Rows::Tokens, 2, Precision::Full)?;
    embedding.apply(embed.of(points)).and_then(|y| embedding.backward_from(y))?;
    let inputs = [(); 3].map(|()| attention.input(Rows::Tokens, 128, Precision::Half).unwrap());
    let mask = attention.input(Rows::Tokens, 1, Precision::Full)?;
    let y = attention.apply(Attention::apart(inputs, 4).weights(mask).dropout(true))?;
    attention.backward_from(y)?;
    let kernels = [embedding, attention].map(|tape| tape.kernels(MULTIPROCESSORS, &extents()[1]).unwrap());
    check(&Nvrtc::find()?, kernels.concat(), &[Capability(86)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_kernels_around_a_callers_buffers() -> Result<()> {
    let kernel =
        |text: &str| Kernel { source: Source { name: "entry".into(), text: text.into() }, shared_bytes: 0 };
    let weight_map = "#include \"weight_map.cu\"
        extern \"C\" __global__ void entry(const __grid_constant__ MapWeights<3, true> own) { own.run(); }";
    let kernels = [
        include_str!("../../src/model/gpu/map_points.cu"),
        include_str!("../../src/model/gpu/collect.cu"),
        include_str!("../../src/model/gpu/moments.cu"),
        weight_map,
    ]
    .map(kernel);
    check_with_newest(kernels.into(), &Capability::TARGETS);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn a_custom_op() -> Result<()> {
    let mut parameters = Parameters::new();
    let sharpness = parameters.table(1, 5)?;
    let mut tape = Tape::training(&parameters);
    let x = tape.input(Rows::Tokens, 5, Precision::Half)?;
    let y = tape.apply(custom_op::SoftPool { x, sharpness })?;
    tape.backward_from(y)?;
    check(&Nvrtc::find()?, tape.kernels(MULTIPROCESSORS, &extents()[0])?, &[Capability(86)]);
    Ok(())
}
