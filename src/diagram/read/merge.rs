//! Several files as one data set.

use std::path::Path;

use rayon::prelude::*;

use super::cell::dimension_suffix;
use super::collector::{Collector, OrderedMap, OrderedSet};
use super::columns::{Role, Tag, spelled};
use super::folder::{self, Member};
use super::keys::is_split;
use super::{Reader, Reading, case, file};
use crate::{Error, Result};

const MOST_NOTES: usize = 12;

pub(super) fn read(paths: &[&Path], reader: &Reader) -> Result<Reading> {
    let mut notes = Vec::new();
    let mut members = folder::members(paths, reader.labels.as_deref(), &mut notes)?;
    let readings = read_each(&members, reader)?;
    let mut into = Collector::new(reader);
    into.note(format!("{} file(s), whose paths give the ids", members.len()));
    into.notes.extend(notes.into_iter().chain(shared_notes(&members, &readings)));

    let dims = take_dimensions(&mut members, &readings, reader);
    if dims.is_some() {
        into.notes.retain(|note| !note.starts_with("no homology dimension"));
        into.note("the paths give the homology dimensions; files that differ only in that are one diagram");
    }
    let channel_names = channel_names(&members, &readings)?;
    into.origin = origin(&members, &readings)?;
    let folder_tags = folder_tags(&members, &readings, reader, &mut into)?;
    let mut own_ids = OrderedSet::default();
    let ids_differ =
        readings.iter().filter_map(|reading| reading.diagrams.ids()).flatten().all(|id| own_ids.insert(id));
    drop(own_ids);
    if !ids_differ {
        into.note("some ids occur in several files, so each id starts with its file's name");
    }

    for (index, (member, reading)) in members.iter().zip(readings).enumerate() {
        let (part, dim) = (&reading.diagrams, dims.as_ref().map(|dims| dims[index]));
        into.padding += reading.padding;
        // Spellings that a file kept apart stay apart.
        into.exact_tags |= Tag::ALL.iter().filter_map(|tag| tag.of(part)).any(case::has_twins);
        let number = |channel: u16| match part.channel_names() {
            Some(names) => {
                channel_names.get_index_of(&names[usize::from(channel)]).map(|number| number as u16)
            }
            None => dim.or(reading.has_dimensions.then_some(channel)),
        };
        let mut add = |row: usize| {
            let id = match (part.ids(), part.len()) {
                (Some(ids), _) if ids_differ => ids[row].clone(),
                (None, 1) => member.id(),
                _ => format!("{}/{}", member.id(), part.id(row)),
            };
            let diagram = if dim.is_some() { into.diagram(Some(&id))? } else { into.new_diagram(Some(&id))? };
            for tag in Tag::ALL {
                let own = tag.of(part).map(|column| column.get(row));
                if let Some(value) = own.or(member.tag(tag).filter(|_| folder_tags.contains(&tag))) {
                    into.tag(diagram, tag, value)?;
                }
            }
            into.variables.copy(part, row, diagram)?;
            part.diagram(row).iter().try_for_each(|(channel, birth, death)| {
                let channel = into.channel(None, number(channel))?;
                into.point(diagram, channel, birth, death)
            })
        };
        (0..part.len()).try_for_each(&mut add).map_err(|error| error.at(member.path.display()))?;
    }
    into.channel_names = channel_names.into_iter().map(Some).collect();
    into.finish().map_err(|error| error.at(paths[0].display()))
}

/// In a short file, a row index and a column of dimensions look alike.
fn follow_the_majority(members: &[Member], reader: &Reader, readings: &mut [Result<Reading>]) {
    let guess = |reading: &Result<Reading>| reading.as_ref().ok()?.guessed.clone();
    let mut guesses: Vec<_> = readings.iter().filter_map(guess).collect();
    // A guess that most files share lies in the middle once they are sorted.
    guesses.sort_by_cached_key(|roles| spelled(roles));
    let Some(usual) = guesses.get(guesses.len() / 2) else { return };
    if 2 * guesses.iter().filter(|&other| other == usual).count() <= guesses.len() {
        return;
    }
    for (member, reading) in members.iter().zip(readings) {
        if guess(reading).is_some_and(|own| own != *usual) {
            *reading = file::read(&member.path, reader, Some(usual));
        }
    }
}

/// A file whose columns could be read in two ways is read as the others were, if they all agree.
fn read_each(members: &[Member], reader: &Reader) -> Result<Vec<Reading>> {
    let mut first: Vec<_> = members.par_iter().map(|member| file::read(&member.path, reader, None)).collect();
    follow_the_majority(members, reader, &mut first);
    let mut guesses = first.iter().flatten().filter_map(|reading| reading.guessed.clone());
    let usual = guesses.next().filter(|usual| guesses.all(|other| other == *usual));
    let again = |(reading, member): (Result<Reading>, &Member)| match (reading, &usual) {
        (Err(_), Some(usual)) => file::read(&member.path, reader, Some(usual)),
        (reading, _) => reading,
    };
    first.into_iter().zip(members).map(again).collect()
}

