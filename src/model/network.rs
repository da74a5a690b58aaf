//! PPE on the tape.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::Architecture;
use super::builder::Builder;
use super::layout::{Axis, Layout, Start, Tensor};
use crate::ops::{
    Affine, Attention, Embed, FeedForward, FirstRows, LayerNorm, Linear, Param, Parameters, SetValues, Var,
};
use crate::tape::Tape;
use crate::{Error, Result};

/// The deviation of the first CLS and channel vectors.
const TOKEN_DEVIATION: f32 = 0.02;

/// PPE's parameters, and the ops that use them. It holds no weights.
///
/// The kernels want sizes in multiples of 32 and heads of a few sizes, so a run's flat weights are
/// padded with zeros, which training leaves at zero. [`Self::tensors`] gives them unpadded, named
/// and shaped as PyTorch would; `docs/model-file.md` lists them.
///
/// ```
/// use ppe::model::{Architecture, Network};
/// use ppe::ops::{CrossEntropy, Weights};
/// use ppe::tape::Tape;
///
/// let network = Network::new(&Architecture::new(32, 2, 2), 2, 5)?;
/// let mut tape = Tape::training(network.parameters());
/// let logits = network.logits(&mut tape, false)?;
/// let loss = tape.apply(CrossEntropy { logits, classes: network.outputs() })?;
/// tape.minimise(loss)?;
///
/// let weights = Weights::trainable(&ppe::Device::cpu(), network.parameters(), 1)?;
/// weights.write(0, &network.initial_weights(7, 10.0))?;
/// let program = tape.compile(&weights)?;
/// assert_eq!(network.tensors(&weights.read(0)?)?["head.weight"].shape, [5, 32]);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Network {
    architecture: Architecture,
    channels: usize,
    outputs: usize,
    parameters: Parameters,
    layout: Layout,
    embed: Embed,
    layers: Vec<Layer>,
    norm: Param,
    head: Affine,
    /// How many there are, and their projection.
    covariates: Option<(usize, Affine)>,
}

#[derive(Clone, Copy, Debug)]
struct Layer {
    attention_norm: Param,
    /// The last layer asks for CLS alone, so its queries are apart.
    readout_query: Option<Affine>,
    /// Each token's query, unless that is apart, then its key and its value.
    projection: Affine,
    out: Affine,
    feed_forward_norm: Param,
    up: Affine,
    down: Affine,
}

impl Network {
    /// A network for points in `channels` channels, with `outputs` logits.
    pub fn new(architecture: &Architecture, channels: usize, outputs: usize) -> Result<Self> {
        Self::with_covariates(architecture, channels, outputs, 0)
    }

    /// As [`Self::new`], and it reads each set's first `covariates` [values](SetValues). Their
    /// projection is added to CLS before the last layer, so they steer its attention and meet the
    /// diagram in its feed-forward block.
    pub fn with_covariates(
        architecture: &Architecture,
        channels: usize,
        outputs: usize,
        covariates: usize,
    ) -> Result<Self> {
        architecture.check_for(channels, outputs, covariates)?;
        let mut builder = Builder::new(*architecture);
        let embed = builder.embed(channels)?;
        let layers = (0..architecture.layers).map(|index| builder.layer(index)).collect::<Result<_>>()?;
        let norm = builder.norm("norm")?;
        let head = builder.linear("head", outputs, architecture.width)?;
        let covariates = match covariates {
            0 => None,
            count => Some((count, builder.linear("covariates", architecture.width, count)?)),
        };
        let Builder { architecture, parameters, layout } = builder;
        Ok(Self {
            architecture,
            channels,
            outputs,
            parameters,
            layout,
            embed,
            layers,
            norm,
            head,
            covariates,
        })
    }

    /// The sizes that it was made with.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The number of channels.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The number of logits.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The number of covariates.
    pub fn covariates(&self) -> usize {
        self.covariates.map_or(0, |(count, _)| count)
    }

    /// What its tapes and weights are made from.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// Records the network on the batch's [`Set::of_points`](crate::ops::Set::of_points), up to
    /// each set's logits. Columns past [`Self::outputs`] are padding.
    ///
    /// With `dropout`, a training tape has four sites in each layer, in this order: attention's
    /// probabilities, its output, the feed-forward block's hidden values, and its output.
    pub fn logits(&self, tape: &mut Tape, dropout: bool) -> Result<Var> {
        let cls = self.cls(tape, dropout)?;
        tape.apply(Linear::new(cls, self.head).norm(self.norm).full_precision())
    }

    /// As [`Self::logits`], up to each set's encoding: the normalised CLS token.
    pub fn encoding(&self, tape: &mut Tape, dropout: bool) -> Result<Var> {
        let cls = self.cls(tape, dropout)?;
        tape.apply(LayerNorm { x: cls, table: self.norm })
    }

    /// Flat weights from PyTorch's default distributions, with frequencies from a normal
    /// distribution whose deviation is `frequency_scale`.
    pub fn initial_weights(&self, seed: u64, frequency_scale: f32) -> Vec<f32> {
        let mut weights = vec![0.0; self.parameters.len()];
        self.layout.draw(&mut Pcg64Mcg::seed_from_u64(seed), &mut weights);
        weights[self.embed.frequencies().range()].iter_mut().for_each(|value| *value *= frequency_scale);
        weights
    }

