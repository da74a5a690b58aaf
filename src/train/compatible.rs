//! Runs that can share a tape, and how many of them fit on the device at once.

use rayon::prelude::*;

use super::Run;
use crate::config::GroupSettings;
use crate::device::Bytes;
use crate::diagram::{Channels, Preparation, Variables, capped_sizes};
use crate::model::Network;
use crate::ops::{CrossEntropy, Extent, Point, SetValues, SquaredError, Var, Weights};
use crate::tape::Tape;
use crate::task::Truth;
use crate::{Device, Diagrams, Error, ErrorKind, Result, flag, message};

/// A run is scored on this many batches' worth of rows at once, which takes less memory than a
/// training step and needs few waits for the device.
const SCORING_BATCHES: usize = 4;
/// Past this many tokens in a step, a larger group only takes more memory and reports less often.
const GPU_STEP_TOKENS: usize = 1 << 22;
const CORE_STEP_TOKENS: usize = 1 << 16;
const MAX_GROUP_RUNS: usize = 4096;

/// A run, and its place among its family's coordinate maps.
#[derive(Clone, Copy)]
pub(super) struct MappedRun<'a> {
    pub run: &'a Run,
    pub map: usize,
}

pub(super) struct CompatibleRuns<'a> {
    pub data: &'a Diagrams,
    pub truth: Truth,
    pub covariates: Option<&'a Variables>,
    pub device: &'a Device,
    pub channels: Channels,
    pub network: Network,
    /// The distinct coordinate maps.
    pub maps: Vec<Preparation>,
    pub jobs: Vec<MappedRun<'a>>,
    dropout: bool,
    /// The most tokens that each diagram can have.
    tokens: Vec<usize>,
    /// The most points that one coordinate map puts on the device.
    pub points: usize,
}

/// Whether two runs belong to one family.
pub(super) fn related(a: &Run, b: &Run) -> bool {
    a.settings.of_group() == b.settings.of_group()
}

/// The most rows of `run` that are scored at once.
pub(super) fn scoring_rows(run: &Run) -> usize {
    SCORING_BATCHES * run.settings.batch
}

impl<'a> CompatibleRuns<'a> {
    /// `runs` are related, and there is at least one.
    pub fn new(data: &'a Diagrams, runs: &[&'a Run], device: &'a Device) -> Result<Self> {
        let settings: GroupSettings = runs[0].settings.of_group();
        let channels = Channels::of(data, settings.essential_points)?;
        let (truth, covariates) = (Truth::of(data, settings.task)?, settings.covariates_of(data));
        let (outputs, inputs) = (truth.names().len(), covariates.map_or(0, |own| own.names().len()));
        let network = Network::with_covariates(&settings.architecture, channels.len(), outputs, inputs)?
            .with_frequency_rate(settings.frequency_rate as f32);

