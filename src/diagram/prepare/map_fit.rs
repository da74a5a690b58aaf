//! Fits each channel's power and quantiles. Both come from order statistics, which squaring keeps.

use super::Matches;
use super::cap::for_each_capped;
use super::map::{Map, Power};
use super::range::{Tails, nearly_equal};
use crate::diagram::{Diagrams, Points};

/// A channel with more values than this gives those of only some of its diagrams.
const SAMPLE_VALUES: usize = 1 << 17;
/// One value in this many lies above a channel's top.
const ABOVE_TOP: usize = 1000;
/// The power puts the median at this share of the top, where the radii of planar clouds have it.
const MEDIAN_SHARE: f64 = 0.2;
const LEAST_EXPONENT: f64 = 0.1;
const GREATEST_EXPONENT: f64 = 4.0;
const QUANTILES: usize = 64;
/// Quantiles closer than this are one, so that a tie does not magnify its rounding errors.
const QUANTILE_GAP: f64 = 1e-4;

/// The points that maps are fitted on.
#[derive(Clone, Copy)]
pub(super) struct FittedPoints<'a> {
    pub data: &'a Diagrams,
    pub rows: &'a [usize],
    pub matches: &'a Matches,
    pub max_points: Option<usize>,
}

impl FittedPoints<'_> {
    /// Visits each point's diagram, as a place among the rows, its model channel, its birth and its death.
    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize, [f64; 2])) {
        let mut room = Points::new();
        for (place, &row) in self.rows.iter().enumerate() {
            for_each_capped(self.data.diagram(row), self.max_points, &mut room, |(channel, birth, death)| {
                if let Some(channel) = self.matches.0[usize::from(channel)][usize::from(death.is_infinite())]
                {
                    visit(place, channel as usize, [birth, death]);
                }
            });
        }
    }
}

/// The maps of `channels` channels.
pub(super) fn fitted_maps(channels: usize, points: FittedPoints, blend: bool) -> Vec<Option<Map>> {
    let (samples, zero) = survey(channels, points);
    let tails: Vec<_> = samples.iter().map(|values| Tails::of(values)).collect();
    let ranges: Vec<_> = tails.iter().map(Tails::range).collect();
    let fit = |((affine, tails), mut values): ((Option<Map>, _), Vec<f64>)| {
        let mut map = with_power(&mut values, tails, zero).or(affine)?;
        if blend {
            map.quantiles = quantiles(&map, &mut values);
        }
        Some(map)
    };
    Map::onto_unit_interval(&ranges).into_iter().zip(&tails).zip(samples).map(fit).collect()
}

/// Each channel's values, and the value at which a filtration by distance starts: the least
/// of all, if it is the birth of every finite point of some channel.
fn survey(channels: usize, points: FittedPoints) -> (Vec<Vec<f64>>, Option<f64>) {
    let (mut counts, mut latest_births) = (vec![0_usize; channels], vec![f64::NEG_INFINITY; channels]);
    let mut least = f64::INFINITY;
    // Plain comparisons are quicker than `min` and `max`, and there is no NaN.
    points.for_each(|_, channel, [birth, death]| {
        counts[channel] += 1 + usize::from(death.is_finite());
        let lower = if death.is_finite() && death < birth { death } else { birth };
        least = if lower < least { lower } else { least };
        if death.is_finite() && birth > latest_births[channel] {
            latest_births[channel] = birth;
        }
    });
    // Whole diagrams are taken, so that the order of their points makes no difference.
    let strides: Vec<_> = counts.iter().map(|count| count.div_ceil(SAMPLE_VALUES).max(1)).collect();
    let mut samples: Vec<_> =
        counts.iter().map(|&count| Vec::with_capacity(count.min(SAMPLE_VALUES))).collect();
    // For each channel, the last diagram that had it, and how many more go by before one is taken.
    let mut turns: Vec<_> = vec![(usize::MAX, 1); channels];
    points.for_each(|diagram, channel, values @ [birth, death]| {
        let (last, wait) = &mut turns[channel];
        if std::mem::replace(last, diagram) != diagram {
            *wait = if *wait == 0 { strides[channel] } else { *wait } - 1;
        }
        match (*wait, death.is_finite()) {
            (0, true) => samples[channel].extend_from_slice(&values),
            (0, false) => samples[channel].push(birth),
            _ => {}
        }
    });
    (samples, (least.is_finite() && latest_births.contains(&least)).then_some(least))
}

/// Absent if the values call for no power. Without a true `zero`, a power only draws a long tail in.
fn with_power(values: &mut [f64], tails: &Tails, zero: Option<f64>) -> Option<Map> {
    let (low, high) = tails.range()?;
    let origin = zero.unwrap_or(low);
    let first = values.iter().filter(|&&value| (value <= origin) | nearly_equal(value, origin)).count();
    let last = (values.len() - first).checked_sub(1)?;
    // Two at least lie above the top, since a wild point has two wild coordinates.
    let top = first + last - (last / ABOVE_TOP).max(2).min(last / 4);
    let middle = first + last / 2;
    let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
    let top = *values[middle..].select_nth_unstable_by(top - middle, f64::total_cmp).1;
    let unit = top - origin;
    if low == high || nearly_equal(median, top) || !unit.is_finite() {
        return None;
    }
    let exponent = MEDIAN_SHARE.ln() / ((median - origin) / unit).ln();
    if zero.is_none() && exponent >= 1.0 {
        return None;
    }
    let power = Power { origin, unit, exponent: exponent.clamp(LEAST_EXPONENT, GREATEST_EXPONENT) };
    let (low, high) = tails.mapped(|value| power.of(value)).range()?;
    Some(Map { power: Some(power), ..Map::affine(low, high - low) }).filter(Map::is_sound)
}

fn quantiles(map: &Map, values: &mut [f64]) -> Vec<f64> {
    let mut ranks = Vec::from_iter((1..QUANTILES).map(|step| step * values.len() / QUANTILES));
    ranks.dedup();
    settle(values, 0, &ranks);
    let mut quantiles = vec![0.0];
    for rank in ranks {
        let place = map.placed(map.bent(values[rank]));
        if place > quantiles[quantiles.len() - 1] + QUANTILE_GAP && place < 1.0 - QUANTILE_GAP {
            quantiles.push(place);
        }
    }
    quantiles.push(1.0);
    quantiles
}

/// Puts at each of the ascending `ranks` the value that sorting would. `values` start at the rank `first`.
fn settle(values: &mut [f64], first: usize, ranks: &[usize]) {
    if let (lower, [rank, higher @ ..]) = ranks.split_at(ranks.len() / 2) {
        let (below, _, above) = values.select_nth_unstable_by(rank - first, f64::total_cmp);
        settle(below, first, lower);
        settle(above, rank + 1, higher);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settled_ranks_hold_what_sorting_would_put_there() {
        let mut values = Vec::from_iter((0..1000).map(|place| f64::from(place * place % 317)));
        let (mut sorted, ranks) = (values.clone(), [0, 1, 2, 300, 500, 501, 999]);
        sorted.sort_by(f64::total_cmp);
        settle(&mut values, 0, &ranks);
        assert_eq!(ranks.map(|rank| values[rank]), ranks.map(|rank| sorted[rank]));
    }
}
