//! The TUDataset text format, from a zip archive or a folder.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::archive::{Archive, damaged};
use super::{Diagrams, Graph, HeatFiltration};
use crate::{Error, Result};

const EDGES: &str = "_A.txt";
const OWNERS: &str = "_graph_indicator.txt";
const LABELS: &str = "_graph_labels.txt";
const LAYOUT: &str =
    "give a TUDataset zip or folder with NAME_A.txt, NAME_graph_indicator.txt and NAME_graph_labels.txt";
const MAX_GRAPHS: usize = 10_000_000;
/// Reaches `ROOT/NAME/raw/`, where PyTorch Geometric unpacks a data set.
const FOLDER_DEPTH: usize = 2;

/// The graphs and classes of one set from the TUDataset collection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TuDataset {
    /// The graphs, in order. Node and edge attributes are not read.
    pub graphs: Vec<Graph>,
    /// Each graph's class, if the set has classes.
    pub labels: Option<Vec<i64>>,
}

impl TuDataset {
    /// Reads a zip archive or a folder of any name that holds one data set.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut source = match path.is_dir() {
            true => Source::Folder(path.to_owned()),
            false => Source::Zip(Archive::open(path, "a zip archive", LAYOUT)?),
        };
        Self::from_source(&mut source).map_err(|error| error.at(path.display()))
    }

    /// The graphs' diagrams, with their classes. `progress` is called as each is done.
    pub fn diagrams(&self, filtration: &HeatFiltration, progress: impl Fn() + Sync) -> Result<Diagrams> {
        let diagrams = filtration.diagrams(&self.graphs, progress)?;
        match &self.labels {
            Some(labels) => diagrams.with_labels(labels),
            None => Ok(diagrams),
        }
    }

    fn from_source(source: &mut Source) -> Result<Self> {
        let names = source.names()?;
        let stem = only_stem(&names)?;
        let [edges_file, owners_file, labels_file] =
            [EDGES, OWNERS, LABELS].map(|ending| format!("{stem}{ending}"));
        if !names.contains(&owners_file) {
            return Err(Error::input(format!("there is no {owners_file}")).help(LAYOUT));
        }

        let mut labels = None;
        if names.contains(&labels_file) {
            let labels = labels.insert(Vec::new());
            source.for_each_row(&labels_file, |[label]| {
                labels.push(label);
                Ok(())
            })?;
        }

        // A graph with no nodes has a label, but no line in the indicator file.
        let mut sizes = vec![0_u32; labels.as_ref().map_or(0, Vec::len)];
        let (graph_count, counted_by) = match &labels {
            Some(labels) => (labels.len(), "labels"),
            None => (MAX_GRAPHS, "graphs at most"),
        };
        let mut nodes = Vec::new();
        source.for_each_row(&owners_file, |[graph]| {
            let graph = index_of("graph", graph, graph_count, counted_by)?;
            sizes.resize(sizes.len().max(graph + 1), 0);
            nodes.push((graph, sizes[graph]));
            sizes[graph] = sizes[graph].saturating_add(1);
            Ok(())
        })?;

        let mut edges = vec![Vec::new(); sizes.len()];
        source.for_each_row(&edges_file, |[a, b]| {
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
            edges[graph].push([from, to]);
            Ok(())
        })?;

        let graphs = (1..).zip(sizes).zip(edges).map(|((number, size), edges)| {
            Graph::new(size as usize, edges).map_err(|error| error.at(format!("graph {number}")))
        });
        Ok(Self { graphs: graphs.collect::<Result<_>>()?, labels })
    }
}

