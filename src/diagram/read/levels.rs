//! What the folders and the names of files say about their diagrams.

use super::cell::{OrderedSet, is_number, plain};
use super::collector::{Collector, Draft};
use super::columns::{Columns, Role, naming};
use super::folder::DataFile;
use super::keys::is_split;
use super::options::Reader;
use super::path_channels::ChannelFile;
use super::spare::{HANDFUL, MOST_SITES};
use crate::{Error, Result, flag, message};

/// How the names of folders start if they are no classes.
const SOURCES: &str = "site center centre hospital clinic scanner batch session visit subject patient";
/// How a part of a file's name starts if it counts the pieces of one subject.
const PIECES: &str = "slice frame patch tile";

/// A part of the paths: its role, its name, and each file's word.
type Level = (Role, String, Vec<Option<String>>);

/// The first folder gives the label, and one such as `train` the split. All the others are spare.
pub(super) fn levels(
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
    let samples = files.iter().map(|file| file.id()).collect::<OrderedSet<_>>().len();
    let may_restart = !levels.is_empty() || paths.iter().any(Vec::is_empty);
    spare.extend(stem_parts(&files, samples, may_restart, columns));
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
                        && may_be_inner_classes(&paths, samples) =>
                {
                    let [first, second] = ["label=folder1", "label=folder2"].map(naming);
                    return Err(Error::input(
                        "a few names recur inside the outer folders, so either level may be the classes",
                    )
                    .help(message!(
                        "pass {} for the outer, or {} if those are subjects or sites",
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

/// Whether the paths are like `p7/ill` or `oslo/ill`, with a few inner names that recur in the outer folders.
fn may_be_inner_classes(paths: &[Vec<String>], samples: usize) -> bool {
    let count = |levels: std::ops::Range<usize>| {
        paths.iter().map(|path| path.get(levels.clone())).collect::<OrderedSet<_>>().len()
    };
    let are_sources = |level: usize| {
        let is_patient = |name: &str| name.strip_prefix(['p', 'P']).is_some_and(is_number);
        paths.iter().all(|path| starts_with_any(&path[level], SOURCES) || is_patient(&path[level]))
    };
    let (outer, inner, both) = (count(0..1), count(1..2), count(0..2));
    let are_subjects = inner <= HANDFUL && (outer > MOST_SITES || outer > HANDFUL && outer == both);
    let are_crossed = inner <= MOST_SITES && inner < both && both < samples;
    paths.iter().all(|path| path.len() > 1)
        && inner > 1
        && (are_subjects || are_crossed && (are_sources(0) || !are_sources(1)))
}

/// The parts of the files' names that the user named, or that may be subjects, as `p3` in `p3_s1`.
/// With `may_restart`, a number at the end may count anew for each class or split.
fn stem_parts(
    files: &[&DataFile],
    samples: usize,
    may_restart: bool,
    columns: &Columns,
) -> Vec<(String, Vec<Option<String>>)> {
    let split = |is_glued: bool| files.iter().map(|file| parts(&file.stem, is_glued)).collect::<Vec<_>>();
    // `p3s1` has two parts, but hashes would have any number.
    let stems = Some(split(true)).filter(|all| all.iter().all(|own| own.len() == all[0].len()));
    let stems = stems.unwrap_or_else(|| split(false));
    let words = |at: usize| stems.iter().map(move |own| own.get(at).copied());
    let count = |at| words(at).collect::<OrderedSet<_>>().len();
    let width = stems.iter().map(Vec::len).max().unwrap_or(0);
    let last = (0..width).rfind(|&at| count(at) > 1);
    let mut found = Vec::new();
    for at in 0..width {
        let name = format!("stem{}", at + 1);
        let in_folders: OrderedSet<_> = files.iter().map(|file| &file.folders).zip(words(at)).collect();
        let is_counter = words(at).flatten().all(|word| starts_with_any(word, PIECES))
            || Some(at) == last && (!found.is_empty() || may_restart && words(at).flatten().all(is_number));
        // Random codes coincide now and then.
        let is_shared = 5 * in_folders.len() <= 4 * samples;
        if columns.given(&name).is_some() || count(at) > HANDFUL && is_shared && !is_counter {
            found.push((name, words(at).map(|word| word.map(str::to_owned)).collect()));
        }
    }
    found
}

/// With `is_glued`, a letter after a digit starts a part too.
fn parts(stem: &str, is_glued: bool) -> Vec<&str> {
    let mut found = Vec::new();
    for mut rest in stem.split(['_', '-', ' ']) {
        let is_seam = |pair: &[u8]| is_glued && pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic();
        while let Some(at) = rest.as_bytes().windows(2).position(is_seam) {
            found.push(&rest[..=at]);
            rest = &rest[at + 1..];
        }
        found.push(rest);
    }
    found
}

fn starts_with_any(name: &str, words: &str) -> bool {
    let name = plain(name);
    words.split(' ').any(|word| name.starts_with(word))
}
