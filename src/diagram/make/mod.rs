//! Diagrams computed from graphs, orbits and planar point clouds.

pub(super) mod alpha;
mod components;
mod graph;
mod graph_dataset;
mod graph_files;
mod heat;
mod node_labels;
mod ogb;
mod orbit;
mod sweep;
mod tu;

pub use alpha::alpha_persistence;
pub(crate) use graph::NODE_LABEL_ORIGIN;
pub use graph::{Graph, HeatFiltration};
pub use graph_dataset::{GraphDataset, OgbChoice};
pub use orbit::Orbits;
