//! Vectors without labels or training: PPE's Fourier features pooled over each channel, or ranks.

use rand::Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Matrix;
use super::input::{check_origin, input_warnings, origin_conflict};
use super::ridge::RankVectors;
use crate::diagram::{Channels, Coordinates, EssentialPoints, Preparation, Prepared, TrainingRange};
use crate::names::by_name;
use crate::ops::sum_fourier_features;
use crate::seed::Seed;
use crate::{Diagrams, Error, ErrorKind, Result};

/// The frequencies' lengths, in turns over a channel's range, are spread evenly over these octaves.
const OCTAVES: std::ops::Range<f64> = -2.0..4.0;
const MAX_COLUMNS: usize = 1 << 20;

/// How the features of a channel's points become one vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pooling {
    /// Their sum, which grows with the number of points.
    #[default]
    Sum,
    /// Their mean, which does not.
    Mean,
    /// Their sum, each weighted by its absolute lifetime on the channel's scale, so that points near
    /// the diagonal count little. An essential point has weight 1.
    Lifetime,
    /// The ridge head's Fourier sums, counts and order statistics, each as its rank among the reference
    /// diagrams. Euclidean distances between these vectors need no scaling. The frequencies are the head's.
    Ranks,
}

by_name!(Pooling);

/// The choices that make a [`PooledEncoder`].
///
/// ```
/// use ppe::model::{PooledEncoder, PooledSettings};
/// use ppe::Diagrams;
///
/// let mut settings = PooledSettings::default();
/// settings.frequencies = 16;
/// let encoder = PooledEncoder::fit(&Diagrams::single([(1, 0.2, 0.9)])?, &settings)?;
/// assert_eq!(encoder.frequencies().len(), 16);
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PooledSettings {
    /// The number of frequencies. Each gives a cosine and a sine for each channel.
    pub frequencies: usize,
    /// How the points are pooled.
    pub pooling: Pooling,
    /// Decides the frequencies, or the sample that ranks are fitted on.
    pub seed: u64,
    /// The longest-lived points that each channel keeps; all if absent.
    pub max_points: Option<usize>,
}

impl Default for PooledSettings {
    fn default() -> Self {
        Self { frequencies: 64, pooling: Pooling::default(), seed: 0, max_points: None }
    }
}

/// Encodes diagrams with no labels and no model, on the CPU.
///
/// It takes its channels and its coordinate maps from reference diagrams, and so does not depend on
/// the data's units. Vectors can be compared only if they come from equal references and settings.
///
/// ```
/// use ppe::model::{PooledEncoder, PooledSettings};
///
/// let first = ppe::Diagrams::from_diagrams([[(1, 0.1, 0.5)], [(1, 0.2, 0.9)]])?;
/// let second = ppe::Diagrams::single([(1, 0.2, 0.9)])?;
/// let encoder = PooledEncoder::fit(&first, &PooledSettings::default())?;
/// assert_eq!(encoder.encode(&first)?.row(1), encoder.encode(&second)?.row(0));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PooledEncoder {
    channels: Channels,
    preparation: Preparation,
    range: TrainingRange,
    origin: Option<String>,
    /// Turns per unit of birth and of death.
    frequencies: Vec<[f32; 2]>,
    pooling: Pooling,
    ranks: Option<RankVectors>,
}

/// A point's coordinates and its weight.
type Weighted = [f32; 3];

impl PooledEncoder {
    /// Fits the coordinate maps to `reference`, and draws the frequencies.
    pub fn fit(reference: &Diagrams, settings: &PooledSettings) -> Result<Self> {
        let (channels, count) = (Channels::of(reference, EssentialPoints::Keep)?, settings.frequencies);
        let most = MAX_COLUMNS / (2 * channels.len());
        if !(1..=most).contains(&count) {
            return Err(Error::input(format!(
                "cannot pool {count} frequencies over {} channels",
                channels.len()
            ))
            .help(format!("use from 1 to {most} frequencies")));
        }
        let rows: Vec<_> = (0..reference.len()).collect();
        let is_ranked = settings.pooling == Pooling::Ranks;
        let coordinates = if is_ranked { Coordinates::Power } else { Coordinates::Robust };
        let preparation =
            Preparation::fit_capped(coordinates, settings.max_points, &channels, reference, &rows)?;
        let ranks = is_ranked
            .then(|| rank_vectors(&preparation.apply(&channels, reference)?, rows.len(), settings))
            .transpose()?;
        let mut random = Seed(settings.seed).named("pooled frequencies").generator();
        let frequency = |place: usize| {
            let share = (place as f64 + random.random::<f64>()) / count as f64;
            let length = (OCTAVES.start + share * (OCTAVES.end - OCTAVES.start)).exp2();
            let (sin, cos) = (std::f64::consts::PI * random.random::<f64>()).sin_cos();
            [cos, sin].map(|part| (length * part) as f32)
        };
        Ok(Self {
            range: TrainingRange::of(&channels, reference),
            channels,
            preparation,
            origin: reference.origin().map(str::to_owned),
            frequencies: ranks
                .as_ref()
                .map_or_else(|| (0..count).map(frequency).collect(), |own| own.frequencies().into()),
            pooling: settings.pooling,
            ranks,
        })
    }

