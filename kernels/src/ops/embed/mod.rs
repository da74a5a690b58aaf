//! Persistence Positional Encoding: from points to tokens.

pub(super) mod cpu;
mod cuda;

use bytemuck::{Pod, Zeroable};

use super::add::half_copy;
use super::frequency_gradient::{FrequencyGradient, PointGradient};
use super::gradient::{GradientJob, Operand};
use super::learned_row::LearnedColumn;
use super::linear::pull_back;
use super::work::stage;
use super::{COLUMN_MULTIPLE, Op, Param, Parameters, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// Turns each [`Set::of_points`](super::Set::of_points) into tokens in full precision: CLS, then
/// `weight [cos 2πf·x, sin 2πf·x] + bias + channel` for each point `x`. The features never reach
/// memory; the backward pass computes them again.
///
/// ```
/// use ppe_kernels::ops::{Embed, Parameters, Rows};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let embed = Embed::new(&mut parameters, 64, 16, 2)?;
/// assert_eq!((embed.frequencies().rows(), embed.weight().cols(), embed.table().rows()), (16, 32, 64));
/// let tokens = Tape::inference(&parameters).apply(embed)?;
/// assert_eq!((tokens.rows(), tokens.cols()), (Rows::Tokens, 64));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Embed {
    pub(crate) frequencies: Param,
    pub(crate) weight: Param,
    pub(crate) kinds: Kinds,
    pub(crate) learned: bool,
    pub(crate) points: Option<Var>,
}

/// The learned vectors that depend on a token's kind alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kinds {
    pub table: Param,
    pub channels: usize,
    /// Whether each set's first row gets the CLS column.
    pub cls: bool,
}

impl Kinds {
    /// The bias, CLS and the channels, padded to an even count.
    pub fn count(channels: usize) -> usize {
        channels.saturating_add(Embed::FIRST_CHANNEL_COLUMN + 1) & !1
    }
}

impl Embed {
    /// The column of [`Self::table`] that every point adds.
    pub const BIAS_COLUMN: usize = 0;
    /// The column that is the CLS token.
    pub const CLS_COLUMN: usize = 1;
    /// The column of channel 0; the other channels follow.
    pub const FIRST_CHANNEL_COLUMN: usize = 2;

    /// Adds the embedding's parameters. A point whose channel is not below `channels` adds no
    /// channel vector, so 0 turns that embedding off.
    pub fn new(
        parameters: &mut Parameters,
        width: usize,
        frequencies: usize,
        channels: usize,
    ) -> Result<Self> {
        Ok(Self {
            frequencies: parameters.table(frequencies, 2)?,
            weight: parameters.matrix(width, (2 * frequencies).next_multiple_of(COLUMN_MULTIPLE))?,
            kinds: Kinds { table: parameters.table(width, Kinds::count(channels))?, channels, cls: true },
            learned: false,
            points: None,
        })
    }

    /// Whether the frequencies get a gradient. By default they get none.
    ///
    /// ```
    /// use ppe_kernels::ops::{Embed, Parameters};
    /// use ppe_kernels::tape::Tape;
    ///
    /// let mut parameters = Parameters::new();
    /// let embed = Embed::new(&mut parameters, 64, 16, 2)?.learned(true);
    /// Tape::training(&parameters).apply(embed)?;
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    #[must_use]
    pub fn learned(self, learned: bool) -> Self {
        Self { learned, ..self }
    }

    /// Whether the features are constants on every tape of these `parameters`: the frequencies are never
    /// [learned](Self::learned), and the points never [a tensor](Self::of). A GPU's optimiser then writes one
    /// copy of the weight less. Tapes and weights that were made before no longer match the parameters.
    ///
    /// ```
    /// use ppe_kernels::ops::{Embed, Parameters};
    /// use ppe_kernels::tape::Tape;
    ///
    /// let mut parameters = Parameters::new();
    /// let embed = Embed::new(&mut parameters, 64, 16, 2)?.constant_features(&mut parameters, true);
    /// assert!(Tape::training(&parameters).apply(embed).is_ok());
    /// assert!(Tape::training(&parameters).apply(embed.learned(true)).is_err());
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    #[must_use]
    pub fn constant_features(self, parameters: &mut Parameters, constant: bool) -> Self {
        Self { weight: parameters.keep_transpose(self.weight, !constant), ..self }
    }

    /// Embeds the rows of `points`, two columns in full precision, in place of the batch's points. They
    /// get a gradient. The sets are then [`Set::of_rows`](super::Set::of_rows), without CLS or channels.
    #[must_use]
    pub fn of(self, points: Var) -> Self {
        Self { points: Some(points), ..self }
    }

