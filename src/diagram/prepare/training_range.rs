//! Where the training values lay, so that prediction can tell when its input lies elsewhere.

use serde::{Deserialize, Serialize};

use super::Channels;
use super::range::{nearly_equal, robust_ranges};
use crate::diagram::{Diagram, Diagrams};

/// Input this many times smaller than the training values is probably in other units.
const SHRUNK: f64 = 100.0;
/// A channel is missed if training gives its absence from all of the input less chance than this.
const LEAST_CHANCE: f64 = 1e-3;
const ADVICE: &str = "check that their units and settings are those of the training data";

/// The values of each model channel in the training data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct TrainingRange(Vec<Option<Extent>>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Extent {
    /// Without wild values.
    usual: (f64, f64),
    all: (f64, f64),
    /// The share of the diagrams that had no point in it.
    #[serde(default, skip_serializing_if = "is_zero")]
    absent: f64,
}

fn is_zero(share: &f64) -> bool {
    *share == 0.0
}

/// What the input holds in one channel.
#[derive(Clone, Copy)]
struct ValueCounts {
    all: (f64, f64),
    values: usize,
    /// The values that are far from the usual training values.
    unusual: usize,
    /// The first row with such a value, and the first with one that is far from all of them.
    first_unusual: Option<usize>,
    first_beyond: Option<usize>,
}

const NO_VALUES: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);

impl TrainingRange {
    pub fn of(channels: &Channels, data: &Diagrams) -> Self {
        let (mut all, matches) = (vec![NO_VALUES; channels.len()], channels.matches(data));
        // For each channel, how many rows have it, and the last of them.
        let mut present = vec![(0, None); channels.len()];
        let usual = robust_ranges(channels.len(), |ranges| {
            present.fill((0, None));
            for (row, diagram) in data.iter().enumerate() {
                let mut add = |channel: usize, value| {
                    let (rows, last) = &mut present[channel];
                    *rows += usize::from(last.replace(row) != Some(row));
                    all[channel] = widened(all[channel], value);
                    ranges.add(channel, value);
                };
                diagram.iter().for_each(|point| matches.values(point, &mut add));
            }
        });
        let extent = |channel: usize| {
            let absent = 1.0 - present[channel].0 as f64 / data.len() as f64;
            Some(Extent { usual: usual[channel]?, all: all[channel], absent })
        };
        Self((0..channels.len()).map(extent).collect())
    }

    /// Whether that many diagrams, if they are like the training data, are bound to have a point in `channel`.
    pub fn expects(&self, channel: usize, diagrams: usize) -> bool {
        self.0
            .get(channel)
            .copied()
            .flatten()
            .is_none_or(|own| own.absent.powf(diagrams as f64) < LEAST_CHANCE)
    }

