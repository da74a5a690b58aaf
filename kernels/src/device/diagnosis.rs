//! What this machine can run, what is missing and how to fix it.

use std::fmt;

use serde::Serialize;

use super::cuda::cache::Cache;
use super::cuda::{Card, Launch, Memory, Nvrtc, Source, driver};
use super::{Bytes, Device, cpu_threads};
use crate::device::or_cpu;
use crate::{Error, Result};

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
    /// `cpu`, `driver`, `cuda:N`, `nvrtc` or `cache`.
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
    /// Looks at every device, and compiles and runs a small kernel on each usable GPU.
    pub fn run() -> Self {
        let auto = Device::auto();
        let mut findings = vec![Finding::new("cpu", describe_cpu())];

        let driver = driver::version().and_then(|version| Ok((version, driver::card_count()?)));
        let cards = driver.as_ref().map_or(0, |&(_, count)| count);
        findings.push(Finding::new("driver", driver.map(|(version, _)| format!("supports CUDA {version}"))));
        findings.extend((0..cards).map(|index| Finding::new(&format!("cuda:{index}"), try_gpu(index))));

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

fn try_gpu(index: usize) -> Result<String> {
    let device = Device::cuda(index)?;
    let gpu = device.require_gpu()?;
    let text = r#"
        struct Arguments { unsigned* squares; };
        extern "C" __global__ void square(const Arguments a) { a.squares[threadIdx.x] = threadIdx.x * threadIdx.x; }
    "#;
    let function = gpu.load(&[Source { name: "square".into(), text: text.into() }])?.remove(0);
    let mut squares = [0u32; 32];
    let (memory, stream) = (Memory::new(&device, size_of_val(&squares))?, gpu.stream()?);
    let launch =
        Launch { function, grid: [1; 3], threads: 32, shared_bytes: 0, arguments: vec![memory.address()] };
    // SAFETY: the kernel takes one address and writes one word for each of its 32 threads.
    unsafe { stream.launch(&launch) }?;
    stream.download(&memory, 0, bytemuck::cast_slice_mut(&mut squares))?;
    if !squares.into_iter().eq((0..32).map(|lane| lane * lane)) {
        return Err(Error::device(format!("{device} gave wrong results for a test kernel"))
            .help(or_cpu("check the card with nvidia-smi")));
    }
    let Card { name, capability, multiprocessors, .. } = gpu.card();
    let free = Bytes(device.available_memory()?);
    Ok(format!("{name}, {capability}, {multiprocessors} multiprocessors, {free} free; a test kernel ran"))
}
