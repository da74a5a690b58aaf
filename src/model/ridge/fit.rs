//! Fits the head. Its own held-out predictions choose the penalty and the weight of each part.

use std::collections::HashMap;

use bytemuck::zeroed_vec;
use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::answers::Answers;
use super::coder::{Coder, PARTS};
use super::distance::{Codes, for_each_distance};
use super::solve::Solution;
use super::views::Views;
use super::{BLOCK_ROWS, Predictions, Ridge, Scratch, Source};
use crate::model::{Matrix, Member};
use crate::{Error, ErrorKind, Result};

/// The bytes' scales are fitted on this many rows, and so are the choices below.
const SAMPLE_ROWS: usize = 1024;
/// Up to this many rows, all are landmarks.
const EXACT_ROWS: usize = 6144;
/// With more, from this many to this many are: the most for which rows × landmarks² is within the next.
const LANDMARKS: [usize; 2] = [1024, 4096];
const LANDMARK_WORK: usize = 1 << 40;
/// The most that the landmarks and their weights take, which keeps a model file under 64 MB.
pub(super) const MAX_BYTES: usize = 46_000_000;

const PENALTIES: [f32; 10] = [0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];
/// The sums' share of the diagram's distance. The order statistics have the rest.
const SUMS_SHARES: [f32; 3] = [0.15, 0.4, 0.7];
/// The covariates' share of the whole distance.
const COVARIATES_SHARES: [f32; 5] = [0.0, 0.2, 0.5, 0.8, 1.0];
/// A place in each of those lists.
type Choice = [usize; 3];
const FIRST_CHOICE: Choice = [3, 1, 1];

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
        4096 * rows + 12 * rows.min(EXACT_ROWS).pow(2)
    }

    /// Also returns each row's prediction by the fit without its group, which is 0 at a gap or a weight of 0.
    /// The novelties are those of the first rows alone, the landmarks, each among those outside its group.
    pub fn fit(input: Member, examples: &Examples) -> Result<(Self, Predictions)> {
        let &Examples { source, rows, answers, weights, groups } = examples;
        let mut ridge = Self::unsolved(input, source, &rows[..rows.len().min(SAMPLE_ROWS)]);
        let width = ridge.coder.width();
        let mut lines = zeroed_vec(rows.len() * width);
        let blocks = lines.par_chunks_mut(BLOCK_ROWS * width).zip(rows.par_chunks(BLOCK_ROWS));
        blocks.for_each_init(Scratch::default, |scratch, (own, rows)| {
            ridge.code(source, rows.iter().copied(), scratch, own)
        });
        let (codes, outputs) = (ridge.codes(&lines), answers.columns());

        // A rare class needs more rows to tell the choices apart, and large data can afford them.
        let sample = (rows.len() / 4).clamp(SAMPLE_ROWS, 2 * SAMPLE_ROWS).min(rows.len());
        let least_penalty =
            ridge.choose(codes.rows(0..sample), &Answers::new(answers, weights, &groups[..sample]));

        let room = (MAX_BYTES / (size_of_val(codes.rows(0..1).lines) + outputs * size_of::<f32>())).max(1);
        let affordable = (LANDMARK_WORK / rows.len()).isqrt().clamp(LANDMARKS[0], LANDMARKS[1]);
        let count = if rows.len() <= EXACT_ROWS.min(room) { rows.len() } else { affordable.min(room) };
        let (landmarks, answers) = (codes.rows(0..count), Answers::new(answers, weights, groups));
        let own = lower_triangle(landmarks, |few, many, out| ridge.kernel(few, many, out, count));
        let novelties = novelties(&own, &groups[..count]);
        let solve = |&penalty: &f32| {
            let solution = match count == rows.len() {
                true => answers.exact(&own, penalty),
                false => {
                    let kernel =
                        |rows: &[usize]| ridge.kernel_columns(ridge.codes(&codes.gather(rows)), landmarks);
                    answers.with_landmarks(
                        MatRef::from_column_major_slice(&own, count, count),
                        kernel,
                        penalty,
                    )
                }
            };
            solution.map(|solution| (penalty, solution))
        };
        let (penalty, Solution { weights, held_out, .. }) =
            PENALTIES[least_penalty..].iter().find_map(solve).ok_or_else(|| {
                Error::new(ErrorKind::Diverged, "the ridge head's equations could not be solved")
                    .help("leave the head out with the setting `ridge = false`")
            })?;
        lines.truncate(count * width);
        lines.shrink_to_fit();
        let by_rows = |matrix: &Mat<f32>| matrix.row_iter().flat_map(|row| row.iter().copied()).collect();
        let ridge = Self { penalty, landmarks: lines, weights: by_rows(&weights), ..ridge };
        Ok((ridge, Predictions { values: Matrix::new(by_rows(&held_out), outputs), novelties }))
    }

    /// Fits the way from a diagram to its bytes.
    fn unsolved(input: Member, source: Source, sample: &[usize]) -> Self {
        let points = |&row: &usize| {
            let mut points = Vec::new();
            source.read_points(row, &mut Vec::new(), &mut points);
            points
        };
        let views = Views::fit(&mut sample.par_iter().map(points).collect::<Vec<_>>());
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
        let values: Vec<_> = sample.par_iter().map_init(Scratch::default, values).collect();
        let values: Vec<_> = values.iter().map(|own| own.each_ref().map(Vec::as_slice)).collect();
        Self { coder: Coder::fit(&values), ..ridge }
    }

    /// Sets the scales, and returns the place of the penalty. It moves one choice at a time for as
    /// long as the held-out error falls.
    fn choose(&mut self, codes: Codes, answers: &Answers) -> usize {
        let count = codes.len();
        let distances = self.coder.parts().map(|part| {
            lower_triangle(codes, |few, many, out| {
                for_each_distance(few, many, part.clone(), |row, other, sum| {
                    out[row * count + other] = sum as f32
                })
            })
        });
        let units = distances.each_ref().map(|all| {
            // An odd stride meets every row.
            let mut some: Vec<_> =
                all.iter().copied().step_by(1 + count / 128 * 2).filter(|&own| own > 0.0).collect();
            let middle = some.len() / 2;
            if some.is_empty() { 0.0 } else { some.select_nth_unstable_by(middle, f32::total_cmp).1.recip() }
        });
        let scales = |[_, sums, covariates]: Choice| {
            let (sums, covariates) =
                (SUMS_SHARES[sums], if units[2] > 0.0 { COVARIATES_SHARES[covariates] } else { 0.0 });
            let shares = [(1.0 - covariates) * sums, (1.0 - covariates) * (1.0 - sums), covariates];
            std::array::from_fn::<_, PARTS, _>(|part| shares[part] * units[part])
        };
        let (mut kernel, mut known) = (vec![0.0; count * count], HashMap::new());
        let mut error = |choice: Choice| {
            *known.entry(choice).or_insert_with(|| {
                let scales = scales(choice);
                let entry =
                    |at: usize| (0..PARTS).map(|part| -scales[part] * distances[part][at]).sum::<f32>().exp();
                for at in (0..count).flat_map(|column| column * (count + 1)..(column + 1) * count) {
                    kernel[at] = entry(at);
                }
                answers.exact(&kernel, PENALTIES[choice[0]]).map_or(f32::INFINITY, |own| own.error)
            })
        };
        let sizes =
            [PENALTIES.len(), SUMS_SHARES.len(), if units[2] > 0.0 { COVARIATES_SHARES.len() } else { 0 }];
        let mut best = FIRST_CHOICE;
        loop {
            let start = best;
            for (axis, step) in (0..sizes.len()).flat_map(|axis| [(axis, 1), (axis, -1)]) {
                let mut next = best;
                while let Some(place) =
                    best[axis].checked_add_signed(step).filter(|&place| place < sizes[axis])
                {
                    next[axis] = place;
                    // Gains within rounding must not decide, or the data's units would.
                    if error(next) >= 0.9999 * error(best) {
                        break;
                    }
                    best = next;
                }
            }
            if best == start {
                self.scales = scales(best);
                return best[0];
            }
        }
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

/// A square matrix by columns. `fill` gets a block of columns, the rows from its first on, and
/// the matrix from their corner.
fn lower_triangle(codes: Codes, fill: impl Fn(Codes, Codes, &mut [f32]) + Sync) -> Vec<f32> {
    let (count, mut values) = (codes.len(), vec![0.0; codes.len().pow(2)]);
    values.par_chunks_mut(BLOCK_ROWS * count).enumerate().for_each(|(block, out)| {
        let first = block * BLOCK_ROWS;
        fill(codes.rows(first..first + out.len() / count), codes.rows(first..count), &mut out[first..]);
    });
    values
}

/// `kernel` is a lower triangle.
fn novelties(kernel: &[f32], groups: &[usize]) -> Vec<f32> {
    let mut nearest = vec![0.0_f32; groups.len()];
    for (column, entries) in kernel.chunks_exact(groups.len()).enumerate() {
        for row in (column..groups.len()).filter(|&row| groups[row] != groups[column]) {
            [row, column].into_iter().for_each(|own| nearest[own] = nearest[own].max(entries[row]));
        }
    }
    nearest.into_iter().map(|likeness| 1.0 - likeness).collect()
}