    /// Gives each set a copy of its first token, in full precision, without making the others.
    pub fn cls(self) -> impl Op {
        LearnedColumn { table: self.kinds.table, column: Self::CLS_COLUMN }
    }

    /// `[frequencies, 2]`, in turns per unit of birth and of death.
    pub fn frequencies(&self) -> Param {
        self.frequencies
    }

    /// `[width, features]`. Columns `2j` and `2j + 1` take the cosine and the sine of frequency
    /// `j`; any after the last frequency's are padding, and multiply zeros.
    pub fn weight(&self) -> Param {
        self.weight
    }

    /// `[width, kinds]`: the bias, CLS and the channels, one to a column, padded to an even count.
    pub fn table(&self) -> Param {
        self.kinds.table
    }
}

/// One row of the gathered tokens, a tensor of four 32-bit columns.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Token {
    pub birth: f32,
    pub death: f32,
    /// 1 for a point; 0 for CLS, which has no features and no bias.
    pub is_point: f32,
    /// Its own column of the table: CLS or its channel's. `NO_COLUMN` if it has none.
    pub column: u32,
}

pub(crate) const NO_COLUMN: u32 = u32::MAX;

/// A tensor with a [`Token`] in each row.
pub(crate) fn token_tensor(recording: &mut Recording) -> Var {
    recording.tensor(Rows::Tokens, size_of::<Token>() / 4, Precision::Full)
}

/// Refuses batches whose sets are not ranges of their points.
pub(crate) fn expect_points(recording: &mut Recording) {
    recording.check(|batch| {
        let points = batch.point_count();
        match batch.sets.iter().position(|set| {
            set.rows == 0 || set.first_point as usize + set.rows() - 1 + set.further_points as usize > points
        }) {
            Some(set) => {
                Err(Error::input(format!("set {set} is not a range of the batch's {points} points"))
                    .help("make the sets of an embedding with Set::of_points"))
            }
            None => Ok(()),
        }
    });
}

/// Makes a token of each row of `points`.
struct TokensOf {
    points: Var,
    tokens: Var,
}

fn tokens_of(recording: &mut Recording, points: Var) -> Var {
    let tokens = token_tensor(recording);
    recording.stage(TokensOf { points, tokens });
    tokens
}

/// Embeds `tokens`, which it first gathers from the batch unless the points are a tensor.
struct Forward {
    embed: Embed,
    tokens: Var,
    y: Var,
}

impl Op for Embed {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { frequencies, weight, kinds: Kinds { table, .. }, learned, points } = self;
        recording.expect_table("the embedding's frequencies", frequencies, frequencies.rows, 2)?;
        recording.expect_matrix(
            "the embedding's weight",
            weight,
            weight.cols,
            learned || points.is_some(),
        )?;
        recording.expect_table("the embedding's table", table, weight.rows, table.cols)?;
        let tokens = if let Some(points) = points {
            recording.expect_own("the embedding", [points])?;
            points.expect("the embedding's input", Rows::Tokens, 2, Precision::Full)?;
            tokens_of(recording, points)
        } else {
            expect_points(recording);
            token_tensor(recording)
        };
        let y = recording.tensor(Rows::Tokens, weight.rows, Precision::Full);
        recording.stage(Forward { embed: self, tokens, y });

        Ok(recording.rule(y, move |recording, dy| {
            // Made again, so that a direct call's backward pass needs nothing of its forward pass.
            let tokens = points.map_or(tokens, |points| tokens_of(recording, points));
            let stays_as_it_is = recording.for_cpu && recording.tensors[dy.id].kept;
            let dy = if stays_as_it_is { dy } else { half_copy(recording, dy) };
            let kinds = Operand::Kinds { tokens, coordinates: false };
            for (x, weight) in [(Operand::Fourier { tokens, frequencies }, weight), (kinds, table)] {
                recording.jobs.push(GradientJob::Product { dy, x, weight, bias: None });
            }
            let moving = points.filter(|&points| !recording.is_constant(points));
            if !learned && moving.is_none() {
                return;
            }
            let d_features = pull_back(recording, dy, weight);
            if learned {
                FrequencyGradient::record(recording, frequencies, d_features, None, points);
            }
            if let Some(points) = moving {
                let d_points = recording.target(points);
                recording.stage(PointGradient { frequencies, d_features, points, d_points });
            }
        }))
    }
}

stage!(TokensOf: tokens, points);
stage!(Forward: y, tokens);
