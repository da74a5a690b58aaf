//! Training, models and studies, through the library and the program.
//!
//! `PPE_TEST_DEVICE` is `cpu` (the default) or `cuda`. `PPE_BIN` names the program, if the tests
//! have been copied away from the build. Paths are relative to the repository's root.

#[path = "../support/emulator.rs"]
mod emulator;

#[cfg(feature = "cli")]
mod bad_input;
mod bench;
mod blend;
mod checkpoints;
mod clusters;
#[cfg(feature = "cli")]
mod commands;
mod compare;
mod config;
mod controls;
mod cross_validation;
#[cfg(feature = "cli")]
mod defaults;
#[cfg(feature = "cli")]
mod emulated;
mod explain;
#[cfg(feature = "cli")]
mod first_use;
mod folds;
mod gpu_buffers;
mod groups;
mod inference;
#[cfg(all(feature = "cli", unix))]
mod interruption;
mod metrics;
mod model_file;
mod multilabel;
mod network;
mod pooled;
#[cfg(feature = "cli")]
mod program;
#[cfg(feature = "cli")]
mod ptx_mode;
mod recipe;
#[cfg(feature = "cli")]
mod report;
mod rivals;
mod search;
mod starting_model;
#[cfg(feature = "cli")]
mod stored_checkpoints;
mod support;
#[cfg(feature = "cli")]
mod task_commands;
mod tasks;
mod training;
mod tuning;
mod uncertainty;
mod workspace;
