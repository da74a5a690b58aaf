//! A GPU is trusted only after it has agreed with the CPU. If it fails, [`Device::auto`] becomes the CPU.

use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use super::cuda::{Function, Source, has_started};
use super::{Device, or_cpu};
use crate::{Error, ErrorKind, Result};

type Listener = Box<dyn Fn(&Error) + Send + Sync>;

/// What the clones of a [`Device::auto`] share.
#[derive(Default)]
pub(super) struct Fallback {
    /// Once this is set, the device is the CPU.
    pub reason: OnceLock<Error>,
    listener: OnceLock<Listener>,
}

impl Device {
    /// Why [`auto`](Self::auto) took the CPU, or has since gone over to it.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.fallback.as_ref()?.reason.get()
    }

    /// Has `warn` called once, with the reason, when [`auto`](Self::auto) leaves a GPU unused: at once
    /// if it did so from the start, and never on a machine without one. Only the first `warn` counts.
    ///
    /// ```
    /// let device = ppe_kernels::Device::auto().on_fallback(|reason| eprintln!("no GPU: {reason}"));
    /// ```
    #[must_use]
    pub fn on_fallback(self, warn: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        if let Some(Fallback { reason, listener }) = self.fallback.as_deref() {
            listener.get_or_init(|| {
                reason.get().filter(|_| has_started()).inspect(|reason| warn(reason));
                Box::new(warn)
            });
        }
        self
    }

    /// Does `work`, and does it again if it fails as [`auto`](Self::auto) goes over to the CPU. So `work`
    /// must make its own weights, points and programs. Trainers and models do this by themselves.
    ///
    /// ```
    /// use ppe_kernels::ops::{Parameters, Weights};
    ///
    /// let device = ppe_kernels::Device::auto();
    /// let weights = device.or_on_cpu(|| Weights::frozen(&device, &Parameters::new(), 1))?;
    /// # Ok::<(), ppe_kernels::Error>(())
    /// ```
    pub fn or_on_cpu<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let was_cuda = self.is_cuda();
        match work() {
            Err(error) if was_cuda && !self.is_cuda() && error.kind() != ErrorKind::Cancelled => work(),
            result => result,
        }
    }

    /// Has `compare` hold some kernels against the CPU, unless this card, driver and compiler have passed
    /// this `case` before, which must include their sources. It gets the same GPU, outside any memory limit or
    /// stream of the caller's, and reports a disagreement as an error of kind [`ErrorKind::Device`].
    ///
    /// Every [`Program`](crate::tape::Program) does this by itself.
    pub fn check(&self, case: impl Hash, compare: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let gpu = self.require_gpu()?;
        let own = || Self { gpu: Some(Arc::clone(gpu)), tuning: self.tuning, ..Self::cpu() };
        gpu.verdicts.reach(case, self.checks_again, || compare(&own())).map_err(|e| self.refuse(e))
    }

    /// As [`Gpu::load`](super::cuda::Gpu::load), but a failure counts as a failed check.
    pub(crate) fn load(&self, sources: &[Source]) -> Result<Vec<Function>> {
        self.require_gpu()?.load(sources).map_err(|error| self.refuse(error))
    }

    fn refuse(&self, error: Error) -> Error {
        let Some(gpu) = self.gpu.as_ref().filter(|_| error.kind() == ErrorKind::Device) else { return error };
        // A check that loads kernels has worded their failure already.
        let place = format!("{} failed its check", gpu.card());
        let error = if error.to_string().starts_with(&place) { error } else { error.at(place) };
        let error = error.help(or_cpu("report this message with the output of `ppe doctor`"));
        if let Some(Fallback { reason, listener }) = self.fallback.as_deref()
            && reason.set(error.clone()).is_ok()
        {
            listener.get().inspect(|warn| warn(&error));
        }
        error
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}
