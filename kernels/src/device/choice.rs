//! A device as the user names it.

use std::{fmt, str::FromStr};

use super::Device;
use crate::ops::Precision;
use crate::{Error, Result, flag, message};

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

    /// Opens it [with the precision](Device::with_precision) that the user has asked for, if any. Only the
    /// CPU multiplies in f32, so then `auto` takes that.
    pub fn open_for_inference(self, precision: Option<Precision>) -> Result<Device> {
        match (self, precision) {
            (Self::Cuda(_), Some(Precision::Full)) => {
                Err(Error::input("a GPU's products take bf16, not f32").help(message!(
                    "leave out {}, or use {}",
                    flag("precision"),
                    flag("device").with("cpu")
                )))
            }
            (_, Some(Precision::Full)) => Ok(Device::cpu()),
            _ => Ok(self.open()?.with_precision(precision.unwrap_or(Precision::Full))),
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "f32" => Ok(Self::Full),
            "bf16" => Ok(Self::Half),
            _ => Err(Error::input(format!("{text:?} is not a precision")).help("use f32 or bf16")),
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
