//! Finds the diagrams in a tree of lists, objects and arrays.

use std::borrow::Cow;

use super::cell;
use super::collector::{Collector, OrderedMap, OrderedSet};
use super::columns::{Role, Tag, listing};
use super::keys::{Keys, name_and_dimension, position, split_of};
use super::matrices::{self, Place};
use super::node::{Entry, Node, View};
use super::records::Records;
use super::{Parts, Reader};
use crate::{Error, Result};

/// A longer list of arrays is more likely many diagrams than the dimensions of one.
const MOST_LIKELY_DIMENSIONS: usize = 4;
const LAYOUTS: &str =
    "give lists of [birth, death] or [dimension, [birth, death]], or records with a birth and a death";

pub(super) fn read(root: &Node, reader: &Reader, usual: Option<&[Role]>, into: &mut Collector) -> Result<()> {
    // `np.loadtxt` and `np.squeeze` turn a diagram of one point into a flat list.
    let flat: Option<Vec<_>> = match root {
        Node::List(items) => items
            .iter()
            .map(|item| if let Node::Number(value) = item { Some(*value) } else { None })
            .collect(),
        _ => None,
    };
    let shape = [1, flat.as_ref().map_or(0, Vec::len)];
    let view = match &flat {
        Some(values) if matches!(values.len(), 2 | 3) => {
            View::Grid { shape: &shape, values, is_gudhi: false }
        }
        _ => root.view(),
    };
    let mut walk = Walk { reader, into, matrices: Vec::new() };
    walk.file(view)?;
    matrices::read(&walk.matrices, reader, usual, walk.into)
}

struct Walk<'a, 'b> {
    reader: &'b Reader,
    into: &'b mut Collector,
    matrices: Vec<(View<'a>, Place<'a>)>,
}

