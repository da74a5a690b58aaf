//! The ridge head: kernel ridge regression on a diagram's Fourier sums, counts, order statistics and covariates.
//!
//! A diagram becomes a row of bytes in four parts. The kernel is `exp(-Σ scale × distance)` over the
//! parts, where a distance is the sum of the bytes' absolute differences. It all runs on the host.

mod algebra;
mod answers;
mod coder;
mod counts;
mod distance;
mod fit;
mod relevance;
mod solve;
mod stored;
mod vectors;
mod views;

use std::fmt;

use bytemuck::Zeroable;
use coder::{Coder, PARTS};
use distance::{Codes, Line, for_each_distance};
pub(crate) use fit::Examples;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
pub(super) use vectors::RankVectors;
use views::{Features, Views};

use super::{Matrix, Member};
use crate::diagram::{Prepared, Variables};

/// The diagrams that pass the landmarks together.
pub(super) const BLOCK_ROWS: usize = 32;

/// The fields that are skipped here are tensors of the model file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ridge {
    /// Fitted on all the training rows.
    pub input: Member,
    views: Views,
    coder: Coder,
    scales: [f32; PARTS],
    /// A record; prediction does not read it.
    penalty: f32,
    /// The bytes of the training rows that it compares a diagram with.
    #[serde(skip)]
    landmarks: Vec<Line>,
    /// `[landmarks, outputs]`.
    #[serde(skip)]
    weights: Vec<f32>,
}

/// Diagrams as a head reads them.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub prepared: &'a Prepared<'a>,
    pub covariates: Option<&'a Variables>,
    /// Where each of the head's covariates is among those.
    pub places: &'a [usize],
}

pub(crate) struct Predictions {
    /// As [`Ridge::predict`] gives them.
    pub values: Matrix,
    /// For each diagram, 1 less its greatest kernel value with a landmark.
    pub novelties: Vec<f32>,
}

/// One thread's memory.
#[derive(Default)]
pub(crate) struct Scratch {
    features: Features,
    covariates: Vec<f32>,
    codes: Vec<Line>,
    kernel: Vec<f32>,
    sums: Vec<f64>,
    /// Those of the diagrams that were last predicted.
    pub novelties: Vec<f32>,
}

impl Ridge {
    /// Enough for a block of diagrams of up to `points` points each.
    pub fn scratch(&self, points: usize) -> Scratch {
        let mut scratch = Scratch::default();
        scratch.features.reserve(&self.views, points);
        scratch.covariates.reserve(self.input.scaling.covariates.len());
        scratch.codes.reserve(BLOCK_ROWS * self.coder.width());
        scratch.kernel.reserve(BLOCK_ROWS * self.landmarks().len());
        scratch.sums.reserve(self.outputs());
        scratch.novelties.reserve(BLOCK_ROWS);
        scratch
    }

    /// As [`Self::predict`] for any number of diagrams, on all threads.
    pub fn predict_all(&self, source: Source, rows: &[usize]) -> Predictions {
        let block = rows.len().div_ceil(rayon::current_num_threads()).clamp(1, BLOCK_ROWS);
        let (mut values, mut novelties) = (vec![0.0; rows.len() * self.outputs()], vec![0.0; rows.len()]);
        let blocks = values.par_chunks_mut(block * self.outputs()).zip(rows.par_chunks(block));
        blocks.zip(novelties.par_chunks_mut(block)).for_each_init(
            Scratch::default,
            |scratch, ((out, rows), own)| {
                self.predict(source, rows.iter().copied(), scratch, out);
                own.copy_from_slice(&scratch.novelties);
            },
        );
        Predictions { values: Matrix::new(values, self.outputs()), novelties }
    }

    /// Writes, for up to [`BLOCK_ROWS`] diagrams, how far each output lies from its mean over the training
    /// rows: as a share of a class, or in standard deviations of a target.
    pub fn predict(
        &self,
        source: Source,
        rows: impl Iterator<Item = usize>,
        scratch: &mut Scratch,
        out: &mut [f32],
    ) {
        let (mut codes, width) = (std::mem::take(&mut scratch.codes), self.coder.width());
        codes.clear();
        codes.resize(out.len() / self.outputs() * width, Line::zeroed());
        self.code(source, rows, scratch, &mut codes);
        let (Scratch { kernel, sums, novelties, .. }, count) = (&mut *scratch, self.landmarks().len());
        kernel.resize(codes.len() / width * count, 0.0);
        self.kernel(self.codes(&codes), self.landmarks(), kernel, count);
        novelties.clear();
        novelties.extend(kernel.chunks_exact(count).map(|own| 1.0 - own.iter().copied().fold(0.0, f32::max)));
        for (kernel, out) in kernel.chunks_exact(count).zip(out.chunks_exact_mut(self.outputs())) {
            // The weights are large and cancel.
            sums.clear();
            sums.resize(out.len(), 0.0);
            for (&likeness, weights) in kernel.iter().zip(self.weights.chunks_exact(out.len())) {
                sums.iter_mut()
                    .zip(weights)
                    .for_each(|(sum, &weight)| *sum += f64::from(likeness) * f64::from(weight));
            }
            out.iter_mut().zip(&*sums).for_each(|(out, &sum)| *out = sum as f32);
        }
        scratch.codes = codes;
    }

    fn outputs(&self) -> usize {
        self.weights.len() / self.landmarks().len()
    }

    fn landmarks(&self) -> Codes<'_> {
        self.codes(&self.landmarks)
    }

    fn codes<'a>(&self, lines: &'a [Line]) -> Codes<'a> {
        Codes { lines, width: self.coder.width() }
    }

    fn values<'a>(&self, source: Source, row: usize, scratch: &'a mut Scratch) -> coder::Values<'a> {
        let [sums, counts, statistics] = self.views.read(source.prepared, row, &mut scratch.features);
        scratch.covariates.clear();
        self.input.append_covariates(source.covariates, source.places, row..row + 1, &mut scratch.covariates);
        [sums, counts, statistics, &scratch.covariates]
    }

    /// `codes` starts as zeros.
    fn code(
        &self,
        source: Source,
        rows: impl Iterator<Item = usize>,
        scratch: &mut Scratch,
        codes: &mut [Line],
    ) {
        for (row, own) in rows.zip(codes.chunks_exact_mut(self.coder.width())) {
            self.coder.code(self.values(source, row, scratch), own);
        }
    }

    /// Writes the kernel of row `i` of `few` and row `j` of `many` to `out[i * pitch + j]`.
    fn kernel(&self, few: Codes, many: Codes, out: &mut [f32], pitch: usize) {
        let rows = || (0..few.len()).map(|row| row * pitch..row * pitch + many.len());
        rows().for_each(|row| out[row].fill(0.0));
        for (part, scale) in self.coder.parts().into_iter().zip(self.scales).filter(|&(_, scale)| scale > 0.0)
        {
            for_each_distance(few, many, part, |row, other, sum| {
                out[row * pitch + other] -= scale * sum as f32
            });
        }
        rows().for_each(|row| out[row].iter_mut().for_each(|value| *value = value.exp()));
    }
}

/// Where a triangle of `count` rows holds the pair of `row` and `later`. It has each row's pairs with itself and
/// with all later rows, row after row.
fn pair(count: usize, row: usize, later: usize) -> usize {
    row * (2 * count - row - 1) / 2 + later
}

impl fmt::Debug for Ridge {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Ridge");
        fields
            .field("landmarks", &self.landmarks().len())
            .field("penalty", &self.penalty)
            .finish_non_exhaustive()
    }
}
