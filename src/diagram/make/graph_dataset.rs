//! A published set of graphs, in either of its two usual layouts.

use std::path::Path;

use super::graph_files::GraphFiles;
use super::{Graph, HeatFiltration, ogb, tu};
use crate::diagram::{Categories, Diagrams};
use crate::{Error, Result, flag, message};

pub(super) const MAX_GRAPHS: usize = 10_000_000;
pub(super) const LAYOUTS: &str = "give the zip or folder of a TUDataset (NAME_A.txt, NAME_graph_indicator.txt) \
    or of an OGB graph set (raw/edge.csv.gz, raw/num-node-list.csv.gz, raw/num-edge-list.csv.gz)";

/// The graphs of one set from the TUDataset collection or the Open Graph Benchmark.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphDataset {
    /// The graphs, in order, with their nodes' labels if the set has them. Other attributes are not read.
    pub graphs: Vec<Graph>,
    /// Each graph's class, if the set has classes.
    pub labels: Option<Categories>,
    /// Each graph's part of the published split, if there is one: `train`, `valid`, `test` or `unused`.
    pub splits: Option<Categories>,
    /// Each graph's number in the set, from 0, if some were left out for want of a label.
    pub ids: Option<Vec<usize>>,
    /// What the user should know about the reading.
    pub warnings: Vec<String>,
}

/// Which part to read of an OGB set that has several.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OgbChoice {
    /// The column of the labels, from 0.
    pub task: Option<usize>,
    /// The folder under `split/`.
    pub split: Option<String>,
}

impl GraphDataset {
    /// Reads a zip archive or a folder of any name that holds one data set.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_for(path, &OgbChoice::default(), &HeatFiltration::default())
    }

    /// As [`Self::read`], for one of an OGB set's tasks and splits, and with the nodes' labels only if `filtration` uses them.
    pub fn read_for(path: impl AsRef<Path>, choice: &OgbChoice, filtration: &HeatFiltration) -> Result<Self> {
        let (path, with_node_labels) = (path.as_ref(), filtration.reads_node_labels);
        let mut files = GraphFiles::open(path, LAYOUTS)?;
        let (tu_stems, ogb_folders) = (tu::stems(files.names()), ogb::raw_folders(files.names()));
        let dataset = match (&tu_stems[..], &ogb_folders[..]) {
            ([stem], []) if *choice == OgbChoice::default() => tu::read(&mut files, stem, with_node_labels),
            ([_], []) => Err(Error::input("a TUDataset has one task and no published split").help(message!(
                "leave out {} and {}",
                flag("task"),
                flag("split")
            ))),
            ([], [raw]) => ogb::read(&mut files, raw, choice, with_node_labels),
            ([], []) => Err(Error::input("there is no NAME_A.txt and no num-node-list.csv.gz").help(LAYOUTS)),
            _ => {
                let sets = [tu_stems, ogb_folders].concat();
                Err(Error::input(format!("there are several data sets, such as {} and {}", sets[0], sets[1]))
                    .help("give the folder or archive of one"))
            }
        };
        dataset.map_err(|error| error.at(path.display()))
    }

    /// The graphs' diagrams, with their classes and splits. `progress` is called as each is done.
    pub fn diagrams(&self, filtration: &HeatFiltration, progress: impl Fn() + Sync) -> Result<Diagrams> {
        let mut diagrams = filtration.diagrams(&self.graphs, progress)?;
        if let Some(labels) = &self.labels {
            diagrams = diagrams.with_labels(labels.iter())?;
        }
        if let Some(splits) = &self.splits {
            diagrams = diagrams.with_splits(splits.iter())?;
        }
        if let Some(ids) = &self.ids {
            diagrams = diagrams.with_ids(ids)?;
        }
        Ok(diagrams)
    }
}

/// Refuses to add to `count` graphs if that is the limit.
pub(super) fn check_room(count: usize) -> Result<()> {
    if count < MAX_GRAPHS {
        return Ok(());
    }
    Err(Error::input(format!("there are over {MAX_GRAPHS} graphs")).help("split the data into several sets"))
}