impl<'a> Walk<'a, '_> {
    /// Anything that holds one diagram or many.
    fn file(&mut self, view: View<'a>) -> Result<()> {
        if let Some(records) = Records::of(view, &self.reader.columns) {
            return records.read(&self.reader.columns, None, (None, None), self.into);
        }
        match view {
            _ if view.matrix().is_some() => {
                self.into.note("one array of points");
                self.matrices.push((view, Place::default()));
                Ok(())
            }
            View::Map(entries) => self.object(entries),
            View::List(_) if self.is_one_diagram(view.items(), false) => self.single(view, &Keys::default()),
            View::Scalar(_) => Err(no_points(view)),
            _ => self.batches(&[("", view)], &Keys::default()),
        }
    }

    fn object(&mut self, entries: &'a [Entry]) -> Result<()> {
        if self.has_splits(entries) {
            return self.splits(entries);
        }
        let mut keys = Keys::of_map(entries, &self.reader.columns);
        // np.savez(file, X, y)
        if let ([(first, batch)], [(_, _), (second, labels)]) = (&keys.content[..], entries)
            && (*first, &**second) == ("arr_0", "arr_1")
            && labels.texts().is_some_and(|labels| labels.len() == batch.len())
        {
            keys.unused.clear();
            keys.about.push((Role::Tag(Tag::Label), second, labels));
        }
        self.keyed(keys)
    }

    /// Whether the keys name splits. `train_1` is an id, and `class_names` may lie beside `X_train`.
    fn has_splits(&self, entries: &'a [Entry]) -> bool {
        let columns = &self.reader.columns;
        let content = || {
            let alone = |entry: &'a Entry| Keys::of_map(std::slice::from_ref(entry), columns).content;
            entries.iter().flat_map(alone)
        };
        let is_label = |key: &str| columns.role(key) == Some(Role::Tag(Tag::Label));
        let has_labels =
            entries.iter().any(|entry| split_of(&entry.0).is_some_and(|(_, rest)| is_label(rest)));
        let holds_many = |(key, view): (&str, View)| {
            split_of(key).is_some_and(|(_, rest)| view.matrix().is_none() && position(rest).is_none())
        };
        content().any(holds_many) && (has_labels || content().all(|(key, _)| split_of(key).is_some()))
    }

    /// `X_train`, `y_train`, `X_test`, and so on.
    fn splits(&mut self, entries: &'a [Entry]) -> Result<()> {
        let parts = || entries.iter().filter_map(|(key, node)| Some((split_of(key)?, node)));
        let splits: OrderedSet<_> = parts().map(|((split, _), _)| split).collect();
        for split in splits {
            let start = self.into.len();
            let entries = parts().filter(|part| part.0.0 == split).map(|((_, key), node)| (key, node));
            self.keyed(Keys::of(entries, &self.reader.columns))?;
            (start..self.into.len()).try_for_each(|diagram| self.into.tag(diagram, Tag::Split, split))?;
        }
        self.into.note("the keys give the splits");
        let unused = entries.iter().map(|entry| &*entry.0).filter(|key| split_of(key).is_none()).collect();
        self.note_unused(&Keys { unused, ..Keys::default() });
        Ok(())
    }

    fn keyed(&mut self, mut keys: Keys<'a>) -> Result<()> {
        if keys.content.is_empty() {
            let names: Vec<_> = keys.unused.iter().chain(keys.about.iter().map(|entry| &entry.1)).collect();
            return Err(Error::input(format!("none of its keys holds points; it has [{}]", listing(&names)))
                .help(LAYOUTS));
        }
        self.note_unused(&keys);
        let is_numbered = keys.content.iter().all(|(key, _)| position(key).is_some());
        let mut by_position = keys.content.clone();
        by_position.sort_by_key(|(key, _)| position(key));
        let count_from_0 = by_position.iter().enumerate().all(|(at, (key, _))| position(key) == Some(at));
        // Other numbers are ids, which keep their order and so their labels.
        if is_numbered && keys.content.iter().all(|(key, _)| key.starts_with("arr_")) {
            keys.content.clone_from(&by_position);
        }
        let content = keys.content.clone();
        let views = || content.iter().map(|(_, view)| *view);
        let listed = keys
            .about
            .iter()
            .filter(|entry| entry.0 != Role::Dim)
            .find_map(|entry| entry.2.texts())
            .map(|list| list.len());
        let is_single = keys
            .about
            .iter()
            .any(|entry| entry.2.is_scalar() && matches!(entry.0, Role::Id | Role::Tag(Tag::Label)));
        let has_dims = content.iter().all(|(key, _)| matches!(name_and_dimension(key), (None, Some(_))));
        let is_array_batch = |view: View| matches!(view, View::Grid { shape: [_, _, _, ..], .. });
        let is_batch = |view: View| {
            view.matrix().is_none()
                && (Some(view.len()) == listed
                    || is_array_batch(view)
                    || has_dims && view.items().all(View::is_pairs) && view.len() > 0)
        };

        let are_lists = listed.is_none()
            && !is_single
            && !has_dims
            && content.len() > 1
            && (views().all(is_array_batch) || views().any(|view| self.holds_many(view)));

        match content[..] {
            _ if are_lists => self.lists(&content, &keys),
            _ if !is_single
                && views().all(is_batch)
                && (listed != Some(content.len())
                    || has_dims
                    || content.len() == 1
                    || views().all(is_array_batch)) =>
            {
                self.batches(&content, &keys)
            }
            [(_, view)]
                if !is_single && listed.is_some_and(|count| count > 1) && !matches!(view, View::Map(_)) =>
            {
                self.batches(&content, &keys)
            }
            [(key, view)]
                if !is_single
                    && (name_and_dimension(key) == (None, None) || key == "arr_0" && !view.is_pairs()) =>
            {
                match view {
                    View::List(_) if Records::of(view, &self.reader.columns).is_none() && view.len() > 0 => {
                        if self.is_one_diagram(view.items(), key == "dgms") {
                            self.single(view, &keys)
                        } else {
                            self.batches(&content, &keys)
                        }
                    }
                    View::Map(entries)
                        if !keys.about.is_empty() && Records::of(view, &self.reader.columns).is_none() =>
                    {
                        self.each(&Keys::of_map(entries, &self.reader.columns).content, &keys)
                    }
                    _ if view.matrix().is_some() && !keys.about.is_empty() => self.sample_of(&keys),
                    _ => self.file(view),
                }
            }
            _ if listed.is_some() && !is_single => self.each(&content, &keys),
            _ if is_single || has_dims || self.reader.parts == Some(Parts::Channels) => self.sample_of(&keys),
            _ if count_from_0
                && views().all(View::is_pairs)
                && self.is_one_diagram(by_position.iter().map(|entry| entry.1), false) =>
            {
                self.sample_of(&keys)
            }
            _ => {
                if !count_from_0 && content.len() > 1 {
                    self.into.note("each key is a diagram's id; --parts channels reads them as the filtrations of one sample");
                }
                self.each(&content, &keys)
            }
        }
    }

    /// Several lists of diagrams: one for each filtration, or one for each class.
    fn lists(&mut self, lists: &[(&'a str, View<'a>)], keys: &Keys<'a>) -> Result<()> {
        let are_alike = lists.iter().all(|list| list.1.len() == lists[0].1.len());
        if self.reader.parts.map_or(are_alike, |parts| parts == Parts::Channels) {
            self.into.note("each key is a filtration; --parts diagrams reads the keys as classes");
            return self.batches(lists, keys);
        }
        self.into.note("each key is a class, and holds its diagrams");
        for &(class, list) in lists {
            let start = self.into.len();
            self.batches(&[(class, list)], keys)?;
            (start..self.into.len()).try_for_each(|diagram| self.into.tag(diagram, Tag::Label, class))?;
        }
        Ok(())
    }

    /// Whether a list cannot be the parts of one diagram.
    fn holds_many(&self, list: View<'a>) -> bool {
        if list.items().all(View::is_pairs) {
            return list.len() > 2 * MOST_LIKELY_DIMENSIONS;
        }
        let is_part = |item: View<'a>| matches!(item, View::Scalar(_)) || self.is_channel(item);
        list.len() > 1
            && !list.items().any(is_part)
            && !is_extended(list.items())
            && Records::of(list, &self.reader.columns).is_none()
    }

    /// An object that gives its dimension or filtration, and nothing about a sample.
    fn is_channel(&self, item: View<'a>) -> bool {
        let View::Map(entries) = item else { return false };
        let about = Keys::of_map(entries, &self.reader.columns).about;
        !about.is_empty()
            && about
                .iter()
                .all(|(role, _, value)| matches!(role, Role::Dim | Role::Filtration) && value.is_scalar())
    }

    /// Whether a list's items are the parts of one diagram. Says so where that is a guess.
    fn is_one_diagram(&mut self, items: impl Iterator<Item = View<'a>> + Clone, named_dgms: bool) -> bool {
        if let Some(parts) = self.reader.parts {
            return parts == Parts::Channels;
        }
        if items.clone().all(|item| self.is_channel(item)) {
            return true;
        }
        if is_extended(items.clone()) {
            self.into.note("its four lists were read as one diagram of extended persistence; --parts diagrams reads four diagrams");
            return true;
        }
        if !items.clone().all(View::is_pairs) {
            return false;
        }
        // In a Rips or alpha complex, only the classes of dimension 0 are all born at 0.
        let born_at_zero = |item: &View| item.rows().len() > 0 && item.rows().all(|row| row[0] == 0.0);
        let count = items.clone().count();
        let is_one = match items.clone().filter(born_at_zero).count() {
            // Dimension 0 of any other filtration has a class that never dies.
            0 => {
                let is_dimension_0 = |first: View| {
                    first.rows().len() == 0
                        || first.rows().any(|row| !row[1].is_finite() || row[1].abs() > 1e38)
                };
                count <= MOST_LIKELY_DIMENSIONS
                    && (named_dgms || items.clone().next().is_some_and(is_dimension_0))
            }
            1 => {
                items.clone().next().as_ref().is_some_and(born_at_zero)
                    && (named_dgms || count <= 2 * MOST_LIKELY_DIMENSIONS)
            }
            _ => named_dgms && count <= MOST_LIKELY_DIMENSIONS,
        };
        self.into.note(match is_one {
            true => "its arrays were read as dimensions 0, 1, ... of one diagram, as ripser.py gives them; --parts diagrams reads each as a diagram",
            false => "each of its arrays was read as a diagram; --parts channels reads them as dimensions 0, 1, ... of one",
        });
        is_one
    }

    /// Lists or arrays with one item for each diagram. Several are the channels of the same diagrams.
    fn batches(&mut self, batches: &[(&'a str, View<'a>)], keys: &Keys<'a>) -> Result<()> {
        let (first, count) = (batches[0].0, batches[0].1.len());
        if let Some((key, other)) = batches.iter().find(|(_, batch)| batch.len() != count) {
            return Err(Error::input(format!(
                "`{first}` holds {count} diagrams, but `{key}` holds {}",
                other.len()
            ))
            .help("give each the same samples, or leave one out with --columns _=KEY"));
        }
        if let Some((key, _)) = batches.iter().find(|(_, batch)| batch.matrix().is_some()) {
            return Err(Error::input(format!("`{key}` is one array of points, but there are lists of ids or labels beside it"))
                .help("add `offsets` and `channels` as in ppe's own .npz, or save flat arrays called id, dim, birth and death"));
        }
        let about = About::of(keys, count)?;
        let shared_dim =
            keys.get(Role::Dim).and_then(Node::text).and_then(|dim| cell::dimension(dim.as_bytes()));
        let mut diagrams = Vec::new();
        for (row, item) in batches[0].1.items().enumerate() {
            let own_id = self.own_id(item);
            diagrams.push(about.open(row, own_id.as_deref(), self.into)?);
        }
        for &(key, batch) in batches {
            let (name, dim) = name_and_dimension(key);
            let numbered =
                position(key).filter(|_| batches.len() > 1).and_then(|dim| u16::try_from(dim).ok());
            let filtration = name.filter(|_| batches.len() > 1 && numbered.is_none());
            let place = Place {
                diagram: None,
                filtration,
                dim: dim.or(numbered).or(shared_dim),
                padded: is_rectangular(batch),
            };
            for (&diagram, item) in diagrams.iter().zip(batch.items()) {
                self.diagram(item, Place { diagram: Some(diagram), ..place })
                    .map_err(|error| error.at(format_args!("diagram {diagram} (counting from 0)")))?;
            }
            self.into.note(if place.padded {
                "a rectangular batch of diagrams"
            } else {
                "a list of diagrams"
            });
        }
        if batches.len() > 1 {
            let keys: Vec<_> = batches.iter().map(|batch| batch.0).collect();
            self.into.note(format!("{} are channels of the same samples", listing(&keys)));
        }
        Ok(())
    }

    /// Each entry is a diagram, and its key the id. `a_H0` and `a_H1` are one diagram.
    fn each(&mut self, entries: &[(&'a str, View<'a>)], keys: &Keys<'a>) -> Result<()> {
        let names: Vec<_> = entries.iter().map(|entry| entry.0).collect();
        let about = About::with_keys(keys, entries.len(), &names)?;
        let has_dims = about.0.is_empty()
            && entries.iter().all(|(key, _)| matches!(name_and_dimension(key), (Some(_), Some(_))));
        for (row, &(key, view)) in entries.iter().enumerate() {
            let (diagram, dim) = match name_and_dimension(key) {
                (name, dim) if has_dims => (self.into.diagram(name)?, dim),
                _ => (about.open(row, Some(key).filter(|key| !key.starts_with("arr_")), self.into)?, None),
            };
            self.diagram(view, Place { diagram: Some(diagram), dim, ..Place::default() })
                .map_err(|error| error.at(format_args!("`{key}`")))?;
        }
        Ok(())
    }

    fn single(&mut self, view: View<'a>, keys: &Keys<'a>) -> Result<()> {
        let diagram = About::of(keys, 1)?.open(0, None, self.into)?;
        self.diagram(view, Place { diagram: Some(diagram), ..Place::default() })
    }

    /// The object is one diagram.
    fn sample_of(&mut self, keys: &Keys<'a>) -> Result<()> {
        let diagram = About::of(keys, 1)?.open(0, None, self.into)?;
        self.entries(keys, Place { diagram: Some(diagram), ..Place::default() })
    }

    fn own_id(&self, item: View<'a>) -> Option<Cow<'a, str>> {
        let View::Map(entries) = item else { return None };
        Keys::of_map(entries, &self.reader.columns).get(Role::Id)?.text()
    }

    /// Anything that holds points of the diagram in `place`.
    fn diagram(&mut self, view: View<'a>, place: Place<'a>) -> Result<()> {
        if let Some(records) = Records::of(view, &self.reader.columns) {
            return records.read(
                &self.reader.columns,
                place.diagram,
                (place.filtration, place.dim),
                self.into,
            );
        }
        match view {
            _ if view.matrix().is_some() => self.matrices.push((view, place)),
            View::Scalar(_) => return Err(no_points(view)),
            View::Map(entries) => {
                let keys = Keys::of_map(entries, &self.reader.columns);
                if keys.content.is_empty() && !keys.unused.is_empty() {
                    return Err(Error::input(format!(
                        "none of the keys {} holds points",
                        listing(&keys.unused)
                    ))
                    .help(LAYOUTS));
                }
                self.note_unused(&keys);
                self.entries(&keys, place)?;
            }
            _ if view.items().any(|item| matches!(item, View::Scalar(_))) => return Err(no_points(view)),
            _ if self.holds_many(view) && self.reader.parts != Some(Parts::Channels) => {
                return Err(Error::input(format!(
                    "a list of {} diagrams stands where one diagram should be",
                    view.len()
                ))
                .help(
                    "give one flat list of diagrams; if these are the channels of one, pass --parts channels",
                ));
            }
            _ => {
                for (index, item) in view.items().enumerate() {
                    let dim = u16::try_from(index).map_err(|_| {
                        Error::input("a diagram has more than 65536 dimensions").help(LAYOUTS)
                    })?;
                    self.diagram(item, Place { dim: place.dim.or(item.is_pairs().then_some(dim)), ..place })?;
                }
            }
        }
        Ok(())
    }

    /// The entries of an object inside one diagram: its dimensions, or its filtrations.
    fn entries(&mut self, keys: &Keys<'a>, mut place: Place<'a>) -> Result<()> {
        for &(role, key, node) in &keys.about {
            match (role, node, node.text(), place.diagram) {
                (Role::Tag(tag), _, Some(value), Some(diagram)) if !value.is_empty() => {
                    self.into.tag(diagram, tag, &cell::tidy(&value))?
                }
                (Role::Variable(kind), _, Some(value), Some(diagram)) => {
                    self.into.variables.read_key(kind, key, diagram, &value)?
                }
                (Role::Filtration, Node::Text(name), ..) => place.filtration = Some(name),
                (Role::Dim, _, Some(dim), _) => {
                    place.dim = Some(
                        cell::dimension(dim.as_bytes()).ok_or_else(|| super::table::not_a_dimension(&dim))?,
                    );
                }
                (Role::Dim, ..) if keys.content.iter().any(|(_, view)| view.is_pairs()) => {
                    return Err(Error::input(format!("`{key}` is a list apart from the points"))
                        .help("save one array with a column of dimensions, or flat arrays called dim, birth and death"));
                }
                _ => {}
            }
        }
        for &(key, view) in &keys.content {
            let (filtration, dim) = match position(key).and_then(|dim| u16::try_from(dim).ok()) {
                Some(dim) => (None, Some(dim)),
                None => name_and_dimension(key),
            };
            if let (Some(outer), Some(inner)) = (place.filtration, filtration) {
                return Err(Error::input(format!("the filtration `{outer}` holds another, `{inner}`"))
                    .help("give each filtration one name, or leave a key out with --columns _=KEY"));
            }
            if filtration.is_some() || dim.is_some() {
                self.into.note(if filtration.is_some() {
                    "keys inside a sample name its filtrations"
                } else {
                    "keys give the homology dimensions"
                });
            }
            self.diagram(
                view,
                Place { filtration: place.filtration.or(filtration), dim: dim.or(place.dim), ..place },
            )?;
        }
        Ok(())
    }

    fn note_unused(&mut self, keys: &Keys) {
        if !keys.unused.is_empty() {
            self.into
                .note(format!("left out {} (--columns id=KEY or label=KEY uses one)", listing(&keys.unused)));
        }
    }
}

