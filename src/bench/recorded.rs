//! The tape of each kind of work.

use super::{Case, Direction, OpKind, Sample, first_weights, noise};
use crate::model::Network;
use crate::ops::{
    Attention, COLUMN_MULTIPLE, CrossEntropy, Embed, FeedForward, Linear, Parameters, Precision, Rows, Var,
    Weights,
};
use crate::tape::Tape;
use crate::{Device, Result};

/// A tape with what it needs to run.
pub(super) struct Recorded {
    pub tape: Tape,
    pub parameters: Parameters,
    /// The first weights of every run.
    pub weights: Vec<f32>,
    pub inputs: Vec<Var>,
    pub output: Var,
    pub learns: bool,
}

impl Recorded {
    /// Forward and backward, then the optimiser if it `learns`.
    pub fn step(device: &Device, sample: &Sample, case: &Case, learns: bool) -> Result<Self> {
        let network =
            sample.network(&case.architecture)?.with_final_frequency_rate(case.learned_frequencies.into());
        let mut tape = Tape::training(network.parameters()).for_device(device);
        let logits = network.logits(&mut tape, case.dropout > 0.0)?;
        let loss = tape.apply(CrossEntropy { logits, classes: network.outputs() })?;
        if learns { tape.minimise(loss) } else { tape.backward(loss) }?;
        Ok(Self { learns, ..Self::of_network(&network, tape, loss) })
    }

    pub fn encoding(device: &Device, sample: &Sample, case: &Case) -> Result<Self> {
        let network = sample.network(&case.architecture)?;
        let mut tape = Tape::inference(network.parameters()).for_device(device);
        let encoding = network.encoding(&mut tape, false)?;
        let output = tape.output(encoding)?;
        Ok(Self::of_network(&network, tape, output))
    }

    fn of_network(network: &Network, tape: Tape, output: Var) -> Self {
        let (parameters, weights) = (network.parameters().clone(), first_weights(network));
        Self { tape, parameters, weights, inputs: Vec::new(), output, learns: false }
    }

    /// The op with the padding that the network gives it.
    pub fn op(sample: &Sample, case: &Case, part: OpKind, direction: Direction) -> Result<Self> {
        let architecture = &case.architecture;
        let (width, heads, dropout) = (architecture.width, architecture.heads, case.dropout > 0.0);
        let qkv_width = 3 * heads * architecture.padded_head_size();
        let hidden = architecture.hidden_width().next_multiple_of(COLUMN_MULTIPLE);

        let mut parameters = Parameters::new();
        let embed = Embed::new(&mut parameters, width, architecture.frequencies, sample.channels.len())?;
        let (norm, qkv) = (parameters.norm(width)?, parameters.affine(qkv_width, width)?);
        let (up, down) = (parameters.affine(hidden, width)?, parameters.affine(width, hidden)?);

        let mut tape = Tape::training(&parameters);
        let mut inputs = match part {
            OpKind::Embed => vec![],
            OpKind::Attention => vec![tape.input(Rows::Tokens, qkv_width, Precision::Half)?],
            OpKind::Linear | OpKind::FeedForward => vec![tape.input(Rows::Tokens, width, Precision::Full)?],
        };
        let y = match part {
            OpKind::Embed => tape.apply(embed),
            OpKind::Attention => tape.apply(Attention::within(inputs[0], heads).dropout(dropout)),
            OpKind::Linear => tape.apply(Linear::new(inputs[0], qkv).norm(norm)),
            OpKind::FeedForward => tape.apply(FeedForward { x: inputs[0], norm, up, down, dropout }),
        }?;
        let output = tape.output(y)?;
        if direction != Direction::Forward {
            inputs.push(tape.backward_from(y)?);
        }
        Ok(Self { tape, weights: noise(parameters.len(), 0.5), parameters, inputs, output, learns: false })
    }

    /// What a group that trains on `sample` is expected to hold on `device`.
    pub fn training_bytes(&self, device: &Device, sample: &Sample, case: &Case) -> Result<usize> {
        let runs = case.runs;
        let buffers = self.tape.bytes(device, runs, &sample.extent(case))?;
        let weights = Weights::trainable_bytes(device, &self.parameters).saturating_mul(runs);
        Ok(buffers.saturating_add(weights).saturating_add(size_of_val(sample.points.as_slice())))
    }
}
