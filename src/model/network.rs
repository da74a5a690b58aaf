//! PPE on the tape.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::attended;
use super::builder::{Builder, Covariates};
use super::encoder::{Sums, TOKEN_DEVIATION, Tokens};
use super::layout::{Start, Tensor, TensorLayout};
use super::readout::{Keys, QueryPooling};
use super::rivals::{PatchScratch, Patches, PersformerNetwork, Rival, XpertNetwork};
use super::set_bodies::{ChannelPools, DeepSets, Mlp, pool};
use super::summary::SummaryInput;
use super::transformer::Transformer;
use super::{Architecture, Body};
use crate::ops::{Affine, LayerNorm, Linear, Means, Param, Parameters, Point, Set, Var};
use crate::tape::Tape;
use crate::{Error, Result};

/// PPE's parameters, and the ops that use them. It holds no weights.
///
/// The kernels want sizes in multiples of 32 and heads of a few sizes, so a run's flat weights are
/// padded with zeros, which training leaves at zero. [`Self::tensors`] gives them unpadded, named
/// and shaped as PyTorch would; `docs/formats.md` lists them.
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
    layout: TensorLayout,
    kind: NetworkKind,
    covariates: Covariates,
    /// The factor of the frequencies' learning rate; 0 freezes them.
    frequency_rate: f32,
}

#[derive(Clone, Debug)]
enum NetworkKind {
    Ppe { parts: EncoderAndBody, norm: Param, head: Affine },
    Xpert(XpertNetwork),
    Persformer(PersformerNetwork),
}

/// The encoder and the body.
#[derive(Clone, Debug)]
enum EncoderAndBody {
    Transformer(Tokens, Transformer),
    DeepSets(Tokens, DeepSets, Mlp),
    Query(Tokens, QueryPooling, Mlp),
    /// The mean, the sum or both.
    Pooled(Sums, Mlp),
    Apart(ChannelPools, Mlp),
}

impl EncoderAndBody {
    fn new(builder: &mut Builder, channels: usize) -> Result<Self> {
        let Architecture { width, body, channels_apart, .. } = builder.architecture;
        Ok(match body {
            _ if channels_apart => {
                ChannelPools::new(builder, channels).map(|(pools, mlp)| Self::Apart(pools, mlp))?
            }
            Body::Transformer => {
                Self::Transformer(Tokens::new(builder, channels)?, Transformer::new(builder, channels)?)
            }
            Body::DeepSets => Self::DeepSets(
                Tokens::new(builder, channels)?,
                DeepSets::new(builder)?,
                Mlp::new(builder, width)?,
            ),
            Body::Query => Self::Query(
                Tokens::new(builder, channels)?,
                QueryPooling::new(builder, Start::Normal(TOKEN_DEVIATION))?,
                Mlp::new(builder, width)?,
            ),
            Body::Mean | Body::Sum => Self::Pooled(Sums::new(builder, channels)?, Mlp::new(builder, width)?),
            Body::MeanSum => Self::Pooled(Sums::new(builder, channels)?, Mlp::new(builder, 2 * width)?),
        })
    }

    fn frequencies(&self) -> Option<Param> {
        match self {
            Self::Transformer(tokens, _) | Self::DeepSets(tokens, ..) | Self::Query(tokens, ..) => {
                tokens.frequencies()
            }
            Self::Pooled(sums, _) => sums.frequencies(),
            Self::Apart(pools, _) => pools.frequencies(),
        }
    }
}

impl Network {
    /// A network for points in `channels` channels, with `outputs` logits.
    pub fn new(architecture: &Architecture, channels: usize, outputs: usize) -> Result<Self> {
        Self::with_covariates(architecture, channels, outputs, 0)
    }

