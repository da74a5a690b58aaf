//! The parts and sizes of a network that do not depend on the data.

use serde::{Deserialize, Serialize};

use super::rivals::{Method, Rival};
use crate::names::by_name;
use crate::ops::{COLUMN_MULTIPLE, HEAD_SIZES, MAX_NORM_WIDTH};
use crate::{Error, Result};

const MAX_LAYERS: usize = 1000;
/// Bounds every other size, so that none of their products can overflow.
const MAX_SIZE: usize = 1 << 17;

/// What turns a point into a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encoder {
    /// A linear map of the point's Fourier features.
    #[default]
    Fourier,
    /// A two-layer MLP of its coordinates.
    Mlp,
    /// A linear map of its coordinates.
    Raw,
}

/// What turns a diagram's tokens into one vector. All but the Transformer end in a two-layer MLP,
/// and take time in proportion to the points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Body {
    /// Layers of self-attention, read at a CLS token.
    #[default]
    Transformer,
    /// The sum of a two-layer MLP of each token.
    DeepSets,
    /// Multi-head attention from a learned query.
    Query,
    /// The mean of the tokens.
    Mean,
    /// Their sum.
    Sum,
    /// Their mean and their sum, side by side.
    #[serde(rename = "mean-sum", alias = "mean_sum")]
    MeanSum,
}

impl Body {
    /// Whether it reads nothing but the sum of the tokens.
    pub(crate) fn is_pooled(self) -> bool {
        matches!(self, Self::Mean | Self::Sum | Self::MeanSum)
    }
}

by_name!(Encoder, Body);

/// Files leave the default encoder, body and summary out.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The shape of a PPE network. The default is the paper's.
///
/// ```
/// let mut architecture = ppe::model::Architecture::new(64, 8, 2);
/// architecture.frequencies = 48;
/// architecture.check()?;
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Architecture {
    /// What turns a point into a token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoder: Encoder,
    /// What turns the tokens into one vector.
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: Body,
    /// The length of a token and of an encoding: a multiple of 32 up to 512.
    pub width: usize,
    /// The number of attention heads. It divides the width into parts of at most 128.
    pub heads: usize,
    /// The number of Transformer layers.
    pub layers: usize,
    /// The hidden width of the body's MLPs. If absent, twice the width in a Transformer, and
    /// otherwise the width.
    pub feed_forward: Option<usize>,
    /// The number of Fourier frequencies. Each gives a cosine and a sine.
    pub frequencies: usize,
    /// Whether each point's token gets a learned vector for its channel.
    pub channel_embedding: bool,
    /// Whether the bodies `mean`, `sum` and `mean-sum` pool each channel apart. Pooled together, as
    /// in the paper, tokens show how many points a channel has but not which.
    #[serde(default, skip_serializing_if = "is_default")]
    pub channels_apart: bool,
    /// The frequencies of the [`Summary`](crate::ops::Summary) that a Transformer's CLS starts
    /// from. With 0 it starts from a learned vector alone, as in the paper.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: usize,
    /// The most points of each channel that become a Transformer's tokens: the longest-lived. The
    /// summary reads all points. With 0, all are tokens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attended_points: usize,
    /// Present if the network is not PPE's.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rival: Option<Rival>,
}

impl Default for Architecture {
    fn default() -> Self {
        Self::new(128, 4, 3)
    }
}

impl Architecture {
    /// A Transformer of these sizes, with 128 frequencies and a channel embedding.
    pub fn new(width: usize, heads: usize, layers: usize) -> Self {
        Self {
            encoder: Encoder::Fourier,
            body: Body::Transformer,
            width,
            heads,
            layers,
            feed_forward: None,
            frequencies: 128,
            channel_embedding: true,
            channels_apart: false,
            summary: 0,
            attended_points: 0,
            rival: None,
        }
    }

    /// A rival's default shape. PPE's depends on the recipe.
    #[doc(hidden)]
    pub fn of_rival(method: Method) -> Option<Self> {
        let (sizes, feed_forward, rival) = match method {
            Method::Ppe | Method::Ridge => return None,
            Method::Xpert => (Self::new(192, 8, 5), None, Rival::Xpert(Default::default())),
            Method::Persformer => (Self::new(32, 4, 2), Some(32), Rival::Persformer(Default::default())),
        };
        Some(Self { feed_forward, encoder: Encoder::Raw, rival: Some(rival), ..sizes })
    }

    /// The hidden width of the body's MLPs.
    pub fn hidden_width(&self) -> usize {
        let usual = if self.body == Body::Transformer { 2 } else { 1 };
        let ratio = self.rival.and_then(Rival::xpert).map_or(usual, |shape| shape.feed_forward_ratio);
        self.feed_forward.unwrap_or(self.width.saturating_mul(ratio))
    }

    /// Whose network it is.
    pub fn method(&self) -> Method {
        self.rival.map_or(Method::Ppe, |rival| rival.method())
    }

    /// The tighter of its own cap on each channel's tokens and `max_points`.
    pub(crate) fn token_cap(&self, max_points: Option<usize>) -> Option<usize> {
        max_points.into_iter().chain((self.attended_points > 0).then_some(self.attended_points)).min()
    }