    /// Spreads the scales of the frequencies in `weights` evenly over `octaves`, around what they were.
    pub(crate) fn spread_frequencies(&self, weights: &mut [f32], octaves: f64) {
        let count = self.architecture.frequencies;
        let pairs = weights[self.embed.frequencies().range()].chunks_exact_mut(2).take(count);
        for (place, pair) in pairs.enumerate() {
            let factor = (octaves * ((place as f64 + 0.5) / count as f64 - 0.5)).exp2() as f32;
            pair.iter_mut().for_each(|value| *value *= factor);
        }
    }

    /// One run's flat weights, or their gradient, as named tensors.
    pub fn tensors(&self, flat: &[f32]) -> Result<BTreeMap<String, Tensor>> {
        if flat.len() != self.parameters.len() {
            let (given, wanted) = (flat.len(), self.parameters.len());
            return Err(Error::input(format!("{given} weights were given for a network of {wanted}")));
        }
        Ok(self.layout.gather(flat))
    }

    /// The inverse of [`Self::tensors`]. Every tensor must be there, with its shape, and no other.
    pub fn flat_weights(&self, tensors: &BTreeMap<String, Tensor>) -> Result<Vec<f32>> {
        self.layout.scatter(tensors, self.parameters.len())
    }

    fn cls(&self, tape: &mut Tape, dropout: bool) -> Result<Var> {
        let heads = self.architecture.heads;
        let inner = heads * self.architecture.padded_head_size();
        let scale = (self.architecture.head_size() as f32).sqrt().recip();
        let mut x = tape.apply(self.embed)?;
        for layer in &self.layers {
            let normed = |x, affine| Linear::new(x, affine).norm(layer.attention_norm);
            let (attention, residual) = match layer.readout_query {
                None => {
                    let qkv = tape.apply(normed(x, layer.projection).frozen_bias(inner..2 * inner))?;
                    (Attention::within(qkv, heads), x)
                }
                Some(query) => {
                    let mut cls = tape.apply(FirstRows(x))?;
                    let kv = tape.apply(normed(x, layer.projection).frozen_bias(0..inner))?;
                    if let Some((count, projection)) = self.covariates {
                        let values = tape.apply(SetValues::new(0..count).padded())?;
                        cls = tape.apply(Linear::new(values, projection).residual(cls))?;
                    }
                    (Attention::readout(tape.apply(normed(cls, query))?, kv, heads), cls)
                }
            };
            let attended = tape.apply(attention.scale(scale).dropout(dropout))?;
            x = tape.apply(Linear::new(attended, layer.out).dropout(dropout).residual(residual))?;
            let (norm, up, down) = (layer.feed_forward_norm, layer.up, layer.down);
            x = tape.apply(FeedForward { x, norm, up, down, dropout })?;
        }
        Ok(x)
    }
}

impl Builder {
    fn embed(&mut self, channels: usize) -> Result<Embed> {
        let Architecture { width, frequencies, channel_embedding, .. } = self.architecture;
        let channels = if channel_embedding { channels } else { 0 };
        let embed = Embed::new(&mut self.parameters, width, frequencies, channels)?;
        let (weight, table) = (embed.weight(), embed.table());
        let token = Axis::plain(width).times(table.cols());
        let (usual, small) = (Start::fan_in(2 * frequencies), Start::Normal(TOKEN_DEVIATION));
        let layout = &mut self.layout;

        let axes = [Axis::plain(2), Axis::plain(frequencies).times(2)];
        layout.add("frequencies", embed.frequencies(), 0, &axes, Start::Normal(1.0));
        let axes = [Axis::plain(width).times(weight.cols()), Axis::interleaved_halves(frequencies)];
        layout.add("project.weight", weight, 0, &axes, usual);
        layout.add("project.bias", table, Embed::BIAS_COLUMN, &[token], usual);
        layout.add("cls", table, Embed::CLS_COLUMN, &[token], small);
        if channel_embedding {
            let axes = [Axis::plain(channels), token];
            layout.add("channel.weight", table, Embed::FIRST_CHANNEL_COLUMN, &axes, small);
        }
        Ok(embed)
    }

    fn layer(&mut self, index: usize) -> Result<Layer> {
        let architecture = self.architecture;
        let (width, hidden) = (architecture.width, architecture.hidden_width());
        let own = format!("layers.{index}");
        let name = |part: &str| format!("{own}.{part}");
        let attention_norm = self.norm(&name("norm1"))?;
        let (readout_query, projection) = if index + 1 == architecture.layers {
            (Some(self.projection(&own, &["query"])?), self.projection(&own, &["key", "value"])?)
        } else {
            (None, self.projection(&own, &["query", "key", "value"])?)
        };

        let out = self.attention_out(&own)?;
        Ok(Layer {
            attention_norm,
            readout_query,
            projection,
            out,
            feed_forward_norm: self.norm(&name("norm2"))?,
            up: self.linear(&name("up"), hidden, width)?,
            down: self.linear(&name("down"), width, hidden)?,
        })
    }
}
