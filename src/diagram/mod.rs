//! Persistence diagrams: the data set, its file, its sources, and its preparation for a model.

mod archive;
mod categories;
mod make;
mod native;
mod npy;
#[cfg(feature = "plot")]
pub(crate) mod plot;
mod prepare;
#[cfg(feature = "readers")]
mod read;
mod set;
mod summary;
mod variables;

pub use categories::Categories;
pub use make::*;
pub use npy::write_matrix;
#[cfg(feature = "plot")]
pub use plot::check_plot_path;
pub use prepare::*;
#[cfg(feature = "readers")]
pub use read::{Clouds, Columns, Floats, Node, Parts, Reader, Reading};
pub(crate) use set::Points;
pub use set::{Diagram, Diagrams};
pub use summary::{ChannelSummary, Count, DataSummary, VariableSummary};
pub use variables::Variables;
