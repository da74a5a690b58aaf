//! A preparation as plain tables, for `src/model/gpu/map_points.cu`.

use bytemuck::{Pod, Zeroable};

use super::map::Map;

/// One channel's [`Map`]. Zeros stand for a channel that the model does not have.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FlatMap {
    /// The origin, the unit and the exponent; zeros if there is no power.
    power: [f64; 3],
    origin: f64,
    unit: f64,
    first_quantile: u32,
    quantiles: u32,
    channel: u32,
    is_present: u32,
}

pub(crate) struct FlatPreparation {
    /// For each channel number of the training data, the maps of its finite and its essential points.
    pub maps: Vec<[FlatMap; 2]>,
    pub quantiles: Vec<f64>,
    pub keeps_diagonal: bool,
    pub max_points: Option<usize>,
    pub limit: f64,
}

impl FlatMap {
    /// Appends the map's own to `quantiles`.
    pub(super) fn new(channel: u32, map: &Map, quantiles: &mut Vec<f64>) -> Self {
        let first_quantile = quantiles.len() as u32;
        quantiles.extend_from_slice(&map.quantiles);
        Self {
            power: map.power.map_or([0.0; 3], |power| [power.origin, power.unit, power.exponent]),
            origin: map.origin,
            unit: map.unit,
            first_quantile,
            quantiles: map.quantiles.len() as u32,
            channel,
            is_present: 1,
        }
    }
}
