//! Reads diagrams as other programs write them, from files or from memory. docs/input.md has the rules.
//!
//! `reading` runs the steps. Each format becomes rows (`text`, `records`, `matrices`) or a tree
//! (`json`, `numpy`) that `nested` walks. `table` turns rows into the points and facts of a
//! `collector`. Then `merge` joins files, `labels` adds a file of labels, and `spare` judges what is left.

mod case;
mod cell;
mod cloud;
mod collector;
mod columns;
mod contents;
mod facts;
mod file;
mod folder;
mod foreign;
mod guess;
mod json;
mod keys;
mod labels;
mod layout;
mod levels;
mod long;
mod matrices;
mod merge;
mod nested;
mod node;
mod numpy;
mod options;
mod owners;
mod padding;
mod path_channels;
mod reading;
mod records;
mod ripser;
mod rows;
mod select;
mod spare;
mod table;
mod text;
mod threads;
mod visits;

pub use cloud::Clouds;
pub use columns::Columns;
pub use node::{Floats, Node};
pub use options::{Parts, Reader};
pub use reading::Reading;
