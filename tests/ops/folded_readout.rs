//! The folded readout against the reference's plain one, which makes every key and value.

use ppe::model::{Architecture, Body, Network};
use ppe::ops::Precision::{Full, Half};
use ppe::ops::Rows::{Sets, Tokens};
use ppe::ops::{Batch, CrossEntropy, Extent, FoldedReadout, Linear, Parameters, Point, Set, Step, Weights};
use ppe::tape::Tape;
use ppe::{Device, Result};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::harness::{
    Attend, Matrix, Mode, Net, Node, Product, Run, Runner, assert_close, assert_same_bits, check,
};

/// The sizes and options of one readout.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub width: usize,
    pub heads: usize,
    pub size: usize,
    /// Those of an embedding that makes the tokens; with 0 the tokens are an input.
    pub frequencies: usize,
    /// Whether it reads normed tokens from CLS, or the points from a query that is an input.
    pub from_cls: bool,
}

impl Case {
    pub fn net(self) -> Net {
        let Self { width, heads, size, frequencies, from_cls } = self;
        let (mut net, inner) = (Net::new(format!("{self:?}")), heads * size);
        let x = if frequencies > 0 {
            net.embed(width, frequencies, 3)
        } else {
            net.input("x", Tokens, width, Full)
        };
        let norm = from_cls.then(|| net.norm("tokens", width));
        let tokens =
            net.linear("kv", x, 2 * inner, Product { norm, frozen_bias: 0..inner, ..Product::default() });
        let (queries, weights) = if from_cls {
            let cls = net.push(Node::FirstRows(x));
            (net.linear("query", cls, inner, Product { norm, ..Product::default() }), None)
        } else {
            (net.input("queries", Sets, inner, Half), Some(net.push(Node::PointMask)))
        };
        let options = Attend { queries: Some(queries), weights, dropout: true, folded: true, scale: None };
        net.push(Node::Attention { tokens, heads, options });
        net
    }

    pub fn check(self) {
        let net = self.net();
        check(&net, Mode::Upstream, &net.draw_group());
    }
}

const ONE_LAYER: Case = Case { width: 64, heads: 8, size: 8, frequencies: 19, from_cls: true };

#[test]
fn stored_tokens_with_heads_that_span_slabs_and_sets_without_a_key() {
    Case { width: 96, heads: 12, size: 24, frequencies: 0, from_cls: false }.check();
}

#[test]
fn normed_tokens_with_two_groups_of_heads_and_with_heads_of_whole_patches() {
    for (width, heads, size) in [(96, 12, 24), (64, 2, 96)] {
        Case { width, heads, size, frequencies: 0, from_cls: true }.check();
    }
}

#[test]
fn embedded_tokens_without_a_norm_and_with_two_groups_of_heads() {
    Case { width: 32, heads: 12, size: 8, frequencies: 16, from_cls: false }.check();
}

#[test]
fn the_most_frequencies_of_embedded_tokens_and_more_than_those() {
    for (width, frequencies) in [(32, 128), (64, 96), (64, 128)] {
        Case { width, heads: 4, frequencies, ..ONE_LAYER }.check();
    }
}

#[test]
fn one_layer_has_the_same_bits_beside_a_longer_run_and_a_set_in_any_place() {
    let net = ONE_LAYER.net();
    // The long run has three chunks, and makes the others' capacity exceed their need.
    let runs =
        [net.draw(0, &crate::harness::EDGE_LENGTHS), net.draw(1, &[700, 129, 1300]), net.draw(3, &[1])];
    let together = check(&net, Mode::Upstream, &runs);
    let mut runner = Runner::new(&net, Mode::Upstream);
    let alone = runner.run(&[Run { index: 2, ..runs[0].clone() }]);
    assert_same_bits("in a group, then alone", &runs[0], &together[0], &alone[0]);

    let mut first = net.draw(2, &[300, 41]);
    let in_front = runner.run(std::slice::from_ref(&first));
    first.points.rotate_left(300);
    first.sets = vec![0..41, 41..341];
    let behind = runner.run(&[first]);
    assert_eq!(in_front[0][0].matrix.row(0), behind[0][0].matrix.row(1));
}

#[test]
fn a_norm_does_not_overwrite_rows_that_other_tiles_are_summing() {
    let mut net = Net::new("sums, then a readout of the same rows");
    let x = net.input("x", Tokens, 64, Full);
    let x = net.push(Node::Gelu { x, dropout: false, full_precision: true });
    let sums = net.push(Node::TokenSums { x, skips_first: false, counted: false });
    let norm = Some(net.norm("tokens", 64));
    let tokens = net.linear("kv", x, 128, Product { norm, frozen_bias: 0..64, ..Product::default() });
    let queries = Some(net.linear("query", sums, 64, Product::default()));
    let options = Attend { queries, folded: true, scale: Some(0.001), ..Attend::default() };
    net.push(Node::Attention { tokens, heads: 2, options });
    let kernels = net.tape(Mode::Upstream).kernels(4, &Extent::of_draws(&[300], 1, 1)).unwrap();
    let launch_of = |stage| kernels.iter().position(|kernel| kernel.source.text.contains(stage)).unwrap();
    assert!(launch_of("TokenSums<") < launch_of("Standardise"));
    check(&net, Mode::Upstream, &[net.draw(0, &[300, 41])]);
}

