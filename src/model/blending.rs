//! The last step of a calibrated model's prediction: the ridge head's outputs, blended with the network's.

use std::ops::Range;

use super::Model;
use super::ridge::{BLOCK_ROWS, Scratch, Source};
use crate::diagram::Matches;
use crate::{Diagrams, Result};

/// One call's memory.
pub(super) struct Blender {
    matches: Matches,
    /// Where each of the model's covariates is among those of the input.
    covariates: Vec<usize>,
    scratch: Scratch,
    head: Vec<f32>,
    on_calling_thread: bool,
}

impl Blender {
    /// With room for diagrams of up to `points` points, in up to `channels` channels.
    pub fn new(model: &Model, (points, channels): (usize, usize), on_calling_thread: bool) -> Self {
        Self {
            matches: Matches::with_capacity(channels),
            covariates: Vec::with_capacity(model.covariates().len()),
            scratch: model.description.ridge.as_ref().map(|ridge| ridge.scratch(points)).unwrap_or_default(),
            head: Vec::with_capacity(BLOCK_ROWS * model.description.outputs().len()),
            on_calling_thread,
        }
    }

    /// The diagrams that are worth finishing together.
    pub fn round(&self) -> usize {
        BLOCK_ROWS * if self.on_calling_thread { 1 } else { 4 * rayon::current_num_threads() }
    }

    /// Replaces the network's `values` for the diagrams `rows` with the model's.
    pub fn finish(
        &mut self,
        model: &Model,
        diagrams: &Diagrams,
        rows: Range<usize>,
        values: &mut [f32],
    ) -> Result<()> {
        let (Some(blend), has_network) = (&model.description.blend, model.members() > 0) else {
            return Ok(());
        };
        let columns = blend.terms.len();
        let apply = |head: &[f32], values: &mut [f32]| {
            for (place, own) in values.chunks_exact_mut(columns).enumerate() {
                blend.apply(has_network, head.get(place * columns..), own);
            }
        };
        let Some(ridge) = &model.description.ridge else {
            values.chunks_exact_mut(columns).for_each(|own| blend.apply(true, None, own));
            return Ok(());
        };
        model.channels().match_data(diagrams, &mut self.matches);
        model.channels().check(diagrams, &self.matches.0)?;
        model.find_covariates(diagrams.covariates(), &mut self.covariates)?;
        let prepared = ridge.input.preparation.over(model.channels(), diagrams, &self.matches);
        let source =
            Source { prepared: &prepared, covariates: diagrams.covariates(), places: &self.covariates };
        if self.on_calling_thread || rows.len() == 1 {
            for (first, values) in
                rows.clone().step_by(BLOCK_ROWS).zip(values.chunks_mut(BLOCK_ROWS * columns))
            {
                self.head.resize(values.len(), 0.0);
                ridge.predict(source, first..rows.end, &mut self.scratch, &mut self.head);
                apply(&self.head, values);
            }
        } else {
            apply(ridge.predict_all(source, &Vec::from_iter(rows.clone())).values.values(), values);
        }
        Ok(())
    }
}
