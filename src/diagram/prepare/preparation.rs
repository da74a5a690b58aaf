//! From a data set's f64 points to a model's f32 inputs.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::cap::for_each_capped;
use super::flat_map::{FlatMap, FlatPreparation};
use super::map::Map;
use super::map_fit::{FittedPoints, fitted_maps};
use super::range::robust_ranges;
use super::{Channels, Matches, cap};
use crate::diagram::{Diagrams, Points};
use crate::names::by_name;
use crate::{Error, Result};

/// The points that go through a map's steps together.
const BLOCK_POINTS: usize = 64;

/// How births and deaths become a model's coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Coordinates {
    /// Unchanged, as in the paper.
    Raw,
    /// One affine map per channel takes the training values, bar wild ones, onto [0, 1]. The
    /// result does not depend on the data's units.
    Robust,
    /// As [`Self::Robust`], after a fitted power. Radii and their squares give the same result.
    Power,
    /// The mean of [`Self::Power`] and the values' rank, which spreads out those that crowd.
    Blend,
}

impl Coordinates {
    /// Coordinates are clamped to this size, so that they and their phases are finite in f32.
    #[inline]
    fn limit(self) -> f64 {
        match self {
            Self::Raw => 1e30,
            Self::Robust | Self::Power | Self::Blend => 1e3,
        }
    }
}

/// What one run learns about points from its training rows. It is saved with the weights.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    coordinates: Coordinates,
    /// One per model channel; none where the training rows had no point.
    maps: Vec<Option<Map>>,
    /// Whether the training rows had a point with birth = death.
    keeps_diagonal: bool,
    /// The most finite points that a diagram keeps in each channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_points: Option<usize>,
}

impl Preparation {
    /// The most points that one diagram may give a model. Attention's time grows with their square.
    pub const MAX_POINTS: usize = 1 << 18;

    /// Fits on the diagrams `rows` of `data`, and looks at no others.
    pub fn fit(
        coordinates: Coordinates,
        channels: &Channels,
        data: &Diagrams,
        rows: &[usize],
    ) -> Result<Self> {
        Self::fit_capped(coordinates, None, channels, data, rows)
    }

    /// As [`Self::fit`], but with `max_points` each diagram keeps only that many finite points in
    /// each channel: those of largest absolute lifetime. Essential points are never cut.
    pub fn fit_capped(
        coordinates: Coordinates,
        max_points: Option<usize>,
        channels: &Channels,
        data: &Diagrams,
        rows: &[usize],
    ) -> Result<Self> {
        data.check_rows(rows)?;
        if max_points == Some(0) {
            return Err(Error::input("a cap of 0 keeps no points").help("keep at least one"));
        }
        cap::check_sizes(data, max_points)?;
        let (matches, diagrams) = (channels.matches(data), || rows.iter().map(|&row| data.diagram(row)));
        let keeps_diagonal =
            diagrams().any(|diagram| diagram.points.iter().any(|[birth, death]| birth == death));
        let points = FittedPoints { data, rows, matches: &matches, max_points };
        let maps = match coordinates {
            Coordinates::Raw => {
                let mut is_used = vec![false; channels.len()];
                // A cap empties no channel.
                FittedPoints { max_points: None, ..points }.for_each(|_, channel, _| is_used[channel] = true);
                is_used.into_iter().map(|is_used| is_used.then(|| Map::affine(0.0, 1.0))).collect()
            }
            Coordinates::Robust => Map::onto_unit_interval(&robust_ranges(channels.len(), |ranges| {
                points.for_each(|_, channel, values| {
                    values
                        .into_iter()
                        .filter(|value| value.is_finite())
                        .for_each(|value| ranges.add(channel, value));
                });
            })),
            Coordinates::Power | Coordinates::Blend => {
                fitted_maps(channels.len(), points, coordinates == Coordinates::Blend)
            }
        };
        Ok(Self { coordinates, maps, keeps_diagonal, max_points })
    }