    /// The most tokens of a diagram with this many points, CLS included.
    pub(crate) fn most_tokens(&self, points: usize) -> usize {
        self.rival.and_then(Rival::xpert).map_or(points + 1, |shape| shape.most_tokens(points))
    }

    /// About how many multiplications a diagram of this many `tokens` takes.
    pub(crate) fn multiplications(&self, tokens: f64) -> f64 {
        let [width, hidden, layers, heads] =
            [self.width, self.hidden_width(), self.layers, self.heads].map(|size| size as f64);
        let features = match self.encoder {
            Encoder::Fourier => 2.0 * self.frequencies as f64,
            Encoder::Mlp => width,
            Encoder::Raw => 2.0,
        };
        let block = 4.0 * width + 2.0 * hidden;
        let per_token = match self.body {
            Body::Transformer => features + (layers - 1.0) * (block + 2.0 * tokens) + 2.0 * heads,
            Body::Query => features + 2.0 * heads,
            Body::DeepSets => features + hidden,
            // A feature takes about as long as eight multiplications.
            Body::Mean | Body::Sum | Body::MeanSum => 8.0 * features / width,
        };
        width * (tokens * per_token + block) + 16.0 * self.summary as f64 * tokens
    }

    /// Whether the setting with this key has no effect on this encoder and body.
    pub(crate) fn ignores(&self, key: &str) -> bool {
        match key {
            "layers" => self.body != Body::Transformer,
            "heads" => !matches!(self.body, Body::Transformer | Body::Query),
            "frequencies" => self.encoder != Encoder::Fourier,
            "frequency_scale" | "frequency_octaves" => self.encoder != Encoder::Fourier && self.summary == 0,
            _ => false,
        }
    }

    /// Refuses sizes that the kernels do not have.
    pub fn check(&self) -> Result<()> {
        let Self { width, heads, .. } = *self;
        if !(1..=MAX_NORM_WIDTH).contains(&width) || !width.is_multiple_of(COLUMN_MULTIPLE) {
            return Err(Error::input(format!("the width is {width}"))
                .help(format!("use a multiple of {COLUMN_MULTIPLE} up to {MAX_NORM_WIDTH}")));
        }
        let largest_head = HEAD_SIZES[HEAD_SIZES.len() - 1];
        let suits = |heads: usize| width.is_multiple_of(heads) && width / heads <= largest_head;
        if !self.ignores("heads") && !suits(heads) {
            let fault = if width.is_multiple_of(heads) {
                format!("a width of {width} in {heads} parts gives heads of more than {largest_head} values")
            } else {
                format!("{heads} heads do not divide the width of {width}")
            };
            let counts: Vec<_> = (1..=32).filter(|&heads| suits(heads)).collect();
            return Err(Error::input(fault).help(format!("use one of these numbers of heads: {counts:?}")));
        }
        if self.summary > 0 && self.body != Body::Transformer {
            return Err(Error::input(format!("the body {} has no CLS to read a summary", self.body))
                .help("leave out the summary, or use the body transformer"));
        }
        if self.attended_points > 0 && (self.body != Body::Transformer || self.rival.is_some()) {
            return Err(Error::input("only PPE's Transformer attends to some of the points")
                .help("leave out `attended_points`; `max_points` caps the points of any network"));
        }
        if self.channels_apart && !self.body.is_pooled() {
            return Err(Error::input(format!("the body {} cannot pool channels apart", self.body))
                .help("use the body mean, sum or mean-sum"));
        }
        check_size("number of the summary's frequencies", self.summary.max(1), MAX_SIZE)?;
        self.rival.iter().try_for_each(Rival::check)?;
        check_size("number of layers", self.layers, MAX_LAYERS)?;
        check_size("feed-forward width", self.hidden_width(), MAX_SIZE)?;
        check_size("number of frequencies", self.frequencies, MAX_SIZE)
    }

    /// [`Self::check`], and the sizes that come from the data.
    pub(super) fn check_for(&self, channels: usize, outputs: usize, covariates: usize) -> Result<()> {
        self.check()?;
        check_size("number of covariates", covariates.max(1), MAX_SIZE)?;
        check_size("number of channels", channels, MAX_SIZE)?;
        check_size("number of outputs", outputs, MAX_SIZE)
    }

    pub(crate) fn head_size(&self) -> usize {
        self.width / self.heads
    }

    /// The factor of attention's scores, which the heads' padding does not change.
    pub(crate) fn score_scale(&self) -> f32 {
        (self.head_size() as f32).sqrt().recip()
    }

    /// The size of the kernels' heads. With any checked width, they fill whole slabs of columns.
    pub(crate) fn padded_head_size(&self) -> usize {
        let size = self.head_size();
        HEAD_SIZES.into_iter().find(|&native| native >= size).unwrap_or(size)
    }
}

fn check_size(name: &str, value: usize, limit: usize) -> Result<()> {
    if (1..=limit).contains(&value) {
        return Ok(());
    }
    Err(Error::input(format!("the {name} is {value}; it must be from 1 to {limit}")))
}
