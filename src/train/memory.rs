//! How many compatible runs fit on the device at once, and the room that their batches get.
//!
//! A group gets room for all but rare batches. It grows for those, and if it cannot, it is halved. A run
//! alone has no such way out, so near the limit it gets room for the very batches that its seed draws.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::Run;
use super::compatible::CompatibleRuns;
use super::learner::{Learner, scoring_passes, scoring_rows};
use super::pending::PendingRun;
use crate::device::Bytes;
use crate::ops::{Extent, Point, Weights};
use crate::tape::Tape;
use crate::{Device, Error, ErrorKind, Result, flag, message};

/// Past this many tokens in a step, a larger group only takes more memory and reports less often.
const CORE_STEP_TOKENS: usize = 1 << 16;
/// More runs for each thread would only make a checkpoint larger.
const CORE_RUNS: usize = 16;
const MAX_GROUP_RUNS: usize = 4096;
/// A run that draws more diagrams than this is taken to draw the largest together, since going through
/// its batches would keep the user waiting.
const MAX_REPLAYED_DIAGRAMS: usize = 1 << 27;

/// The room of a group's two programs.
#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub training: Extent,
    /// Absent if there is nothing to score.
    pub scoring: Option<Extent>,
}

pub(super) struct GroupSizer<'a> {
    compatible: &'a CompatibleRuns<'a>,
    training: Tape,
    scoring: Tape,
    /// What each run needs alone, by its place. Empty if any batch would fit with room to spare.
    seeded: HashMap<usize, Capacity>,
}

impl<'a> GroupSizer<'a> {
    /// Fails now if one of `runs` would run out of memory later, or the model that it is a member of.
    pub fn new(compatible: &'a CompatibleRuns<'a>, runs: &[PendingRun]) -> Result<Self> {
        let (training, scoring) = (compatible.training_tape()?, compatible.scoring_tape()?.0);
        let mut sizer = Self { compatible, training, scoring, seeded: HashMap::new() };
        let (device, available) = (compatible.device, compatible.device.available_memory()?);
        let mut largest = compatible.tokens.clone();
        largest.sort_unstable_by(|a, b| b.cmp(a));
        let worst = |sets: usize| compatible.extent_of(&largest[..sets]);
        let any_batch = capacity(runs, |sets| worst(sets).covering(compatible.likely_extent(sets, 1)));
        // A program that grows takes more than it needs, so the bound is doubled.
        if sizer.bytes(&runs[..1], &any_batch)? > available / 2 {
            let seeded = |own: &PendingRun| (own.place, compatible.seeded_capacity(own.run, worst));
            sizer.seeded = runs.par_iter().map(seeded).collect();
        }
        let mut of_run = 0;
        for alone in runs.chunks(1) {
            if let Some(capacity) = sizer.seeded.get(&alone[0].place) {
                of_run = of_run.max(sizer.bytes(alone, capacity)?);
            }
        }
        let members = runs
            .iter()
            .filter(|own| own.run.keep_weights)
            .map(|own| own.run.settings.members)
            .max()
            .unwrap_or(0);
        let of_model = members * Weights::frozen_bytes(device, compatible.network.parameters());
        if of_run.max(of_model) <= available {
            Ok(sizer)
        } else if of_run >= of_model {
            Err(shortage("one run", of_run, available, device, ["batch", "max-points"]))
        } else {
            Err(shortage(
                &format!("a model of {members} members"),
                of_model,
                available,
                device,
                ["members", "layers"],
            ))
        }
    }

    /// The first of `runs`: at most `limit`, within the free memory, and so that the groups come out even.
    pub fn next_group<'r>(
        &self,
        runs: &'r [PendingRun<'r>],
        limit: usize,
    ) -> Result<(&'r [PendingRun<'r>], Capacity)> {
        let CompatibleRuns { device, network, tokens, .. } = self.compatible;
        let likely =
            |count: usize| capacity(&runs[..count], |sets| self.compatible.likely_extent(sets, count));
        let run_bytes = Weights::trainable_bytes(device, network.parameters())
            .saturating_add(self.training.bytes(device, 1, &likely(1).training)?);
        let worthwhile = worthwhile_runs(device, tokens, runs[0].run.settings.batch, run_bytes);
        // The rest is for the driver's rounding, the kernels and the odd large batch.
        let room = device.available_memory()? / 16 * 15;
        let most = worthwhile.min(MAX_GROUP_RUNS).min(limit).min(runs.len());
        let fitting = largest_fitting(most, |count| Ok(self.bytes(&runs[..count], &likely(count))? <= room))?;
        let count = runs.len().div_ceil(runs.len().div_ceil(fitting.max(1)));
        let seeded = self.seeded.get(&runs[0].place).filter(|_| count == 1);
        Ok((&runs[..count], seeded.copied().unwrap_or_else(|| likely(count))))
    }

    /// The device memory of `runs` as one group.
    fn bytes(&self, runs: &[PendingRun], capacity: &Capacity) -> Result<usize> {
        let CompatibleRuns { device, network, points, .. } = self.compatible;
        let maps: HashSet<_> = runs.iter().map(|own| own.map).collect();
        let parts = [
            runs.len() * Weights::trainable_bytes(device, network.parameters()),
            maps.len() * points * size_of::<Point>(),
            self.training.bytes(device, runs.len(), &capacity.training)?,
            capacity.scoring.map_or(Ok(0), |extent| self.scoring.bytes(device, runs.len(), &extent))?,
        ];
        Ok(parts.into_iter().fold(0, usize::saturating_add))
    }
}

