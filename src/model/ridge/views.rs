//! The head's views of a diagram: each channel's Fourier sums, counts on grids, and order statistics.

use std::cmp::Reverse;
use std::f64::consts::PI;
use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::coder::MAX_COLUMNS;
use super::counts::{self, NODES};
use crate::diagram::{Points, Prepared};
use crate::model::attended::{lifetime, longer_first};
use crate::ops::{Point, sum_fourier_features};

/// The head reads at most this many channels: those that most diagrams have.
pub(super) const MAX_CHANNELS: usize = 128;
const FREQUENCIES: usize = 48;
/// The least and the greatest length of a frequency, in turns per unit of the mapped coordinates.
const LENGTHS: [f64; 2] = [0.4, 24.0];
/// The places in a sorted list that are read, spread geometrically.
const RANKS: usize = 12;
/// The longest bars of a channel whose two ends are read.
const BARS: usize = 5;
/// A node whose count varies less than this is not read.
const LEAST_VARIANCE: f32 = 1e-4;
/// Stands for a value that a short list lacks. Mapped coordinates lie near [0, 1].
const ABSENT: f32 = -1.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Views {
    pub frequencies: Vec<[f32; 2]>,
    /// In ascending order.
    channels: Vec<Channel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Channel {
    number: u32,
    /// Ascending places in a list that starts with its largest value.
    ranks: Vec<usize>,
    /// Whether the deaths say all: the births are constant, or the points are essential.
    one_axis: bool,
    /// The grids' nodes whose counts are read.
    nodes: Vec<u16>,
}

/// One diagram's points and values, and room for working them out.
#[derive(Default)]
pub(super) struct Features {
    capped: Points,
    points: Vec<Point>,
    /// The sums, the counts and the statistics.
    values: [Vec<f32>; 3],
    weighted: Vec<[f32; 3]>,
    sorted: Vec<f32>,
}

impl Features {
    pub fn reserve(&mut self, views: &Views, points: usize) {
        self.capped.reserve(points);
        self.points.reserve(points);
        self.weighted.reserve(points);
        self.sorted.reserve(points);
        views.compute(self);
    }

    /// By channel, and the longest-lived first.
    fn read_points(&mut self, prepared: &Prepared, row: usize) {
        let Self { capped, points, .. } = self;
        points.clear();
        prepared
            .for_each(row, capped, |[birth, death], channel| points.push(Point { birth, death, channel }));
        points.sort_unstable_by(|a, b| a.channel.cmp(&b.channel).then_with(|| longer_first(a, b)));
    }
}

impl Views {
    /// `sample` has some of the training rows.
    pub fn fit(prepared: &Prepared, sample: &[usize]) -> Self {
        let points = |features: &mut Features, &row: &usize| {
            features.read_points(prepared, row);
            features.points.clone()
        };
        let diagrams: Vec<_> = sample.par_iter().map_init(Features::default, points).collect();
        let mut found = std::collections::BTreeMap::<u32, Vec<&[Point]>>::new();
        for own in diagrams.iter().flat_map(|points| points.chunk_by(|a, b| a.channel == b.channel)) {
            found.entry(own[0].channel).or_default().push(own);
        }
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|(_, lists)| Reverse(lists.len()));
        found.truncate(MAX_CHANNELS);
        found.sort_by_key(|&(number, _)| number);
        let variances: Vec<_> =
            found.par_iter().map(|(_, lists)| counts::variances(lists, diagrams.len())).collect();
        let mut sorted = variances.concat();
        sorted.sort_unstable_by(|a, b| b.total_cmp(a));
        let least = sorted.get(MAX_COLUMNS[1]).map_or(0.0, |&own| own).max(LEAST_VARIANCE);
        let channel = |((number, mut lists), variances): ((u32, Vec<&[Point]>), [f32; NODES])| {
            lists.sort_by_key(|list| list.len());
            let long = lists[lists.len() * 9 / 10].len() as f64;
            let rank = |step| long.powf(step as f64 / (RANKS - 1) as f64).round() as usize - 1;
            let (mut ranks, points) =
                (Vec::from_iter((0..RANKS).map(rank)), || lists.iter().copied().flatten());
            ranks.dedup();
            let one_axis = points().all(|point| point.birth == lists[0][0].birth)
                || points().all(|point| point.birth == point.death);
            let nodes = (0..NODES as u16).filter(|&node| variances[usize::from(node)] > least).collect();
            Channel { number, ranks, one_axis, nodes }
        };
        // Turning by the golden ratio spreads the directions evenly at every length.
        let frequency = |place: usize| {
            let length =
                LENGTHS[0] * (LENGTHS[1] / LENGTHS[0]).powf((place as f64 + 0.5) / FREQUENCIES as f64);
            let (sin, cos) = (PI * (place + 1) as f64 * (5_f64.sqrt() - 1.0) / 2.0).sin_cos();
            [cos, sin].map(|part| (length * part) as f32)
        };
        Self {
            frequencies: (0..FREQUENCIES).map(frequency).collect(),
            channels: found.into_iter().zip(variances).map(channel).collect(),
        }
    }

    /// Whether its sizes are those that a fit can give. A model file may hold any.
    pub fn is_sound(&self) -> bool {
        self.frequencies.len() <= FREQUENCIES
            && self.channels.len() <= MAX_CHANNELS
            && self.channels.iter().all(|channel| channel.ranks.len() <= RANKS)
            && self.channels.iter().map(|channel| channel.nodes.len()).sum::<usize>() <= MAX_COLUMNS[1]
            && self.channels.iter().flat_map(|channel| &channel.nodes).all(|&node| usize::from(node) < NODES)
    }

    /// For each view, the place of each value's channel.
    pub fn owners(&self) -> [Vec<usize>; 3] {
        let (mut owners, mut features) = (<[Vec<usize>; 3]>::default(), Features::default());
        for (place, channel) in self.channels.iter().enumerate() {
            self.append(channel, 0..0, &mut features);
            owners.iter_mut().zip(&features.values).for_each(|(own, values)| own.resize(values.len(), place));
        }
        owners
    }

    pub fn channels(&self) -> usize {
        self.channels.len()
    }

    /// The number of the channel at a place.
    pub fn channel(&self, place: usize) -> usize {
        self.channels[place].number as usize
    }

    /// A diagram's sums, counts and statistics. The order of its points changes no bit.
    pub fn read<'a>(&self, prepared: &Prepared, row: usize, features: &'a mut Features) -> &'a [Vec<f32>; 3] {
        features.read_points(prepared, row);
        self.compute(features);
        &features.values
    }

    fn compute(&self, features: &mut Features) {
        features.values.iter_mut().for_each(Vec::clear);
        for channel in &self.channels {
            let start = features.points.partition_point(|point| point.channel < channel.number);
            let end = features.points.partition_point(|point| point.channel <= channel.number);
            self.append(channel, start..end, features);
        }
    }

    fn append(&self, channel: &Channel, own: Range<usize>, features: &mut Features) {
        let Features { points, values: [sums, counts, statistics], weighted, sorted, .. } = features;
        let (own, all) = (&points[own.clone()], counts::count(&points[own]));
        self.append_sums(own, weighted, sums);
        counts.extend(channel.nodes.iter().map(|&node| counts::damped(all[usize::from(node)])));
        channel.append_statistics(own, sorted, statistics);
    }

    /// The plain and the lifetime-weighted sums, each over the norm of its weights. They are not
    /// standardised: their own sizes say how much they matter.
    fn append_sums(&self, points: &[Point], weighted: &mut Vec<[f32; 3]>, sums: &mut Vec<f32>) {
        for weight in [|_: &Point| 1.0, lifetime] {
            let squares: f32 = points.iter().map(|point| weight(point).powi(2)).sum();
            let share = squares.max(1e-12).sqrt().recip();
            weighted.clear();
            weighted.extend(points.iter().map(|point| [point.birth, point.death, share * weight(point)]));
            weighted.retain(|point| point[2] > 0.0);
            sums.extend(sum_fourier_features(&self.frequencies, weighted).flatten().map(|sum| sum as f32));
        }
    }
}

