//! Several files as one data set.

use std::path::Path;

use rayon::prelude::*;

use super::cell::{OrderedMap, OrderedSet, is_number};
use super::collector::{Collector, Draft};
use super::columns::Role;
use super::facts::Facts;
use super::file;
use super::folder::{self, DataFile};
use super::levels::levels;
use super::nested::two_readings;
use super::options::{Met, Reader};
use super::path_channels::{self, ChannelFile};
use crate::{Error, Result, message};

const MOST_NOTES: usize = 12;

pub(super) fn read(paths: &[&Path], reader: &Reader) -> Result<Draft> {
    let mut into = Collector::new(reader);
    let files = folder::list(paths, reader.labels.as_deref(), &mut into.log)?;
    let mut drafts = read_each(&files, reader)?;
    into.log.note(format!("{} file(s), whose paths give the ids", files.len()));
    add_logs(&files, &drafts, &mut into);
    let has_same_keys =
        |draft: &Draft| draft.log.keys_are_ids && draft.diagrams.ids() == drafts[0].diagrams.ids();
    if reader.parts.is_none() && drafts.len() > 1 && drafts.iter().all(has_same_keys) {
        return Err(
            two_readings(drafts[0].diagrams.len(), "keys, which every file has,").at(files[0].path.display())
        );
    }
    let parts = reader.parts.filter(|_| !into.log.has_met(Met::Parts) || reader.columns.of_clouds);
    let cuts = path_channels::find(&files, &drafts, parts, reader)?;
    let are_joined = cuts.is_some();
    if are_joined {
        into.log.meet(Met::Parts);
        into.log.note("the paths give the channels; files that differ only in that are one diagram");
    }
    let whole = |file| ChannelFile { file, filtration: None, dim: None };
    let files = cuts.unwrap_or_else(|| files.into_iter().map(whole).collect());
    let names = channel_names(&files, &drafts, &mut into)?;
    for draft in drafts.iter_mut().filter(|draft| !draft.log.has_met(Met::Points)) {
        let others = std::mem::replace(&mut draft.facts, Facts::of(&draft.diagrams));
        draft.facts.0.extend(others.0);
    }
    let levels = levels(&files, &drafts, reader, &mut into)?;
    let mut homes = OrderedMap::default();
    let ids_differ = files.iter().map(|own| own.file.id()).zip(&drafts).all(|(home, draft)| {
        draft
            .diagrams
            .ids()
            .into_iter()
            .flatten()
            .all(|id| *homes.entry(id).or_insert_with(|| home.clone()) == home)
    });
    drop(homes);

    for (index, (ChannelFile { file, filtration, dim }, draft)) in files.iter().zip(drafts).enumerate() {
        let (part, facts) = (&draft.diagrams, &draft.facts.0);
        let places: Vec<_> = facts.values().map(|fact| into.facts.merged_place(fact)).collect();
        let number = |channel: u16| match part.channel_names() {
            Some(own) => names.get_index_of(&own[usize::from(channel)]).map(|number| number as u16),
            None => dim.or(draft.has_channels.then_some(channel)),
        };
        let add = |row: usize| {
            let id = match (part.ids(), part.len()) {
                (Some(ids), _) if ids_differ => ids[row].clone(),
                (None, 1) => file.id(),
                _ => format!("{}/{}", file.id(), part.id(row)),
            };
            let diagram = if are_joined { into.diagram(&id)? } else { into.new_diagram()? };
            if !are_joined {
                into.name(diagram, &id)?;
            }
            for (fact, &place) in facts.values().zip(&places) {
                fact.get(row).map_or(Ok(()), |cell| into.facts.0[place].set(diagram, cell))?;
            }
            for (role, name, words) in levels.iter().filter(|level| !draft.facts.has_words(level.0)) {
                words[index].as_ref().map_or(Ok(()), |word| into.word(*role, name, diagram, word))?;
            }
            // One name in several files may be one subject on several visits.
            if part.ids().is_some() && !ids_differ && !is_number(&part.id(row)) {
                into.log.see(&reader.columns, "own_id");
                into.word(
                    reader.columns.given("own_id").unwrap_or(Role::Spare),
                    "own_id",
                    diagram,
                    &part.id(row),
                )?;
            }
            part.diagram(row).iter().try_for_each(|(channel, birth, death)| {
                let channel = into.channel(filtration.as_deref(), number(channel))?;
                into.points(diagram, channel, &[[birth, death]])
            })
        };
        (0..part.len()).try_for_each(add).map_err(|error| error.at(file.path.display()))?;
    }
    into.channel_names = names.into_iter().map(Some).collect();
    into.finish().map_err(|error| error.at(paths[0].display()))
}

