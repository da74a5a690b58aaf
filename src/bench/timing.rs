//! From repeated calls to the time of one.

use std::time::{Duration, Instant};

use crate::Result;

const SAMPLES: usize = 7;
/// Ends the search if repeats take no time, as on a driver that does nothing.
const MAX_REPEATS: u64 = 1 << 30;

/// The seconds of one repeat in each of a few samples, ascending. `time` does as many repeats as
/// it is asked for. Finding that count also warms the device up.
pub(super) fn samples(budget: Duration, mut time: impl FnMut(u64) -> Result<Duration>) -> Result<Vec<f64>> {
    let mut repeats = 1;
    loop {
        let start = Instant::now();
        time(repeats)?;
        if start.elapsed() >= budget / (2 * SAMPLES as u32) || repeats == MAX_REPEATS {
            break;
        }
        repeats *= 2;
    }
    let (start, mut samples) = (Instant::now(), Vec::new());
    // Slow work gets fewer samples, and an odd number has a middle.
    while samples.len().is_multiple_of(2) || (samples.len() < SAMPLES && start.elapsed() / 4 < budget) {
        samples.push(time(repeats)?.as_secs_f64() / repeats as f64);
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples)
}

/// How long `work` takes.
pub(super) fn clock(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}