    /// One row for each diagram, with the columns of [`Self::column_names`].
    pub fn encode(&self, diagrams: &Diagrams) -> Result<Matrix> {
        let (prepared, columns) = (self.prepare(diagrams)?, self.encoding_width());
        prepared.check([])?;
        let mut values = Vec::new();
        values.try_reserve_exact(diagrams.len() * columns).map_err(|_| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("{} rows of {columns} values do not fit in memory", diagrams.len()),
            )
            .help("use fewer frequencies, or encode fewer diagrams at a time")
        })?;
        values.resize(diagrams.len() * columns, 0.0);
        if let Some(ranks) = &self.ranks {
            ranks.encode(&prepared, &mut values);
            return Ok(Matrix::new(values, columns));
        }
        let essential: Vec<_> = self.channels.essential().collect();
        let buffers = || (Vec::new(), Vec::new(), vec![Vec::new(); essential.len()]);
        values.par_chunks_mut(columns).enumerate().for_each_init(
            buffers,
            |(points, channels, sorted), (row, out)| {
                prepared.append(row, points, channels);
                for ([birth, death], channel) in points.drain(..).zip(channels.drain(..)) {
                    let by_lifetime = self.pooling == Pooling::Lifetime && !essential[channel as usize];
                    sorted[channel as usize].push([
                        birth,
                        death,
                        if by_lifetime { (death - birth).abs() } else { 1.0 },
                    ]);
                }
                for (points, out) in sorted.iter_mut().zip(out.chunks_exact_mut(2 * self.frequencies.len())) {
                    self.pool(points, out);
                    points.clear();
                }
            },
        );
        Ok(Matrix::new(values, columns))
    }

    /// As [`Model::warnings`](super::Model::warnings), with the reference as the training data.
    ///
    /// ```
    /// use ppe::model::{PooledEncoder, PooledSettings};
    /// use ppe::Diagrams;
    ///
    /// let reference = Diagrams::single([(1, 0.2, 0.9)])?.with_origin("alpha");
    /// let encoder = PooledEncoder::fit(&reference, &PooledSettings::default())?;
    /// assert_eq!(encoder.encoding_width(), 2 * encoder.frequencies().len() * encoder.channels().len());
    /// assert!(encoder.warnings(&Diagrams::single([(1, 0.5, 0.5)])?)?[0].contains("left out"));
    /// assert_eq!(encoder.origin(), Some("alpha"));
    /// assert!(encoder.origin_conflict(&reference.with_origin("Rips")).is_some());
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn warnings(&self, diagrams: &Diagrams) -> Result<Vec<String>> {
        input_warnings(&[self.prepare(diagrams)?], &self.channels, Some(&self.range), diagrams)
    }

    /// As [`Model::origin_conflict`](super::Model::origin_conflict).
    pub fn origin_conflict(&self, diagrams: &Diagrams) -> Option<String> {
        origin_conflict(self.origin.as_deref(), diagrams)
    }

    /// The reference's channels, in the order of the columns.
    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// How the reference was made, if known.
    pub fn origin(&self) -> Option<&str> {
        self.origin.as_deref()
    }

    /// Turns per unit of mapped birth and death, from the lowest frequency to the highest.
    pub fn frequencies(&self) -> &[[f32; 2]] {
        &self.frequencies
    }

    /// The length of a row of [`Self::encode`].
    pub fn encoding_width(&self) -> usize {
        self.ranks.as_ref().map_or(2 * self.frequencies.len() * self.channels.len(), RankVectors::width)
    }

    /// Each starts with its channel's name. Except under [`Pooling::Ranks`], each of [`Self::channels`] has the
    /// cosines of [`Self::frequencies`], then their sines; they are zeros where it has no points.
    pub fn column_names(&self) -> Vec<String> {
        let (channels, count) = (self.channels.names(), self.frequencies.len());
        let name = |at: usize| {
            format!("{} {} {}", channels[at / (2 * count)], ["cos", "sin"][at / count % 2], at % count)
        };
        self.ranks
            .as_ref()
            .map_or_else(|| (0..self.encoding_width()).map(name).collect(), |own| own.names(&channels))
    }

    fn prepare<'a>(&'a self, diagrams: &'a Diagrams) -> Result<Prepared<'a>> {
        check_origin(self.origin.as_deref(), diagrams)?;
        self.preparation.apply(&self.channels, diagrams)
    }

    fn pool(&self, points: &[Weighted], out: &mut [f32]) {
        if points.is_empty() {
            return;
        }
        let divisor = if self.pooling == Pooling::Mean { points.len() as f64 } else { 1.0 };
        let (cosines, sines) = out.split_at_mut(self.frequencies.len());
        for (sums, (cos, sin)) in
            sum_fourier_features(&self.frequencies, points).zip(cosines.iter_mut().zip(sines))
        {
            [*cos, *sin] = sums.map(|sum| (sum / divisor) as f32);
        }
    }
}

fn rank_vectors(reference: &Prepared, count: usize, settings: &PooledSettings) -> Result<RankVectors> {
    if settings.frequencies != PooledSettings::default().frequencies {
        return Err(Error::input(format!("ranks have their own frequencies, not {}", settings.frequencies))
            .help("leave the frequencies out, or pool by `sum`"));
    }
    reference.check([])?;
    Some(RankVectors::fit(reference, count, Seed(settings.seed))).filter(|own| own.width() > 0).ok_or_else(
        || {
            Error::input(format!("ranks need reference diagrams that differ, and these {count} do not"))
                .help("give more diagrams as the reference")
        },
    )
}
