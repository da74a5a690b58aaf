//! What the keys of a JSON object or a .npz file say about their values.

use super::cell::dimension_suffix;
use super::columns::{Columns, Role, plain};
use super::node::{Entry, Node, View};
use super::records::Records;

/// Keys that only say "the points are here", best first.
const CONTENT: [&str; 20] = [
    "dgms",
    "diagrams",
    "persistencediagrams",
    "pds",
    "dgm",
    "diagram",
    "persistencediagram",
    "pd",
    "persistence",
    "barcodes",
    "barcode",
    "intervals",
    "bars",
    "pairs",
    "filtrations",
    "x",
    "xt",
    "samples",
    "data",
    "points",
];
const SPLITS: [&str; 7] = ["train", "training", "val", "valid", "validation", "test", "testing"];

pub(super) fn is_split(name: &str) -> bool {
    SPLITS.contains(&plain(name).as_str())
}

/// Splits `X_train` or `train_X` into the split and the rest.
pub(super) fn split_of(key: &str) -> Option<(&str, &str)> {
    let suffix = key.rsplit_once('_').map(|(rest, split)| (split, rest));
    [Some((key, "data")), suffix, key.split_once('_')]
        .into_iter()
        .flatten()
        .find(|(split, _)| is_split(split))
}

/// A key's name for its points, unless it is a mere word for them, and their dimension.
pub(super) fn name_and_dimension(key: &str) -> (Option<&str>, Option<u16>) {
    let numbered = || Some(("", key.strip_prefix("dgm")?.trim_start_matches(['s', '_']).parse().ok()?));
    let (name, dim) =
        dimension_suffix(key).or_else(numbered).map_or((key, None), |(name, dim)| (name, Some(dim)));
    (Some(name).filter(|name| !name.is_empty() && !CONTENT.contains(&plain(name).as_str())), dim)
}

/// The number in `3`, or in `arr_3` as `np.savez` names its arguments.
pub(super) fn position(key: &str) -> Option<usize> {
    let digits = key.strip_prefix("arr_").unwrap_or(key);
    digits.parse().ok().filter(|number: &usize| number.to_string() == digits)
}

/// An object's entries, sorted by what they hold.
#[derive(Default)]
pub(super) struct Keys<'a> {
    /// Entries that hold points.
    pub content: Vec<(&'a str, View<'a>)>,
    /// Ids, labels and the like: one value, or a list of them.
    pub about: Vec<(Role, &'a str, &'a Node)>,
    pub unused: Vec<&'a str>,
}

impl<'a> Keys<'a> {
    pub fn of(entries: impl Iterator<Item = (&'a str, &'a Node)>, columns: &Columns) -> Self {
        let mut keys = Self::default();
        for (key, node) in entries {
            let is_flat = match node {
                Node::List(items) => !items.is_empty() && items.iter().all(Node::is_scalar),
                Node::Grid(grid) => grid.shape[1..] == [1],
                Node::Map(entries) => {
                    entries.iter().all(|entry| entry.1.is_scalar())
                        && Records::of(node.view(), columns).is_none()
                }
                _ => true,
            };
            match columns.role(key) {
                Some(Role::Skip) => keys.unused.push(key),
                Some(role @ (Role::Id | Role::Tag(_) | Role::Variable(_) | Role::Dim | Role::Filtration))
                    if is_flat =>
                {
                    keys.about.push((role, key, node))
                }
                _ if is_flat => keys.unused.push(key),
                _ => keys.content.push((key, node.view())),
            }
        }
        // Of two keys for one thing, such as `name` and `id`, the plainer one counts.
        keys.about.sort_by_key(|(role, key, _)| {
            (role.to_string(), !columns.is_given(key), !plain(key).starts_with(&role.to_string()))
        });
        keys.about.dedup_by(|later, earlier| {
            let repeats = later.0 == earlier.0 && !matches!(later.0, Role::Variable(_));
            keys.unused.extend(repeats.then_some(later.1));
            repeats
        });
        // ripser.py's result also holds distances and cocycles. Other objects may hold the cloud.
        let find = |word: &&str| keys.content.iter().position(|(key, _)| plain(key) == *word);
        let has_named = keys.content.iter().any(|(key, _)| name_and_dimension(key).1.is_some());
        if let Some(best) = CONTENT.iter().find_map(find).filter(|_| !has_named) {
            let best = keys.content.remove(best);
            keys.unused.extend(keys.content.drain(..).map(|(key, _)| key));
            keys.content.push(best);
        } else if keys.content.iter().any(|(key, _)| matches!(name_and_dimension(key), (None, Some(_)))) {
            let others = keys.content.extract_if(.., |(key, _)| name_and_dimension(key).1.is_none());
            keys.unused.extend(others.map(|(key, _)| key));
        }
        keys
    }

    pub fn of_map(entries: &'a [Entry], columns: &Columns) -> Self {
        Self::of(entries.iter().map(|(key, node)| (&**key, node)), columns)
    }

    pub fn get(&self, role: Role) -> Option<&'a Node> {
        self.about.iter().find(|entry| entry.0 == role).map(|entry| entry.2)
    }
}
