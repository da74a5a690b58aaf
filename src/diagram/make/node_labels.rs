//! The file of a graph set that has one line for each node.

use super::graph_files::{GraphFiles, fields, whole_number};
use crate::{Error, Result, flag, message};

/// The first number on each line of `name`, which must have a line for each of `nodes` nodes.
pub(super) fn read(files: &mut GraphFiles, name: &str, nodes: usize) -> Result<Vec<i64>> {
    let with_help =
        |error: Error| error.help(message!("repair that file, or pass {}", flag("no-node-labels")));
    let mut labels = Vec::new();
    files
        .for_each_line(name, |line| {
            let Some(field) = fields(line).next() else { return Ok(()) };
            if labels.len() == nodes {
                return Err(Error::input(format!("there are more labels than the {nodes} nodes")));
            }
            labels.push(whole_number(field).ok_or_else(|| {
                let shown: String = String::from_utf8_lossy(field).chars().take(60).collect();
                Error::input(format!("the node label {shown:?} is not a whole number"))
            })?);
            Ok(())
        })
        .map_err(with_help)?;
    if labels.len() < nodes {
        return Err(with_help(Error::input(format!("{name} has {} labels for {nodes} nodes", labels.len()))));
    }
    Ok(labels)
}
