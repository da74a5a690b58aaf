//! What the keys of an object or a .npz file say about their values.

use std::ops::Range;

use super::cell::{Cell, Numbers, OrderedMap, dimension_suffix, listing, plain};
use super::collector::{Collector, Destination};
use super::columns::{Role, naming};
use super::node::Node;
use super::options::{Met, Parts, ReadLog, Reader};
use super::records;
use super::table::not_a_dimension;
use crate::{Error, Result, flag, message};

/// Keys that say "the diagrams are here", best first.
const DIAGRAM_WORDS: &str = "dgms diagrams persistencediagrams pds dgm diagram persistencediagram pd persistence \
    barcodes barcode intervals bars pairs filtrations";
/// Keys that say as much if no other holds points.
const DATA_WORDS: &str = "x xt samples data points";
/// Keys of an object whose entries are spare columns.
const METADATA_WORDS: &str = "meta metadata info attrs attributes";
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

/// An entry that holds points.
#[derive(Clone, Copy)]
pub(super) struct Content<'a> {
    pub key: &'a str,
    pub node: &'a Node<'a>,
    /// The key without its dimension, unless it is a mere word for points.
    pub name: Option<&'a str>,
    pub dim: Option<u16>,
    /// The number in `3`, or in `arr_3` as `np.savez` names its arguments.
    pub position: Option<usize>,
}

impl<'a> Content<'a> {
    pub fn new(key: &'a str, node: &'a Node<'a>) -> Self {
        let digits = key.strip_prefix("arr_").unwrap_or(key);
        let position = digits.parse().ok().filter(|number: &usize| number.to_string() == digits);
        let numbered = || Some(("", key.strip_prefix("dgm")?.trim_start_matches(['s', '_']).parse().ok()?));
        let (name, dim) =
            dimension_suffix(key).or_else(numbered).map_or((key, None), |(name, dim)| (name, Some(dim)));
        let is_name =
            |name: &&str| !name.is_empty() && position.is_none() && rank(DIAGRAM_WORDS, name).is_none();
        Self { key, node, name: Some(name).filter(is_name), dim, position }
    }

