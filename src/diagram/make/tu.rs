//! The TUDataset text format.

use super::graph_dataset::{LAYOUTS, MAX_GRAPHS, check_room};
use super::graph_files::{GraphFiles, SAME_SET};
use super::{Graph, GraphDataset, node_labels};
use crate::diagram::Categories;
use crate::{Error, Result};

const EDGES: &str = "_A.txt";
const OWNERS: &str = "_graph_indicator.txt";
const LABELS: &str = "_graph_labels.txt";
const NODE_LABELS: &str = "_node_labels.txt";

/// The path, up to and including NAME, of each `NAME_A.txt`.
pub(super) fn stems(names: &[String]) -> Vec<String> {
    names.iter().filter_map(|name| name.strip_suffix(EDGES)).map(str::to_owned).collect()
}

pub(super) fn read(files: &mut GraphFiles, stem: &str, with_node_labels: bool) -> Result<GraphDataset> {
    let [edges_file, owners_file, labels_file, node_labels_file] =
        [EDGES, OWNERS, LABELS, NODE_LABELS].map(|ending| format!("{stem}{ending}"));
    if !files.names().contains(&owners_file) {
        return Err(Error::input(format!("there is no {owners_file}")).help(LAYOUTS));
    }

    let mut labels = None;
    if files.names().contains(&labels_file) {
        let labels = labels.insert(Vec::new());
        for_each_row(files, &labels_file, |[label]| check_room(labels.len()).map(|()| labels.push(label)))?;
    }

    // A graph with no nodes has a label, but no line in the indicator file.
    let mut sizes = vec![0_u32; labels.as_ref().map_or(0, Vec::len)];
    let (graph_count, counted_by) = match &labels {
        Some(labels) => (labels.len(), "labels"),
        None => (MAX_GRAPHS, "graphs at most"),
    };
    let mut nodes = Vec::new();
    for_each_row(files, &owners_file, |[number]| {
        let graph = index_of("graph", number, graph_count, counted_by)?;
        sizes.resize(sizes.len().max(graph + 1), 0);
        nodes.push((graph as u32, sizes[graph]));
        sizes[graph] += 1;
        Graph::check_size(sizes[graph] as usize).map_err(|error| error.at(format!("graph {number}")))
    })?;

    let mut edges = vec![Vec::new(); sizes.len()];
    for_each_row(files, &edges_file, |[a, b]| {
        let node = |number| index_of("node", number, nodes.len(), "nodes").map(|index| nodes[index]);
        let ((graph, from), (other, to)) = (node(a)?, node(b)?);
        if graph != other {
            return Err(Error::input(format!(
                "edge {a}, {b} joins graph {} to graph {}",
                graph + 1,
                other + 1
            ))
            .help("number the nodes from 1, straight through all the graphs"));
        }
        edges[graph as usize].push([from, to]);
        Ok(())
    })?;

    let graphs = sizes.into_iter().zip(edges).map(|(size, edges)| Graph::new(size as usize, edges));
    let mut graphs = graphs.collect::<Result<Vec<_>>>()?;
    if with_node_labels && files.names().contains(&node_labels_file) {
        graphs.iter_mut().for_each(|graph| graph.node_labels = Some(Vec::new()));
        for (&(graph, _), label) in
            nodes.iter().zip(node_labels::read(files, &node_labels_file, nodes.len())?)
        {
            graphs[graph as usize].node_labels.get_or_insert_default().push(label);
        }
    }
    Ok(GraphDataset { graphs, labels: labels.map(Categories::new), ..GraphDataset::default() })
}

/// No file counts another's lines, so an empty one would pass for a set without edges.
fn for_each_row<const N: usize>(
    files: &mut GraphFiles,
    name: &str,
    visit: impl FnMut([i64; N]) -> Result<()>,
) -> Result<()> {
    if files.for_each_row(name, visit)? {
        return Ok(());
    }
    Err(Error::input(format!("{name} is empty")).help("copy or make the file again"))
}

#[inline]
fn index_of(what: &str, number: i64, count: usize, counted: &str) -> Result<usize> {
    match usize::try_from(number) {
        Ok(number @ 1..) if number <= count => Ok(number - 1),
        Ok(1..) => {
            Err(Error::input(format!("{what} {number} is named, but there are {count} {counted}"))
                .help(SAME_SET))
        }
        _ => {
            Err(Error::input(format!("{what} {number} is named")).help(format!("number the {what}s from 1")))
        }
    }
}
