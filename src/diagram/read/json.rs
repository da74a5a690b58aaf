//! JSON as Python writes it, with `Infinity` and `NaN`; also one value on each line.

use std::fmt;
use std::io::Read;

use serde::de::{self, Deserialize, DeserializeSeed, MapAccess, SeqAccess};

use super::cell::{self, NULL};
use super::node::{Floats, Node};
use super::rows::{TextFile, unreadable};
use crate::{Error, Result};

const MAX_DEPTH: usize = 32;
const MAX_BYTES: u64 = 2 << 30;

pub(super) fn is_json(head: &str) -> bool {
    let mut lines = head.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
    lines.next().is_some_and(|first| first.starts_with(['[', '{']) || is_printed_tuples(first))
}

/// What Python prints for GUDHI's result: `(1, (0.5, inf))`, in a list or one on each line.
fn is_printed_tuples(text: &str) -> bool {
    text.trim_start_matches('[')
        .strip_prefix('(')
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit() || first == '-'))
}

pub(super) fn parse(file: &TextFile, size: u64) -> Result<Node<'static>> {
    if size > MAX_BYTES {
        return Err(Error::input(format!(
            "it has {size} bytes, and the limit for JSON is {} GiB",
            MAX_BYTES >> 30
        ))
        .help("split it into several files, or write a CSV or .npz file"));
    }
    let mut bytes = Vec::new();
    file.bytes()?.read_to_end(&mut bytes).map_err(unreadable)?;
    let text = str::from_utf8(&bytes).map_err(|cause| cell::not_utf8(&bytes[cause.valid_up_to()..]))?.trim();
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

type Tree = Node<'static>;

struct Document(Tree);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: de::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        TreeSeed { depth: 0 }.deserialize(source).map(Self)
    }
}

#[derive(Clone, Copy)]
struct TreeSeed {
    depth: usize,
}

impl TreeSeed {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("it is nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'de> DeserializeSeed<'de> for TreeSeed {
    type Value = Tree;

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<Tree, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for TreeSeed {
    type Value = Tree;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Node::Number(NULL))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Node::Text(value.to_string().into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Node::integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Node::integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Node::Number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Node::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Tree, A::Error> {
        let (inner, mut items) = (self.inner()?, Vec::new());
        while let Some(item) = source.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(list(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Tree, A::Error> {
        let (inner, mut entries) = (self.inner()?, Vec::new());
        while let Some(key) = source.next_key::<String>()? {
            entries.push((key.into(), source.next_value_seed(inner)?));
        }
        Ok(Node::Map(entries))
    }
}

/// Rows of numbers become an array, which takes a fraction of the memory.
fn list(items: Vec<Tree>) -> Tree {
    array(&items).unwrap_or(Node::List(items))
}

fn array(rows: &[Tree]) -> Option<Tree> {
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
        let (first, rest, is_gudhi) = match row.items() {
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
    form.map(|(width, is_gudhi)| Node::rows(Floats::Owned(values), width, is_gudhi))
}
