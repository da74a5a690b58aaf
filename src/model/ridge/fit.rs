//! Fits the head: its views and bytes on a sample of the rows, and then its weights on all.

use std::collections::HashMap;

use bytemuck::zeroed_vec;
use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::answers::Answers;
use super::coder::{Coder, Column, PARTS, Values};
use super::distance::Codes;
use super::relevance::Distances;
use super::solve::{self, Solution};
use super::views::Views;
use super::{BLOCK_ROWS, Predictions, Ridge, Scratch, Source, pair};
use crate::model::{Matrix, Member};
use crate::task::Scale;
use crate::{Error, ErrorKind, Result};

/// The least and the most rows of the sample. A rare class needs more, and large data can afford them.
const SAMPLE_ROWS: [usize; 2] = [1024, 2048];
/// Up to this many rows, all are landmarks.
const EXACT_ROWS: usize = 6144;
/// With more, from this many to this many are: the most for which rows × landmarks² is within the next.
const LANDMARKS: [usize; 2] = [1024, 4096];
const LANDMARK_WORK: usize = 1 << 40;
/// The most that the landmarks and their weights take, which keeps a model file under 64 MB.
pub(super) const MAX_BYTES: usize = 46_000_000;
/// A prediction's time goes with the landmarks' bytes. Columns are dropped to keep those within this, as if there
/// were at most 4,096.
const QUICK_BYTES: usize = 12_000_000;

/// What a head learns from.
pub(crate) struct Examples<'a> {
    pub source: Source<'a>,
    /// In a random order, so that the first are a sample.
    pub rows: &'a [usize],
    /// For each of `rows`, its outputs less their means, or NaN where they were not measured.
    pub answers: &'a Matrix,
    /// For each of `rows`, how much its errors count. Only their ratios matter.
    pub weights: Option<&'a [f32]>,
    /// For each of `rows`, a number that the rows of its group share.
    pub groups: &'a [usize],
}

impl Ridge {
    /// About the most memory that a fit on this many rows takes.
    pub fn fitting_bytes(rows: usize) -> usize {
        let solving = match rows <= EXACT_ROWS {
            true => 10 * rows.pow(2),
            false => 4 * Self::affordable_landmarks(rows) * rows + 28 * LANDMARKS[1].pow(2),
        };
        4096 * rows + solving.max(100 * rows.min(SAMPLE_ROWS[1]).pow(2))
    }

    fn affordable_landmarks(rows: usize) -> usize {
        (LANDMARK_WORK / rows).isqrt().clamp(LANDMARKS[0], LANDMARKS[1])
    }

