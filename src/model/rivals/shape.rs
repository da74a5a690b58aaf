//! What each rival has beside a width, heads and layers.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::model::check_range;
use crate::names::by_name;
use crate::{Error, Result};

const GRID_SIDES: RangeInclusive<f64> = 1.0..=1024.0;
const FEED_FORWARD_RATIOS: RangeInclusive<f64> = 1.0..=64.0;
/// As for the step's own dropout.
const DROPOUT_RATES: RangeInclusive<f64> = 0.0..=0.99;

/// A way of learning from diagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Method {
    /// Persistence Positional Encoding.
    #[default]
    Ppe,
    /// A Transformer over the patches of a grid of counts.
    Xpert,
    /// A Transformer without norms over the points' own coordinates.
    Persformer,
    /// No network: PPE's ridge head alone.
    Ridge,
}

by_name!(Method);

/// A network other than PPE's. Of its [`Architecture`](crate::model::Architecture), it reads only
/// the width, the heads, the layers and the feed-forward width.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rival {
    /// See [`Method::Xpert`].
    Xpert(Xpert),
    /// See [`Method::Persformer`].
    Persformer(Persformer),
}

/// xPerT's own settings. The default is its authors' for graphs.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Xpert {
    /// The cells along each side of the grid.
    pub grid: usize,
    /// The cells along each side of a patch. It divides the grid.
    pub patch: usize,
    /// The feed-forward width over the width, unless the former is given.
    pub feed_forward_ratio: usize,
    /// Whether it is the variant for point clouds: the first channel is a strip of lifetimes, each
    /// channel has its own ranges, and the head is linear.
    pub orbit: bool,
    /// The share of attention's probabilities that is dropped.
    pub attention_dropout: f64,
    /// The chance that a diagram skips a branch of the last layer. It rises evenly from 0 in the first.
    pub drop_path: f64,
    /// The share of the head's hidden values that is dropped.
    pub head_dropout: f64,
}

/// Persformer's own settings.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Persformer {
    /// What the head reads.
    pub pooling: PersformerPooling,
    /// Whether each layer's input is added to its result once more.
    pub second_skip: bool,
    /// The share of the head's hidden values that is dropped.
    pub head_dropout: f64,
}

/// How Persformer turns its tokens into one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PersformerPooling {
    /// Attention from one learned query.
    Attention,
    /// That, with the sum of the tokens beside it.
    AttentionSum,
}

impl Default for Xpert {
    fn default() -> Self {
        Self {
            grid: 50,
            patch: 5,
            feed_forward_ratio: 4,
            orbit: false,
            attention_dropout: 0.2,
            drop_path: 0.2,
            head_dropout: 0.2,
        }
    }
}

impl Default for Persformer {
    fn default() -> Self {
        Self { pooling: PersformerPooling::Attention, second_skip: false, head_dropout: 0.1 }
    }
}

impl Xpert {
    /// The variant for point clouds, which drops nothing.
    pub fn for_orbits() -> Self {
        Self { orbit: true, attention_dropout: 0.0, drop_path: 0.0, head_dropout: 0.0, ..Self::default() }
    }

    /// The most tokens of a diagram with this many points, CLS included.
    pub(crate) fn most_tokens(&self, points: usize) -> usize {
        let side = self.grid / self.patch;
        1 + usize::from(self.orbit) * side + points.min(side * side)
    }

    fn check(&self) -> Result<()> {
        let Self { grid, patch, feed_forward_ratio, .. } = *self;
        check_range("grid", grid as f64, GRID_SIDES)?;
        check_range("feed_forward_ratio", feed_forward_ratio as f64, FEED_FORWARD_RATIOS)?;
        if !grid.is_multiple_of(patch) {
            let sides: Vec<_> = (1..=grid).filter(|&side| grid.is_multiple_of(side)).collect();
            return Err(Error::input(format!("a patch of {patch} cells does not divide the grid of {grid}"))
                .help(format!("set `patch` to one of {sides:?}")));
        }
        check_range("attention_dropout", self.attention_dropout, DROPOUT_RATES)?;
        check_range("drop_path", self.drop_path, DROPOUT_RATES)?;
        check_range("head_dropout", self.head_dropout, DROPOUT_RATES)
    }
}

impl Rival {
    /// Which one it is.
    pub fn method(&self) -> Method {
        match self {
            Self::Xpert(_) => Method::Xpert,
            Self::Persformer(_) => Method::Persformer,
        }
    }

    /// Its settings, if it is xPerT.
    pub fn xpert(self) -> Option<Xpert> {
        match self {
            Self::Xpert(shape) => Some(shape),
            Self::Persformer(_) => None,
        }
    }

    /// For [`Step::attention_dropout`](crate::ops::Step::attention_dropout).
    pub fn attention_dropout(self) -> Option<f32> {
        self.xpert().map(|shape| shape.attention_dropout as f32)
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Xpert(shape) => shape.check(),
            Self::Persformer(shape) => check_range("head_dropout", shape.head_dropout, DROPOUT_RATES),
        }
    }
}