/// Ids and tags, with one value for each diagram of a batch.
struct About<'a>(Vec<(Role, Vec<Cow<'a, str>>, &'a str)>);

impl<'a> About<'a> {
    fn of(keys: &Keys<'a>, count: usize) -> Result<Self> {
        Self::with_keys(keys, count, &[])
    }

    /// An object of labels is joined to diagrams that have the keys `names`.
    fn with_keys(keys: &Keys<'a>, count: usize, names: &[&str]) -> Result<Self> {
        let joined = |node: &'a Node| {
            let Node::Map(entries) = node else { return None };
            let values: OrderedMap<_, _> = entries.iter().map(|(key, value)| (&**key, value)).collect();
            Some(
                names
                    .iter()
                    .map(|name| values.get(name).and_then(|value| value.text()).unwrap_or_default())
                    .collect(),
            )
        };
        let wanted = keys.about.iter().filter(|entry| entry.0 == Role::Id || entry.0.is_fact());
        let lists = wanted.map(|&(role, key, node)| {
            match node
                .texts()
                .or_else(|| joined(node))
                .or_else(|| node.text().map(|value| vec![value; count]))
            {
                Some(values) if values.len() == count => Ok((role, values, key)),
                values => Err(Error::input(format!(
                    "`{key}` lists {} entries for {count} diagram(s)",
                    values.map_or(0, |values| values.len())
                ))
                .help(format!(
                    "give a list with one for each diagram, or leave it out with --columns _={key}"
                ))),
            }
        });
        lists.collect::<Result<_>>().map(Self)
    }

    /// Adds the diagram in `row`. `id` counts if there is no list of ids.
    fn open(&self, row: usize, id: Option<&str>, into: &mut Collector) -> Result<usize> {
        let listed = self.0.iter().find(|list| list.0 == Role::Id).map(|list| &*list.1[row]);
        let diagram = into.new_diagram(listed.or(id))?;
        for (role, values, key) in &self.0 {
            if let Role::Variable(kind) = role {
                into.variables.read_key(*kind, key, diagram, &values[row])?;
            }
            if let (Role::Tag(tag), value) = (role, &values[row])
                && !matches!(&**value, "" | "NaN")
            {
                into.tag(diagram, *tag, &cell::tidy(value))?;
            }
        }
        Ok(diagram)
    }
}

