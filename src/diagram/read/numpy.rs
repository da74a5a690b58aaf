//! .npy and .npz files, as a tree.

use std::io::BufRead;
use std::path::Path;

use super::columns::naming;
use super::foreign::pickle;
use super::node::{Floats, Node};
use super::options::{ReadLog, Reader};
use crate::diagram::archive::Archive;
use crate::diagram::npy::{Array, PICKLED, Value};
use crate::diagram::set::{check_diagram_count, check_point_count};
use crate::{Diagrams, Error, Result, message};

const NATIVE_ARRAYS: &str = "format_version points channels offsets labels ids groups splits channel_names origin \
    targets target_names covariates covariate_names";

pub(super) fn npz(archive: &mut Archive, path: &Path, reader: &Reader) -> Result<Node<'static>> {
    archive.check_total_size()?;
    let load = format!("dict(np.load({path:?}, allow_pickle=True))");
    let names = archive.names();
    let entries = names.iter().filter_map(|member| {
        let name = member.strip_suffix(".npy")?;
        let node = archive.member(member).and_then(|(size, data)| npy(size, data, reader, &load));
        Some(node.map(|node| (name.into(), node)).map_err(|error| error.at(format_args!("array `{name}`"))))
    });
    entries.collect::<Result<_>>().map(Node::Map)
}

/// The arrays of ppe's own file that its format does not name, and that have a value for each of its `diagrams`.
pub(super) fn beside_native(
    path: &Path,
    members: &[String],
    diagrams: &Diagrams,
    reader: &Reader,
    log: &mut ReadLog,
) -> Result<Vec<(Box<str>, Node<'static>)>> {
    let (mut others, count) = (Vec::new(), diagrams.len());
    let is_native = |name: &str| {
        NATIVE_ARRAYS.split(' ').any(|own| own == name)
            || (name == "sample_weight" && diagrams.weights().is_some())
    };
    let names = members.iter().filter_map(|member| Some((member, member.strip_suffix(".npy")?)));
    for (member, name) in names.filter(|(_, name)| !is_native(name)) {
        log.see(&reader.columns, name);
        let mut archive = Archive::open(path, "a .npz file", "copy or make the file again")?;
        let shape = archive.member(member).and_then(|(size, data)| Ok(Array::new(size, data)?.shape()));
        let shape = shape.map_err(|error| {
            let option = naming(format!("_={name}"));
            let help = message!("save it as numbers or strings, or leave it out with {}", option);
            error.at(format_args!("array `{name}`")).help(help)
        })?;
        if shape == [count] || shape == [count, 1] {
            let (size, data) = archive.member(member)?;
            others.push((name.into(), npy(size, data, reader, "")?));
        }
    }
    Ok(others)
}

/// `load` is the Python that opens the file if it is a pickle.
pub(super) fn npy(size: u64, data: impl BufRead, reader: &Reader, load: &str) -> Result<Node<'static>> {
    let array = Array::new(size, data).map_err(|error| match error.to_string().starts_with(PICKLED) {
        true => pickle("it is an object array, which NumPy stores as a pickle", load),
        false => error,
    })?;
    let shape = array.shape();
    match shape[..] {
        [] | [_] => {}
        [_, 1] if array.holds_text() => {}
        [_, _, _, _, _, ..] => {
            return Err(
                Error::input(format!("its shape is {shape:?}")).help("save an array of at most four axes")
            );
        }
        [ref outer @ .., points, _] => {
            check_diagram_count(outer.iter().fold(1, |count, &length| length.max(1).saturating_mul(count)))?;
            // With an id column, the rows are those of many diagrams.
            check_point_count(if outer.is_empty() && reader.columns.are_in_order() { 0 } else { points })?;
            return Ok(Node::array(Floats::Owned(array.row_major()?), &shape));
        }
    }
    check_diagram_count(array.len())?;
    let mut values = Vec::new();
    array.for_each(|_, value| {
        values.push(match value {
            Value::Integer(number) => Node::integer(number),
            Value::Float(number) => Node::Number(number),
            Value::Text(text) => Node::Text(text.into()),
        });
        Ok(())
    })?;
    Ok(if shape.is_empty() { values.remove(0) } else { Node::List(values) })
}
