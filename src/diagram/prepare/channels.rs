//! A model's channels, and how a data set's channels are matched to them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::diagram::{Diagram, Diagrams};
use crate::{Error, Result};

/// What becomes of points whose death is infinite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EssentialPoints {
    /// Each becomes `[birth, birth]` in a channel of its own.
    Keep,
    /// They are left out, as in the paper.
    Drop,
}

/// A model's channels, numbered from 0.
///
/// This fixes the model's shape and nothing else, so all folds of a cross-validation can share one
/// list while each fits its own [`Preparation`](super::Preparation).
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Channel>", into = "Vec<Channel>")]
pub struct Channels {
    used: Vec<Channel>,
    /// Those that the training data named, but had no point in. They are not foreign.
    empty: Vec<Channel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Channel {
    /// Its number in the training data.
    number: u16,
    name: Option<String>,
    essential: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    empty: bool,
}

impl Channels {
    /// The channels in which `data` has points. It is an error if there are none.
    pub fn of(data: &Diagrams, essential_points: EssentialPoints) -> Result<Self> {
        let mut used = vec![[false; 2]; data.channel_names().map_or(data.channel_span(), <[_]>::len)];
        for (&channel, [_, death]) in data.channels().iter().zip(data.points()) {
            used[usize::from(channel)][usize::from(death.is_infinite())] = true;
        }
        let mut channels = Vec::new();
        for (number, [finite, infinite]) in (0..=u16::MAX).zip(used) {
            let name = data.channel_name(number.into());
            let channel =
                |essential, empty| Channel { number, name: name.map(str::to_owned), essential, empty };
            let essential = infinite && essential_points == EssentialPoints::Keep;
            channels.extend(finite.then(|| channel(false, false)));
            channels.extend(essential.then(|| channel(true, false)));
            channels.extend((!finite && !essential && name.is_some()).then(|| channel(false, true)));
        }
        let channels = Self::from(channels);
        match (channels.is_empty(), data.points().is_empty()) {
            (false, _) => Ok(channels),
            (true, true) => Err(Error::input("every diagram is empty, so there is nothing to learn from")),
            (true, false) => {
                Err(Error::input("every point has an infinite death, and this recipe drops such points")
                    .help("use the default recipe, which keeps them"))
            }
        }
    }

    /// The number of channels.
    pub fn len(&self) -> usize {
        self.used.len()
    }

    /// Whether there are no channels; never so for a list made by [`of`](Self::of).
    pub fn is_empty(&self) -> bool {
        self.used.is_empty()
    }

    /// The channels' names, in the model's order.
    pub fn names(&self) -> Vec<String> {
        self.used.iter().map(Channel::to_string).collect()
    }

    /// Whether each channel holds essential points.
    pub(crate) fn essential(&self) -> impl Iterator<Item = bool> {
        self.used.iter().map(|channel| channel.essential)
    }

