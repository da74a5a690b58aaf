//! The least work that a case needs, counted from its shapes and not from what the kernels do.

use std::ops::{Add, Mul};

use serde::Serialize;

use super::{Case, Direction, Limits, OpKind, Work};
use crate::model::rivals::Method;
use crate::model::{Body, Encoder};
use crate::ops::Point;

/// The bytes of an f32.
const FULL: f64 = 4.0;

/// What one pass of a workload cannot avoid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    /// The multiplications and additions of matrix products, without padding.
    pub operations: f64,
    /// Exponentials, sines and cosines.
    pub exponentials: f64,
    /// The bytes of inputs, results and weights, each moved once.
    pub bytes: f64,
}

/// The least time that a [`Cost`] takes at a device's [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Floor {
    /// The largest of the three quotients.
    pub seconds: f64,
    /// Which of them that is.
    pub bound: Bound,
}

/// The resource that sets a [`Floor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// [`Cost::operations`].
    Operations,
    /// [`Cost::exponentials`].
    Exponentials,
    /// [`Cost::bytes`].
    Bytes,
}

impl Cost {
    /// The cost of `case` on sets of these `lengths`, over all runs. `half_bytes` is the size of a
    /// product's operand on the device.
    pub fn of(case: &Case, lengths: &[usize], half_bytes: usize) -> Self {
        let architecture = &case.architecture;
        let sizes = Sizes {
            runs: case.runs as f64,
            sets: lengths.len() as f64,
            tokens: lengths.iter().map(|&length| length as f64).sum(),
            pairs: lengths.iter().map(|&length| (length as f64).powi(2)).sum(),
            width: architecture.width as f64,
            hidden: architecture.hidden_width() as f64,
            heads: architecture.heads as f64,
            // Persformer pools after its last layer, which costs as PPE's readout does.
            layers: (architecture.layers + usize::from(architecture.method() == Method::Persformer)) as f64,
            features: match architecture.encoder {
                Encoder::Fourier => 2.0 * architecture.frequencies as f64,
                Encoder::Mlp => architecture.width as f64,
                Encoder::Raw => 2.0,
            },
            encoder: architecture.encoder,
            body: architecture.body,
            learned_frequencies: case.learned_frequencies,
            half: half_bytes as f64,
        };
        match case.work {
            Work::Train => sizes.train(),
            Work::Encode | Work::Model => sizes.encode(),
            Work::Optimiser => sizes.optimiser(),
            Work::Op(part, direction) => sizes.op(part, direction),
        }
    }

    /// What the summary adds to that, on `sets` sets with `points` points in all.
    pub(super) fn of_summary(case: &Case, [sets, points, channels]: [usize; 3], half_bytes: usize) -> Self {
        let features = 2.0 * case.architecture.summary as f64;
        let matrix = 2.0 * features * channels as f64 * case.architecture.width as f64;
        let (product, weights) = (2.0 * sets as f64 * matrix, case.runs as f64 * matrix);
        let bytes = weights * half_bytes as f64;
        let forward = Self { operations: product, exponentials: points as f64 * features, bytes };
        let optimiser = Self { bytes: weights * 7.0 * FULL, ..Self::default() };
        match case.work {
            // The summary itself has no gradient.
            Work::Train => {
                forward + Self { operations: product, exponentials: 0.0, bytes: weights * FULL } + optimiser
            }
            Work::Optimiser => optimiser,
            _ => forward,
        }
    }

    /// Its floor on a device with these limits.
    pub fn floor(&self, limits: &Limits) -> Floor {
        let exponentials = limits.exponentials.map_or(0.0, |rate| self.exponentials / rate);
        let first = Floor { seconds: self.operations / limits.operations, bound: Bound::Operations };
        [(exponentials, Bound::Exponentials), (self.bytes / limits.bytes, Bound::Bytes)].into_iter().fold(
            first,
            |most, (seconds, bound)| if seconds > most.seconds { Floor { seconds, bound } } else { most },
        )
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            exponentials: self.exponentials + other.exponentials,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        let Self { operations, exponentials, bytes } = self;
        Self { operations: operations * times, exponentials: exponentials * times, bytes: bytes * times }
    }
}

struct Sizes {
    runs: f64,
    sets: f64,
    tokens: f64,
    /// Of a query and a key in one set.
    pairs: f64,
    width: f64,
    hidden: f64,
    heads: f64,
    layers: f64,
    /// The inputs of the encoder's last product.
    features: f64,
    encoder: Encoder,
    body: Body,
    learned_frequencies: bool,
    half: f64,
}

