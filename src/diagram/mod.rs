//! Persistence diagrams: the data set, its file, its sources, and its preparation for a model.

mod alpha;
mod archive;
mod cap;
mod categories;
mod channels;
mod components;
mod flat_map;
mod graph;
mod graph_dataset;
mod graph_files;
mod heat;
mod map;
mod map_fit;
mod native;
mod node_labels;
mod npy;
mod ogb;
mod orbit;
#[cfg(feature = "plot")]
pub(crate) mod plot;
mod preparation;
mod range;
#[cfg(feature = "readers")]
mod read;
mod set;
mod summary;
mod sweep;
mod training_range;
mod tu;
mod variables;

pub use alpha::alpha_persistence;
pub(crate) use cap::capped_sizes;
pub use categories::Categories;
pub(crate) use channels::Matches;
pub use channels::{Channels, EssentialPoints};
pub(crate) use graph::NODE_LABEL_ORIGIN;
pub use graph::{Graph, HeatFiltration};
pub use graph_dataset::{GraphDataset, OgbChoice};
pub use npy::write_matrix;
pub use orbit::Orbits;
#[cfg(feature = "plot")]
pub use plot::check_plot_path;
pub use preparation::{Coordinates, Dropped, Omission, Preparation, Prepared};
#[cfg(feature = "readers")]
pub use read::{Clouds, Columns, Gatherer, Part, Parts, Reader, Reading, Rows};
pub(crate) use set::Points;
pub use set::{Diagram, Diagrams};
pub use summary::{ChannelSummary, Count, Summary, VariableSummary};
pub(crate) use training_range::TrainingRange;
pub use variables::Variables;