    /// Where its points go, if it is a channel of those that go `to` a place.
    pub fn within(&self, to: Destination<'a>) -> Result<Destination<'a>> {
        if let (Some(outer), Some(inner)) = (to.filtration, self.name) {
            return Err(Error::input(format!("the filtration `{outer}` holds another, `{inner}`")).help(
                message!("give each filtration one name, or leave a key out with {}", naming("_=KEY")),
            ));
        }
        let position = self.position.map(|own| Cell::Number(own as f64));
        let position = position.map(|own| own.dimension().ok_or_else(|| not_a_dimension(own))).transpose()?;
        Ok(Destination {
            filtration: to.filtration.or(self.name),
            dim: self.dim.or(position).or(to.dim),
            ..to
        })
    }

    fn is_data_word(&self) -> bool {
        self.name.is_some_and(|name| rank(DATA_WORDS, name).is_some())
    }
}

fn rank(words: &str, name: &str) -> Option<usize> {
    let name = plain(name);
    words.split(' ').position(|word| word == name)
}

/// An object's entries, sorted by what they hold.
#[derive(Default)]
pub(super) struct ObjectKeys<'a> {
    pub content: Vec<Content<'a>>,
    /// Ids, labels and the like: one value, or a list or an object of them.
    pub about: Vec<(Role, &'a str, &'a Node<'a>)>,
}

impl<'a> ObjectKeys<'a> {
    pub fn of(
        entries: impl Iterator<Item = (&'a str, &'a Node<'a>)>,
        reader: &Reader,
        log: &mut ReadLog,
    ) -> Result<Self> {
        let (mut keys, columns) = (Self::default(), &reader.columns);
        for (key, node) in entries {
            log.see(columns, key);
            match columns.given(key) {
                Some(Role::Skip) => {}
                None if is_metadata(key, node) && !records::holds_points(node, columns) => {
                    for (key, node) in node.entries().unwrap_or_default() {
                        log.see(columns, key);
                        match columns.given(key) {
                            Some(Role::Skip) => {}
                            given => keys.about.push((given.unwrap_or(Role::Spare), key, node)),
                        }
                    }
                }
                given if node.is_flat() && !records::holds_points(node, columns) => {
                    let is_about = |role: &Role| {
                        role.is_fact() || matches!(role, Role::Id | Role::Dim | Role::Filtration)
                    };
                    keys.about.push((
                        given.or(Role::named(key)).filter(is_about).unwrap_or(Role::Spare),
                        key,
                        node,
                    ));
                }
                _ => keys.content.push(Content::new(key, node)),
            }
        }
        // Of two keys for one thing, such as `name` and `id`, the plainer one counts.
        keys.about
            .sort_by_cached_key(|(role, key, _)| (columns.given(key).is_none(), role.rank(&plain(key))));
        for at in 0..keys.about.len() {
            let role = keys.about[at].0;
            if !role.is_variable() && keys.about[..at].iter().any(|own| own.0 == role) {
                keys.about[at].0 = Role::Spare;
            }
        }
        keys.choose_content(reader, log).map(|()| keys)
    }

    /// ripser.py's result also holds distances and cocycles. Other objects may hold the cloud.
    fn choose_content(&mut self, reader: &Reader, log: &mut ReadLog) -> Result<()> {
        let content = &mut self.content;
        let is_bare = |own: &Content| own.name.is_none() && own.position.is_none();
        let best = content
            .iter()
            .filter(|own| is_bare(own))
            .filter_map(|own| Some((rank(DIAGRAM_WORDS, own.key)?, own.key)))
            .min();
        let has_dims = content.iter().any(|own| own.dim.is_some());
        let are_all_names =
            reader.in_memory && best.is_none_or(|best| best.1 != "dgms") && self.about.is_empty();
        let is_kept = |own: &Content| match best {
            Some((_, key)) if !has_dims => own.key == key,
            _ => own.dim.is_some() || own.is_data_word() && !has_dims,
        };
        let is_main = |own: &Content| is_kept(own) && (is_bare(own) || own.is_data_word());
        if are_all_names || !content.iter().any(is_main) {
            return Ok(());
        }
        let rival = content.iter().find(|own| !is_kept(own) && best.is_none() && may_hold_points(own.node));
        match (rival, reader.parts) {
            (Some(_), Some(Parts::Channels)) => log.meet(Met::Parts),
            (Some(Content { key, .. }), _) => {
                return Err(Error::input(format!("`{key}` may be another filtration, or no diagram at all"))
                    .help(message!(
                        "pass {} to read it, or {}",
                        flag("parts").with("channels"),
                        naming(format!("_={key}"))
                    )));
            }
            (None, _) => {
                let others: Vec<_> = content.extract_if(.., |own| !is_kept(own)).map(|own| own.key).collect();
                if !others.is_empty() {
                    log.note(format!("left out {}", listing(&others)));
                }
                let is_sole = content.len() == 1;
                content
                    .iter_mut()
                    .filter(|own| own.is_data_word() && (is_sole || has_dims))
                    .for_each(|own| own.name = None);
            }
        }
        Ok(())
    }

    /// The number of diagrams that the ids or labels are for.
    pub fn count(&self) -> Option<usize> {
        let facts = || self.about.iter().filter(|own| own.0 == Role::Id || own.0.is_fact());
        let listed = facts()
            .find_map(|own| own.2.cells().map(|cells| cells.len()).or(own.2.entries().map(<[_]>::len)));
        listed.or(facts().any(|own| matches!(own.0, Role::Id | Role::Label)).then_some(1))
    }

    /// Adds any dimension or filtration that a key gives as its value.
    pub fn narrow(&self, mut to: Destination<'a>) -> Result<Destination<'a>> {
        for &(role, key, node) in &self.about {
            match (role, node, node.cell()) {
                (Role::Filtration, Node::Text(name), _) => to.filtration = Some(name),
                (Role::Dim, _, Some(dim)) => {
                    to.dim = Some(dim.dimension().ok_or_else(|| not_a_dimension(dim))?)
                }
                (Role::Dim, ..)
                    if self
                        .content
                        .iter()
                        .any(|own| own.node.as_array().is_some_and(|array| array.width == 2)) =>
                {
                    return Err(Error::input(format!("`{key}` is a list apart from the points"))
                        .help("save one array with a column of dimensions, or flat arrays called dim, birth and death"));
                }
                _ => {}
            }
        }
        Ok(to)
    }

    /// Gives `diagrams` their ids and facts: one value for all, a list in their order, or an object by id.
    pub fn describe(&self, diagrams: Range<usize>, into: &mut Collector) -> Result<()> {
        let count = diagrams.len();
        for &(role, key, node) in
            self.about.iter().filter(|own| !matches!(own.0, Role::Dim | Role::Filtration))
        {
            let by_id = |entries: &'a [(Box<str>, Node<'a>)]| {
                let values: OrderedMap<_, _> =
                    entries.iter().filter_map(|(id, value)| Some((&**id, value.cell()?))).collect();
                diagrams.clone().map(|own| values.get(into.ids.get_index(own)?.as_str()).copied()).collect()
            };
            let cells = node
                .cells()
                .or_else(|| node.entries().and_then(by_id))
                .or_else(|| Some(vec![node.cell()?; count]));
            let cells = match cells {
                // The name of a whole set is no id.
                Some(_) if role == Role::Id && node.cell().is_some() && count > 1 => continue,
                Some(cells) if cells.len() == count => cells,
                _ if role == Role::Spare => {
                    into.log.note(format!("left out {key:?}"));
                    continue;
                }
                cells => {
                    return Err(Error::input(format!(
                        "`{key}` lists {} entries for {count} diagram(s)",
                        cells.map_or(0, |own| own.len())
                    ))
                    .help(message!(
                        "give one for each diagram, or leave it out with {}",
                        naming(format!("_={key}"))
                    )));
                }
            };
            let place = (role != Role::Id).then(|| into.facts.place(role, key, "columns"));
            for (diagram, cell) in diagrams.clone().zip(cells) {
                match place {
                    Some(place) => into.fact(place, diagram, cell, &mut Numbers::default())?,
                    None => into.name(diagram, &cell.text()?.unwrap_or_default())?,
                }
            }
        }
        Ok(())
    }
}

fn is_metadata(key: &str, node: &Node) -> bool {
    node.entries().is_some_and(|entries| entries.iter().all(|own| own.1.is_flat()))
        && rank(METADATA_WORDS, key).is_some()
}

fn may_hold_points(node: &Node) -> bool {
    let inner = node.items().iter().chain(node.entries().into_iter().flatten().map(|entry| &entry.1));
    node.as_array().is_some_and(|array| array.rows > 0 && matches!(array.width, 2 | 3))
        || inner.take(2).any(may_hold_points)
}
