//! Lets a card choose its [`Tuning`]: knob after knob, the value with which some cases are fastest.

use std::time::Duration;

use serde::Serialize;

use super::recorded::Recorded;
use super::{Case, Sample, Work, Workload, timing};
use crate::device::{Knob, Tuning};
use crate::{Device, Error, ErrorKind, Result, flag, message};

/// A value replaces the default only if it takes this share of the time or less. The rest may be noise.
const CLEAR_GAIN: f64 = 0.98;

/// How one value of a knob did.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The knob's name.
    pub knob: &'static str,
    /// Its value.
    pub value: usize,
    /// The geometric mean of the cases' times over those with the default value. Absent if one ran out of memory.
    pub time: Option<f64>,
    /// Whether it was chosen.
    pub chosen: bool,
}

/// Times each case for about `budget` with each value that bears on it, and tells `observer` how each value did.
///
/// A training case stands for a job of that many runs, so it takes as many at a time as the job would.
pub fn tune(
    device: &Device,
    cases: &[(&Sample, Case)],
    budget: Duration,
    mut observer: impl FnMut(Trial),
) -> Result<Tuning> {
    if !device.is_cuda() {
        let help = message!("run it with {}; `ppe doctor` lists the cards", flag("device").with("cuda"));
        return Err(Error::input("only a GPU has anything to tune").help(help));
    }
    let mut best = Tuning::default();
    for knob in Knob::ALL {
        let cases: Vec<_> = cases.iter().filter(|(_, case)| bears_on(knob, case)).collect();
        if cases.is_empty() {
            continue;
        }
        let time = |tuning| -> Result<f64> {
            let device = device.clone().with_tuning(tuning);
            let logs = cases.iter().map(|(sample, case)| seconds(&device, sample, case, budget).map(f64::ln));
            Ok((logs.sum::<Result<f64>>()? / cases.len() as f64).exp())
        };
        let (default, mut times) = (time(best)?, vec![(best, Some(1.0))]);
        for other in best.others(knob) {
            times.push(match time(other) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => (other, None),
                time => (other, Some(time? / default)),
            });
        }
        best = fastest(&times);
        for (tuning, time) in times {
            observer(Trial { knob: knob.name(), value: tuning.get(knob), time, chosen: tuning == best });
        }
    }
    Ok(best)
}

fn bears_on(knob: Knob, case: &Case) -> bool {
    match knob {
        Knob::GroupTokens | Knob::CachedGroupTokens => case.work == Work::Train && case.runs > 1,
        Knob::ChunkTokens | Knob::CachedChunkTokens => case.work == Work::Model,
        Knob::GradientBlocks | Knob::GradientStages => !matches!(case.work, Work::Encode | Work::Model),
        // The host's share of its time would hide the kernels'.
        _ => case.work != Work::Model,
    }
}

/// The least time for one token.
fn seconds(device: &Device, sample: &Sample, case: &Case, budget: Duration) -> Result<f64> {
    let mut case = *case;
    if case.work == Work::Train {
        let alone = Case { runs: 1, ..case };
        let run_bytes = Recorded::step(device, sample, &alone, true)?
            .training_bytes(device, sample, &alone)?
            - size_of_val(sample.points.as_slice());
        let most = crate::train::worthwhile_runs(device, &sample.tokens(&case), case.batch, run_bytes);
        case.runs = case.runs.div_ceil(case.runs.div_ceil(most));
    }
    let mut workload = Workload::new(device, sample, &case)?;
    let seconds = timing::samples(budget, |repeats| workload.time(repeats))?[0];
    workload.check().map_err(|error| error.at(case))?;
    Ok(seconds.max(f64::MIN_POSITIVE) / workload.tokens() as f64)
}

/// The first of `times` is the default.
fn fastest<T: Copy>(times: &[(T, Option<f64>)]) -> T {
    let gains = times.iter().filter_map(|&(own, time)| Some((own, time.filter(|&time| time <= CLEAR_GAIN)?)));
    gains.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(times[0].0, |(own, _)| own)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_stays_unless_another_value_is_clearly_faster() {
        let choice = |second, third| super::fastest(&[(0, Some(1.0)), (1, second), (2, third)]);
        assert_eq!(choice(Some(0.99), None), 0);
        assert_eq!(choice(Some(0.9), Some(1.2)), 1);
        assert_eq!(choice(Some(0.9), Some(0.8)), 2);
    }
}