impl Sizes {
    fn op(&self, part: OpKind, direction: Direction) -> Cost {
        let Self { tokens, width, hidden, half, .. } = *self;
        let (stream, operands) = (tokens * width * FULL, tokens * width * half);
        // The matrices' size, then the bytes of the input and of the result.
        let (weights, input, result) = match part {
            OpKind::Embed => (self.features * width, self.point_bytes(), stream),
            OpKind::Linear => (3.0 * width * width, stream, 3.0 * operands),
            OpKind::Attention => (0.0, 3.0 * operands, operands),
            OpKind::FeedForward => (2.0 * width * hidden, stream, stream),
        };
        let input_gradient = if part == OpKind::Embed { 0.0 } else { input };
        let arithmetic = match part {
            OpKind::Embed => self.embed(tokens - self.sets),
            OpKind::Linear => Passes::of_products(tokens * weights, 0.0),
            OpKind::Attention => self.attention(),
            OpKind::FeedForward => Passes::of_products(tokens * weights, tokens * hidden),
        };
        let forward = Cost { bytes: input + result + self.runs * weights * half, ..arithmetic.forward };
        let bytes = input + result + input_gradient + self.runs * weights * FULL;
        let backward = Cost { bytes, ..arithmetic.backward };
        match direction {
            Direction::Forward => forward,
            Direction::Backward => backward,
            Direction::Both => forward + backward,
        }
    }

    fn encode(&self) -> Cost {
        let bytes = self.point_bytes() + self.weights() * self.half + self.sets * self.width * FULL;
        Cost { bytes, ..self.network(|passes| passes.forward) }
    }

    fn train(&self) -> Cost {
        // Each layer's input is kept for the backward pass; the weights are read by both passes.
        let layers = if self.body == Body::Transformer { self.layers } else { 0.0 };
        let kept = 2.0 * layers * self.tokens * self.width * self.half;
        let bytes = self.point_bytes() + kept + self.weights() * (2.0 * self.half + FULL);
        Cost { bytes, ..self.network(|passes| passes.forward + passes.backward) } + self.optimiser()
    }

    /// Reads the gradient; reads and writes the weights and both moments.
    fn optimiser(&self) -> Cost {
        Cost { bytes: self.weights() * 7.0 * FULL, ..Cost::default() }
    }

    fn network(&self, pick: impl Fn(Passes) -> Cost) -> Cost {
        let Self { sets, tokens, width, hidden, heads, .. } = *self;
        let products = |rows: f64| pick(Passes::of_products(rows * self.block_weights(), rows * hidden));
        // With the key and value matrices folded into CLS's side, the last layer takes two dot
        // products for each token and head.
        let readout = pick(Passes::of_products(2.0 * tokens * heads * width, tokens * heads));
        let (points, end) = (tokens - sets, products(sets));
        match self.body {
            Body::Transformer => {
                let layer = products(tokens) + pick(self.attention());
                pick(self.embed(points)) + layer * (self.layers - 1.0) + readout + end
            }
            Body::Query => pick(self.embed(points)) + readout + end,
            Body::DeepSets => {
                pick(self.embed(points))
                    + pick(Passes::of_products(points * width * hidden, points * hidden))
                    + end
            }
            Body::Mean | Body::Sum | Body::MeanSum => pick(self.embed(sets)) + end,
        }
    }

    /// The encoder's last product is taken for `rows`. The backward pass makes the features again
    /// if that is each point, and takes their gradient only if they are learned.
    fn embed(&self, rows: f64) -> Passes {
        let points = self.tokens - self.sets;
        let exponentials = if self.encoder == Encoder::Raw { 0.0 } else { points * self.features };
        let Passes { forward, backward } =
            Passes::of_products(rows * self.features * self.width, exponentials);
        let are_learned = self.learned_frequencies || self.encoder == Encoder::Mlp;
        let operations = if are_learned { backward.operations } else { forward.operations };
        let exponentials = if rows == points { exponentials } else { 0.0 };
        Passes { forward, backward: Cost { operations, exponentials, bytes: 0.0 } }
    }

    /// Two products forward; five backward, where the probabilities are made again.
    fn attention(&self) -> Passes {
        let products = |count: f64| Cost {
            operations: count * 2.0 * self.pairs * self.width,
            exponentials: self.pairs * self.heads,
            bytes: 0.0,
        };
        Passes { forward: products(2.0), backward: products(5.0) }
    }

    /// Of one Transformer layer, or of what another body does once for each set.
    fn block_weights(&self) -> f64 {
        let Self { width, hidden, .. } = *self;
        match self.body {
            Body::Transformer | Body::Query => width * (4.0 * width + 2.0 * hidden),
            Body::DeepSets | Body::MeanSum => 3.0 * width * hidden,
            Body::Mean | Body::Sum => 2.0 * width * hidden,
        }
    }

    /// The entries of all runs' matrices.
    fn weights(&self) -> f64 {
        let body = match self.body {
            Body::Transformer => self.layers * self.block_weights(),
            Body::DeepSets => self.width * self.hidden + self.block_weights(),
            _ => self.block_weights(),
        };
        self.runs * (self.features * self.width + body)
    }

    fn point_bytes(&self) -> f64 {
        (self.tokens - self.sets) * size_of::<Point>() as f64
    }
}

/// Arithmetic alone.
struct Passes {
    forward: Cost,
    backward: Cost,
}

impl Passes {
    /// Backward, each product has two gradients.
    fn of_products(multiplications: f64, exponentials: f64) -> Self {
        Self {
            forward: Cost { operations: 2.0 * multiplications, exponentials, bytes: 0.0 },
            backward: Cost { operations: 4.0 * multiplications, ..Cost::default() },
        }
    }
}
