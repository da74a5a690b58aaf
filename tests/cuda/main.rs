//! The CUDA layer: devices, the compiler and the emulator.

mod device;
mod device_nvrtc;
