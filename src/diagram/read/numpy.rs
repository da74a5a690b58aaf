//! .npy and .npz files, as a tree.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::Reader;
use super::foreign::pickle;
use super::node::{Grid, Node};
use super::rows::unreadable;
use crate::diagram::archive::Archive;
use crate::diagram::npy::{Array, PICKLED, Value};
use crate::diagram::set::{check_diagram_count, check_point_count};
use crate::{Error, Result};

pub(super) fn npy(path: &Path, reader: &Reader) -> Result<Node> {
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    node(
        size,
        BufReader::with_capacity(1 << 16, file),
        reader,
        &format!("np.load({path:?}, allow_pickle=True)"),
    )
}

pub(super) fn npz(archive: &mut Archive, path: &Path, reader: &Reader) -> Result<Node> {
    archive.check_total_size()?;
    let load = format!("dict(np.load({path:?}, allow_pickle=True))");
    let names = archive.names();
    let entries = names.iter().filter_map(|member| {
        let name = member.strip_suffix(".npy")?;
        let node = archive.member(member).and_then(|(size, data)| node(size, data, reader, &load));
        Some(node.map(|node| (name.into(), node)).map_err(|error| error.at(format_args!("array `{name}`"))))
    });
    entries.collect::<Result<_>>().map(Node::Map)
}

/// `load` is the Python that opens the file if it is a pickle.
fn node(size: u64, data: impl BufRead, reader: &Reader, load: &str) -> Result<Node> {
    let array = Array::new(size, data).map_err(|error| {
        if error.to_string().starts_with(PICKLED) {
            pickle("it is an object array, which NumPy stores as a pickle", load)
        } else {
            error
        }
    })?;
    let shape = array.shape();
    match shape[..] {
        [] => return scalars(array).map(|mut values| values.remove(0)),
        [length] => check_diagram_count(length)?,
        [length, 1] if array.holds_text() => check_diagram_count(length)?,
        // With an id column, the rows are those of many diagrams.
        [_, _] if reader.columns.are_in_order() => return grid(array, shape),
        [points, _] => return check_point_count(points).and_then(|()| grid(array, shape)),
        [ref outer @ .., points, _] => {
            check_diagram_count(outer.iter().fold(1, |count, &length| length.max(1).saturating_mul(count)))?;
            return check_point_count(points).and_then(|()| grid(array, shape));
        }
    }
    scalars(array).map(|values| Node::List(values.into()))
}

fn grid(array: Array<impl BufRead>, shape: Vec<usize>) -> Result<Node> {
    if shape.len() > 4 {
        return Err(Error::input(format!("its shape is {shape:?}"))
            .help("save (points, 2 or 3), (diagrams, points, 2 or 3) or (diagrams, dimensions, points, 2)"));
    }
    Ok(Node::Grid(Grid { shape, values: array.row_major()?, is_gudhi: false }.into()))
}

fn scalars(array: Array<impl BufRead>) -> Result<Vec<Node>> {
    let mut values = Vec::new();
    array.for_each(|_, value| {
        values.push(match value {
            Value::Integer(number) => Node::integer(number),
            Value::Float(number) => Node::Number(number),
            Value::Text(text) => Node::Text(text.into()),
        });
        Ok(())
    })?;
    Ok(values)
}