/// Unnamed columns that could be read in two ways are read as in most files; if they were refused, as in all others.
fn read_each(files: &[DataFile], reader: &Reader) -> Result<Vec<Draft>> {
    // Perseus writes -1 for a death that never comes.
    let reader = &Reader {
        essential: reader.essential.or(files[0].is_by_perseus().then_some(-1.0)),
        ..reader.clone()
    };
    let first: Vec<_> = files.par_iter().map(|own| file::read(&own.path, reader)).collect();
    let mut counts = OrderedMap::<_, usize>::default();
    first
        .iter()
        .flatten()
        .filter_map(|draft| draft.log.guessed.clone())
        .for_each(|roles| *counts.entry(roles).or_default() += 1);
    let all = counts.values().sum();
    let usual = counts.iter().find(|(_, count)| 2 * **count > all).map(|(roles, _)| roles.clone());
    let guided = Reader { usual, ..reader.clone() };
    let again = |(draft, own): (Result<Draft>, &DataFile)| match draft {
        Err(_) if counts.len() == 1 => file::read(&own.path, &guided),
        Ok(Draft { log, .. })
            if guided.usual.is_some() && log.guessed.is_some() && log.guessed != guided.usual =>
        {
            file::read(&own.path, &guided)
        }
        draft => draft,
    };
    first.into_iter().zip(files).map(again).collect()
}

/// Takes each note once, with the files that it is about.
fn add_logs(files: &[DataFile], drafts: &[Draft], into: &mut Collector) {
    let mut notes = OrderedMap::default();
    for (file, draft) in files.iter().zip(drafts) {
        into.log.add(&draft.log);
        draft.log.notes.iter().for_each(|(text, note)| notes.entry(text).or_insert((note, file, 0)).2 += 1);
    }
    for &(note, first, count) in notes.values().take(MOST_NOTES) {
        let (first, more) = (first.path.display(), count - 1);
        into.log.note(if count == files.len() {
            note.clone()
        } else {
            message!("{} (in {first} and {more} more)", note)
        });
    }
    if notes.len() > MOST_NOTES {
        into.log.note(format!(
            "{} more notes; `ppe inspect FILE` shows those of one file",
            notes.len() - MOST_NOTES
        ));
    }
}

/// The names of all the files' channels. Also takes their origin, on which they must agree.
fn channel_names(
    files: &[ChannelFile],
    drafts: &[Draft],
    into: &mut Collector,
) -> Result<OrderedSet<String>> {
    let all =
        || files.iter().map(|own| own.file.path.display()).zip(drafts.iter().map(|draft| &draft.diagrams));
    let find =
        |named| all().find(|(_, own)| !own.points().is_empty() && own.channel_names().is_some() == named);
    let mut origins = all().filter_map(|(path, own)| Some((path, own.origin()?)));
    let first = origins.next();
    let names: OrderedSet<_> = all().filter_map(|(_, own)| own.channel_names()).flatten().cloned().collect();
    let fault = match (
        find(true).zip(find(false)),
        &first,
        origins.find(|own| first.as_ref().is_some_and(|first| first.1 != own.1)),
    ) {
        (Some(((named, _), (unnamed, _))), ..) => {
            format!("{named} has named channels, but {unnamed} does not")
        }
        (_, Some((first, origin)), Some((second, other))) => {
            format!("{first} was made with {origin:?}, but {second} with {other:?}")
        }
        _ if names.len() > 1 << 16 => {
            format!("the files name {} channels, and the limit is 65536", names.len())
        }
        _ => {
            into.origin = first.map(|(_, origin)| origin.into());
            return Ok(names);
        }
    };
    Err(Error::input(fault).help("give files that were made in the same way"))
}
