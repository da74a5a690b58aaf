//! Several files as one data set.

use std::path::Path;

use rayon::prelude::*;

use super::cell::{OrderedMap, OrderedSet, is_number};
use super::collector::{Collector, Draft};
use super::columns::{Role, naming};
use super::facts::Facts;
use super::file;
use super::folder::{self, DataFile};
use super::keys::is_split;
use super::nested::two_readings;
use super::options::{Met, Reader};
use super::path_channels::{self, ChannelFile};
use super::spare::{HANDFUL, MOST_SITES};
use crate::{Error, Result, flag, message};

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

/// A part of the paths: its role, its name, and each file's word.
type Level = (Role, String, Vec<Option<String>>);

/// The first folder gives the label, and one such as `train` the split. All the others are spare.
fn levels(
    files: &[ChannelFile],
    drafts: &[Draft],
    reader: &Reader,
    into: &mut Collector,
) -> Result<Vec<Level>> {
    let (files, columns): (Vec<_>, _) = (files.iter().map(|own| &own.file).collect(), &reader.columns);
    // Beside `control`, a folder called `test` is a class.
    let are_classes = reader.labels.is_none()
        && files.iter().all(|file| file.folders.len() == 1)
        && files.iter().any(|file| !is_split(&file.folders[0]));
    let is_split = |folder: &&String| !are_classes && is_split(folder);
    let paths: Vec<Vec<_>> = files
        .iter()
        .map(|file| file.folders.iter().filter(|own| !is_split(own)).cloned().collect())
        .collect();
    let mut levels = vec![(
        Role::Split,
        "split".into(),
        files.iter().map(|file| file.folders.iter().find(is_split).cloned()).collect::<Vec<_>>(),
    )];
    levels.retain(|level| level.2.iter().all(Option::is_some));
    let mut spare = Vec::new();
    for depth in 0..paths.iter().map(Vec::len).max().unwrap_or(0) {
        let words =
            |start: usize| paths.iter().map(move |path| path.get(start..=depth).map(|own| own.join("/")));
        let count = |start| words(start).collect::<OrderedSet<_>>().len();
        // Subjects may be numbered anew in each class.
        let is_local = count(depth) <= HANDFUL
            && count(0) > MOST_SITES
            && columns.given(&format!("folder{}", depth + 1)).is_none();
        spare.push((
            format!("folder{}", depth + 1),
            words(if is_local { 0 } else { depth }).collect::<Vec<_>>(),
        ));
    }
    if drafts.iter().any(|draft| draft.diagrams.len() > 1) || columns.given("stem").is_some() {
        spare.push(("stem".into(), files.iter().map(|file| Some(file.id())).collect()));
    }
    let is_label_chosen = columns.by_name.iter().any(|pair| pair.0 == Role::Label);
    for (name, words) in spare {
        into.log.see(columns, &name);
        let role = columns.given(&name).unwrap_or(Role::Spare);
        if !role.is_category() && !matches!(role, Role::Skip | Role::Spare) {
            return Err(Error::input(format!("{name:?} is a part of the paths, which cannot be the {role}"))
                .help("make it the label, group or split, or leave it out with _"));
        }
        let is_first = name == "folder1" && role == Role::Spare && !is_label_chosen;
        if is_first && !drafts.iter().all(|draft| draft.facts.has_words(Role::Label)) {
            match [true, false].map(|inside| words.iter().position(|word| word.is_some() == inside)) {
                [_, None]
                    if reader.labels.is_none()
                        && columns.given("folder2").is_none()
                        && may_be_subjects(&paths) =>
                {
                    let [first, second] = ["label=folder1", "label=folder2"].map(naming);
                    return Err(Error::input(
                        "the outer folders are many and the inner few, so either may be the classes",
                    )
                    .help(message!(
                        "pass {} for the outer, or {} if those are subjects",
                        first,
                        second
                    )));
                }
                [_, None] => levels.push((Role::Label, name.clone(), words.clone())),
                [Some(inside), Some(outside)] if reader.labels.is_none() => {
                    let (inside, outside) = (files[inside].path.display(), files[outside].path.display());
                    return Err(Error::input(format!(
                        "{inside} lies in the folder of a class, but {outside} in none"
                    ))
                    .help(message!(
                        "move it, name the folders of the classes one by one, or give the labels with {}",
                        flag("labels").with("FILE")
                    )));
                }
                _ => {}
            }
        }
        levels.extend((role != Role::Skip).then_some((role, name, words)));
    }
    for (role, ..) in levels.iter().filter(|level| level.0 != Role::Spare) {
        into.log.note(format!("the folders give the {role}s"));
    }
    Ok(levels)
}

/// Whether the paths are like `p7/ill`, with many outer folders around a handful of names.
fn may_be_subjects(paths: &[Vec<String>]) -> bool {
    let count = |levels: std::ops::Range<usize>| {
        paths.iter().map(|path| path.get(levels.clone())).collect::<OrderedSet<_>>().len()
    };
    let (outer, inner) = (count(0..1), count(1..2));
    paths.iter().all(|path| path.len() > 1)
        && (2..=HANDFUL).contains(&inner)
        && (outer > MOST_SITES || outer > HANDFUL && outer == count(0..2))
}
