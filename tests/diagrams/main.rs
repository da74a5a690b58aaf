//! The data set, its file, its sources and its preparation.

#[cfg(feature = "readers")]
mod clouds;
#[cfg(feature = "cli")]
mod command;
mod graphs;
mod maps;
mod native;
mod ogb;
mod output;
mod planar;
mod preparation;
mod set;
mod support;
mod variables;
