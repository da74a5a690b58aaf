//! A trained model's weights, which follow its device when `auto` goes over to the CPU.

use std::sync::OnceLock;

use crate::ops::{Parameters, Weights};
use crate::{Device, Result};

pub(super) struct MemberWeights {
    first: Weights,
    /// Present if `first` is on a GPU. One that has failed may give nothing back.
    on_host: Option<(Parameters, Vec<Vec<f32>>)>,
    on_cpu: OnceLock<Result<Weights>>,
}

impl MemberWeights {
    pub fn new(device: &Device, parameters: &Parameters, members: &[Vec<f32>]) -> Result<Self> {
        let on_host = device.is_cuda().then(|| (parameters.clone(), members.to_vec()));
        let first = device.or_on_cpu(|| place(device, parameters, members))?;
        Ok(Self { first, on_host, on_cpu: OnceLock::new() })
    }

    pub fn device(&self) -> &Device {
        self.first.device()
    }

    /// One run for each member.
    pub fn get(&self) -> Result<&Weights> {
        let Some((parameters, members)) = self.on_host.as_ref().filter(|_| !self.device().is_cuda()) else {
            return Ok(&self.first);
        };
        self.on_cpu.get_or_init(|| place(self.device(), parameters, members)).as_ref().map_err(Clone::clone)
    }
}

fn place(device: &Device, parameters: &Parameters, members: &[Vec<f32>]) -> Result<Weights> {
    let weights = Weights::frozen(device, parameters, members.len().max(1))?;
    members.iter().enumerate().try_for_each(|(member, flat)| weights.write(member, flat))?;
    Ok(weights)
}
