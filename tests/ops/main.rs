//! The ops and the tape against a plain f64 reference. `PPE_TEST_DEVICE` is `cpu` (the default) or
//! `cuda`; the tests are the same for both.

#[path = "../support/emulator.rs"]
mod emulator;
mod harness;

mod attention;
mod bf16;
mod cpu;
mod custom;
mod direct;
mod dropout;
mod fixed_dropout;
mod folded_readout;
mod groups;
mod misuse;
mod network;
mod optimiser;
mod pooling;
mod ptx_mode;
mod pytorch;
mod reference;
mod row_ops;
mod set_values;
mod sparse;
mod summary;
mod sweep;
