//! From a data set's points to a model's inputs: channels, caps and coordinate maps.

mod cap;
mod channels;
mod flat_map;
mod map;
mod map_fit;
mod preparation;
mod range;
mod training_range;

pub(crate) use cap::capped_sizes;
pub(crate) use channels::Matches;
pub use channels::{Channels, EssentialPoints, is_known_filtration};
pub use preparation::{Coordinates, Dropped, Omission, Preparation, Prepared};
pub(crate) use training_range::TrainingRange;