/// The logits, then each named gradient, of one step with dropout.
fn step(network: &Network, mut tape: Tape) -> Result<Vec<(String, Vec<f32>)>> {
    let logits = network.logits(&mut tape, true)?;
    tape.output(logits)?;
    let loss = tape.apply(CrossEntropy { logits, classes: 3 })?;
    tape.backward(loss)?;

    let mut random = Pcg64::seed_from_u64(1);
    let mut tensors = network.tensors(&network.initial_weights(2, 1.0))?;
    // Biases start at zero, which would hide their part.
    let values = tensors.values_mut().flat_map(|tensor| &mut tensor.values);
    values.for_each(|value| *value += random.random_range(-0.1..0.1));
    let weights = Weights::frozen(&Device::cpu(), network.parameters(), 2)?;
    weights.write(1, &network.flat_weights(&tensors)?)?;

    let (mut batch, mut end) = (Batch::new(), 0);
    let sets = [0, 1, 63, 600, 17].into_iter().chain((0..70).map(|set| set % 5)).map(|count| {
        end += count;
        Set::of_points(end - count..end).label(count as u32 % 3)
    });
    batch.push_run(0, Step::default(), [Set::of_points(0..9)]);
    batch.push_run(1, Step { dropout: 0.25, seed: 5, ..Step::default() }, sets);
    let point =
        |_| Point { birth: random.random(), death: random.random(), channel: random.random_range(0..2) };
    batch.points_mut().extend((0..end).map(point));
    let mut program = tape.compile(&weights)?;
    program.load(&batch)?;
    program.run()?;
    let gradients =
        network.tensors(&program.gradient(1)?)?.into_iter().map(|(name, tensor)| (name, tensor.values));
    Ok([("logits".into(), program.read(logits)?)].into_iter().chain(gradients).collect())
}

#[test]
fn a_tape_for_any_device_gives_on_the_cpu_what_one_for_the_cpu_does() -> Result<()> {
    for (width, heads, body) in
        [(64, 8, Body::Transformer), (96, 4, Body::Query), (96, 2, Body::Transformer), (32, 32, Body::Query)]
    {
        let mut architecture = Architecture::new(width, heads, 1);
        (architecture.body, architecture.frequencies) = (body, 16);
        let network = Network::new(&architecture, 2, 3)?;
        let tape = || Tape::training(network.parameters());
        let (own, general) = (step(&network, tape().for_device(&Device::cpu()))?, step(&network, tape())?);
        for ((name, own), (_, general)) in own.iter().zip(&general) {
            let [own, general] = [own, general].map(|values| Matrix::from_f32(1, values));
            assert_close(&format!("{name} of {architecture:?}"), &own, &general, 2e-5);
        }
    }
    Ok(())
}

#[test]
fn heads_that_a_gpu_lacks_need_a_tape_for_the_cpu() -> Result<()> {
    let mut parameters = Parameters::new();
    let projection = parameters.affine(64, 32)?;
    let record = |mut tape: Tape| {
        let (queries, tokens) = (tape.input(Sets, 32, Half)?, tape.input(Tokens, 32, Full)?);
        let (heads, scale, dropout, without_first) = (8, 1.0, false, false);
        tape.apply(FoldedReadout { queries, tokens, projection, heads, scale, dropout, without_first })?;
        Ok::<_, ppe::Error>(tape)
    };
    assert!(
        record(Tape::inference(&parameters))
            .is_err_and(|error| error.to_string().contains("heads of 4 values"))
    );
    let tape = record(Tape::inference(&parameters).for_device(&Device::cpu()))?;
    assert!(tape.kernels(4, &Extent::of_draws(&[3], 1, 1)).is_err());
    let device = crate::harness::device();
    assert_eq!(tape.compile(&Weights::frozen(&device, &parameters, 1)?).is_err(), device.is_cuda());
    Ok(())
}

#[test]
fn a_matrix_for_constants_is_refused_where_its_transpose_would_be_read() -> Result<()> {
    let mut parameters = Parameters::new();
    let (projection, summary) =
        (parameters.affine_of_constants(64, 32)?, ppe::ops::Summary::new(&mut parameters, 16, 1)?);
    let wide = parameters.affine_of_constants(32, 64)?;
    let mut tape = Tape::training(&parameters);
    let (queries, tokens, constant) =
        (tape.input(Sets, 32, Half)?, tape.input(Tokens, 32, Full)?, tape.apply(summary)?);
    let (heads, scale, dropout, without_first) = (2, 1.0, false, false);
    for refused in [
        tape.apply(FoldedReadout { queries, tokens, projection, heads, scale, dropout, without_first }),
        tape.apply(Linear::new(tokens, projection)),
        tape.apply(Linear::new(constant, wide).dropout(true)),
    ] {
        assert!(refused.is_err_and(|error| error.to_string().contains("for constant inputs")));
    }
    tape.apply(Linear::new(constant, wide)).map(|_| ())
}
