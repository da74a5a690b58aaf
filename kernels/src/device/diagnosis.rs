//! What this machine can run, what is missing and how to fix it.

use std::fmt;

use serde::Serialize;

use super::cuda::cache::Cache;
use super::cuda::{Card, Nvrtc, driver};
use super::{Bytes, Device, cpu_threads};
use crate::Result;

type Check = fn(&Device) -> Result<()>;

/// The state of one part of the machine.
///
/// ```
/// use ppe_kernels::device::diagnosis::Diagnosis;
///
/// for finding in Diagnosis::run().findings.iter().filter(|finding| !finding.ok) {
///     println!("{}: {}; {:?}", finding.part, finding.detail, finding.help);
/// }
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// `cpu`, `driver`, `cuda:N`, `check`, `nvrtc` or `cache`.
    pub part: String,
    /// Whether the part works.
    pub ok: bool,
    /// What was found, or what is wrong.
    pub detail: String,
    /// The way out, if the part does not work.
    pub help: Option<String>,
}

/// The report of `ppe doctor`.
///
/// ```
/// use ppe_kernels::device::diagnosis::Diagnosis;
///
/// let diagnosis = Diagnosis::run();
/// assert!(diagnosis.to_string().contains(&diagnosis.auto));
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// The device that [`Device::auto`] takes: `cpu` or `cuda:N`.
    pub auto: String,
    /// One entry for each part.
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    /// Looks at every device, and checks the instructions of each usable GPU. No cached verdict counts.
    pub fn run() -> Self {
        Self::with_checks(&[])
    }

    /// The same, with more work for each usable GPU, whose programs check themselves. Each name
    /// completes "agrees with the CPU on ...".
    pub fn with_checks(checks: &[(&str, Check)]) -> Self {
        let mut findings = vec![Finding::new("cpu", describe_cpu())];

        let driver = driver::version().and_then(|version| Ok((version, driver::card_count()?)));
        let cards = driver.as_ref().map_or(0, |&(_, count)| count);
        findings.push(Finding::new("driver", driver.map(|(version, _)| format!("supports CUDA {version}"))));
        for index in 0..cards {
            let (name, opened) = (format!("cuda:{index}"), Device::open(index, None, true));
            findings.push(Finding::new(&name, opened.clone().and_then(|device| describe_gpu(&device))));
            let Ok(device) = opened else { continue };
            findings.extend(checks.iter().map(|(work, check)| {
                Finding::new(
                    "check",
                    check(&device).map(|()| format!("{name} agrees with the CPU on {work}")),
                )
            }));
        }
        let auto = Device::auto();

        // Without a card, neither the compiler nor the cache matters.
        if cards > 0 {
            let nvrtc = match auto.gpu() {
                Some(gpu) => Ok(gpu.nvrtc().to_string()),
                None => describe_nvrtc_for_first_card(),
            };
            findings.push(Finding::new("nvrtc", nvrtc));
            let cache = Cache::from_environment().check().map(|folder| folder.display().to_string());
            findings.push(Finding::new("cache", cache));
        }
        Self { auto: auto.gpu().map_or("cpu".into(), |gpu| format!("cuda:{}", gpu.card().index)), findings }
    }
}

impl Finding {
    fn new(part: &str, outcome: Result<String>) -> Self {
        let (ok, text) = (outcome.is_ok(), outcome.unwrap_or_else(|error| error.to_string()));
        let (detail, help) =
            text.rsplit_once("\nhelp: ").map_or((&*text, None), |(detail, help)| (detail, Some(help)));
        Self { part: part.into(), ok, detail: detail.into(), help: help.map(Into::into) }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { part, ok, detail, help } in &self.findings {
            writeln!(f, "{part:<8}{:<4}{detail}", if *ok { "ok" } else { "no" })?;
            if let Some(help) = help {
                writeln!(f, "{:12}help: {help}", "")?;
            }
        }
        write!(f, "--device auto takes {}", self.auto)
    }
}

fn describe_cpu() -> Result<String> {
    Ok(format!("{}, {} free", cpu_threads(), Bytes(Device::cpu().available_memory()?)))
}

fn describe_nvrtc_for_first_card() -> Result<String> {
    Ok(Nvrtc::find_for(driver::version()?, Card::query(0)?.capability)?.0.to_string())
}

fn describe_gpu(device: &Device) -> Result<String> {
    let Card { name, capability, multiprocessors, .. } = device.require_gpu()?.card();
    let free = Bytes(device.available_memory()?);
    Ok(format!("{name}, {capability}, {multiprocessors} multiprocessors, {free} free; a test kernel ran"))
}
