//! The last step of a calibrated model's prediction: the blend with the ridge head's outputs, and the novelty.

use std::ops::Range;

use rayon::prelude::*;

use super::batching::InputPlaces;
use super::ridge::{BLOCK_ROWS, Scratch, Source};
use super::{Model, Novelty};
use crate::Diagrams;

/// Measuring the sizes of fewer diagrams is not worth another thread.
const LEAST_MEASURED_ROWS: usize = 256;

/// One call's memory.
pub(super) struct Blender {
    /// To be found once for each call.
    pub places: InputPlaces,
    scratch: Scratch,
    head: Vec<f32>,
    sizes: Vec<f64>,
    on_calling_thread: bool,
}

impl Blender {
    /// With room for diagrams of up to `points` points.
    pub fn new(model: &Model, points: usize, on_calling_thread: bool) -> Self {
        Self {
            places: InputPlaces::new(model),
            scratch: model.description.ridge.as_ref().map(|ridge| ridge.scratch(points)).unwrap_or_default(),
            head: Vec::with_capacity(BLOCK_ROWS * model.description.outputs().len()),
            sizes: model.description.novelty.as_ref().map(Novelty::room).unwrap_or_default(),
            on_calling_thread,
        }
    }

    /// The diagrams that are worth finishing together.
    pub fn round(&self) -> usize {
        BLOCK_ROWS * if self.on_calling_thread { 1 } else { 4 * rayon::current_num_threads() }
    }

    /// Replaces the network's `values` for the diagrams `rows` with the model's, and adds to `novelties`
    /// if the model has them.
    pub fn finish(
        &mut self,
        model: &Model,
        diagrams: &Diagrams,
        rows: Range<usize>,
        values: &mut [f32],
        novelties: &mut Vec<f32>,
    ) {
        self.blend(model, diagrams, rows.clone(), values, novelties);
        let Some(novelty) = &model.description.novelty else { return novelties.clear() };
        novelties.resize(rows.end, 0.0);
        let (own, channels) = (&mut novelties[rows.clone()], &self.places.channels);
        let finish = |room: &mut Vec<f64>, (row, own): (usize, &mut f32)| {
            *own = novelty.of(channels, diagrams.diagram(row), *own, room)
        };
        if self.on_calling_thread || rows.len() <= LEAST_MEASURED_ROWS {
            rows.zip(own).for_each(|own| finish(&mut self.sizes, own));
        } else {
            rows.into_par_iter()
                .zip(own)
                .with_min_len(LEAST_MEASURED_ROWS / 2)
                .for_each_init(|| novelty.room(), finish);
        }
    }

    /// Adds the head's own `novelties`.
    fn blend(
        &mut self,
        model: &Model,
        diagrams: &Diagrams,
        rows: Range<usize>,
        values: &mut [f32],
        novelties: &mut Vec<f32>,
    ) {
        let Some(blend) = &model.description.blend else { return };
        let columns = blend.terms.len();
        let Some(ridge) = &model.description.ridge else {
            return values
                .chunks_exact_mut(columns)
                .for_each(|own| blend.apply(model.task(), true, None, own));
        };
        let apply = |head: &[f32], values: &mut [f32]| {
            for (own, head) in values.chunks_exact_mut(columns).zip(head.chunks_exact(columns)) {
                blend.apply(model.task(), model.members() > 0, Some(head), own);
            }
        };
        let prepared = ridge.input.preparation.over(model.channels(), diagrams, &self.places.channels);
        let source = Source {
            prepared: &prepared,
            covariates: diagrams.covariates(),
            places: &self.places.covariates,
        };
        if self.on_calling_thread || rows.len() == 1 {
            for (first, values) in
                rows.clone().step_by(BLOCK_ROWS).zip(values.chunks_mut(BLOCK_ROWS * columns))
            {
                self.head.resize(values.len(), 0.0);
                ridge.predict(source, first..rows.end, &mut self.scratch, &mut self.head);
                apply(&self.head, values);
                novelties.extend_from_slice(&self.scratch.novelties);
            }
        } else {
            let head = ridge.predict_all(source, &Vec::from_iter(rows));
            apply(head.values.values(), values);
            novelties.extend(head.novelties);
        }
    }
}
