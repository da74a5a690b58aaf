//! The largest batch and group that fit in a given memory.

use serde::Serialize;

use super::recorded::Recorded;
use super::{Case, Sample};
use crate::train::largest_fitting;
use crate::{Device, Result};

/// How far a training case could grow, by the memory estimate. Nothing is allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Fit {
    /// The memory that was allowed.
    pub bytes: usize,
    /// The largest batch of one run; 0 if none fits.
    pub batch: usize,
    /// The largest group at the case's batch size; 0 if none fits.
    pub runs: usize,
}

impl Fit {
    /// Searches up to 2²⁰ diagrams and the largest group that there can be.
    pub fn within(bytes: usize, device: &Device, sample: &Sample, case: &Case) -> Result<Self> {
        case.check()?;
        let step = Recorded::step(device, sample, case, true)?;
        let fits =
            |batch, runs| Ok(step.training_bytes(device, sample, &Case { batch, runs, ..*case })? <= bytes);
        Ok(Self {
            bytes,
            batch: largest_fitting(super::case::MAX_DIAGRAMS, |batch| fits(batch, 1))?,
            runs: largest_fitting(crate::ops::MAX_RUNS, |runs| fits(case.batch, runs))?,
        })
    }
}