/// An array, or what `tolist` makes of one.
fn is_rectangular(batch: View) -> bool {
    let shape = |item: View| if let View::Grid { is_gudhi: false, .. } = item { item.matrix() } else { None };
    let first = batch.items().next().and_then(shape);
    matches!(batch, View::Grid { .. })
        || (batch.len() > 1 && first.is_some() && batch.items().all(|item| shape(item) == first))
}

/// GUDHI's ordinary, relative, upward and downward extended points, each on its side of the diagonal.
fn is_extended<'a>(items: impl Iterator<Item = View<'a>> + Clone) -> bool {
    let is_part = |(index, item): (usize, View)| {
        matches!(item, View::Grid { is_gudhi: true, .. } | View::List([]))
            && item.rows().all(|row| if index % 2 == 0 { row[1] <= row[2] } else { row[1] >= row[2] })
    };
    let is_under = |item: View| item.rows().any(|row| row[1] > row[2]);
    items.clone().count() == 4 && items.clone().enumerate().all(is_part) && items.into_iter().any(is_under)
}

fn no_points(view: View) -> Error {
    let values: Vec<_> = view
        .items()
        .take(4)
        .map(|item| if let View::Scalar(node) = item { node.text() } else { None })
        .collect();
    let found = match view {
        View::Scalar(node) => {
            format!("the value {}", cell::quoted(node.text().unwrap_or_default().as_bytes()))
        }
        _ => format!(
            "a list that starts with {}",
            listing(&values.into_iter().map(|value| value.unwrap_or("[...]".into())).collect::<Vec<_>>())
        ),
    };
    Error::input(format!(
        "{found} stands where points should be, in rows of equal length that hold only numbers"
    ))
    .help(LAYOUTS)
}
