//! How unlike its training diagrams a model finds a new one.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Diagrams;
use crate::diagram::{Channels, Diagram, Matches};
use crate::task::Scale;

/// The sizes' scales are fitted on up to this many rows.
const SAMPLE_ROWS: usize = 8192;
/// A size's logarithm is taken to vary by at least this, or a point more in a constant channel would be wild.
const LEAST_DEVIATION: f64 = 0.25;
/// A limit lies this many times the gap between the training distances' median and 90th percentile beyond
/// the latter. If their tail is exponential, one diagram in 10,000 passes it.
const TAIL_GAPS: f32 = 4.3;
/// A few rows, or many equal ones, say little about that tail. The head's distances are in units of their
/// median over all pairs, and the sizes' in standard deviations.
const LEAST_HEAD_LIMIT: f32 = 0.75;
const LEAST_SIZES_LIMIT: f32 = 3.0;

/// A diagram's novelty is the greatest of three distances, each over its limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Novelty {
    /// Of the distance to the nearest of the head's landmarks.
    head_limit: Option<f32>,
    /// Of the root mean square of the sizes' standard scores.
    sizes_limit: f32,
    /// For each model channel, that of the number of points and that of the sum of their lifetimes.
    sizes: Vec<Size>,
    /// The model channels in which every training diagram has a point.
    #[serde(default)]
    filled: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Size {
    mean: f64,
    /// Of `ln(1 + size / mean)`.
    scale: Scale,
}

impl Novelty {
    /// `of_head` is what the ridge head gave for training rows, each among those outside its group.
    pub fn fit(channels: &Channels, data: &Diagrams, rows: &[usize], of_head: &[f32]) -> Self {
        let (matches, width) = (channels.matches(data), 2 * channels.len());
        let sample = Vec::from_iter(rows.iter().step_by(rows.len().div_ceil(SAMPLE_ROWS)));
        let mut all = vec![0.0; sample.len() * width];
        all.par_chunks_mut(width)
            .zip(&sample)
            .for_each(|(own, &&row)| measure(&matches, data.diagram(row), own));
        let size = |column: usize| {
            let values = all[column..].iter().step_by(width).map(|&own| (1.0, own));
            let mean = Scale::of(values.clone()).origin;
            let mut scale = Scale::of(values.map(|(weight, own)| (weight, compressed(own, mean))));
            scale.unit = scale.unit.max(LEAST_DEVIATION);
            Size { mean, scale }
        };
        let sizes = Vec::from_iter((0..width).map(size));
        let sizes_limit =
            limit(all.chunks(width).map(|own| distance(&sizes, own))).unwrap_or(0.0).max(LEAST_SIZES_LIMIT);
        let head_limit =
            limit(of_head.iter().copied().map(head_distance)).map(|own| own.max(LEAST_HEAD_LIMIT));
        let is_filled = |channel: &usize| all.chunks(width).all(|own| own[2 * channel] > 0.0);
        Self { head_limit, sizes_limit, sizes, filled: (0..channels.len()).filter(is_filled).collect() }
    }

    pub(super) fn suits(&self, channels: usize) -> bool {
        self.sizes.len() == 2 * channels
            && self.filled.iter().all(|&own| own < channels)
            && self.head_limit.into_iter().chain([self.sizes_limit]).all(|own| own > 0.0)
    }

    /// Room for [`Self::of`].
    pub(super) fn room(&self) -> Vec<f64> {
        vec![0.0; self.sizes.len()]
    }

    /// `of_head` is what the ridge head gave for the diagram, or 0.
    pub(super) fn of(&self, matches: &Matches, diagram: Diagram, of_head: f32, room: &mut [f64]) -> f32 {
        measure(matches, diagram, room);
        let by_head = self.head_limit.map_or(0.0, |limit| head_distance(of_head) / limit);
        // No size falls below 0, so emptiness never reaches the sizes' limit.
        let empty = self.filled.iter().filter(|&&channel| room[2 * channel] == 0.0).count() as f32;
        let most_empty = if self.filled.len() == 1 { 0.5 } else { (self.filled.len() as f32 / 4.0).max(1.0) };
        by_head.max(distance(&self.sizes, room) / self.sizes_limit).max(empty / most_empty).min(f32::MAX)
    }
}

fn measure(matches: &Matches, diagram: Diagram, sizes: &mut [f64]) {
    sizes.fill(0.0);
    // Points on the diagonal may be padding.
    for (channel, birth, death) in diagram.iter().filter(|(_, birth, death)| birth != death) {
        if let Some(channel) = matches.0[usize::from(channel)][usize::from(death.is_infinite())] {
            sizes[2 * channel as usize] += 1.0;
            // The bound keeps the sums and their squares finite.
            sizes[2 * channel as usize + 1] +=
                if death.is_finite() { (death - birth).abs().min(1e100) } else { 0.0 };
        }
    }
}

fn compressed(size: f64, mean: f64) -> f64 {
    if size > 0.0 && mean > 0.0 { (size / mean).ln_1p() } else { 0.0 }
}

fn distance(usual: &[Size], sizes: &[f64]) -> f32 {
    let scores = usual.iter().zip(sizes).map(|(usual, &own)| usual.scale.apply(compressed(own, usual.mean)));
    (scores.map(|own| own * own).sum::<f32>() / usual.len() as f32).sqrt()
}

fn head_distance(novelty: f32) -> f32 {
    -(-novelty).ln_1p()
}

/// Quantiles, so that a few odd training diagrams do not excuse all others like them. A distance is infinite
/// if there was no other group.
fn limit(distances: impl Iterator<Item = f32>) -> Option<f32> {
    let mut distances = Vec::from_iter(distances.filter(|own| own.is_finite()));
    distances.sort_unstable_by(f32::total_cmp);
    let [median, high] = [5, 9].map(|tenths| distances.get(distances.len() * tenths / 10));
    Some(high? + TAIL_GAPS * (high? - median?))
}