    /// Matches the channels of `data` to the model's `channels`, ready to convert its diagrams.
    pub fn apply<'a>(&'a self, channels: &'a Channels, data: &'a Diagrams) -> Result<Prepared<'a>> {
        self.check(channels)?;
        self.check_sizes(data)?;
        Ok(self.prepared(channels, data, channels.matches(data).0.into()))
    }

    /// [`Self::apply`] without its checks or any allocation.
    pub(crate) fn over<'a>(
        &'a self,
        channels: &'a Channels,
        data: &'a Diagrams,
        matches: &'a Matches,
    ) -> Prepared<'a> {
        self.prepared(channels, data, Cow::from(&matches.0))
    }

    fn prepared<'a>(
        &'a self,
        channels: &'a Channels,
        data: &'a Diagrams,
        matches: Cow<'a, [[Option<u32>; 2]]>,
    ) -> Prepared<'a> {
        Prepared {
            preparation: self,
            data,
            channels,
            matches,
            is_affine: self.maps.iter().flatten().all(Map::is_affine),
        }
    }

    pub(crate) fn check(&self, channels: &Channels) -> Result<()> {
        let fits = self.maps.len() == channels.len() && self.max_points != Some(0);
        if !fits || !self.maps.iter().flatten().all(Map::is_sound) {
            return Err(Error::input("the model's coordinate maps are damaged or belong to other channels")
                .help("use an undamaged copy of the model, or train it again"));
        }
        Ok(())
    }

    pub(crate) fn check_sizes(&self, data: &Diagrams) -> Result<()> {
        cap::check_sizes(data, self.max_points)
    }

    /// For diagrams whose channels are numbered as in the training data.
    pub(crate) fn flat(&self, channels: &Channels) -> Result<FlatPreparation> {
        self.check(channels)?;
        let (mut matches, mut quantiles) = (Matches::with_capacity(0), Vec::new());
        channels.match_channels(channels.span(), None, &mut matches);
        let mut flat = |channel| {
            let target = self.target(channel);
            target.map_or(FlatMap::zeroed(), |Target { channel, map }| {
                FlatMap::new(channel, map, &mut quantiles)
            })
        };
        let maps = matches.0.into_iter().map(|kinds| kinds.map(&mut flat)).collect();
        let (&Self { keeps_diagonal, max_points, .. }, limit) = (self, self.coordinates.limit());
        Ok(FlatPreparation { maps, quantiles, keeps_diagonal, max_points, limit })
    }

    #[inline]
    fn target(&self, channel: Option<u32>) -> Option<Target<'_>> {
        Some(Target { channel: channel?, map: self.maps[channel? as usize].as_ref()? })
    }
}

/// A data set as seen through a [`Preparation`].
///
/// Its methods panic on a row that the data set does not have.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Prepared<'a> {
    preparation: &'a Preparation,
    data: &'a Diagrams,
    channels: &'a Channels,
    /// For each channel of the data, where its finite and its essential points go.
    matches: Cow<'a, [[Option<u32>; 2]]>,
    /// Whether all the maps are.
    is_affine: bool,
}

struct Target<'a> {
    channel: u32,
    map: &'a Map,
}

/// Why a model does not see a point.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Omission {
    /// Its death is infinite, and training used no such point.
    Essential,
    /// Its birth equals its death, and training had no such point.
    Diagonal,
    /// It is not among the longest-lived points that its channel keeps.
    Capped,
    /// Training had no finite point in its channel.
    Unseen,
}

by_name!(Omission);

/// The points that a [`Prepared`] data set leaves out, apart from those that its cap cuts.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// Essential points: the recipe drops them, or training had none in their channel.
    pub essential: usize,
    /// Points with birth = death, where training had none.
    pub diagonal: usize,
    /// Points in channels that training never saw.
    pub unseen: usize,
    /// The names of those channels.
    pub unseen_channels: Vec<String>,
}

