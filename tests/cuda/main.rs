//! The CUDA layer: devices, the compiler, the PTX wrappers and the emulator.

#[path = "../support/emulator.rs"]
mod emulator;

mod device;
mod device_nvrtc;
mod device_setup;
mod disassembly;
mod driver_rules;
mod nvrtc;
mod planted_faults;
mod probe;
mod ptx_mode;
mod wrappers;