    /// Also returns each row's prediction by the fit without its group, which is 0 at a gap or a weight of 0.
    /// The novelties are those of the first rows alone, the landmarks, each among those outside its group.
    pub fn fit(input: Member, examples: &Examples) -> Result<(Self, Predictions)> {
        let &Examples { source, rows, answers, weights, groups } = examples;
        let sample = (rows.len() / 4).clamp(SAMPLE_ROWS[0], SAMPLE_ROWS[1]).min(rows.len());
        let (mut ridge, values) = Self::unsolved(input, source, &rows[..sample]);
        let values: Vec<_> = values.iter().map(|own| own.each_ref().map(Vec::as_slice)).collect();
        let correction = ridge.fit_coder(&values, examples);

        let (width, outputs) = (ridge.coder.width(), answers.columns());
        let mut lines = zeroed_vec(rows.len() * width);
        let (of_sample, others) = lines.split_at_mut(sample * width);
        of_sample.par_chunks_mut(width).zip(values).for_each(|(own, values)| ridge.coder.code(values, own));
        let blocks = others.par_chunks_mut(BLOCK_ROWS * width).zip(rows[sample..].par_chunks(BLOCK_ROWS));
        blocks.for_each_init(Scratch::default, |scratch, (own, rows)| {
            ridge.code(source, rows.iter().copied(), scratch, own)
        });
        let codes = ridge.codes(&lines);
        let room = (MAX_BYTES / (size_of_val(codes.rows(0..1).lines) + outputs * size_of::<f32>())).max(1);
        let affordable = Self::affordable_landmarks(rows.len());
        let count = if rows.len() <= EXACT_ROWS.min(room) { rows.len() } else { affordable.min(room) };
        let (landmarks, answers) = (codes.rows(0..count), Answers::new(answers, weights, groups));
        let own = ridge.own_kernel(landmarks);
        let novelties = novelties(&own, &groups[..count]);
        let is_exact = count == rows.len();
        let whole = || Mat::from_fn(count, count, |a, b| own[pair(count, a.min(b), a.max(b))]);
        let whitener = if is_exact { None } else { solve::whitener(whole()) };
        let kernel = |rows: &[usize]| ridge.kernel_columns(ridge.codes(&codes.gather(rows)), landmarks);
        let solve = |factor: f32| {
            let penalty = factor * ridge.penalty;
            match is_exact {
                true => answers.exact(&own, penalty),
                false => answers.with_landmarks(whitener.as_ref()?, kernel, penalty),
            }
            .map(|solution| (penalty, solution))
        };
        let (penalty, Solution { weights, mut held_out }) =
            [1.0, 4.0, 30.0, 1000.0].into_iter().find_map(solve).ok_or_else(|| {
                Error::new(ErrorKind::Diverged, "the ridge head's equations could not be solved")
                    .help("leave the head out with the setting `ridge = false`")
            })?;
        let mut of_sample = held_out.subrows_mut(0, sample);
        of_sample += correction;
        lines.truncate(count * width);
        lines.shrink_to_fit();
        let by_rows = |matrix: &Mat<f32>| matrix.row_iter().flat_map(|row| row.iter().copied()).collect();
        let ridge = Self { penalty, landmarks: lines, weights: by_rows(&weights), ..ridge };
        Ok((ridge, Predictions { values: Matrix::new(by_rows(&held_out), outputs), novelties }))
    }

    /// Fits the views and the covariates' scales, and also returns the sample's values in them.
    fn unsolved(mut input: Member, source: Source, sample: &[usize]) -> (Self, Vec<[Vec<f32>; PARTS]>) {
        if let Some(covariates) = source.covariates {
            let scale =
                |&place: &usize| robust_scale(sample.iter().map(|&row| covariates.row(row)[place]).collect());
            input.scaling.covariates = source.places.iter().map(scale).collect();
        }
        let views = Views::fit(source.prepared, sample);
        let (landmarks, weights) = (Vec::new(), Vec::new());
        let ridge = Self {
            input,
            views,
            coder: Coder::default(),
            scales: [0.0; PARTS],
            penalty: 0.0,
            landmarks,
            weights,
        };
        let values =
            |scratch: &mut Scratch, &row: &usize| ridge.values(source, row, scratch).map(<[f32]>::to_vec);
        let values = sample.par_iter().map_init(Scratch::default, values).collect();
        (ridge, values)
    }

