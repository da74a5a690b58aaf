//! Persistence diagrams: the data set, its file, its sources, and its preparation for a model.

mod categories;
mod channels;
mod preparation;
mod range;
mod set;

pub use categories::Categories;
pub use channels::{Channels, EssentialPoints};
pub use preparation::{Coordinates, Dropped, Preparation, Prepared};
pub use set::{Diagram, Diagrams};
