//! Fits each channel's power and quantiles. Both come from order statistics, which squaring keeps.

use super::map::{Map, Power};
use super::range::{nearly_equal, robust_ranges};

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

/// A visit to one point: its model channel, its birth, and its death if that is finite.
pub(super) type Visit<'a> = &'a mut dyn FnMut(usize, f64, Option<f64>);

/// The maps of `channels` channels. `points` visits the points of one of the `diagrams`.
pub(super) fn fitted_maps(
    channels: usize,
    diagrams: usize,
    blend: bool,
    points: impl Fn(usize, Visit),
) -> Vec<Option<Map>> {
    let (samples, zero) = survey(channels, diagrams, points);
    let ranges: Vec<_> = samples.iter().map(|values| robust_range(values.iter().copied())).collect();
    let fit = |((affine, range), values): ((Option<Map>, _), &Vec<f64>)| {
        let mut map = with_power(values, range?, zero).or(affine)?;
        if blend {
            map.quantiles = quantiles(&map, values);
        }
        Some(map)
    };
    Map::onto_unit_interval(&ranges).into_iter().zip(ranges).zip(&samples).map(fit).collect()
}

/// Each channel's sorted values, and the value at which a filtration by distance starts: the least
/// of all, if it is the birth of every finite point of some channel.
fn survey(channels: usize, diagrams: usize, points: impl Fn(usize, Visit)) -> (Vec<Vec<f64>>, Option<f64>) {
    let (mut counts, mut latest_births, mut least) = (vec![0; channels], vec![None; channels], f64::INFINITY);
    for diagram in 0..diagrams {
        points(diagram, &mut |channel, birth, death| {
            counts[channel] += 1 + usize::from(death.is_some());
            least = least.min(birth).min(death.unwrap_or(birth));
            if death.is_some() {
                latest_births[channel] = Some(birth.max(latest_births[channel].unwrap_or(birth)));
            }
        });
    }
    // Whole diagrams are taken, so that the order of their points makes no difference.
    let (mut samples, mut seen) = (vec![Vec::new(); channels], vec![(0, None); channels]);
    for diagram in 0..diagrams {
        points(diagram, &mut |channel, birth, death| {
            let (count, last) = &mut seen[channel];
            *count += usize::from(last.replace(diagram).is_some_and(|last| last != diagram));
            if count.is_multiple_of(counts[channel].div_ceil(SAMPLE_VALUES)) {
                samples[channel].extend([birth].into_iter().chain(death));
            }
        });
    }
    samples.iter_mut().for_each(|values| values.sort_unstable_by(f64::total_cmp));
    (samples, latest_births.contains(&Some(least)).then_some(least))
}

fn robust_range(values: impl Iterator<Item = f64> + Clone) -> Option<(f64, f64)> {
    robust_ranges(1, |ranges| values.clone().for_each(|value| ranges.add(0, value)))[0]
}

/// Absent if the values call for no power. Without a true `zero`, a power only draws a long tail in.
fn with_power(values: &[f64], (low, high): (f64, f64), zero: Option<f64>) -> Option<Map> {
    let origin = zero.unwrap_or(low);
    let above = &values[values.partition_point(|&value| value <= origin || nearly_equal(value, origin))..];
    let last = above.len().checked_sub(1)?;
    // Two at least lie above the top, since a wild point has two wild coordinates.
    let top = above[last - (last / ABOVE_TOP).max(2).min(last / 4)];
    let (median, unit) = (above[last / 2], top - origin);
    if low == high || nearly_equal(median, top) || !unit.is_finite() {
        return None;
    }
    let exponent = MEDIAN_SHARE.ln() / ((median - origin) / unit).ln();
    if zero.is_none() && exponent >= 1.0 {
        return None;
    }
    let power = Power { origin, unit, exponent: exponent.clamp(LEAST_EXPONENT, GREATEST_EXPONENT) };
    let (low, high) = robust_range(values.iter().map(|&value| power.of(value)))?;
    Some(Map { power: Some(power), ..Map::affine(low, high - low) }).filter(Map::is_sound)
}

fn quantiles(map: &Map, values: &[f64]) -> Vec<f64> {
    let mut quantiles = vec![0.0];
    for step in 1..QUANTILES {
        let place = map.of(values[step * values.len() / QUANTILES]);
        if place > quantiles[quantiles.len() - 1] + QUANTILE_GAP && place < 1.0 - QUANTILE_GAP {
            quantiles.push(place);
        }
    }
    quantiles.push(1.0);
    quantiles
}
