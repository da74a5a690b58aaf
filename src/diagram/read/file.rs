//! The diagrams of one file.

use std::path::Path;

use super::cell::Numbers;
use super::collector::{Collector, Draft};
use super::columns::Role;
use super::contents::{self, Contents};
use super::guess::DIM_FIRST;
use super::node::{Floats, Node};
use super::options::Reader;
use super::{nested, ripser, text};
use crate::{Error, Result};

pub(super) fn read(path: &Path, reader: &Reader) -> Result<Draft> {
    if reader.usual.is_none() && contents::ending(path) == "pers" {
        return read(path, &Reader { usual: Some(DIM_FIRST.into()), ..reader.clone() });
    }
    contents::open(path, reader, |contents, log| {
        let mut into = Collector::new(reader);
        match contents {
            Contents::Native(..) if reader.columns.of_clouds => {
                return Err(Error::input("it is ppe's own data file, which needs no further step")
                    .help("give it to `ppe train` or `ppe inspect`"));
            }
            Contents::Native(diagrams, others) => {
                for (name, node) in &others {
                    let role =
                        reader.columns.given(name).filter(|role| role.is_fact()).unwrap_or(Role::Spare);
                    let place = into.facts.place(role, name, "columns");
                    for (diagram, cell) in node.cells().unwrap_or_default().into_iter().enumerate() {
                        into.fact(place, diagram, cell, &mut Numbers::default())?;
                    }
                }
                return Ok(Draft { diagrams: *diagrams, facts: into.facts, log, has_channels: true });
            }
            _ => into.log.add(&log),
        }
        into.log.notes = log.notes;
        match contents {
            Contents::Text(file) if ripser::is_output(&file.head) => ripser::read(&file, &mut into)?,
            Contents::Text(file) => text::read(&file, reader, &mut into)?,
            Contents::Tree(root) if reader.columns.of_clouds => {
                nested::read(&unpacked(root)?, reader, &mut into)?
            }
            Contents::Tree(root) => nested::read(&root, reader, &mut into)?,
            Contents::Native(..) => {}
        }
        into.finish()
    })
}

/// Splits clouds that are packed end to end at their `offsets`, and gives `labels` the `class_names` that they count.
fn unpacked(root: Node) -> Result<Node> {
    let numbers = |key| {
        root.get(key)?
            .cells()?
            .iter()
            .map(|cell| cell.text().ok()??.parse().ok())
            .collect::<Option<Vec<usize>>>()
    };
    let mut changes = Vec::new();
    if let (Some(points), Some(_)) = (root.get("points").and_then(Node::as_array), root.get("offsets")) {
        let (values, rows, width) = (points.values(), points.rows, points.width);
        let bounds = numbers("offsets")
            .filter(|bounds| bounds.is_sorted() && (bounds.first(), bounds.last()) == (Some(&0), Some(&rows)))
            .ok_or_else(|| {
                Error::input(format!("`offsets` does not rise from 0 to the {rows} points"))
                    .help("cloud i is points[offsets[i]:offsets[i + 1]]")
            })?;
        let cloud = |span: &[usize]| {
            Node::rows(Floats::Owned(values[span[0] * width..span[1] * width].into()), width, false)
        };
        changes.push(("points", "offsets", Node::List(bounds.windows(2).map(cloud).collect())));
    }
    let named =
        numbers("labels").zip(root.get("class_names").and_then(Node::cells)).and_then(|(codes, names)| {
            codes.iter().map(|&code| Some(Node::Text(names.get(code)?.text().ok()??.into()))).collect()
        });
    changes.extend(named.map(|named| ("labels", "class_names", Node::List(named))));
    let Node::Map(mut entries) = root else { return Ok(root) };
    for (key, used, node) in changes {
        entries.retain(|entry| ![key, used].contains(&&*entry.0));
        entries.push((key.into(), node));
    }
    Ok(Node::Map(entries))
}