    /// The filtrations of which `data` has no dimension at all, though one of their channels `is_expected`.
    pub(crate) fn absent_from<'a>(
        &'a self,
        data: &'a Diagrams,
        is_expected: impl Fn(usize) -> bool,
    ) -> Vec<&'a str> {
        let by_number = self.used.iter().filter(|own| usize::from(own.number) < data.channel_span());
        let given: Vec<_> = match data.channel_names() {
            Some(names) => names.iter().collect(),
            None => by_number.filter_map(|own| own.name.as_ref()).collect(),
        };
        let whole = |name: &'a String| filtration(name).unwrap_or(name);
        let expected = (0..self.len()).filter(|&channel| is_expected(channel));
        let mut absent: Vec<_> =
            expected.filter_map(|channel| self.used[channel].name.as_ref()).map(whole).collect();
        absent.retain(|&name| !name.is_empty() && !given.iter().any(|&own| whole(own) == name));
        absent.dedup();
        absent
    }

    /// Refuses `data` of another filtration, and data of which the model would see nothing. Any
    /// other point that `matches` has no place for is in a dimension that training happened to lack.
    pub(crate) fn check(&self, data: &Diagrams, matches: &[[Option<u32>; 2]]) -> Result<()> {
        if !matches.contains(&[None; 2]) {
            return Ok(());
        }
        let is_unseen = |channel: u16| matches[usize::from(channel)] == [None; 2];
        let sees_nothing = data.channels().iter().all(|&channel| is_unseen(channel));
        let known = || self.used.iter().chain(&self.empty).map(|own| own.name.as_deref().unwrap_or("H0"));
        let is_foreign = |channel: u16| match data.channel_name(channel.into()) {
            Some(name) if known().any(|own| own == name) => false,
            Some(name) => sees_nothing || !is_known_filtration(name, known()),
            None => sees_nothing,
        };
        // Essential points and those on the diagonal are left out wherever training had none.
        let is_refused = |&(channel, birth, death): &(u16, f64, f64)| {
            is_unseen(channel) && death.is_finite() && death != birth && is_foreign(channel)
        };
        let Some((channel, ..)) = data.iter().flat_map(Diagram::iter).find(is_refused) else { return Ok(()) };
        let (name, names) = (data.channel_label(channel), self.names());
        Err(Error::input(format!("the model never saw channel {name:?}; its channels are {names:?}")).help(
            "make these diagrams the way the training diagrams were made, or train on data that has this channel",
        ))
    }

    /// One more than the highest channel number of the training data.
    pub(crate) fn span(&self) -> usize {
        self.used.iter().map(|channel| usize::from(channel.number) + 1).max().unwrap_or(0)
    }

    pub(crate) fn matches(&self, data: &Diagrams) -> Matches {
        let mut matches = Matches::with_capacity(0);
        self.match_data(data, &mut matches);
        matches
    }

    pub(crate) fn match_data(&self, data: &Diagrams, matches: &mut Matches) {
        self.match_channels(data.channel_span(), data.channel_names(), matches);
    }

    /// Channels match by name, or by number where either side has no names.
    pub(super) fn match_channels(
        &self,
        span: usize,
        names: Option<&[String]>,
        Matches(matches): &mut Matches,
    ) {
        matches.clear();
        matches.resize(span, [None; 2]);
        for (index, channel) in self.used.iter().enumerate() {
            let number = match (&channel.name, names) {
                (Some(name), Some(names)) => names.iter().position(|other| other == name),
                _ => Some(usize::from(channel.number)),
            };
            if let Some(kinds) = number.and_then(|number| matches.get_mut(number)) {
                kinds[usize::from(channel.essential)] = Some(index as u32);
            }
        }
    }
}

impl From<Vec<Channel>> for Channels {
    fn from(all: Vec<Channel>) -> Self {
        let (empty, used) = all.into_iter().partition(|channel| channel.empty);
        Self { used, empty }
    }
}

impl From<Channels> for Vec<Channel> {
    fn from(Channels { used, empty }: Channels) -> Self {
        [used, empty].concat()
    }
}

/// Whether the channel `name` is another dimension of a filtration that one of `known` belongs to.
#[doc(hidden)]
pub fn is_known_filtration<'a>(name: &str, mut known: impl Iterator<Item = &'a str>) -> bool {
    filtration(name).is_some_and(|own| known.any(|other| filtration(other) == Some(own)))
}

/// What is left of a name such as `height H1`, `h1_rips` or `Ext1 t=10` without its dimension, if it has one.
fn filtration(name: &str) -> Option<&str> {
    let is_dimension = |word: &str| {
        let kind = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        kind != word && ["h", "dim", "ord", "rel", "ext"].iter().any(|own| own.eq_ignore_ascii_case(kind))
    };
    let (start, last) = name.rsplit_once([' ', '_']).unwrap_or(("", name));
    let of_first =
        || name.split_once([' ', '_']).filter(|(first, _)| is_dimension(first)).map(|(_, rest)| rest);
    is_dimension(last).then_some(start).or_else(of_first)
}

/// For each channel of a data set, the model channels of its finite and its essential points.
pub(crate) struct Matches(pub Vec<[Option<u32>; 2]>);

impl Matches {
    pub fn with_capacity(channels: usize) -> Self {
        Self(Vec::with_capacity(channels))
    }

    /// Visits the birth and any finite death of `point` with its model channel, if it has one.
    #[inline]
    pub fn values(&self, (channel, birth, death): (u16, f64, f64), mut visit: impl FnMut(usize, f64)) {
        if let Some(channel) = self.0[usize::from(channel)][usize::from(death.is_infinite())] {
            visit(channel as usize, birth);
            if death.is_finite() {
                visit(channel as usize, death);
            }
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(formatter, "{name}")?,
            None => write!(formatter, "{}", self.number)?,
        }
        formatter.write_str(if self.essential { " (essential)" } else { "" })
    }
}
