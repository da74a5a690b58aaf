//! One case timed and weighed.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::recorded::Recorded;
use super::{Case, Floor, Limits, Sample, Work, Workload, timing};
use crate::{Device, Error, Result};

/// What was measured of one [`Case`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The diagrams of one repeat, over all runs.
    pub diagrams: usize,
    /// Their points and CLS tokens.
    pub tokens: usize,
    /// The median time of one repeat.
    pub seconds: f64,
    /// The range of the samples over their median.
    pub spread: f64,
    /// `diagrams` over `seconds`.
    pub diagrams_per_second: f64,
    /// `tokens` over `seconds`.
    pub tokens_per_second: f64,
    /// The least time that the device could take.
    pub floor: Floor,
    /// That time over `seconds`.
    pub share_of_floor: f64,
    /// From an open device to the end of the first repeat, with any compiling.
    pub start_seconds: f64,
    /// What it held.
    pub memory: MemoryUse,
    /// The launches in order, if a profile was asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<LaunchTime>,
}

/// Three accounts of a case's memory, in bytes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct MemoryUse {
    /// The most that was allocated at once.
    pub peak: usize,
    /// What training expects beforehand; absent for other work.
    pub estimate: Option<usize>,
    /// The fall in the driver's free memory, which also counts code, rounding and other processes.
    /// Absent on the CPU.
    pub driver: Option<usize>,
}

/// One launch of a profile.
#[derive(Clone, Debug, Serialize)]
pub struct LaunchTime {
    /// The kernel.
    pub name: String,
    /// Its mean time. On a GPU that includes the few microseconds that an event costs.
    pub microseconds: f32,
}

impl Measurement {
    /// Times `case` for about `budget`, and with `profile` each of its launches too.
    pub fn take(
        device: &Device,
        limits: &Limits,
        sample: &Sample,
        case: &Case,
        budget: Duration,
        profile: bool,
    ) -> Result<Self> {
        // A new account has a peak of its own, and one without a limit shows what the driver has free.
        let own = device.clone().with_max_memory(device.available_memory()?);
        let unlimited = device.clone().with_max_memory(usize::MAX);
        let (free, start) = (unlimited.available_memory()?, Instant::now());
        let mut workload = Workload::new(&own, sample, case)?;
        let start_seconds = start.elapsed().as_secs_f64();
        let driver = free.saturating_sub(unlimited.available_memory()?);

        let samples = timing::samples(budget, |repeats| workload.time(repeats))?;
        let seconds = samples[samples.len() / 2];
        if seconds == 0.0 {
            return Err(Error::input("the time is a difference of two, and was lost in their noise")
                .help("time it for longer, on an idle device"));
        }
        workload.check()?;
        let repeats = (budget.as_secs_f64() / seconds).clamp(1.0, 100.0) as usize;
        let launches = if profile { workload.profile(repeats)? } else { Vec::new() };

        let estimate = (case.work == Work::Train)
            .then(|| Recorded::step(device, sample, case, true)?.training_bytes(device, sample, case))
            .transpose()?;
        let (diagrams, tokens, floor) =
            (workload.diagrams(), workload.tokens(), workload.cost().floor(limits));
        Ok(Self {
            diagrams,
            tokens,
            seconds,
            spread: (samples[samples.len() - 1] - samples[0]) / seconds,
            diagrams_per_second: diagrams as f64 / seconds,
            tokens_per_second: tokens as f64 / seconds,
            floor,
            share_of_floor: floor.seconds / seconds,
            start_seconds,
            memory: MemoryUse {
                peak: own.peak_memory(),
                estimate,
                driver: device.is_cuda().then_some(driver),
            },
            launches: launches
                .into_iter()
                .map(|(name, microseconds)| LaunchTime { name, microseconds })
                .collect(),
        })
    }
}
