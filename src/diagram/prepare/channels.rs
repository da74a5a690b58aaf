//! A model's channels, and how a data set's channels are matched to them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::diagram::Diagrams;
use crate::{Error, Result};

/// What becomes of points whose death is infinite.
///
/// ```
/// use ppe::diagram::{Channels, EssentialPoints};
/// use ppe::Diagrams;
///
/// let data = Diagrams::single([(0, 0.0, 0.5), (0, 0.0, f64::INFINITY)])?;
/// assert_eq!(Channels::of(&data, EssentialPoints::Keep)?.len(), 2);
/// assert_eq!(Channels::of(&data, EssentialPoints::Drop)?.len(), 1);
/// # Ok::<(), ppe::Error>(())
/// ```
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
///
/// ```
/// use ppe::diagram::{Channels, EssentialPoints};
/// use ppe::Diagrams;
///
/// let data = Diagrams::single([(0, 0.0, f64::INFINITY), (2, 0.1, 0.5)])?;
/// let channels = Channels::of(&data, EssentialPoints::Keep)?;
/// assert_eq!(channels.names(), ["0 (essential)", "2"]);
/// assert_eq!((channels.len(), channels.is_empty()), (2, false));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Channels(Vec<Channel>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Channel {
    /// Its number in the training data.
    number: u16,
    name: Option<String>,
    essential: bool,
}

impl Channels {
    /// The channels in which `data` has points. It is an error if there are none.
    pub fn of(data: &Diagrams, essential_points: EssentialPoints) -> Result<Self> {
        let mut used = vec![[false; 2]; data.channel_span()];
        for (&channel, [_, death]) in data.channels().iter().zip(data.points()) {
            used[usize::from(channel)][usize::from(death.is_infinite())] = true;
        }
        let mut channels = Vec::new();
        for (number, [finite, infinite]) in used.into_iter().enumerate() {
            let name = data.channel_name(number);
            let channel =
                |essential| Channel { number: number as u16, name: name.map(str::to_owned), essential };
            channels.extend(finite.then(|| channel(false)));
            channels.extend((infinite && essential_points == EssentialPoints::Keep).then(|| channel(true)));
        }
        match (channels.is_empty(), data.points().is_empty()) {
            (false, _) => Ok(Self(channels)),
            (true, true) => Err(Error::input("every diagram is empty, so there is nothing to learn from")),
            (true, false) => {
                Err(Error::input("every point has an infinite death, and this recipe drops such points")
                    .help("use the default recipe, which keeps them"))
            }
        }
    }

    /// The number of channels.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no channels; never so for a list made by [`of`](Self::of).
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The channels' names, in the model's order.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(Channel::to_string).collect()
    }

    /// Whether each channel holds essential points.
    pub(crate) fn essential(&self) -> impl Iterator<Item = bool> {
        self.0.iter().map(|channel| channel.essential)
    }

    /// The named channels that `data`, if it names its own, does not have.
    pub(crate) fn absent_from(&self, data: &Diagrams) -> Vec<&str> {
        let Some(given) = data.channel_names() else { return Vec::new() };
        let names = self.0.iter().filter_map(|channel| channel.name.as_ref());
        let mut absent: Vec<_> = names.filter(|name| !given.contains(name)).map(String::as_str).collect();
        absent.dedup();
        absent
    }

    /// One more than the highest channel number of the training data.
    pub(crate) fn span(&self) -> usize {
        self.0.iter().map(|channel| usize::from(channel.number) + 1).max().unwrap_or(0)
    }

    pub(super) fn matches(&self, data: &Diagrams) -> Matches {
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
        for (index, channel) in self.0.iter().enumerate() {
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

/// For each channel of a data set, the model channels of its finite and its essential points.
pub(crate) struct Matches(pub(super) Vec<[Option<u32>; 2]>);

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
