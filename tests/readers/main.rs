//! Diagrams as other programs write them.
#![cfg(feature = "readers")]

#[cfg(feature = "cli")]
mod command;
mod expected;
mod folders;
mod labels;
mod large;
mod limits;
mod padding;
mod properties;
mod published;
mod spare;
mod support;
mod text;
mod trees;
mod two_readings;