/// The path, up to and including NAME, of the only `NAME_A.txt`.
fn only_stem(names: &[String]) -> Result<&str> {
    // macOS adds a `._FILE` of metadata for each file; editors keep copies in hidden folders.
    let hidden =
        |name: &str| name.split(['/', '\\']).any(|part| part.starts_with('.') && !matches!(part, "." | ".."));
    let mut stems: Vec<_> =
        names.iter().filter(|name| !hidden(name)).filter_map(|name| name.strip_suffix(EDGES)).collect();
    stems.sort_unstable();
    match stems[..] {
        [stem] => Ok(stem),
        [] => Err(Error::input(format!("there is no NAME{EDGES}")).help(LAYOUT)),
        [first, second, ..] => {
            Err(Error::input(format!("there are several data sets, such as {first} and {second}"))
                .help("give the folder or archive of one"))
        }
    }
}

fn index_of(what: &str, number: i64, count: usize, counted: &str) -> Result<usize> {
    match usize::try_from(number) {
        Ok(number @ 1..) if number <= count => Ok(number - 1),
        Ok(1..) => Err(Error::input(format!("{what} {number} is named, but there are {count} {counted}"))
            .help("check that the files are whole and come from the same data set")),
        _ => {
            Err(Error::input(format!("{what} {number} is named")).help(format!("number the {what}s from 1")))
        }
    }
}

enum Source {
    Folder(PathBuf),
    Zip(Archive),
}

impl Source {
    fn names(&self) -> Result<Vec<String>> {
        match self {
            Self::Folder(root) => {
                names_in(root, FOLDER_DEPTH).map_err(|cause| Error::io("list", root, cause))
            }
            Self::Zip(archive) => Ok(archive.names()),
        }
    }

    fn text(&mut self, name: &str) -> Result<String> {
        let mut bytes = Vec::new();
        match self {
            Self::Folder(root) => {
                let path = root.join(name);
                bytes = fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
            }
            Self::Zip(archive) => drop(archive.member(name)?.1.read_to_end(&mut bytes).map_err(damaged)?),
        }
        String::from_utf8(bytes).map_err(|_| Error::input("it is not plain text").help("save it as UTF-8"))
    }

    /// Visits each line of `N` whole numbers, skipping empty lines.
    fn for_each_row<const N: usize>(
        &mut self,
        name: &str,
        mut visit: impl FnMut([i64; N]) -> Result<()>,
    ) -> Result<()> {
        let text = self.text(name).map_err(|error| error.at(name))?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err(Error::input(format!("{name} is empty")).help("copy or make the file again"));
        }
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        for (number, line) in (1..).zip(text.split(line_end)) {
            let mut fields =
                line.split([',', ';', '"', ' ', '\t', '\r']).filter(|field| !field.is_empty()).peekable();
            if fields.peek().is_none() {
                continue;
            }
            let row = [(); N].map(|()| fields.next().and_then(whole_number));
            let visited = match (row.contains(&None), fields.next()) {
                (false, None) => visit(row.map(Option::unwrap_or_default)),
                _ => {
                    let shown: String = line.trim_end().chars().take(60).collect();
                    let wanted =
                        if N == 1 { "one whole number" } else { "two whole numbers with a comma between" };
                    Err(Error::input(format!("{shown:?} is not {wanted}"))
                        .help("TUDataset files hold numbers only, with no header"))
                }
            };
            visited.map_err(|error| error.at(format!("{name}, line {number}")))?;
        }
        Ok(())
    }
}

/// What `folder` holds, down to `depth` folders below it, as relative paths.
fn names_in(folder: &Path, depth: usize) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Listing fails for files and for folders that we may not open; neither holds the data.
        if let Some(Ok(inner)) = depth.checked_sub(1).map(|depth| names_in(&entry.path(), depth)) {
            names.extend(inner.iter().map(|inner| format!("{name}/{inner}")));
        }
        names.push(name);
    }
    Ok(names)
}

/// Also takes `1.0` and `1.000e+00`, which is how `np.savetxt` writes integers.
fn whole_number(text: &str) -> Option<i64> {
    let float = || text.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
    text.parse().ok().or_else(|| float().map(|number| number as i64))
}