impl CompatibleRuns<'_> {
    /// Room for nearly every step in which `runs` runs each draw `sets` diagrams.
    fn likely_extent(&self, sets: usize, runs: usize) -> Extent {
        Extent::of_draws(&self.tokens, sets, runs).carrying_values(self.values_per_set())
    }

    /// Room for one run's batch of diagrams with these `tokens`.
    fn extent_of(&self, tokens: &[usize]) -> Extent {
        Extent::of_draws(tokens, tokens.len(), 1).carrying_values(self.values_per_set())
    }

    /// Room for every batch that `run` can come to. `worst` gives that of the largest diagrams.
    fn seeded_capacity(&self, run: &Run, worst: impl Fn(usize) -> Extent) -> Capacity {
        let of_rows = |rows: &mut dyn Iterator<Item = usize>| {
            self.extent_of(&Vec::from_iter(rows.map(|row| self.tokens[row])))
        };
        let (mut learner, split) = (Learner::new(run, usize::MAX), &run.split);
        let training = if run.settings.epochs * split.train().len() > MAX_REPLAYED_DIAGRAMS {
            worst(training_rows(run))
        } else {
            let steps = 0..run.settings.epochs * learner.steps_per_epoch();
            steps
                .map(|_| of_rows(&mut learner.draw().1.iter().copied()))
                .fold(Extent::default(), Extent::covering)
        };
        let passes = [split.validation(), split.test(), split.held_out()].into_iter().flat_map(|rows| {
            scoring_passes(run, rows.len()).map(move |places| of_rows(&mut places.map(|place| rows[place])))
        });
        Capacity { training, scoring: passes.reduce(Extent::covering) }
    }
}

/// The most runs that are faster together, if each holds `run_bytes` and draws `batch` diagrams of such `tokens`.
pub(crate) fn worthwhile_runs(device: &Device, tokens: &[usize], batch: usize, run_bytes: usize) -> usize {
    let run_tokens = tokens.iter().sum::<usize>() / tokens.len() * batch.min(tokens.len());
    match device.gpu() {
        Some(gpu) => (device.tuning().group_tokens(gpu.card(), run_bytes / run_tokens) / run_tokens).max(1),
        None => (CORE_STEP_TOKENS / run_tokens).clamp(1, CORE_RUNS) * rayon::current_num_threads(),
    }
}

/// `options` are those that lower the `need` most.
fn shortage(what: &str, need: usize, available: usize, device: &Device, options: [&'static str; 2]) -> Error {
    // Rounded up to the digit that is shown, so that a limit of that size is enough.
    let unit = 1_usize << (need.max(1).ilog2() / 10 * 10);
    let tenths = need.saturating_mul(10).div_ceil(unit);
    let [need, available] = [tenths.saturating_mul(unit) / 10, available].map(Bytes);
    let ([first, second], width, limit) = (options.map(flag), flag("width"), flag("max-memory"));
    Error::new(
        ErrorKind::OutOfMemory,
        format!("{what} needs {need} of memory, but {available} are available on {device}"),
    )
    .help(message!("lower {}, {} or {}, or raise {} if it is set", first, second, width, limit))
}

fn training_rows(run: &Run) -> usize {
    run.settings.batch.min(run.split.train().len())
}

/// `extent` gives the room for the most diagrams that any of `runs` takes at once.
fn capacity(runs: &[PendingRun], extent: impl Fn(usize) -> Extent) -> Capacity {
    let most = |rows: fn(&Run) -> usize| runs.iter().map(|own| rows(own.run)).max().unwrap_or(0);
    let scored = most(|run| {
        let split = &run.split;
        scoring_rows(run).min(split.validation().len().max(split.test().len()).max(split.held_out().len()))
    });
    Capacity { training: extent(most(training_rows)), scoring: (scored > 0).then(|| extent(scored)) }
}

/// The largest count up to `most` that `fits`, or 0. It tries `most` first, which usually does.
pub(crate) fn largest_fitting(most: usize, fits: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    let (mut fitting, mut too_many, mut count) = (0, most + 1, most);
    while count > fitting {
        *if fits(count)? { &mut fitting } else { &mut too_many } = count;
        count = fitting.midpoint(too_many);
    }
    Ok(fitting)
}
