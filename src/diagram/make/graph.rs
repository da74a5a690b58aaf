//! Diagrams of graphs, filtered by the heat kernel signature and by their nodes' diffused labels.

use super::heat::{Diffusion, HeatKernel};
use super::sweep::Sweep;
use crate::diagram::Diagrams;
use crate::{Error, Result};

/// Shorter lifetimes are rounding, not topology.
const ROUNDING: f64 = 1e-9;
/// Beyond this, the time would magnify the rounding past [`ROUNDING`].
const MAX_TIME: f64 = 1e5;
const MAX_TIMES: usize = 64;
/// After this time a node's label has mixed with those about two edges away.
const LABEL_TIME: f64 = 1.0;
/// Ends the origin of diagrams that were made with node labels.
pub(crate) const NODE_LABEL_ORIGIN: &str = ", and of the node labels";

/// A simple undirected graph.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    nodes: usize,
    edges: Vec<[u32; 2]>,
    pub(super) node_labels: Option<Vec<i64>>,
}

impl Graph {
    /// The most nodes in one graph: its time grows with nodes times edges.
    pub const MAX_NODES: usize = 100_000;

    /// A graph on nodes `0..nodes`. Directions, repeated edges and self-loops are ignored.
    pub fn new(nodes: usize, edges: impl IntoIterator<Item = [u32; 2]>) -> Result<Self> {
        Self::check_size(nodes)?;
        let mut edges: Vec<_> = edges.into_iter().map(|[a, b]| [a.min(b), a.max(b)]).collect();
        if let Some([a, b]) = edges.iter().find(|&&[_, b]| b as usize >= nodes) {
            return Err(Error::input(format!("edge {a}-{b} leaves a graph of {nodes} nodes"))
                .help("number nodes from 0"));
        }
        edges.retain(|[a, b]| a != b);
        edges.sort_unstable();
        edges.dedup();
        Ok(Self { nodes, edges, node_labels: None })
    }

    /// The same graph with a whole number on each node, such as its kind of atom.
    pub fn with_node_labels(self, labels: impl IntoIterator<Item = i64>) -> Result<Self> {
        let labels: Vec<_> = labels.into_iter().collect();
        if labels.len() != self.nodes {
            return Err(Error::input(format!("there are {} labels for {} nodes", labels.len(), self.nodes))
                .help("give one label for each node, in their order"));
        }
        Ok(Self { node_labels: Some(labels), ..self })
    }

    /// Each node's label, if they have labels.
    pub fn node_labels(&self) -> Option<&[i64]> {
        self.node_labels.as_deref()
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The distinct edges, sorted, each with its lower node first.
    pub fn edges(&self) -> &[[u32; 2]] {
        &self.edges
    }

    pub(super) fn check_size(nodes: usize) -> Result<()> {
        if nodes <= Self::MAX_NODES {
            return Ok(());
        }
        Err(Error::input(format!("it has more nodes than the limit of {}", Self::MAX_NODES))
            .help("leave the graph out, or compute its diagram with another filtration in GUDHI"))
    }
}

/// How graphs become diagrams: persistence of the heat kernel signature at some diffusion times,
/// and of the nodes' labels after diffusion, if they have labels.
///
/// An edge enters at its higher end and no triangle is filled. Every node that is not the lowest
/// of its component gives an ordinary point, on the diagonal unless it is a local minimum.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct HeatFiltration {
    times: Vec<f64>,
    extended: bool,
    pub(super) reads_node_labels: bool,
}

impl Default for HeatFiltration {
    /// Extended persistence at times 1 and 10, and of any labels: channels Ord0, Rel1, Ext0 and Ext1 for each.
    fn default() -> Self {
        Self { times: vec![1.0, 10.0], extended: true, reads_node_labels: true }
    }
}

impl HeatFiltration {
    /// The paper's diagrams: the finite points of ordinary H0 at time 10.
    pub fn paper() -> Self {
        Self { times: vec![10.0], extended: false, reads_node_labels: false }
    }

    /// A recipe's filtration, at other `times` if there are any, and without the nodes' labels if they are not wanted.
    pub fn chosen(is_paper: bool, times: Option<&[f64]>, node_labels: bool) -> Result<Self> {
        let usual = if is_paper { Self::paper() } else { Self::default() };
        let usual = if node_labels { usual } else { usual.without_node_labels() };
        times.into_iter().try_fold(usual, Self::with_times)
    }