    /// Says so if `data` lies far from the training values. Far is more than the usual range's width.
    pub fn warning(&self, channels: &Channels, data: &Diagrams) -> Option<String> {
        let width = |extent: &Extent| extent.usual.1 - extent.usual.0;
        let widest = self.0.iter().flatten().map(width).fold(0.0, f64::max);
        let fences: Vec<_> = (0..channels.len())
            .map(|channel| {
                let extent = self.0.get(channel).copied().flatten()?;
                let reach = if width(&extent) > 0.0 { width(&extent) } else { widest };
                Some([extent.usual, extent.all].map(|(low, high)| (low - reach, high + reach)))
            })
            .collect();

        let empty =
            ValueCounts { all: NO_VALUES, values: 0, unusual: 0, first_unusual: None, first_beyond: None };
        let mut tallies = vec![empty; channels.len()];
        let matches = channels.matches(data);
        for (row, number, points) in runs_of_one_channel(data) {
            // Every prediction is checked, so usual points are counted together.
            let (low, high) = bounds(points.as_flattened());
            if let [Some(channel), _] = matches.0[usize::from(number)]
                && let Some([usual, _]) = fences[channel as usize]
                && (usual.0 < low && high < usual.1)
            {
                let tally = &mut tallies[channel as usize];
                (tally.all, tally.values) =
                    (widened(widened(tally.all, low), high), tally.values + 2 * points.len());
                continue;
            }
            let mut add = |channel: usize, value| {
                let (Some([usual, all]), tally) = (fences[channel], &mut tallies[channel]) else { return };
                (tally.all, tally.values) = (widened(tally.all, value), tally.values + 1);
                if is_outside(usual, value) {
                    tally.unusual += 1;
                    tally.first_unusual.get_or_insert(row);
                    tally.first_beyond = tally.first_beyond.or(is_outside(all, value).then_some(row));
                }
            };
            points.iter().for_each(|&[birth, death]| matches.values((number, birth, death), &mut add));
        }

        let seen = || (0..).zip(&tallies).zip(&self.0).filter(|((_, tally), _)| tally.values > 0);
        for ((channel, tally), extent) in seen() {
            // A wild training value must not excuse input that is all of that size.
            let mostly_unusual = tally.first_unusual.filter(|_| 3 * tally.unusual > tally.values);
            if let Some((row, extent)) = tally.first_beyond.or(mostly_unusual).zip(*extent) {
                let (name, id) = (&channels.names()[channel], data.id(row));
                let [given, trained] = [tally.all, extent.usual].map(shown);
                return Some(format!(
                    "the diagrams lie far outside the training range, first in diagram {id}: channel {name:?} \
                     has values {given}, and had {trained} in training; {ADVICE}"
                ));
            }
        }
        // Shrunken input stays inside any range that starts at 0.
        let size = |(low, high): (f64, f64)| low.abs().max(high.abs());
        let given = seen().map(|((_, tally), _)| size(tally.all)).fold(0.0, f64::max);
        let trained = seen().filter_map(|(_, extent)| Some(size(extent.as_ref()?.usual))).fold(0.0, f64::max);
        (given > 0.0 && SHRUNK * given < trained).then(|| {
            let [given, trained] = [given, trained].map(rounded);
            format!(
                "the diagrams are far smaller than the training range: their values reach {given:?}, and \
                 reached {trained:?} in training; {ADVICE}"
            )
        })
    }
}

/// Each diagram's neighbouring points of one channel, with their row and that channel.
fn runs_of_one_channel(data: &Diagrams) -> impl Iterator<Item = (usize, u16, &[[f64; 2]])> {
    data.iter().enumerate().flat_map(|(row, Diagram { mut points, channels })| {
        channels.chunk_by(u16::eq).map(move |run| {
            let own;
            (own, points) = points.split_at(run.len());
            (row, run[0], own)
        })
    })
}

/// The least and the greatest. Plain comparisons in several lanes are vectorised, and there is no NaN.
fn bounds(values: &[f64]) -> (f64, f64) {
    let (mut lows, mut highs) = ([f64::INFINITY; 4], [f64::NEG_INFINITY; 4]);
    let (blocks, rest) = values.as_chunks::<4>();
    for block in blocks {
        for (lane, &value) in block.iter().enumerate() {
            lows[lane] = if value < lows[lane] { value } else { lows[lane] };
            highs[lane] = if value > highs[lane] { value } else { highs[lane] };
        }
    }
    let of_lanes =
        (lows.into_iter().fold(f64::INFINITY, f64::min), highs.into_iter().fold(f64::NEG_INFINITY, f64::max));
    rest.iter().copied().fold(of_lanes, widened)
}

fn widened((low, high): (f64, f64), value: f64) -> (f64, f64) {
    (low.min(value), high.max(value))
}

fn is_outside((low, high): (f64, f64), value: f64) -> bool {
    (value < low && !nearly_equal(value, low)) || (value > high && !nearly_equal(value, high))
}

fn shown((low, high): (f64, f64)) -> String {
    format!("from {:?} to {:?}", rounded(low), rounded(high))
}

fn rounded(value: f64) -> f64 {
    format!("{value:.6e}").parse().unwrap_or(value)
}
