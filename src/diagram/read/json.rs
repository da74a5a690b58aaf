//! JSON as Python writes it, with `Infinity` and `NaN`; also one value on each line.

use std::fmt;
use std::io::Read;

use serde::de::{self, Deserialize, DeserializeSeed, MapAccess, SeqAccess};

use super::cell;
use super::node::{Grid, NULL, Node};
use super::rows::{TextFile, unreadable};
use crate::{Error, Result};

const MAX_DEPTH: usize = 32;
const MAX_BYTES: u64 = 2 << 30;

pub(super) fn is_json(head: &str) -> bool {
    unfenced(head).starts_with(['[', '{']) || is_printed_tuples(unfenced(head))
}

/// What Python prints for GUDHI's result: `(1, (0.5, inf))`, in a list or one on each line.
fn is_printed_tuples(text: &str) -> bool {
    text.trim_start_matches('[')
        .strip_prefix('(')
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit() || first == '-'))
}

pub(super) fn parse(file: &TextFile) -> Result<Node> {
    let size = file.size()?;
    if size > MAX_BYTES {
        return Err(Error::input(format!(
            "it has {size} bytes, and the limit for JSON is {} GiB",
            MAX_BYTES >> 30
        ))
        .help("split it into several files, or write a CSV or .npz file"));
    }
    let mut bytes = Vec::new();
    file.bytes()?.read_to_end(&mut bytes).map_err(unreadable)?;
    let text =
        unfenced(str::from_utf8(&bytes).map_err(|cause| cell::not_utf8(&bytes[cause.valid_up_to()..]))?);
    let respelled =
        is_printed_tuples(text).then(|| text.replace('(', "[").replace(')', "]").replace("inf", "Infinity"));
    let text = respelled.as_deref().unwrap_or(text);
    let invalid = |cause: json5::Error| {
        Error::input(format!("it is not valid JSON: {cause}"))
            .help("write it with json.dump, or copy it again if it was cut short")
    };
    let value = |text| json5::from_str::<Document>(text).map(|document| document.0);
    let lines = || (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    if lines().nth(1).is_none() || lines().next().is_some_and(|(_, first)| value(first).is_err()) {
        return value(text).map_err(invalid);
    }
    let values = lines()
        .map(|(number, line)| value(line).map_err(|cause| invalid(cause).at(format_args!("line {number}"))));
    values.collect::<Result<_>>().map(list)
}

/// Without the comments above it, or a Markdown fence around it.
fn unfenced(text: &str) -> &str {
    let mut text = text.trim();
    while text.starts_with("```") || text.starts_with("//") {
        text = text.split_once('\n').map_or("", |(_, rest)| rest).trim_end_matches('`').trim();
    }
    text
}

struct Document(Node);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: de::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Value { depth: 0 }.deserialize(source).map(Self)
    }
}

#[derive(Clone, Copy)]
struct Value {
    depth: usize,
}

impl Value {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("it is nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'de> DeserializeSeed<'de> for Value {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<Node, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Value {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Number(NULL))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Text(value.to_string().into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Node, A::Error> {
        let (inner, mut items) = (self.inner()?, Vec::new());
        while let Some(item) = source.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(list(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Node, A::Error> {
        let (inner, mut entries) = (self.inner()?, Vec::new());
        while let Some(key) = source.next_key::<String>()? {
            entries.push((key.into(), source.next_value_seed(inner)?));
        }
        Ok(Node::Map(entries.into()))
    }
}

/// Rows of numbers become a grid, which takes a fraction of the memory.
fn list(items: Vec<Node>) -> Node {
    grid(&items).map_or_else(|| Node::List(items.into()), |grid| Node::Grid(grid.into()))
}

fn grid(rows: &[Node]) -> Option<Grid> {
    let number = |node: &Node| match node {
        Node::Number(number) => Some(*number),
        // Strict JSON has no infinity, so some programs write "inf". Other text may be an id.
        Node::Text(text) => cell::number(text).filter(|number| {
            number.is_infinite() || text.contains(['.', 'e']) || number.to_string() == **text
        }),
        _ => None,
    };
    let (mut values, mut form) = (Vec::new(), None);
    for row in rows {
        let Node::List(row) = row else { return None };
        let (first, rest, is_gudhi) = match &row[..] {
            [dim, Node::List(pair)] if pair.len() == 2 => (dim, &pair[..], true),
            [first, rest @ ..] => (first, rest, false),
            [] => return None,
        };
        if *form.get_or_insert((1 + rest.len(), is_gudhi)) != (1 + rest.len(), is_gudhi) {
            return None;
        }
        for node in [first].into_iter().chain(rest) {
            values.push(number(node)?);
        }
    }
    values.shrink_to_fit();
    form.map(|(width, is_gudhi)| Grid { shape: vec![rows.len(), width], values, is_gudhi })
}