    /// The same, from the graphs' structure alone.
    #[must_use]
    pub fn without_node_labels(self) -> Self {
        Self { reads_node_labels: false, ..self }
    }

    /// The same kind of persistence at other diffusion times.
    pub fn with_times(self, times: &[f64]) -> Result<Self> {
        let help = format!("give 1 to {MAX_TIMES} different times, each above 0 and at most {MAX_TIME}");
        if !(1..=MAX_TIMES).contains(&times.len()) {
            return Err(Error::input(format!("there are {} diffusion times", times.len())).help(help));
        }
        for (index, &time) in times.iter().enumerate() {
            if !(time > 0.0 && time <= MAX_TIME) {
                return Err(Error::input(format!("diffusion time {time} is out of range")).help(help));
            }
            if times[..index].contains(&time) {
                return Err(Error::input(format!("diffusion time {time} is given twice")).help(help));
            }
        }
        Ok(Self { times: times.to_vec(), ..self })
    }

    /// The diagram of each graph, on all cores. `progress` is called as each is done.
    pub fn diagrams(&self, graphs: &[Graph], progress: impl Fn() + Sync) -> Result<Diagrams> {
        let kernel = HeatKernel::new(&self.times);
        let diffusion = self.uses_labels_of(graphs)?.then(|| Diffusion::new(LABEL_TIME));
        let diagram = |row: usize| Ok(self.diagram(&kernel, diffusion.as_ref(), &graphs[row]));
        let (persistence, kinds): (_, &[_]) = if self.extended {
            ("extended", &["Ord0", "Rel1", "Ext0", "Ext1"])
        } else {
            ("ordinary", &["H0"])
        };
        let functions = self.times.iter().map(|time| format!("t={time}"));
        let functions = functions.chain(diffusion.as_ref().map(|_| "labels".to_owned()));
        let names = functions.flat_map(|function| kinds.iter().map(move |kind| format!("{kind} {function}")));
        let labels = if diffusion.is_some() { NODE_LABEL_ORIGIN } else { "" };
        // Channels match by name, so the order of the times makes no difference to a model.
        let mut times = self.times.clone();
        times.sort_by(f64::total_cmp);
        Diagrams::compute(graphs.len(), &diagram, &progress)?
            .with_origin(format!(
                "graphs: {persistence} persistence of the heat kernel signature at times {times:?}{labels}"
            ))
            .with_channel_names(names)
    }

    fn uses_labels_of(&self, graphs: &[Graph]) -> Result<bool> {
        let first = |labelled| graphs.iter().position(|graph| graph.node_labels.is_some() == labelled);
        match (first(true).filter(|_| self.reads_node_labels), first(false)) {
            (Some(with), Some(without)) => {
                Err(Error::input(format!("graph {with} has node labels, and graph {without} has none"))
                    .help("label the nodes of all graphs, or of none"))
            }
            (with, _) => Ok(with.is_some()),
        }
    }

    fn diagram(
        &self,
        kernel: &HeatKernel,
        diffusion: Option<&Diffusion>,
        graph: &Graph,
    ) -> Vec<(u16, f64, f64)> {
        let mut points = Vec::with_capacity(self.times.len() * graph.nodes);
        let mut functions = kernel.signatures(graph.nodes, &graph.edges);
        functions.extend(diffusion.zip(graph.node_labels()).map(|(diffusion, labels)| {
            diffusion.spread(labels.iter().map(|&label| label as f64), &graph.edges)
        }));
        for (index, heights) in (0..).zip(functions) {
            let first = if self.extended { 4 * index } else { index };
            let rounding = ROUNDING * heights.iter().fold(1.0, |most, height| height.abs().max(most));
            let sweep = Sweep::new(&heights, &graph.edges);
            sweep.rising_merges(|birth, death| points.push((first, birth, death)));
            if self.extended {
                sweep.falling_merges(|birth, death| {
                    points.extend((birth - death > rounding).then_some((first + 1, birth, death)));
                });
                sweep.components(|birth, death| points.push((first + 2, birth, death)));
                sweep.cycles(|birth, death| points.push((first + 3, birth, death)));
            }
        }
        points
    }
}
