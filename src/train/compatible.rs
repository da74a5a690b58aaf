//! What runs with equal [`GroupSettings`] have in common: a network, its tapes, and the data as it sees it.

use rayon::prelude::*;

use super::Run;
use super::pending::PendingRun;
use crate::config::GroupSettings;
use crate::diagram::{Channels, Preparation, Variables, capped_sizes};
use crate::model::Network;
use crate::ops::{BinaryCrossEntropy, CrossEntropy, SetValues, SquaredError, Var};
use crate::tape::Tape;
use crate::task::Truth;
use crate::{Device, Diagrams, Result};

pub(super) struct CompatibleRuns<'a> {
    settings: GroupSettings,
    pub data: &'a Diagrams,
    pub truth: Truth,
    pub covariates: Option<&'a Variables>,
    pub device: &'a Device,
    pub channels: Channels,
    pub network: Network,
    /// The distinct coordinate maps.
    pub maps: Vec<Preparation>,
    /// The most tokens that each diagram can have.
    pub tokens: Vec<usize>,
    /// The most points that one coordinate map puts on the device.
    pub points: usize,
}

impl<'a> CompatibleRuns<'a> {
    /// There is at least one of `runs`. Each is given its coordinate map.
    pub fn new<'r>(data: &'a Diagrams, runs: &mut [PendingRun<'r>], device: &'a Device) -> Result<Self> {
        let settings = runs[0].run.settings.of_group();
        let channels = match &runs[0].run.start {
            Some(start) => start.channels.clone(),
            None => Channels::of(data, settings.essential_points)?,
        };
        let (truth, covariates) = (Truth::of(data, settings.task)?, settings.covariates_of(data));
        let (outputs, inputs) = (truth.names().len(), covariates.map_or(0, |own| own.names().len()));
        let network = Network::with_covariates(&settings.architecture, channels.len(), outputs, inputs)?
            .with_final_frequency_rate(settings.frequency_rate as f32);

        let input_of = |Run { settings, split, start, .. }: &'r Run| {
            (settings.coordinates, &**split, start.as_ref().map(|own| &own.preparation))
        };
        // Many runs share a split, and its mapped rows take a while to list.
        let (sources, source_places) = distinct(runs.iter().map(|own| input_of(own.run)));
        let mapped =
            sources.into_par_iter().map(|(coordinates, split, kept)| (coordinates, split.mapped(), kept));
        let (inputs, input_places) = distinct(mapped.collect::<Vec<_>>());
        let fitted = inputs.into_par_iter().with_max_len(1).map(|(coordinates, rows, kept)| match kept {
            Some(map) => Ok(map.clone()),
            None => Preparation::fit_capped(coordinates, settings.max_points, &channels, data, &rows),
        });
        let (maps, map_places) = distinct(fitted.collect::<Result<Vec<_>>>()?);
        runs.iter_mut()
            .zip(source_places)
            .for_each(|(own, source)| own.map = map_places[input_places[source]]);

        let attended = capped_sizes(data, settings.architecture.token_cap(settings.max_points));
        let tokens = attended.map(|points| settings.architecture.most_tokens(points)).collect();
        let points = capped_sizes(data, settings.max_points).map(|points| network.most_points(points)).sum();
        Ok(Self { settings, data, truth, covariates, device, channels, network, maps, tokens, points })
    }

    pub fn training_tape(&self) -> Result<Tape> {
        let mut tape = Tape::training(self.network.parameters()).for_device(self.device);
        let logits = self.network.logits(&mut tape, self.settings.has_dropout)?;
        let mut targets = || tape.apply(SetValues::new(self.network.covariates()..self.values_per_set()));
        let loss = match self.truth {
            Truth::Classes { .. } => tape.apply(CrossEntropy { logits, classes: self.network.outputs() })?,
            Truth::Values(_) => {
                targets().and_then(|targets| tape.apply(SquaredError { predictions: logits, targets }))?
            }
            Truth::Labels(_) => {
                targets().and_then(|targets| tape.apply(BinaryCrossEntropy { logits, targets }))?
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

    /// Its covariates, then its targets.
    pub fn values_per_set(&self) -> usize {
        self.network.covariates() + self.truth.targets().map_or(0, |targets| targets.names().len())
    }
}

/// The distinct `items` in the order of their arrival, and the place of each item among them.
pub(super) fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> (Vec<T>, Vec<usize>) {
    let mut known = Vec::new();
    let place = |item: T| {
        // Equal items mostly come together.
        known.iter().rposition(|other| *other == item).unwrap_or_else(|| {
            known.push(item);
            known.len() - 1
        })
    };
    let places = items.into_iter().map(place).collect();
    (known, places)
}
