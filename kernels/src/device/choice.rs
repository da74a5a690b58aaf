//! A device as the user names it.

use std::{fmt, str::FromStr};

use super::Device;
use crate::{Error, Result};

/// `auto`, `cpu`, `cuda` or `cuda:N`, not yet opened.
///
/// ```
/// use ppe_kernels::DeviceChoice;
///
/// assert_eq!("cuda:1".parse::<DeviceChoice>()?, DeviceChoice::Cuda(1));
/// assert!(!DeviceChoice::Cpu.open()?.is_cuda());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// See [`Device::auto`].
    #[default]
    Auto,
    /// See [`Device::cpu`].
    Cpu,
    /// See [`Device::cuda`].
    Cuda(usize),
}

impl DeviceChoice {
    /// Opens the chosen device.
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Auto => Ok(Device::auto()),
            Self::Cpu => Ok(Device::cpu()),
            Self::Cuda(index) => Device::cuda(index),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => text.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda).ok_or_else(
                || Error::input(format!("{text:?} is not a device")).help("use auto, cpu, cuda or cuda:N"),
            ),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => write!(f, "auto"),
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}
