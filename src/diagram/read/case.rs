//! Labels, groups and splits that were typed in several letter cases.

use std::cmp::Reverse;

use super::cell::{OrderedMap, OrderedSet};
use crate::diagram::Categories;

/// Shorter values, such as the letters `a` and `A` or the genotypes `Aa` and `aa`, differ on purpose.
pub(super) const SHORTEST_WORD: usize = 3;

/// Whether two values are spellings of one word.
pub(super) fn are_one(first: &str, second: &str) -> bool {
    first == second || word(first) == word(second) && !is_code(first) && !is_code(second)
}

/// Whether two of the names are spellings of one word.
pub(super) fn has_twins(column: &Categories) -> bool {
    usual_spellings(column).into_iter().ne(column.names())
}

/// For each name, the commonest spelling of its word.
pub(super) fn usual_spellings(column: &Categories) -> Vec<&String> {
    let names = column.names();
    let mut counts = vec![0_usize; names.len()];
    column.codes().iter().for_each(|&code| counts[code as usize] += 1);
    // Beside `AaBb`, `aabb` and `AABB` are codes too.
    let codes: OrderedSet<_> = names.iter().filter(|name| is_code(name)).map(|name| word(name)).collect();
    let word = |name: &String| Some(word(name)).filter(|word| !codes.contains(word)).unwrap_or(name.clone());
    // Of two that are as common, the later in order is the one in lower case.
    let mut by_count: Vec<_> = (0..names.len()).collect();
    by_count.sort_unstable_by_key(|&code| Reverse((counts[code], code)));
    let (mut words, mut usual) = (OrderedMap::default(), names.iter().collect::<Vec<_>>());
    by_count
        .into_iter()
        .for_each(|code| usual[code] = *words.entry(word(&names[code])).or_insert(&names[code]));
    usual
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