    /// As [`Self::new`], and it reads each set's first `covariates` [values](crate::ops::SetValues). Their
    /// projection is added to CLS before the last layer, or to the hidden layer of another body's
    /// last MLP.
    ///
    /// ```
    /// use ppe::model::{Architecture, Network};
    /// use ppe::tape::Tape;
    ///
    /// let network = Network::with_covariates(&Architecture::new(32, 2, 1), 2, 5, 3)?;
    /// assert_eq!((network.channels(), network.outputs(), network.covariates()), (2, 5, 3));
    /// let encoding = network.encoding(&mut Tape::inference(network.parameters()), false)?;
    /// assert_eq!(encoding.cols(), network.architecture().width);
    /// let flat = network.initial_weights(0, 1.0);
    /// assert_eq!(network.flat_weights(&network.tensors(&flat)?)?, flat);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn with_covariates(
        architecture: &Architecture,
        channels: usize,
        outputs: usize,
        covariates: usize,
    ) -> Result<Self> {
        architecture.check_for(channels, outputs, covariates)?;
        let mut builder = Builder::new(*architecture);
        let kind = match architecture.rival {
            None => NetworkKind::Ppe {
                parts: EncoderAndBody::new(&mut builder, channels)?,
                norm: builder.norm("norm")?,
                head: builder.linear("head", outputs, architecture.width)?,
            },
            Some(Rival::Xpert(shape)) => {
                NetworkKind::Xpert(XpertNetwork::new(shape, &mut builder, channels, outputs)?)
            }
            Some(Rival::Persformer(shape)) => {
                NetworkKind::Persformer(PersformerNetwork::new(shape, &mut builder, channels, outputs)?)
            }
        };
        let steered = if architecture.body == Body::Transformer {
            architecture.width
        } else {
            architecture.hidden_width()
        };
        let covariates = match covariates {
            0 => None,
            count => Some((count, builder.linear("covariates", steered, count)?)),
        };
        let Builder { architecture, parameters, layout } = builder;
        Ok(Self {
            architecture,
            channels,
            outputs,
            parameters,
            layout,
            kind,
            covariates: Covariates(covariates),
            frequency_rate: 0.0,
        })
    }

    /// Makes its training tapes learn the frequencies, at `factor` times each step's rate and
    /// `1 / factor` times its decay. With 0, the default, they stay as drawn.
    #[must_use]
    pub fn with_frequency_rate(self, factor: f32) -> Self {
        Self { frequency_rate: factor, ..self }
    }

    /// The same for weights that will never train at another rate. With 0, a GPU drops a copy that only the
    /// frequencies' gradient reads.
    pub(crate) fn with_final_frequency_rate(mut self, factor: f32) -> Self {
        use EncoderAndBody::{DeepSets, Query, Transformer};
        if let NetworkKind::Ppe {
            parts: Transformer(tokens, _) | DeepSets(tokens, ..) | Query(tokens, ..),
            ..
        } = &mut self.kind
            && let Tokens::Fourier(embed) = tokens
        {
            *embed = embed.constant_features(&mut self.parameters, factor == 0.0);
        }
        self.with_frequency_rate(factor)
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
        self.covariates.0.map_or(0, |(count, _)| count)
    }

    /// What its tapes and weights are made from.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// Appends the set of each diagram that lies between `bounds`, which end with `points`. Those
    /// are [`Set::of_points`]. Points that attention reads may move to the front of their diagram, and
    /// xPerT replaces the points by its patches.
    ///
    /// # Panics
    /// If `bounds` are not ascending places in `points`.
    ///
    /// ```
    /// use ppe::model::{Architecture, Network};
    /// use ppe::ops::{Point, Set};
    ///
    /// let network = Network::new(&Architecture::new(32, 2, 1), 2, 5)?;
    /// let (mut points, mut sets) = (vec![Point::default(); 5], Vec::new());
    /// network.tokenise(&mut points, &[0, 2, 5], &mut sets);
    /// assert_eq!(sets, [Set::of_points(0..2), Set::of_points(2..5)]);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn tokenise(&self, points: &mut Vec<Point>, bounds: &[usize], sets: &mut Vec<Set>) {
        self.tokenise_with(points, bounds, sets, &mut Default::default(), true);
    }

    /// The same in memory that is reused. Unless it `may_share`, it stays on the calling thread.
    pub(super) fn tokenise_with(
        &self,
        points: &mut Vec<Point>,
        bounds: &[usize],
        sets: &mut Vec<Set>,
        scratch: &mut PatchScratch,
        may_share: bool,
    ) {
        match (self.patches(), self.architecture.attended_points) {
            (None, 0) => sets.extend(bounds.windows(2).map(|pair| Set::of_points(pair[0]..pair[1]))),
            (None, most) => attended::tokenise(most, points, bounds, sets, may_share),
            (Some(patches), _) => patches.tokenise(points, bounds, sets, scratch, may_share),
        }
    }

    /// The most points that [`Self::tokenise`] leaves of a diagram with this many.
    pub(crate) fn most_points(&self, points: usize) -> usize {
        points + self.patches().map_or(0, |_| 2 * self.architecture.most_tokens(points))
    }

    /// Records the network on the sets of [`Self::tokenise`], up to each set's logits. Columns past
    /// [`Self::outputs`] are padding.
    ///
    /// With `dropout`, a training tape has four sites in each layer, in this order: attention's
    /// probabilities, its output, the feed-forward block's hidden values, and its output.
    /// A summary has one more, before the last layer's. The other bodies drop attention's
    /// probabilities and each MLP's hidden values.
    pub fn logits(&self, tape: &mut Tape, dropout: bool) -> Result<Var> {
        match &self.kind {
            NetworkKind::Ppe { parts, norm, head } => {
                let x = self.body(parts, tape, dropout)?;
                tape.apply(Linear::new(x, *head).norm(*norm).full_precision())
            }
            NetworkKind::Xpert(rival) => rival.logits(tape, self.covariates, dropout),
            NetworkKind::Persformer(rival) => rival.logits(tape, self.covariates, dropout),
        }
    }

    /// As [`Self::logits`], up to each set's encoding: the body's result, normalised.
    pub fn encoding(&self, tape: &mut Tape, dropout: bool) -> Result<Var> {
        match &self.kind {
            NetworkKind::Ppe { parts, norm, .. } => {
                let x = self.body(parts, tape, dropout)?;
                tape.apply(LayerNorm { x, table: *norm })
            }
            NetworkKind::Xpert(rival) => rival.encoding(tape, self.covariates, dropout),
            NetworkKind::Persformer(rival) => rival.encoding(tape, self.covariates, dropout),
        }
    }

    /// Flat weights from PyTorch's default distributions, with frequencies from a normal
    /// distribution whose deviation is `frequency_scale`.
    pub fn initial_weights(&self, seed: u64, frequency_scale: f32) -> Vec<f32> {
        let mut weights = vec![0.0; self.parameters.len()];
        self.layout.draw(&mut Pcg64Mcg::seed_from_u64(seed), &mut weights);
        for table in self.frequency_tables() {
            weights[table.range()].iter_mut().for_each(|value| *value *= frequency_scale);
        }
        weights
    }

    /// Spreads the scales of the frequencies in `weights` evenly over `octaves`, around what they were.
    pub(crate) fn spread_frequencies(&self, weights: &mut [f32], octaves: f64) {
        for table in self.frequency_tables() {
            for (place, pair) in weights[table.range()].chunks_exact_mut(2).enumerate() {
                let factor = (octaves * ((place as f64 + 0.5) / table.rows() as f64 - 0.5)).exp2() as f32;
                pair.iter_mut().for_each(|value| *value *= factor);
            }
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

    pub(crate) fn summary(&self) -> Option<&SummaryInput> {
        let NetworkKind::Ppe { parts: EncoderAndBody::Transformer(_, body), .. } = &self.kind else {
            return None;
        };
        body.summary.as_ref()
    }

    /// The encoder's and the summary's, if they have them.
    fn frequency_tables(&self) -> impl Iterator<Item = Param> {
        let of_encoder = match &self.kind {
            NetworkKind::Ppe { parts, .. } => parts.frequencies(),
            _ => None,
        };
        of_encoder.into_iter().chain(self.summary().map(SummaryInput::frequencies))
    }

    fn patches(&self) -> Option<&Patches> {
        let NetworkKind::Xpert(rival) = &self.kind else { return None };
        Some(&rival.patches)
    }

    /// From the points to one row of the model's width for each set.
    fn body(&self, parts: &EncoderAndBody, tape: &mut Tape, dropout: bool) -> Result<Var> {
        let (shape, learned) = (&self.architecture, self.frequency_rate != 0.0);
        if let Some(frequencies) = parts.frequencies().filter(|_| learned) {
            tape.scale_rate(frequencies, self.frequency_rate)?;
        }
        let (pooled, mlp) = match parts {
            EncoderAndBody::Transformer(tokens, layers) => {
                return layers.record(tape, (tokens, learned), shape, self.covariates, dropout);
            }
            EncoderAndBody::DeepSets(tokens, body, mlp) => {
                let x = tokens.record(tape, learned)?;
                (body.record(tape, x, dropout)?, mlp)
            }
            EncoderAndBody::Query(tokens, body, mlp) => {
                let keys = Keys::of_encoder(tape, tokens, learned)?;
                (body.pool(tape, keys, shape, dropout)?, mlp)
            }
            EncoderAndBody::Pooled(sums, mlp) => {
                let sums = sums.record(tape, learned)?;
                (pool(tape, shape.body, sums, Means::of(sums))?, mlp)
            }
            EncoderAndBody::Apart(pools, mlp) => (pools.record(tape, shape.body, learned)?, mlp),
        };
        mlp.record(tape, pooled, self.covariates, dropout)
    }
}
