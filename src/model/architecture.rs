//! The sizes of a network that do not depend on the data.

use serde::{Deserialize, Serialize};

use crate::ops::{COLUMN_MULTIPLE, HEAD_SIZES, MAX_NORM_WIDTH};
use crate::{Error, Result};

const MAX_LAYERS: usize = 1000;
/// Bounds every other size, so that none of their products can overflow.
const MAX_SIZE: usize = 1 << 17;

/// The shape of a PPE network. The default is the paper's.
///
/// ```
/// let mut architecture = ppe::model::Architecture::new(64, 8, 2);
/// architecture.frequencies = 48;
/// architecture.check()?;
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Architecture {
    /// The length of a token and of an encoding: a multiple of 32 up to 512.
    pub width: usize,
    /// The number of attention heads. It divides the width into parts of at most 128.
    pub heads: usize,
    /// The number of Transformer layers.
    pub layers: usize,
    /// The hidden width of the feed-forward blocks; twice the width if absent.
    pub feed_forward: Option<usize>,
    /// The number of Fourier frequencies. Each gives a cosine and a sine.
    pub frequencies: usize,
    /// Whether each point's token gets a learned vector for its channel.
    pub channel_embedding: bool,
}

impl Default for Architecture {
    fn default() -> Self {
        Self::new(128, 4, 3)
    }
}

impl Architecture {
    /// These sizes, with 128 frequencies and a channel embedding.
    pub fn new(width: usize, heads: usize, layers: usize) -> Self {
        Self { width, heads, layers, feed_forward: None, frequencies: 128, channel_embedding: true }
    }

    /// The hidden width of the feed-forward blocks.
    pub fn hidden_width(&self) -> usize {
        self.feed_forward.unwrap_or(self.width.saturating_mul(2))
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
        if !suits(heads) {
            let fault = if width.is_multiple_of(heads) {
                format!("a width of {width} in {heads} parts gives heads of more than {largest_head} values")
            } else {
                format!("{heads} heads do not divide the width of {width}")
            };
            let counts: Vec<_> = (1..=32).filter(|&heads| suits(heads)).collect();
            return Err(Error::input(fault).help(format!("use one of these numbers of heads: {counts:?}")));
        }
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