        let same_map =
            |a: &Run, b: &Run| a.settings.coordinates == b.settings.coordinates && a.split == b.split;
        let (mut distinct, mut places) = (Vec::<&Run>::new(), Vec::new());
        for &run in runs {
            let known = distinct.iter().rposition(|known| same_map(known, run));
            places.push(known.unwrap_or(distinct.len()));
            distinct.extend(known.is_none().then_some(run));
        }
        let fit = |Run { settings, split, .. }: &Run| {
            let rows = [split.train(), split.validation()].concat();
            Preparation::fit_capped(settings.coordinates, settings.max_points, &channels, data, &rows)
        };
        let (mut maps, mut map_of) = (Vec::new(), Vec::new());
        for preparation in distinct.into_par_iter().map(fit).collect::<Result<Vec<_>>>()? {
            let map = maps.iter().position(|known| *known == preparation).unwrap_or(maps.len());
            maps.extend((map == maps.len()).then_some(preparation));
            map_of.push(map);
        }
        let jobs =
            runs.iter().zip(places).map(|(&run, place)| MappedRun { run, map: map_of[place] }).collect();
        let sizes = || capped_sizes(data, settings.max_points);
        let tokens = sizes().map(|points| settings.architecture.most_tokens(points)).collect();
        let points = sizes().map(|points| network.most_points(points)).sum();
        Ok(Self {
            data,
            truth,
            covariates,
            device,
            channels,
            network,
            maps,
            jobs,
            dropout: settings.has_dropout,
            tokens,
            points,
        })
    }

    pub fn training_tape(&self) -> Result<Tape> {
        let mut tape = Tape::training(self.network.parameters()).for_device(self.device);
        let logits = self.network.logits(&mut tape, self.dropout)?;
        let loss = match self.truth {
            Truth::Classes { .. } => tape.apply(CrossEntropy { logits, classes: self.network.outputs() })?,
            Truth::Values(_) => {
                let targets = tape.apply(SetValues::new(self.network.covariates()..self.values_per_set()))?;
                tape.apply(SquaredError { predictions: logits, targets })?
            }
        };
        tape.minimise(loss)?;
        Ok(tape)
    }

    /// With its logits.
    pub fn scoring_tape(&self) -> Result<(Tape, Var)> {
        let mut tape = Tape::inference(self.network.parameters()).for_device(self.device);
        let logits = self.network.logits(&mut tape, false)?;
        tape.output(logits).map(|logits| (tape, logits))
    }

    pub fn training_extent(&self, jobs: &[MappedRun]) -> Extent {
        self.extent(jobs, |run| run.settings.batch.min(run.split.train().len()))
    }

    /// Absent if there is nothing to score.
    pub fn scoring_extent(&self, jobs: &[MappedRun]) -> Option<Extent> {
        let rows =
            |run: &Run| scoring_rows(run).min(run.split.validation().len().max(run.split.test().len()));
        jobs.iter().any(|job| rows(job.run) > 0).then(|| self.extent(jobs, rows))
    }

    /// How many of the first `jobs` make the next group: at most `limit`, within the free memory,
    /// and so that the groups come out even.
    pub fn group_size(&self, jobs: &[MappedRun], limit: usize) -> Result<usize> {
        let mean_tokens = self.tokens.iter().sum::<usize>() / self.data.len();
        let run_tokens = mean_tokens * jobs[0].run.settings.batch.min(self.data.len());
        let worthwhile = match self.device.is_cuda() {
            true => (GPU_STEP_TOKENS / run_tokens).max(1),
            false => (CORE_STEP_TOKENS / run_tokens).max(1) * rayon::current_num_threads(),
        };
        let most = worthwhile.min(MAX_GROUP_RUNS).min(limit).min(jobs.len());

        let available = self.device.available_memory()?;
        let alone = self.bytes(&jobs[..1])?;
        if alone > available {
            let (alone, available, device) = (Bytes(alone), Bytes(available), self.device);
            let message =
                format!("one run needs {alone} of memory, but {available} are available on {device}");
            return Err(Error::new(ErrorKind::OutOfMemory, message).help(message!(
                "lower {}, {} or {}, or raise {} if it is set",
                flag("batch"),
                flag("width"),
                flag("layers"),
                flag("max-memory")
            )));
        }
        // The rest is for the driver's rounding, the kernels and the odd large batch.
        let room = available - available / 16;
        let (mut fits, mut too_many, mut size) = (1, most + 1, most);
        while size > fits {
            *if self.bytes(&jobs[..size])? <= room { &mut fits } else { &mut too_many } = size;
            size = fits.midpoint(too_many);
        }
        Ok(jobs.len().div_ceil(jobs.len().div_ceil(fits)))
    }

    fn extent(&self, jobs: &[MappedRun], rows: impl Fn(&Run) -> usize) -> Extent {
        Extent::of_draws(&self.tokens, jobs.iter().map(|job| rows(job.run)).max().unwrap_or(0), jobs.len())
            .carrying_values(self.values_per_set())
    }

    /// Its covariates, then its targets.
    fn values_per_set(&self) -> usize {
        self.network.covariates() + self.truth.targets().map_or(0, |targets| targets.names().len())
    }

    /// The device memory of `jobs` as one group.
    fn bytes(&self, jobs: &[MappedRun]) -> Result<usize> {
        let (device, runs) = (self.device, jobs.len());
        let scoring =
            self.scoring_extent(jobs).map(|extent| self.scoring_tape()?.0.bytes(device, runs, &extent));
        let parts = [
            runs * Weights::trainable_bytes(device, self.network.parameters()),
            maps_of(jobs).len() * self.points * size_of::<Point>(),
            self.training_tape()?.bytes(device, runs, &self.training_extent(jobs))?,
            scoring.transpose()?.unwrap_or(0),
        ];
        Ok(parts.into_iter().fold(0, usize::saturating_add))
    }
}

/// The distinct coordinate maps of `jobs`, in ascending order.
pub(super) fn maps_of(jobs: &[MappedRun]) -> Vec<usize> {
    let mut maps: Vec<_> = jobs.iter().map(|job| job.map).collect();
    maps.sort_unstable();
    maps.dedup();
    maps
}