    /// Sets the coder, the scales and the penalty from the first rows, whose `values` these are.
    ///
    /// Those rows' held-out predictions would flatter a relevance that was learned from their own answers. So
    /// it is also learned on each half of their groups, and this returns how each row's held-out prediction
    /// changes under the other half's proportions.
    fn fit_coder(&mut self, values: &[Values], examples: &Examples) -> Mat<f32> {
        let (&Examples { rows, answers, weights, .. }, groups) = (examples, &examples.groups[..values.len()]);
        let (mut columns, owners) = (Column::fit(values), self.views.owners());
        let place = |column: &Column| match owners.get(column.part) {
            Some(own) => own[column.place] as f32 / self.views.channels() as f32,
            None => column.place as f32 / values[0][column.part].len() as f32,
        };
        let (distances, all) =
            (Distances::new(&columns, place, values), Answers::new(answers, weights, groups));
        let (mut sides, mut sizes) = (HashMap::new(), [0, 0]);
        for &group in groups {
            sizes[*sides.entry(group).or_insert(usize::from(sizes[1] < sizes[0]))] += 1;
        }
        let without = |side: usize| {
            let weight =
                |row: usize| weights.map_or(1.0, |own| own[row]) * f32::from(sides[&groups[row]] != side);
            Answers::new(answers, Some(&Vec::from_iter((0..groups.len()).map(weight))), groups)
        };
        let learned: Vec<_> =
            [&without(0), &without(1), &all].par_iter().map(|own| distances.learn(own)).collect();
        let relevance = &learned[2];
        let held_out: Vec<_> =
            learned.par_iter().map(|own| distances.held_out(own, relevance, &all)).collect();

        (self.scales, self.penalty) = (distances.apply(relevance, &mut columns), relevance.penalty);
        let spreads =
            |columns: &[Column]| columns.iter().map(|own| own.spread * self.scales[own.part]).sum::<f32>();
        let (before, most) = (spreads(&columns), QUICK_BYTES / rows.len().min(LANDMARKS[1]));
        Column::keep_widest(&mut columns, most, self.scales);
        // The distances keep their size, which the penalty suits.
        let growth = if columns.is_empty() { 0.0 } else { before / spreads(&columns) };
        (self.scales, self.coder) = (self.scales.map(|scale| scale * growth), Coder::new(&columns));
        Mat::from_fn(groups.len(), answers.columns(), |row, output| {
            match [sides[&groups[row]], 2].map(|side| held_out[side].as_ref()) {
                [Some(fair), Some(own)] => fair[(row, output)] - own[(row, output)],
                _ => 0.0,
            }
        })
    }

    /// As a triangle.
    fn own_kernel(&self, codes: Codes) -> Vec<f32> {
        let (count, mut kernel) = (codes.len(), vec![0.0; codes.len() * (codes.len() + 1) / 2]);
        let mut left = &mut kernel[..];
        let mut pairs = Vec::from_iter((0..count).filter_map(|row| left.split_off_mut(..count - row)));
        pairs.par_chunks_mut(BLOCK_ROWS).enumerate().for_each_init(Vec::new, |room, (block, out)| {
            let first = block * BLOCK_ROWS;
            room.resize(out.len() * (count - first), 0.0);
            self.kernel(codes.rows(first..first + out.len()), codes.rows(first..count), room, count - first);
            for (row, (out, own)) in out.iter_mut().zip(room.chunks_exact(count - first)).enumerate() {
                out.copy_from_slice(&own[row..]);
            }
        });
        kernel
    }

    /// A column for each of `rows`.
    fn kernel_columns(&self, rows: Codes, landmarks: Codes) -> Mat<f32> {
        let (count, mut values) = (landmarks.len(), vec![0.0; rows.len() * landmarks.len()]);
        for (block, out) in values.chunks_mut(BLOCK_ROWS * count).enumerate() {
            self.kernel(
                rows.rows(block * BLOCK_ROWS..block * BLOCK_ROWS + out.len() / count),
                landmarks,
                out,
                count,
            );
        }
        MatRef::from_column_major_slice(&values, count, rows.len()).to_owned()
    }
}

/// The median, and the median of the deviations from it that are not 0. In standard deviations, one wild value
/// would make all the others tie.
fn robust_scale(mut values: Vec<f64>) -> Scale {
    let median = |values: &mut [f64]| match values.len() {
        0 => 0.0,
        count => *values.select_nth_unstable_by(count / 2, f64::total_cmp).1,
    };
    let origin = median(&mut values);
    let mut deviations =
        Vec::from_iter(values.iter().map(|own| (own - origin).abs()).filter(|&own| own > 0.0));
    Scale { origin, unit: median(&mut deviations).min(f64::MAX) }
}

/// `kernel` is a triangle.
fn novelties(kernel: &[f32], groups: &[usize]) -> Vec<f32> {
    let (count, mut nearest) = (groups.len(), vec![0.0_f32; groups.len()]);
    for row in 0..count {
        for later in (row..count).filter(|&later| groups[later] != groups[row]) {
            let likeness = kernel[pair(count, row, later)];
            [row, later].into_iter().for_each(|own| nearest[own] = nearest[own].max(likeness));
        }
    }
    nearest.into_iter().map(|likeness| 1.0 - likeness).collect()
}
