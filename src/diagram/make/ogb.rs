//! The Open Graph Benchmark's layout for sets of graphs: gzipped tables in `raw/` and `split/KIND/`.

use std::collections::BTreeSet;

use super::graph_dataset::{LAYOUTS, check_room};
use super::graph_files::{GraphFiles, SAME_SET, whole_number};
use super::{Graph, GraphDataset, OgbChoice, node_labels};
use crate::diagram::Categories;
use crate::{Error, Result, flag, message};

const NODE_COUNTS: &str = "num-node-list";
const PARTS: [&str; 3] = ["train", "valid", "test"];

/// Each folder that holds a list of node counts, as a prefix of its files' names.
pub(super) fn raw_folders(names: &[String]) -> Vec<String> {
    folders_with(names, NODE_COUNTS).into_iter().map(str::to_owned).collect()
}

pub(super) fn read(
    files: &mut GraphFiles,
    raw: &str,
    choice: &OgbChoice,
    with_node_labels: bool,
) -> Result<GraphDataset> {
    let mut graphs = read_graphs(files, raw)?;
    if let Some(name) = find(files, raw, "node-feat").filter(|_| with_node_labels) {
        let mut labels = node_labels::read(files, &name, graphs.iter().map(Graph::nodes).sum())?.into_iter();
        for graph in &mut graphs {
            graph.node_labels = Some(labels.by_ref().take(graph.nodes()).collect());
        }
    }
    let mut labels = match (find(files, raw, "graph-label"), choice.task) {
        (Some(name), task) => Some(read_labels(files, &name, graphs.len(), task)?),
        (None, None) => None,
        (None, Some(_)) => {
            return Err(missing(raw, "graph-label").help(message!("leave out {}", flag("task"))));
        }
    };
    let mut warnings = Vec::new();
    let folder = split_folder(files.names(), raw, choice.split.as_deref())?;
    if folder.is_none() && files.names().iter().any(|name| name.ends_with("split_dict.pt")) {
        warnings.push("the split is not read, as split_dict.pt is a Python pickle".to_owned());
    }
    let mut splits = folder.map(|folder| read_splits(files, &folder, graphs.len())).transpose()?;

    // In a set of several tasks, most graphs were measured for only some of them.
    let mut ids = None;
    if let Some(labels) = labels.as_mut().filter(|labels| labels.contains(&None)) {
        let labelled: Vec<_> = labels.iter().map(Option::is_some).collect();
        let kept: Vec<_> = (0..labels.len()).filter(|&row| labelled[row]).collect();
        if kept.is_empty() {
            return Err(Error::input("no graph has a label for this task")
                .help(message!("choose another with {}", flag("task"))));
        }
        let (left_out, all) = (labels.len() - kept.len(), labels.len());
        warnings.push(format!(
            "{left_out} of {all} graphs have no label and are left out; the others keep their numbers as ids"
        ));
        graphs = graphs.into_iter().zip(labelled).filter_map(|(graph, keep)| keep.then_some(graph)).collect();
        splits = splits.map(|splits| kept.iter().map(|&row| splits[row]).collect());
        ids = Some(kept);
    }
    let labels = labels.map(|labels| Categories::new(labels.into_iter().flatten()));
    Ok(GraphDataset { graphs, labels, splits: splits.map(Categories::new), ids, warnings })
}

fn read_graphs(files: &mut GraphFiles, raw: &str) -> Result<Vec<Graph>> {
    let sizes = read_counts(files, raw, NODE_COUNTS, Graph::check_size)?;
    let edge_counts = read_counts(files, raw, "num-edge-list", |_| Ok(()))?;
    if sizes.len() != edge_counts.len() {
        let (sizes, edge_counts) = (sizes.len(), edge_counts.len());
        return Err(Error::input(format!("there are {sizes} node counts and {edge_counts} edge counts"))
            .help(SAME_SET));
    }

    let name = find(files, raw, "edge").ok_or_else(|| missing(raw, "edge"))?;
    let (mut edges, mut graph) = (vec![Vec::new(); sizes.len()], 0);
    files.for_each_row(&name, |[a, b]| {
        while edge_counts.get(graph).is_some_and(|&count| count == edges[graph].len()) {
            graph += 1;
        }
        let &size = sizes.get(graph).ok_or_else(|| {
            Error::input("there are more edges than the edge counts add up to").help(SAME_SET)
        })?;
        if ![a, b].iter().all(|node| (0..size as i64).contains(node)) {
            return Err(Error::input(format!("edge {a}, {b} leaves graph {graph}, which has {size} nodes"))
                .help("number the nodes from 0 in each graph"));
        }
        edges[graph].push([a as u32, b as u32]);
        Ok(())
    })?;
    if let Some(graph) = (graph..sizes.len()).find(|&graph| edges[graph].len() < edge_counts[graph]) {
        let (found, counted) = (edges[graph].len(), edge_counts[graph]);
        return Err(Error::input(format!(
            "{name} ends after {found} of the {counted} edges of graph {graph}"
        ))
        .help(SAME_SET));
    }
    sizes.into_iter().zip(edges).map(|(size, edges)| Graph::new(size, edges)).collect()
}