impl Prepared<'_> {
    /// Appends the coordinates and model channel of each kept point of the diagram in `row`.
    pub fn append(&self, row: usize, points: &mut Vec<[f32; 2]>, channels: &mut Vec<u32>) {
        self.for_each(row, &mut Points::new(), |point, channel| {
            points.push(point);
            channels.push(channel);
        });
    }

    /// Visits what [`append`](Self::append) would append. `room` is for sorting, if there is a cap.
    #[inline]
    pub(crate) fn for_each(&self, row: usize, room: &mut Points, visit: impl FnMut([f32; 2], u32)) {
        let diagram = self.data.diagram(row);
        let Some(most) = self.preparation.max_points else { return self.map(diagram.iter(), visit) };
        cap::keep_longest_lived(diagram, most, room);
        self.map(room.iter().copied(), visit);
    }

    /// Whether a point's fate depends on the rest of its diagram.
    pub(crate) fn is_capped(&self) -> bool {
        self.preparation.max_points.is_some()
    }

    /// Visits some of the data's points after their maps, but for those that are dropped whatever the cap.
    #[inline]
    pub(crate) fn map(
        &self,
        mut points: impl ExactSizeIterator<Item = (u16, f64, f64)>,
        mut visit: impl FnMut([f32; 2], u32),
    ) {
        static UNUSED: Map = Map::affine(0.0, 1.0);
        let limit = self.preparation.coordinates.limit();
        let narrowed = |value: f64| value.clamp(-limit, limit) as f32;
        let pair =
            |(_, birth, death): (u16, f64, f64)| [birth, if death.is_finite() { death } else { birth }];
        if self.is_affine {
            for point in points {
                if let Ok(Target { channel, map }) = self.target(point) {
                    visit(pair(point).map(|value| narrowed(map.placed(value))), channel);
                }
            }
            return;
        }
        // Each step is a long chain of dependent instructions. In a loop of its own, those of several values overlap.
        let (mut values, mut kept) = ([(0.0, &UNUSED); 2 * BLOCK_POINTS], [([0_u8; 2], 0); BLOCK_POINTS]);
        while points.len() > 0 {
            let (mut value_count, mut kept_count) = (0, 0);
            for point in points.by_ref().take(BLOCK_POINTS) {
                let (Ok(Target { channel, map }), [birth, death]) = (self.target(point), pair(point)) else {
                    continue;
                };
                // Half of a graph's points may be diagonal, and those need one value.
                let last = value_count + usize::from(birth.to_bits() != death.to_bits());
                (values[value_count], values[last]) = ((birth, map), (death, map));
                kept[kept_count] = ([value_count as u8, last as u8], channel);
                (value_count, kept_count) = (last + 1, kept_count + 1);
            }
            let values = &mut values[..value_count];
            values.iter_mut().for_each(|(value, map)| *value = map.bent(*value));
            values.iter_mut().for_each(|(value, map)| *value = map.placed(*value));
            values.iter_mut().for_each(|(value, map)| *value = map.blended(*value));
            for &(places, channel) in &kept[..kept_count] {
                visit(places.map(|place| narrowed(values[usize::from(place)].0)), channel);
            }
        }
    }

    /// Whether one of the data's points is kept, unless the cap cuts it.
    pub(crate) fn sees(&self, point: (u16, f64, f64)) -> bool {
        self.target(point).is_ok()
    }

    /// How many points [`append`](Self::append) gives for `row`.
    pub fn point_count(&self, row: usize) -> usize {
        let usable = || self.data.diagram(row).iter().filter(|&point| self.sees(point));
        usable().count() - cap::cut_count(usable(), self.preparation.max_points)
    }

    /// For each point of a row, why it is left out, if it is.
    pub(crate) fn omissions(&self, row: usize) -> Vec<Option<Omission>> {
        let diagram = self.data.diagram(row);
        let key = |(channel, birth, death): (u16, f64, f64)| (channel, birth.to_bits(), death.to_bits());
        let mut under_cap: HashMap<_, usize> = HashMap::new();
        for_each_capped(diagram, self.preparation.max_points, &mut Points::new(), |point| {
            *under_cap.entry(key(point)).or_default() += 1
        });
        let omission = |point| match (self.target(point), under_cap.get_mut(&key(point))) {
            (Err(reason), _) => Some(reason),
            (Ok(_), None | Some(0)) => Some(Omission::Capped),
            (Ok(_), Some(copies)) => {
                *copies -= 1;
                None
            }
        };
        diagram.iter().map(omission).collect()
    }

    /// Counts what is left out of `rows`.
    pub fn dropped(&self, rows: impl IntoIterator<Item = usize>) -> Dropped {
        let mut dropped = Dropped::default();
        let mut unseen = BTreeSet::new();
        rows.into_iter().flat_map(|row| self.data.diagram(row).iter()).for_each(|point| {
            match self.target(point) {
                Ok(_) | Err(Omission::Capped) => {}
                Err(Omission::Essential) => dropped.essential += 1,
                Err(Omission::Diagonal) => dropped.diagonal += 1,
                Err(Omission::Unseen) => {
                    dropped.unseen += 1;
                    unseen.insert(point.0);
                }
            }
        });
        let name = |channel| self.data.channel_label(channel).into_owned();
        dropped.unseen_channels = unseen.into_iter().map(name).collect();
        dropped
    }

    /// Like [`dropped`](Self::dropped), for prediction: data of another filtration is an error, and
    /// so is data that has no point in any of the model's channels.
    pub fn check(&self, rows: impl IntoIterator<Item = usize>) -> Result<Dropped> {
        self.channels.check(self.data, &self.matches).map(|()| self.dropped(rows))
    }

    #[inline(always)]
    fn target(&self, (channel, birth, death): (u16, f64, f64)) -> Result<Target<'_>, Omission> {
        if !self.preparation.keeps_diagonal && birth == death {
            return Err(Omission::Diagonal);
        }
        let [finite, essential] = self.matches[usize::from(channel)];
        if death.is_finite() {
            self.preparation.target(finite).ok_or(Omission::Unseen)
        } else {
            self.preparation.target(essential).ok_or(Omission::Essential)
        }
    }
}
