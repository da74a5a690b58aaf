//! Keeps only the channels that the user asked for, and drops the diagonal if asked to.

use super::cell::{Cell, dimension_suffix, listing};
use super::options::Reader;
use crate::{Diagrams, Error, Result, flag, message};

pub(super) fn apply(diagrams: Diagrams, has_channels: bool, reader: &Reader) -> Result<Diagrams> {
    let (wanted, drops_diagonal) = (&reader.channels, reader.keep_diagonal == Some(false));
    if wanted.is_empty() && !drops_diagonal {
        return Ok(diagrams);
    }
    let numbered = || (0..diagrams.channel_span()).map(|dim| format!("H{dim}")).collect();
    let (names, are_named): (Vec<_>, _) =
        diagrams.channel_names().map_or_else(|| (numbered(), false), |names| (names.into(), true));
    let picks = |choice: &str, name: &str| {
        let (filtration, dim) = dimension_suffix(name).map_or((name, None), |(rest, dim)| (rest, Some(dim)));
        [name, filtration].contains(&choice.trim()) || dim.is_some() && dim == Cell::Text(choice).dimension()
    };
    // A diagram may have no loops, so a dimension need not occur.
    let is_unknown = |choice: &&String| {
        !names.iter().any(|name| picks(choice, name)) && Cell::Text(choice).dimension().is_none()
            || !has_channels
    };
    let is_kept: Vec<_> = names
        .iter()
        .map(|name| wanted.is_empty() || wanted.iter().any(|choice| picks(choice, name)))
        .collect();
    let leaves_nothing = diagrams.len() > 1 && !names.is_empty() && !is_kept.contains(&true);
    if let Some(choice) = wanted.iter().find(is_unknown).or(wanted.first().filter(|_| leaves_nothing)) {
        let known = if has_channels { listing(&names) } else { "no dimensions".into() };
        return Err(Error::input(format!("there is no channel {choice:?}: the input has {known}"))
            .help(message!("give {} dimensions, or names as `ppe inspect` shows them", flag("channels"))));
    }
    // Dimension k stays channel k.
    let numbers: Vec<_> = is_kept
        .iter()
        .scan(0, |next, &own| Some(std::mem::replace(next, *next + usize::from(own || !are_named))))
        .collect();
    let (mut points, mut channels, mut offsets) = (Vec::new(), Vec::new(), vec![0]);
    for diagram in diagrams.iter() {
        for (channel, birth, death) in diagram.iter() {
            if is_kept[usize::from(channel)] && !(drops_diagonal && birth == death) {
                points.push([birth, death]);
                channels.push(numbers[usize::from(channel)] as u16);
            }
        }
        offsets.push(points.len());
    }
    let (diagrams, names) =
        (diagrams.with_points(points, channels, offsets), names.iter().zip(is_kept).filter(|own| own.1));
    if are_named { diagrams.with_channel_names(names.map(|own| own.0)) } else { Ok(diagrams) }
}