fn read_counts(
    files: &mut GraphFiles,
    raw: &str,
    table: &str,
    check: fn(usize) -> Result<()>,
) -> Result<Vec<usize>> {
    let name = find(files, raw, table).ok_or_else(|| missing(raw, table))?;
    let mut counts = Vec::new();
    files.for_each_row(&name, |[count]| {
        let count =
            usize::try_from(count).map_err(|_| Error::input(format!("a count is {count}")).help(SAME_SET))?;
        check_room(counts.len())?;
        check(count).map_err(|error| error.at(format!("graph {}", counts.len())))?;
        counts.push(count);
        Ok(())
    })?;
    if counts.is_empty() {
        return Err(Error::input(format!("{name} is empty")).help("copy or make the file again"));
    }
    Ok(counts)
}

/// One column of the labels. An empty field or `nan` is no label.
fn read_labels(
    files: &mut GraphFiles,
    name: &str,
    graphs: usize,
    task: Option<usize>,
) -> Result<Vec<Option<String>>> {
    let (mut labels, mut first_tasks) = (Vec::new(), None);
    files.for_each_line(name, |line| {
        if labels.len() == graphs {
            return match line.trim_ascii() {
                [] => Ok(()),
                _ => {
                    Err(Error::input(format!("there are more labels than the {graphs} graphs"))
                        .help(SAME_SET))
                }
            };
        }
        let fields = || line.split(|&byte| byte == b',');
        let tasks = *first_tasks.get_or_insert_with(|| fields().count());
        if fields().count() != tasks {
            let found = fields().count();
            return Err(Error::input(format!("it has {found} labels, and line 1 has {tasks}")).help(SAME_SET));
        }
        let field =
            task.or((tasks == 1).then_some(0)).and_then(|task| fields().nth(task)).ok_or_else(|| {
                let fault = task.map_or_else(
                    || format!("there are {tasks} tasks"),
                    |task| format!("there is no task {task}"),
                );
                let last = tasks - 1;
                Error::input(fault)
                    .help(message!("choose one with {}, from 0 to {last}", flag("task").with("N")))
            })?;
        let text = String::from_utf8_lossy(field);
        let text = text.trim_matches([' ', '\t', '"']);
        labels.push(match whole_number(text.as_bytes()) {
            Some(class) => Some(class.to_string()),
            None => (!text.is_empty() && !text.eq_ignore_ascii_case("nan")).then(|| text.to_owned()),
        });
        Ok(())
    })?;
    if labels.len() < graphs {
        return Err(
            Error::input(format!("{name} has {} labels for {graphs} graphs", labels.len())).help(SAME_SET)
        );
    }
    Ok(labels)
}

/// The folder of the split called `wanted`, or of the only one.
fn split_folder(names: &[String], raw: &str, wanted: Option<&str>) -> Result<Option<String>> {
    let root = raw.trim_end_matches(['/', '\\']).trim_end_matches(|letter| !matches!(letter, '/' | '\\'));
    let folders: BTreeSet<_> = PARTS.iter().flat_map(|part| folders_with(names, part)).collect();
    let (kinds, folders): (Vec<_>, Vec<_>) = folders
        .into_iter()
        .filter_map(|folder| {
            let kind = folder.strip_prefix(root)?.trim_start_matches(['/', '\\']).strip_prefix("split")?;
            Some((kind.trim_matches(['/', '\\']), folder))
        })
        .unzip();
    let fault = match (wanted, &folders[..]) {
        (None, []) => return Ok(None),
        (None, &[folder]) => return Ok(Some(folder.to_owned())),
        (None, _) => "there are several splits".to_owned(),
        (Some(wanted), _) => match kinds.iter().position(|&kind| kind == wanted) {
            Some(place) => return Ok(Some(folders[place].to_owned())),
            None => format!("there is no split {wanted:?}"),
        },
    };
    let help = if kinds.is_empty() {
        message!("leave out {}", flag("split"))
    } else {
        message!("choose one of {kinds:?} with {}", flag("split"))
    };
    Err(Error::input(fault).help(help))
}

fn read_splits(files: &mut GraphFiles, folder: &str, graphs: usize) -> Result<Vec<&'static str>> {
    let mut splits = vec![None; graphs];
    for part in PARTS {
        let name = find(files, folder, part).ok_or_else(|| missing(folder, part).help(SAME_SET))?;
        files.for_each_row(&name, |[graph]| {
            let split =
                usize::try_from(graph).ok().and_then(|graph| splits.get_mut(graph)).ok_or_else(|| {
                    Error::input(format!("graph {graph} is named, but the graphs are 0 to {}", graphs - 1))
                        .help(SAME_SET)
                })?;
            match split.replace(part) {
                Some(other) if other != part => {
                    Err(Error::input(format!("graph {graph} is also in {other}"))
                        .help("put each graph in one part only, or its test score means nothing"))
                }
                _ => Ok(()),
            }
        })?;
    }
    Ok(splits.into_iter().map(|split| split.unwrap_or("unused")).collect())
}

/// The folders that hold `table`, gzipped or not.
fn folders_with<'a>(names: &'a [String], table: &str) -> BTreeSet<&'a str> {
    names
        .iter()
        .filter_map(|name| name.trim_end_matches(".gz").strip_suffix(".csv")?.strip_suffix(table))
        .filter(|folder| folder.is_empty() || folder.ends_with(['/', '\\']))
        .collect()
}

fn find(files: &GraphFiles, folder: &str, table: &str) -> Option<String> {
    [".csv.gz", ".csv"]
        .map(|ending| format!("{folder}{table}{ending}"))
        .into_iter()
        .find(|name| files.names().contains(name))
}

fn missing(folder: &str, table: &str) -> Error {
    Error::input(format!("there is no {folder}{table}.csv.gz")).help(LAYOUTS)
}
