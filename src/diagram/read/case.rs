//! Labels, groups and splits that were typed in several letter cases.

use std::cmp::Reverse;

use super::collector::{OrderedMap, OrderedSet};
use super::columns::{Role, Tag};
use crate::diagram::Categories;
use crate::{Diagrams, Result};

/// Shorter values, such as the letters `a` and `A` or the genotypes `Aa` and `aa`, differ on purpose.
const SHORTEST_WORD: usize = 3;

/// Gives each word its commonest spelling. Returns a note on each column that changed.
pub(super) fn unify(mut diagrams: Diagrams, tags: &[Tag]) -> Result<(Diagrams, Vec<String>)> {
    let mut notes = Vec::new();
    for &tag in tags {
        let Some(column) = tag.of(&diagrams) else { continue };
        let usual = usual_spellings(column);
        let Some(odd) = (0..usual.len()).find(|&code| usual[code] != code) else { continue };
        let column = column.clone();
        let (names, role) = (column.names(), Role::Tag(tag));
        notes.push(format!(
            "{role}s that differ only in case or a final .0 are one, so {:?} is {:?}; in a table, 'single quotes' keep them apart",
            names[odd], names[usual[odd]]
        ));
        diagrams =
            tag.attach(diagrams, column.codes().iter().map(|&code| names[usual[code as usize]].as_str()))?;
    }
    Ok((diagrams, notes))
}

/// Whether [`unify`] would change `column`.
pub(super) fn has_twins(column: &Categories) -> bool {
    (0..).zip(usual_spellings(column)).any(|(code, usual)| code != usual)
}

/// Whether two values are spellings of one word.
pub(super) fn are_one(first: &str, second: &str) -> bool {
    word(first) == word(second) && !is_code(first) && !is_code(second)
}

/// What all the spellings of `name` share. pandas writes the class 1 as 1.0 once it has been a float.
fn word(name: &str) -> String {
    match name.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()) {
        Some(whole) => whole.to_owned(),
        None if name.chars().count() < SHORTEST_WORD => name.to_owned(),
        None => name.to_lowercase(),
    }
}

/// Whether the case carries meaning, as in `AaBb` or `aB3x`. People type `ring`, `Ring` or `RING`.
fn is_code(name: &str) -> bool {
    name.split(|letter: char| !letter.is_alphanumeric())
        .any(|part| part.chars().skip(1).any(char::is_uppercase) && part.chars().any(char::is_lowercase))
}

/// For each name, the one that stands for it.
fn usual_spellings(column: &Categories) -> Vec<usize> {
    let mut counts = vec![0_usize; column.names().len()];
    column.codes().iter().for_each(|&code| counts[code as usize] += 1);
    // Beside `AaBb`, `aabb` and `AABB` are codes too.
    let codes: OrderedSet<_> =
        column.names().iter().filter(|name| is_code(name)).map(|name| word(name)).collect();
    let word = |code: usize| {
        let name = &column.names()[code];
        Some(word(name)).filter(|word| !codes.contains(word)).unwrap_or_else(|| name.clone())
    };
    // Of two that are as common, the later in order is the one in lower case.
    let mut by_count: Vec<_> = (0..counts.len()).collect();
    by_count.sort_unstable_by_key(|&code| Reverse((counts[code], code)));
    let (mut words, mut usual) = (OrderedMap::default(), vec![0; counts.len()]);
    by_count.into_iter().for_each(|code| usual[code] = *words.entry(word(code)).or_insert(code));
    usual
}
