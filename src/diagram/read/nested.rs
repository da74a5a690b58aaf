//! Finds the diagrams in a tree of lists, objects and arrays.

use super::case::SHORTEST_WORD;
use super::cell::{Cell, OrderedSet, listing, tidy};
use super::collector::{Collector, Destination};
use super::columns::Role;
use super::guess::SHAPES;
use super::keys::{Content, ObjectKeys, split_of};
use super::matrices::{self, Placed};
use super::node::{Floats, Node};
use super::options::{Met, Parts, Reader};
use super::records;
use crate::{Error, Result, flag, message};

/// More arrays than this are diagrams, unless their values speak for dimensions. More than twice as many always are.
pub(super) const MOST_LIKELY_DIMENSIONS: usize = 4;

pub(super) fn read(root: &Node, reader: &Reader, into: &mut Collector) -> Result<()> {
    // `np.loadtxt` and `np.squeeze` turn a diagram of one point into a flat list.
    let values = (!reader.in_memory && matches!(root.items().len(), 2 | 3)).then(|| root.cells()).flatten();
    let values: Option<Vec<_>> = values.and_then(|cells| cells.into_iter().map(Cell::number).collect());
    let point = values.map(|values| Node::rows(Floats::Owned(values), root.items().len(), false));
    let mut walk = TreeWalk { reader, into, arrays: Vec::new(), batch: 0, channel_keys: Vec::new() };
    walk.any(point.as_ref().unwrap_or(root), "", None, Destination::default())?;
    matrices::read(&walk.arrays, reader, walk.into)
}

struct TreeWalk<'a, 'b> {
    reader: &'b Reader,
    into: &'b mut Collector,
    arrays: Vec<Placed<'a>>,
    batch: usize,
    /// What the keys of an earlier diagram meant, which were all its channels. Most diagrams repeat them.
    channel_keys: Vec<Content<'a>>,
}

