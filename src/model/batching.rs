//! From diagrams to a batch in which each of a model's members is one run.

use std::ops::Range;

use super::rivals::PatchScratch;
use super::{Model, append_points, append_points_here, input};
use crate::diagram::{Matches, Points};
use crate::ops::{Batch, Set, Step};
use crate::{Diagrams, Result};

/// Room for the channel numbers of an input that has more channels than the model.
const SPARE_CHANNELS: usize = 256;

/// Where a model's channels and covariates are among those of its input.
pub(super) struct InputPlaces {
    pub channels: Matches,
    pub covariates: Vec<usize>,
}

impl InputPlaces {
    pub fn new(model: &Model) -> Self {
        let channels = Matches::with_capacity(model.channels().span() + SPARE_CHANNELS);
        Self { channels, covariates: Vec::with_capacity(model.covariates().len()) }
    }

    pub fn find(&mut self, model: &Model, diagrams: &Diagrams) -> Result<()> {
        model.channels().match_data(diagrams, &mut self.channels);
        model.channels().check(diagrams, &self.channels.0)?;
        model.find_covariates(diagrams.covariates(), &mut self.covariates)
    }
}

/// A batch, and the host buffers that filling it reuses.
pub(super) struct Batcher {
    pub batch: Batch,
    places: InputPlaces,
    /// Where one member's diagrams start among the batch's points, and where the last one ends.
    bounds: Vec<usize>,
    /// Member after member.
    sets: Vec<Set>,
    patches: PatchScratch,
    capped: Points,
}

impl Model {
    /// Refuses diagrams of another origin, or too large ones.
    pub(super) fn check_input(&self, diagrams: &Diagrams) -> Result<()> {
        input::check_origin(self.origin(), diagrams)?;
        self.description.inputs().try_for_each(|member| member.preparation.check_sizes(diagrams))
    }
}

impl Batcher {
    pub fn new(model: &Model, on_calling_thread: bool) -> Self {
        let mut batch = Batch::new();
        batch.on_calling_thread = on_calling_thread;
        Self {
            batch,
            places: InputPlaces::new(model),
            bounds: Vec::new(),
            sets: Vec::new(),
            patches: PatchScratch::default(),
            capped: Points::new(),
        }
    }

    /// Makes room for this many diagrams of up to `points` each.
    pub fn reserve(&mut self, members: usize, diagrams: usize, points: usize) {
        self.bounds.reserve(diagrams + 1);
        self.sets.reserve(members * diagrams);
        self.capped.reserve(points);
    }

    /// Finds the model's channels and covariates among those of `diagrams`.
    pub fn begin(&mut self, model: &Model, diagrams: &Diagrams) -> Result<()> {
        self.places.find(model, diagrams)
    }

    /// Fills the batch with these `rows` of the diagrams that it was begun on. `step` gives each member's.
    pub fn fill(
        &mut self,
        model: &Model,
        diagrams: &Diagrams,
        rows: Range<usize>,
        step: impl Fn(usize) -> Step,
    ) {
        self.batch.clear();
        self.sets.clear();
        for (member, own) in model.description.members.iter().enumerate() {
            let (alike, bounds) = (model.first_alike(member), &mut self.bounds);
            if alike < member {
                self.sets.extend_from_within(alike * rows.len()..(alike + 1) * rows.len());
            } else {
                let prepared = own.preparation.over(model.channels(), diagrams, &self.places.channels);
                let (is_here, points) = (self.batch.on_calling_thread, self.batch.points_mut());
                let start = points.len();
                bounds.clear();
                bounds.push(start);
                match is_here {
                    true => append_points_here(&prepared, rows.clone(), &mut self.capped, points, bounds),
                    false => append_points(&prepared, diagrams, rows.clone(), points, bounds),
                }
                model.network().tokenise_with(points, bounds, &mut self.sets, &mut self.patches, !is_here);
            }
            self.batch.push_run(member, step(member), self.sets[member * rows.len()..].iter().copied());
            own.append_covariates(
                diagrams.covariates(),
                &self.places.covariates,
                rows.clone(),
                self.batch.values_mut(),
            );
        }
    }
}
