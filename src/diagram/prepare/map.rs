//! One channel's increasing map from the data's values to a model's coordinates.

use serde::{Deserialize, Serialize};

/// Bends a value by `power`, takes it to `(x - origin) / unit`, and blends that with its rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Map {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<Power>,
    pub origin: f64,
    pub unit: f64,
    /// Distinct quantiles of the mapped training values, from 0 up to 1; empty for no blend.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quantiles: Vec<f64>,
}

/// Takes `x` to `((x - origin) / unit) ^ exponent`, mirrored under the origin.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Power {
    pub origin: f64,
    pub unit: f64,
    pub exponent: f64,
}

impl Power {
    #[inline]
    pub fn of(self, value: f64) -> f64 {
        let share = (value - self.origin) / self.unit;
        share.abs().powf(self.exponent).min(f64::MAX).copysign(share)
    }
}

impl Map {
    pub const fn affine(origin: f64, unit: f64) -> Self {
        Self { power: None, origin, unit, quantiles: Vec::new() }
    }

    /// Onto [0, 1], for each channel that has a range.
    pub fn onto_unit_interval(ranges: &[Option<(f64, f64)>]) -> Vec<Option<Self>> {
        let width = |(low, high): (f64, f64)| (high > low).then(|| (high - low).min(f64::MAX));
        // A constant channel has no scale of its own, and any fixed one would bring units back. It
        // borrows the widest; if all are constant, every value maps to 0.
        let widest = ranges.iter().flatten().copied().filter_map(width).reduce(f64::max).unwrap_or(f64::MAX);
        let map = |range: (f64, f64)| Self::affine(range.0, width(range).unwrap_or(widest));
        ranges.iter().map(|range| range.map(map)).collect()
    }

    /// Whether it is increasing and gives no NaN. A model file may hold any numbers.
    pub fn is_sound(&self) -> bool {
        let positive = |value: f64| value.is_finite() && value > 0.0;
        let sound =
            |power: Power| power.origin.is_finite() && positive(power.unit) && positive(power.exponent);
        self.origin.is_finite()
            && positive(self.unit)
            && self.power.is_none_or(sound)
            && self.quantiles.is_sorted_by(|a, b| a < b)
            && matches!(self.quantiles[..], [] | [0.0, .., 1.0])
    }

    pub fn is_affine(&self) -> bool {
        self.power.is_none() && self.quantiles.is_empty()
    }

    /// The first of its three steps.
    #[inline]
    pub fn bent(&self, value: f64) -> f64 {
        self.power.map_or(value, |power| power.of(value))
    }

    /// The second.
    #[inline]
    pub fn placed(&self, bent: f64) -> f64 {
        (bent - self.origin) / self.unit
    }

    /// The third.
    #[inline(always)]
    pub fn blended(&self, place: f64) -> f64 {
        if self.quantiles.is_empty() || !(0.0..1.0).contains(&place) {
            return place;
        }
        let below = self.quantiles.partition_point(|&quantile| quantile <= place) - 1;
        let (low, high) = (self.quantiles[below], self.quantiles[below + 1]);
        let rank = (below as f64 + (place - low) / (high - low)) / (self.quantiles.len() - 1) as f64;
        place.midpoint(rank)
    }
}