impl Channel {
    /// `points` start with the longest-lived.
    fn append_statistics(&self, points: &[Point], sorted: &mut Vec<f32>, statistics: &mut Vec<f32>) {
        let relative_lifetime =
            |point: &Point| lifetime(point) / (point.birth.abs() + point.death.abs() + 1e-3);
        let quantities: [fn(&Point) -> f32; 4] =
            [|point| point.death, |point| point.birth, lifetime, relative_lifetime];
        let (count, ranks) = (points.len() as f32, || self.ranks.iter().copied());
        statistics.push(count);
        for quantity in &quantities[..if self.one_axis { 1 } else { 4 }] {
            sorted.clear();
            sorted.extend(points.iter().map(quantity));
            sorted.sort_unstable_by(|a, b| b.total_cmp(a));
            statistics.extend(ranks().map(|rank| sorted.get(rank).copied().unwrap_or(ABSENT)));
            statistics.push(sorted.last().copied().unwrap_or(1.0 - 2.0 * ABSENT));
            let largest = |rank: usize| sorted.iter().take(rank.saturating_add(1)).sum::<f32>();
            statistics.extend(ranks().skip(1).step_by(2).map(largest));
            let squares = |origin: f32| sorted.iter().map(|value| (value - origin).powi(2)).sum::<f32>();
            let sum = largest(usize::MAX);
            let mean = sum / count.max(1.0);
            statistics.extend([sum, squares(0.0), mean, (squares(mean) / count.max(1.0)).sqrt()]);
        }
        if !self.one_axis {
            let ends =
                |place| points.get(place).map_or([ABSENT; 2], |point: &Point| [point.birth, point.death]);
            statistics.extend((0..self.ranks.len().min(BARS)).flat_map(ends));
        }
    }
}