/// Each note once, with the files that it is about.
fn shared_notes(members: &[Member], readings: &[Reading]) -> Vec<String> {
    let mut notes = OrderedMap::default();
    for (member, reading) in members.iter().zip(readings) {
        reading.notes.iter().for_each(|note| notes.entry(note).or_insert((member, 0)).1 += 1);
    }
    let more = (notes.len() > MOST_NOTES).then(|| {
        format!("{} more notes; `ppe inspect FILE` shows those of one file", notes.len() - MOST_NOTES)
    });
    let notes = notes.into_iter().take(MOST_NOTES).map(|(note, (first, count))| match count {
        _ if count == members.len() => note.clone(),
        1 => format!("{note} (in {})", first.path.display()),
        _ => format!("{note} (in {} and {} more)", first.path.display(), count - 1),
    });
    notes.chain(more).collect()
}

/// The dimensions in names such as `a_H0.txt`, `a/dim1.npy` and `ring/H0/a.txt`, which are then cut from the names.
fn take_dimensions(members: &mut [Member], readings: &[Reading], reader: &Reader) -> Option<Vec<u16>> {
    if readings.iter().any(|reading| reading.has_dimensions || reading.diagrams.channel_names().is_some()) {
        return None;
    }
    dimensions_of_files(members).or_else(|| dimensions_of_folders(members, reader))
}

/// Alone, folders called `H0` and `H1` may be classes: the two hypotheses of a test.
fn dimensions_of_folders(members: &mut [Member], reader: &Reader) -> Option<Vec<u16>> {
    let find = |member: &Member| {
        let has_class =
            reader.labels.is_some() || member.folders.iter().filter(|name| !is_split(name)).count() > 1;
        let mut folders = member.folders.iter().enumerate().filter(|_| has_class);
        folders
            .find_map(|(at, name)| Some((at, dimension_suffix(name).filter(|(rest, _)| rest.is_empty())?.1)))
    };
    let (places, dims): (Vec<_>, Vec<_>) = members.iter().map(find).collect::<Option<_>>()?;
    if dims.iter().all(|&dim| dim == dims[0]) {
        return None;
    }
    for (member, place) in members.iter_mut().zip(places) {
        member.folders.remove(place);
    }
    Some(dims)
}

fn dimensions_of_files(members: &mut [Member]) -> Option<Vec<u16>> {
    let cut =
        members.iter().map(|member| dimension_suffix(&member.stem).map(|(stem, dim)| (stem.to_owned(), dim)));
    let (stems, dims): (Vec<_>, Vec<_>) = cut.collect::<Option<_>>()?;
    if dims.iter().all(|&dim| dim == dims[0]) {
        return None;
    }
    for (member, stem) in members.iter_mut().zip(stems) {
        member.stem = if stem.is_empty() { member.folders.pop().unwrap_or_else(|| "0".into()) } else { stem };
    }
    Some(dims)
}

fn channel_names(members: &[Member], readings: &[Reading]) -> Result<OrderedSet<String>> {
    let find = |named: bool| {
        let fits = |reading: &Reading| {
            !reading.diagrams.points().is_empty() && reading.diagrams.channel_names().is_some() == named
        };
        readings.iter().position(fits).map(|index| members[index].path.display())
    };
    if let (Some(named), Some(unnamed)) = (find(true), find(false)) {
        return Err(Error::input(format!("{named} has named channels, but {unnamed} does not"))
            .help("give files that were made in the same way"));
    }
    let names: OrderedSet<_> =
        readings.iter().filter_map(|reading| reading.diagrams.channel_names()).flatten().cloned().collect();
    if names.len() > 1 << 16 {
        return Err(Error::input(format!("the files name {} channels, and the limit is 65536", names.len())));
    }
    Ok(names)
}

fn origin(members: &[Member], readings: &[Reading]) -> Result<Option<String>> {
    let mut known = members
        .iter()
        .zip(readings)
        .filter_map(|(member, reading)| Some((member.path.display(), reading.diagrams.origin()?)));
    let Some((first, origin)) = known.next() else { return Ok(None) };
    match known.find(|(_, other)| *other != origin) {
        Some((second, other)) => {
            Err(Error::input(format!("{first} was made with {origin:?}, but {second} with {other:?}"))
                .help("make all the files with the same settings"))
        }
        None => Ok(Some(origin.to_owned())),
    }
}

/// The tags that come from the folders: those that no file gives itself.
fn folder_tags(
    members: &[Member],
    readings: &[Reading],
    reader: &Reader,
    into: &mut Collector,
) -> Result<Vec<Tag>> {
    let mut tags = Vec::new();
    for tag in [Tag::Label, Tag::Split] {
        let Some(inside) = members.iter().find(|member| member.tag(tag).is_some()) else { continue };
        if readings.iter().all(|reading| tag.of(&reading.diagrams).is_some()) {
            continue;
        }
        let role = Role::Tag(tag);
        match members.iter().find(|member| member.tag(tag).is_none()) {
            None => {
                into.note(format!("the folders give the {role}s"));
                tags.push(tag);
            }
            Some(outside) if tag == Tag::Label && reader.labels.is_none() => {
                let (inside, outside) = (inside.path.display(), outside.path.display());
                return Err(Error::input(format!("{inside} lies in the folder of a class, but {outside} in none"))
                    .help("move it, name the folders of the classes one by one, or give the labels with --labels FILE"));
            }
            Some(_) => {}
        }
    }
    Ok(tags)
}