impl<'a> TreeWalk<'a, '_> {
    /// Anything that holds one diagram or many. It lies under `key`, beside the ids or labels of `count` diagrams.
    fn any(
        &mut self,
        node: &'a Node<'a>,
        key: &str,
        count: Option<usize>,
        to: Destination<'a>,
    ) -> Result<()> {
        let reader = self.reader;
        let needs_list = reader.in_memory && reader.parts != Some(Parts::Channels) && count.is_none();
        match node {
            _ if records::holds_points(node, &reader.columns) => records::read(node, to, reader, self.into),
            _ if node.is_empty() && (needs_list || node.as_array().is_some_and(|array| array.is_stacked)) => {
                Ok(())
            }
            _ if node.is_empty() => self.into.new_diagram().map(drop),
            Node::Array(array) if needs_list && !reader.columns.in_order.contains(&Role::Id) => {
                Err(Error::input(format!(
                    "X is an array of shape ({}, {}), not a list of diagrams",
                    array.rows, array.width
                ))
                .help(format!("if X is one diagram, give [X]; {SHAPES}")))
            }
            Node::Array(array) => {
                if reader.in_memory {
                    self.into.log.meet(Met::Parts);
                }
                matrices::read(&[Placed { array, to, batch: 0 }], reader, self.into)
            }
            Node::List(items) if self.holds_one(items.iter(), key, count)? => {
                let diagram = Some(self.into.new_diagram()?);
                self.diagram(node, Destination { diagram, ..to })
            }
            Node::List(_) => self.batches(&[(node, key, to)]),
            Node::Map(entries) => self.object(entries, count, to),
            _ => Err(no_points(node)),
        }
    }

    fn object(
        &mut self,
        entries: &'a [(Box<str>, Node<'a>)],
        count: Option<usize>,
        to: Destination<'a>,
    ) -> Result<()> {
        let all = || entries.iter().map(|(key, node)| (&**key, node));
        // np.savez(file, X, y), perhaps with more columns
        if let [("arr_0", batch), ("arr_1", labels)] = all().take(2).collect::<Vec<_>>()[..]
            && all().skip(1).all(|(_, node)| node.is_flat())
        {
            return self.keyed([("X", batch), ("y", labels)].into_iter().chain(all().skip(2)), count, to);
        }
        // `train_1` is an id, and `class_names` may lie beside `X_train`.
        let parts = || all().filter_map(|(key, node)| Some((split_of(key)?, node)));
        let has_labels = parts().any(|((_, rest), _)| self.reader.columns.role(rest) == Some(Role::Label));
        let holds_many = |((_, rest), node): ((&str, &str), &Node)| {
            rest.parse::<usize>().is_err() && !node.is_flat() && node.as_array().is_none()
        };
        if !parts().any(holds_many)
            || !has_labels && all().any(|(key, node)| split_of(key).is_none() && !node.is_flat())
        {
            return self.keyed(all(), count, to);
        }
        for split in parts().map(|((split, _), _)| split).collect::<OrderedSet<_>>() {
            let start = self.into.len();
            self.keyed(
                parts().filter(|part| part.0.0 == split).map(|((_, key), node)| (key, node)),
                None,
                to,
            )?;
            (start..self.into.len())
                .try_for_each(|diagram| self.into.word(Role::Split, "split", diagram, split))?;
        }
        self.into.log.note("the keys give the splits");
        let others = all().filter(|(key, node)| split_of(key).is_none() && node.is_flat());
        let mut keys = ObjectKeys::of(others, self.reader, &mut self.into.log)?;
        keys.about.iter_mut().for_each(|own| own.0 = Role::Spare);
        keys.describe(0..self.into.len(), self.into)
    }

    fn keyed(
        &mut self,
        entries: impl Iterator<Item = (&'a str, &'a Node<'a>)>,
        count: Option<usize>,
        to: Destination<'a>,
    ) -> Result<()> {
        let mut keys = ObjectKeys::of(entries, self.reader, &mut self.into.log)?;
        let (start, count, to) = (self.into.len(), keys.count().or(count), keys.narrow(to)?);
        // Other numbers are ids, which keep their order and so their labels.
        if keys.content.iter().all(|own| own.key.starts_with("arr_")) {
            keys.content.sort_by_key(|own| own.position);
        }
        match keys.content[..] {
            [] => return Err(no_content(&keys)),
            [Content { key, node, name: None, dim: None, position }]
                if position.is_none() || key == "arr_0" =>
            {
                self.any(node, key, count, to)?
            }
            ref content if self.are_batches(content, count) => self.lists(content, count, to)?,
            ref content if self.are_channels(content, count)? => {
                let diagram = Some(self.into.new_diagram()?);
                self.channels(content, Destination { diagram, ..to })?;
            }
            ref content => self.by_id(content, to)?,
        }
        keys.describe(start..self.into.len(), self.into)
    }

    /// What the user said that several arrays or keys are: whether they are channels.
    fn chosen(&mut self) -> Option<bool> {
        self.into.log.meet(Met::Parts);
        self.reader.parts.map(|parts| parts == Parts::Channels)
    }

    /// Whether a list's items are the parts of one diagram.
    fn holds_one(
        &mut self,
        items: impl ExactSizeIterator<Item = &'a Node<'a>> + Clone,
        key: &str,
        count: Option<usize>,
    ) -> Result<bool> {
        let length = items.len();
        if count.is_some_and(|count| count > 1 || count == length) {
            return Ok(false);
        }
        if let Some(are_channels) = self.chosen() {
            return Ok(are_channels && items.clone().all(|item| self.is_part(item)));
        }
        if self.reader.in_memory && count.is_none() {
            return Ok(false);
        }
        let may_be_one =
            items.clone().all(|item| self.is_pairs(item)) && length <= 2 * MOST_LIKELY_DIMENSIONS;
        let is_one = match self.evidence(items) {
            _ if may_be_one && count == Some(1) => true,
            Some(false) if may_be_one && key == "dgms" && (2..=MOST_LIKELY_DIMENSIONS).contains(&length) => {
                return Err(two_readings(length, "arrays"));
            }
            Some(is_one) => is_one,
            None if key == "dgms" => true,
            None => return Err(two_readings(length, "arrays")),
        };
        if is_one {
            let option = flag("parts").with("diagrams");
            self.into
                .log
                .note(message!("its arrays are the dimensions of one diagram; {} reads each as one", option));
        }
        Ok(is_one)
    }

    /// Whether the items are the parts of one diagram, if their number or their values decide it.
    fn evidence(&self, mut items: impl ExactSizeIterator<Item = &'a Node<'a>> + Clone) -> Option<bool> {
        let length = items.len();
        if items.clone().all(is_channel) || is_extended(items.clone()) {
            return Some(true);
        }
        if length == 1
            || length > 2 * MOST_LIKELY_DIMENSIONS
            || items.clone().any(|item| !self.is_pairs(item) || is_stacked(item))
        {
            return Some(false);
        }
        // In a Rips or alpha complex, only the classes of dimension 0 are all born at 0.
        let is_born_at_zero = |item: &Node| {
            item.as_array().is_some_and(|own| {
                own.rows > 0 && own.values().iter().step_by(own.width).all(|&birth| birth == 0.0)
            })
        };
        match items.clone().filter(|item| is_born_at_zero(item)).count() {
            1 if items.next().is_some_and(is_born_at_zero) => Some(true),
            0 | 1 if length <= MOST_LIKELY_DIMENSIONS => None,
            _ => Some(false),
        }
    }

    /// Whether this is an array that says nothing of its dimension.
    fn is_pairs(&self, node: &Node) -> bool {
        let columns = &self.reader.columns;
        let lacks_dim = |width: usize| {
            width == 2 || columns.in_order.len() == width && !columns.in_order.contains(&Role::Dim)
        };
        match node {
            Node::Array(array) => array.rows == 0 || lacks_dim(array.width),
            Node::List(items) => items.iter().all(Node::is_empty),
            _ => node.entries().is_some_and(<[_]>::is_empty),
        }
    }

    /// Whether this can be one channel of a diagram.
    fn is_part(&self, node: &Node) -> bool {
        node.is_empty()
            || node.as_array().is_some()
            || is_channel(node)
            || records::holds_points(node, &self.reader.columns)
    }

    /// Whether a list cannot be the parts of one diagram.
    fn holds_many(&self, list: &Node) -> bool {
        let items = list.items();
        if items.iter().all(|item| self.is_pairs(item)) {
            return items.len() > 2 * MOST_LIKELY_DIMENSIONS
                && !self.reader.in_memory
                && !is_stacked(&items[0]);
        }
        let are_extended = items.len() == 4
            && items.iter().all(|item| item.is_empty() || item.as_array().is_some_and(|own| own.is_gudhi));
        items.len() > 1
            && !are_extended
            && !items.iter().any(is_channel)
            && !records::holds_points(list, &self.reader.columns)
    }

    /// Whether each key holds a list of diagrams.
    fn are_batches(&self, content: &[Content<'a>], count: Option<usize>) -> bool {
        let is_batch = |own: &Content<'a>| {
            let (items, length) = (own.node.items(), own.node.items().len());
            let is_listed =
                count == Some(length) && length > 1 && (length != content.len() || own.dim.is_some());
            let is_x = self.reader.in_memory
                && self.reader.parts != Some(Parts::Diagrams)
                && count != Some(content.len());
            (count != Some(1) || length == 1)
                && items.first().map_or(is_x && own.node.is_empty(), |first| {
                    is_x || is_listed || is_stacked(first) || own.dim.is_some()
                })
                && !records::holds_points(own.node, &self.reader.columns)
        };
        content.iter().all(is_batch)
            || count != Some(1) && content.iter().any(|own| self.holds_many(own.node))
    }

    /// Several lists of diagrams: one for each channel, or one for each class.
    fn lists(&mut self, lists: &[Content<'a>], count: Option<usize>, to: Destination<'a>) -> Result<()> {
        let length = lists[0].node.items().len();
        let is_one_diagram =
            |own: &Content<'a>| length > 0 && self.evidence(own.node.items().iter()) == Some(true);
        let is_x = self.reader.in_memory && (lists.len() == 1 || !lists.iter().all(is_one_diagram));
        let are_channels = match self.chosen() {
            _ if lists.len() == 1 && lists[0].dim.is_none() && !is_x => {
                return self.batches(&[(lists[0].node, lists[0].key, to)]);
            }
            _ if count == Some(length) || lists.iter().all(|own| own.dim.is_some()) => true,
            Some(are_channels) => are_channels,
            None if is_x => true,
            None if lists.iter().any(|own| own.node.items().len() != length) && !self.reader.in_memory => {
                false
            }
            None => return Err(two_readings(lists.len(), "keys")),
        };
        if are_channels {
            self.into.log.note("each key holds one channel of the same samples");
            let batches = lists.iter().map(|own| Ok((own.node, own.key, own.within(to)?)));
            return self.batches(&batches.collect::<Result<Vec<_>>>()?);
        }
        self.into.log.note("each key is a class, and holds its diagrams");
        for &Content { key, node, .. } in lists {
            let start = self.into.len();
            self.batches(&[(node, key, to)])?;
            (start..self.into.len())
                .try_for_each(|diagram| self.into.word(Role::Label, "keys", diagram, &tidy(key)))?;
        }
        Ok(())
    }

    /// Lists with one item for each diagram, each with its key. Several are the channels of the same diagrams.
    fn batches(&mut self, batches: &[(&'a Node<'a>, &str, Destination<'a>)]) -> Result<()> {
        let (start, (first, first_key, _)) = (self.into.len(), batches[0]);
        let count = first.items().len();
        (0..count).try_for_each(|_| self.into.new_diagram().map(drop))?;
        for &(batch, key, to) in batches {
            if batch.items().len() != count || count == 0 && !batch.is_empty() {
                return Err(Error::input(format!(
                    "`{first_key}` holds {count} diagrams, but `{key}` holds {}",
                    batch.items().len()
                ))
                .help(format!("give each key a list of the same samples; {SHAPES}")));
            }
            self.batch += 1;
            self.arrays.reserve(count);
            for (diagram, item) in (start..).zip(batch.items()) {
                self.diagram(item, Destination { diagram: Some(diagram), ..to })
                    .map_err(|error| error.at(format_args!("diagram {diagram} (counting from 0)")))?;
            }
        }
        Ok(())
    }

    /// Whether the keys name the channels of one diagram, and not diagrams.
    fn are_channels(&mut self, content: &[Content<'a>], count: Option<usize>) -> Result<bool> {
        let are_dims = content.iter().all(|own| own.name.is_none() && own.dim.is_some());
        if count.is_some_and(|count| count > 1) {
            return Ok(false);
        }
        if let Some(are_channels) = self.chosen().or((are_dims || count == Some(1)).then_some(true)) {
            return Ok(are_channels);
        }
        let mut by_position: Vec<_> = content.iter().collect();
        by_position.sort_by_key(|own| own.position);
        if by_position.iter().enumerate().all(|(at, own)| own.position == Some(at)) {
            return self.holds_one(by_position.iter().map(|own| own.node), "", None);
        }
        // A few words, such as `rips` and `alpha`, may name samples or filtrations.
        let names: OrderedSet<_> = content.iter().map(|own| own.name.unwrap_or(own.key)).collect();
        let is_word = |name: &&str| name.len() >= SHORTEST_WORD && !name.contains(char::is_numeric);
        if (2..=MOST_LIKELY_DIMENSIONS).contains(&names.len()) && names.iter().all(is_word) {
            return Err(two_readings(names.len(), "keys"));
        }
        Ok(false)
    }

    /// Each key is a diagram's id. `a_H0` and `a_H1` are one diagram.
    fn by_id(&mut self, content: &[Content<'a>], to: Destination<'a>) -> Result<()> {
        let has_dims = content.iter().all(|own| own.name.is_some() && own.dim.is_some());
        for &Content { key, node, name, dim, .. } in content {
            let diagram = match name {
                Some(name) if has_dims => self.into.diagram(&tidy(name))?,
                _ => self.into.new_diagram()?,
            };
            let to = Destination { diagram: Some(diagram), dim: dim.filter(|_| has_dims).or(to.dim), ..to };
            self.diagram(node, to).map_err(|error| error.at(format_args!("`{key}`")))?;
            if !has_dims && !key.starts_with("arr_") {
                self.into.name(diagram, &tidy(key))?;
            }
        }
        self.into.log.keys_are_ids = content.len() > 1 && !self.into.ids.is_empty();
        self.into.log.note("each key holds a diagram");
        Ok(())
    }

    /// Anything that holds points of one diagram.
    fn diagram(&mut self, node: &'a Node<'a>, to: Destination<'a>) -> Result<()> {
        match node {
            _ if node.is_empty() => self.into.empty_channel(to),
            Node::Array(array) => self.arrays.push(Placed { array, to, batch: self.batch }),
            _ if records::holds_points(node, &self.reader.columns) => {
                records::read(node, to, self.reader, self.into)?
            }
            Node::Map(entries) if self.repeats_channel_keys(entries) => {
                let keys = std::mem::take(&mut self.channel_keys);
                keys.iter()
                    .zip(entries)
                    .try_for_each(|(own, (_, node))| self.diagram(node, own.within(to)?))?;
                self.channel_keys = keys;
            }
            Node::Map(entries) => {
                let keys = ObjectKeys::of(
                    entries.iter().map(|(key, node)| (&**key, node)),
                    self.reader,
                    &mut self.into.log,
                )?;
                if keys.content.is_empty() && !keys.about.is_empty() {
                    return Err(no_content(&keys));
                }
                self.channels(&keys.content, keys.narrow(to)?)?;
                to.diagram.map_or(Ok(()), |diagram| keys.describe(diagram..diagram + 1, self.into))?;
                // With `parts`, which keys are kept depends on their values too.
                if keys.content.len() == entries.len() && self.reader.parts.is_none() {
                    self.channel_keys = keys.content;
                }
            }
            Node::List(items) if !items.iter().any(|item| item.is_flat() && item.entries().is_none()) => {
                if self.chosen() != Some(true) && self.holds_many(node) {
                    return Err(Error::input(format!(
                        "a list of {} diagrams stands where one diagram should be",
                        items.len()
                    ))
                    .help(message!(
                        "give one flat list of diagrams; if these are the channels of one, pass {}",
                        flag("parts").with("channels")
                    )));
                }
                for (index, item) in items.iter().enumerate() {
                    let dim = u16::try_from(index)
                        .map_err(|_| Error::input("a diagram has more than 65536 dimensions").help(SHAPES))?;
                    let is_numbered = self.is_pairs(item)
                        && (!item.is_empty() || items.iter().all(|own| self.is_pairs(own)));
                    self.diagram(item, Destination { dim: to.dim.or(is_numbered.then_some(dim)), ..to })?;
                }
            }
            _ => return Err(no_points(node)),
        }
        Ok(())
    }

    fn repeats_channel_keys(&self, entries: &[(Box<str>, Node)]) -> bool {
        let repeats = |(own, (key, node)): (&Content, &(Box<str>, Node))| {
            *own.key == **key && !node.is_flat() && node.entries().is_none()
        };
        self.channel_keys.len() == entries.len() && self.channel_keys.iter().zip(entries).all(repeats)
    }

    /// The entries of an object inside one diagram: its dimensions, or its filtrations.
    fn channels(&mut self, content: &[Content<'a>], to: Destination<'a>) -> Result<()> {
        content.iter().try_for_each(|own| self.diagram(own.node, own.within(to)?))
    }
}

fn is_stacked(node: &Node) -> bool {
    node.items().first().unwrap_or(node).as_array().is_some_and(|array| array.is_stacked)
}

/// An object that gives its dimension or filtration, and nothing about a sample.
fn is_channel(item: &Node) -> bool {
    let values = item.entries().into_iter().flatten().filter(|entry| entry.1.cell().is_some());
    let mut roles = values.filter_map(|entry| Role::named(&entry.0)).peekable();
    roles.peek().is_some() && roles.all(|role| matches!(role, Role::Dim | Role::Filtration))
}

/// GUDHI's ordinary, relative, upward and downward extended points, each on its side of the diagonal.
fn is_extended<'a>(items: impl ExactSizeIterator<Item = &'a Node<'a>> + Clone) -> bool {
    let lifetimes = |item: &Node| match item.as_array() {
        Some(array) if array.is_gudhi => {
            Some(array.values().chunks_exact(3).map(|row| row[2] - row[1]).collect())
        }
        _ => item.is_empty().then(Vec::new),
    };
    let Some(parts) = (items.len() == 4).then(|| items.map(lifetimes).collect::<Option<Vec<_>>>()).flatten()
    else {
        return false;
    };
    let is_on_its_side = |(index, part): (usize, &Vec<f64>)| {
        part.iter().all(|&own| if index % 2 == 0 { own >= 0.0 } else { own <= 0.0 })
    };
    parts.iter().enumerate().all(is_on_its_side) && parts.iter().flatten().any(|&own| own < 0.0)
}

pub(super) fn two_readings(count: usize, things: &str) -> Error {
    let [diagrams, channels] = ["diagrams", "channels"].map(|parts| flag("parts").with(parts));
    Error::input(format!(
        "its {count} {things} may hold different diagrams, or the dimensions or filtrations of the same"
    ))
    .help(message!("pass {} or {}", diagrams, channels))
}

fn no_content(keys: &ObjectKeys) -> Error {
    let names: Vec<_> = keys.about.iter().map(|own| own.1).collect();
    Error::input(format!("none of its keys holds points; it has [{}]", listing(&names))).help(SHAPES)
}

fn no_points(node: &Node) -> Error {
    let flat = node.items().iter().find(|item| item.is_flat() && item.cell().is_none()).unwrap_or(node);
    let found = flat.cell().map_or_else(
        || format!("a list of shape ({},)", flat.items().len()),
        |cell| format!("the value {}", cell.quoted()),
    );
    Error::input(format!(
        "{found} stands where points should be, in rows of equal length that hold only numbers"
    ))
    .help(SHAPES)
}
