//! Long work: its devices, its checkpoints, and what Ctrl-C does to it.

use std::cell::OnceCell;
use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ppe::train::Checkpoints;
use ppe::{Device, Error, ErrorKind, Result, Trainer};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use super::options::DeviceOptions;
use super::{console, progress};

const HEADING: &str = "Checkpoints";

#[derive(Debug, clap::Args)]
pub struct JobOptions {
    #[command(flatten)]
    device: DeviceOptions,
    /// Spread the runs over these GPUs, such as 0,1
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "device")]
    devices: Vec<usize>,
    /// Save the work here, and keep it [default: in the user's cache, until the command succeeds]
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    checkpoint: Option<PathBuf>,
    /// The time between saves [default: 40]
    #[arg(long, value_name = "SECONDS", help_heading = HEADING)]
    checkpoint_every: Option<u64>,
    /// Neither save the work nor resume it
    #[arg(long, conflicts_with_all = ["checkpoint", "checkpoint_every"], help_heading = HEADING)]
    no_checkpoint: bool,
}

/// It displays as its devices.
pub struct JobRunner {
    devices: Vec<Device>,
    checkpoints: Option<Checkpoints>,
    keeps_checkpoints: bool,
    signals: OnceCell<Signals>,
}

impl JobOptions {
    pub fn open(&self) -> Result<JobRunner> {
        if let Some(place) =
            (0..self.devices.len()).find(|&place| self.devices[..place].contains(&self.devices[place]))
        {
            let message = format!("--devices names GPU {} twice", self.devices[place]);
            return Err(Error::input(message).help("name each once"));
        }
        let devices = match &self.devices[..] {
            [] => vec![self.device.open()?],
            all => {
                all.iter().map(|&index| Ok(self.device.limit(Device::cuda(index)?))).collect::<Result<_>>()?
            }
        };
        let place = self.checkpoint.as_ref().map(Checkpoints::at).or_else(Checkpoints::automatic);
        let checkpoints = place.filter(|_| !self.no_checkpoint).map(|checkpoints| {
            let checkpoints = checkpoints.on_notice(|notice| console::note(notice));
            self.checkpoint_every.map(Duration::from_secs).into_iter().fold(checkpoints, Checkpoints::every)
        });
        Ok(JobRunner {
            devices,
            checkpoints,
            keeps_checkpoints: self.checkpoint.is_some(),
            signals: OnceCell::new(),
        })
    }
}

impl JobRunner {
    /// Gives `work` a trainer that shows its progress. `shortcuts` names the options that shorten it.
    pub fn train<T>(&self, shortcuts: &str, work: impl FnOnce(&mut Trainer) -> Result<T>) -> Result<T> {
        let trainer = Trainer::on_devices(self.devices.clone())?;
        let mut show = progress::observer(&self.devices[0], shortcuts);
        let Some(checkpoints) = &self.checkpoints else {
            return work(&mut trainer.on_progress(show));
        };
        let signals = match self.signals.get() {
            Some(signals) => signals,
            None => Signals::catch().map(|signals| self.signals.get_or_init(|| signals))?,
        };
        signals.is_fatal.store(false, SeqCst);
        let result = work(&mut trainer.with_checkpoints(checkpoints.clone()).on_progress({
            move |status| if signals.caught().is_some() { ControlFlow::Break(()) } else { show(status) }
        }));
        signals.is_fatal.store(true, SeqCst);
        if let Some(signal) = signals.caught() {
            let saved = checkpoints
                .saved_in()
                .map(|folder| format!("; the same command resumes from {}", folder.display()));
            console::note(format_args!("interrupted{}", saved.unwrap_or_default()));
            // Dying by the signal stops a shell's loop too. If that fails, the result says the rest.
            let _ = low_level::emulate_default_handler(signal);
        }
        result
    }

    /// Call it once the results are safe.
    pub fn finish(&self) {
        if let Some(Err(error)) =
            self.checkpoints.as_ref().filter(|_| !self.keeps_checkpoints).map(Checkpoints::discard)
        {
            console::warn(&[error.to_string()]);
        }
    }

    /// A command's JSON `summary`, with the devices, the peak memory on any one of them, and the time.
    pub fn json(&self, mut summary: serde_json::Value, seconds: f64) -> String {
        summary["device"] = self.to_string().into();
        summary["peak_memory"] = self.devices.iter().map(Device::peak_memory).max().unwrap_or(0).into();
        summary["seconds"] = seconds.into();
        format!("{summary:#}")
    }
}

impl fmt::Display for JobRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.devices.iter().map(Device::to_string).collect::<Vec<_>>().join("; "))
    }
}

/// The first Ctrl-C or SIGTERM asks for a save; a second ends the process at once.
#[derive(Default)]
struct Signals {
    caught: Arc<AtomicUsize>,
    is_fatal: Arc<AtomicBool>,
}

impl Signals {
    fn catch() -> Result<Self> {
        let signals = Self::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&signals.is_fatal))
                .and_then(|_| flag::register(signal, Arc::clone(&signals.is_fatal)))
                .and_then(|_| flag::register_usize(signal, Arc::clone(&signals.caught), signal as usize))
                .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot catch Ctrl-C: {cause}")))?;
        }
        Ok(signals)
    }

    fn caught(&self) -> Option<i32> {
        Some(self.caught.load(SeqCst) as i32).filter(|&signal| signal != 0)
    }
}
