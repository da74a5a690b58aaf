//! The CPU's folded readout against the plain one, which the other tests compare with the reference.

use ppe::model::{Architecture, Body, Network};
use ppe::ops::{
    Batch, CrossEntropy, Extent, FoldedReadout, Parameters, Point, Precision, Rows, Set, Step, Weights,
};
use ppe::tape::Tape;
use ppe::{Device, Result};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::harness::{Matrix, assert_close};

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
fn it_gives_the_results_and_gradients_of_the_plain_readout_with_the_same_dropout() -> Result<()> {
    for (width, heads, body) in
        [(64, 8, Body::Transformer), (96, 4, Body::Query), (96, 2, Body::Transformer), (32, 32, Body::Query)]
    {
        let mut architecture = Architecture::new(width, heads, 1);
        (architecture.body, architecture.frequencies) = (body, 16);
        let network = Network::new(&architecture, 2, 3)?;
        let tape = || Tape::training(network.parameters());
        let (folded, plain) = (step(&network, tape().for_device(&Device::cpu()))?, step(&network, tape())?);
        assert!(folded != plain, "both tapes did the same work");
        for ((name, folded), (_, plain)) in folded.iter().zip(&plain) {
            let [folded, plain] = [folded, plain].map(|values| Matrix::from_f32(1, values));
            assert_close(&format!("{name} of {architecture:?}"), &folded, &plain, 2e-5);
        }
    }
    Ok(())
}

#[test]
fn it_is_refused_wherever_it_could_reach_a_gpu() -> Result<()> {
    let mut parameters = Parameters::new();
    let projection = parameters.affine(64, 32)?;
    let record = |mut tape: Tape| {
        let (queries, tokens) =
            (tape.input(Rows::Sets, 32, Precision::Half)?, tape.input(Rows::Tokens, 32, Precision::Full)?);
        tape.apply(FoldedReadout {
            queries,
            tokens,
            projection,
            heads: 2,
            scale: 1.0,
            dropout: false,
            without_first: false,
        })?;
        Ok::<_, ppe::Error>(tape)
    };
    assert!(
        record(Tape::inference(&parameters)).is_err_and(|error| error.to_string().contains("for the CPU"))
    );
    let tape = record(Tape::inference(&parameters).for_device(&Device::cpu()))?;
    assert!(tape.kernels(4, &Extent::of_draws(&[3], 1, 1)).is_err());
    let device = crate::harness::device();
    assert_eq!(tape.compile(&Weights::frozen(&device, &parameters, 1)?).is_err(), device.is_cuda());
    Ok(())
}
