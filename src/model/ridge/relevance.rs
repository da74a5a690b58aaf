//! Learns the penalty, and how much each block of columns counts in the distance between two diagrams.
//!
//! A block is one view of one channel, or a covariate. Its log weight is the sum of three numbers: its
//! part's, its channel's and its own. A few steps down the gradient of the held-out error move them
//! from 0, against a normal prior.

use std::ops::Range;

use bytemuck::zeroed_vec;
use faer::Mat;
use rayon::prelude::*;

use super::BLOCK_ROWS;
use super::answers::Answers;
use super::coder::{Coder, Column, PARTS, Values};
use super::distance::{Codes, for_each_distance};

/// Each part has at most this many blocks. With more channels, neighbours share one.
const BLOCKS: usize = 16;
/// What each part's median distance is at first.
const FIRST_SHARES: [f32; PARTS] = [0.1, 0.3, 0.3, 0.3];
const FIRST_PENALTY: f32 = 0.3;
const LEAST_PENALTY: f32 = 0.003;
/// The prior's standard deviations, in the logarithm: of the penalty, a part, a channel and a block.
const SPREADS: [f32; 4] = [2.0, 1.0, 0.7, 0.7];
const STEPS: usize = 4;
/// Slopes well under this move a number in proportion, and steeper ones by up to its standard deviation.
const DAMPING: f32 = 2.0;
/// The pairs of rows that one task takes.
const TASK_PAIRS: usize = 1 << 12;

/// The distances between the rows of a sample, block by block.
pub(super) struct Distances {
    rows: usize,
    blocks: Vec<Block>,
}

struct Block {
    part: usize,
    /// Its channel's place, or its covariate's, out of [`BLOCKS`].
    place: usize,
    columns: Range<usize>,
    /// For each row, the distances to it and to all later rows, in units of `step`.
    pairs: Vec<u16>,
    step: u32,
    /// The sum of those distances.
    total: f32,
    /// What the difference of one in a byte adds to the distance, before any learning.
    scale: f32,
}

pub(super) struct Relevance {
    pub penalty: f32,
    /// For each block, the factor on its `scale`.
    weights: Vec<f32>,
}

impl Distances {
    /// `place` says where a column's channel or covariate lies among all of them, from 0 up to 1.
    pub fn new(columns: &[Column], place: impl Fn(&Column) -> f32, rows: &[Values]) -> Self {
        let (key, mut end) = (|own: &Column| (own.part, (place(own) * BLOCKS as f32) as usize), 0);
        let block = |own: &[Column]| {
            end += own.len();
            let ((part, place), step) = (key(&own[0]), own.len().div_ceil(257) as u32);
            Block {
                part,
                place,
                columns: end - own.len()..end,
                pairs: Vec::new(),
                step,
                total: 0.0,
                scale: 0.0,
            }
        };
        let mut blocks = Vec::from_iter(columns.chunk_by(|a, b| key(a) == key(b)).map(block));
        blocks.par_iter_mut().for_each(|own| own.measure(&Coder::new(&columns[own.columns.clone()]), rows));
        for part in blocks.chunk_by_mut(|a, b| a.part == b.part) {
            let distance =
                |at: usize| part.iter().map(|own| u32::from(own.pairs[at]) * own.step).sum::<u32>();
            // An odd stride meets every row.
            let places = (0..part[0].pairs.len()).step_by(1 + rows.len() / 128 * 2);
            let mut some = Vec::from_iter(places.map(distance).filter(|&own| own > 0));
            some.sort_unstable();
            let unit = some.get(some.len() / 2).map_or(0.0, |&median| (median as f32).recip());
            part.iter_mut().for_each(|own| own.scale = FIRST_SHARES[own.part] * unit);
        }
        Self { rows: rows.len(), blocks }
    }

    /// It takes a fixed number of steps and compares nothing, so rounding cannot tip it.
    pub fn learn(&self, answers: &Answers) -> Relevance {
        // The penalty's number comes first, then the parts', the channels' and the blocks'.
        let terms = |(own, block): (usize, &Block)| {
            let of_channel = if block.part == PARTS - 1 { 0.0 } else { SPREADS[2] };
            let (channels, blocks) = (1 + PARTS, 1 + PARTS + BLOCKS);
            [(1 + block.part, SPREADS[1]), (channels + block.place, of_channel), (blocks + own, SPREADS[3])]
        };
        let terms = Vec::from_iter(self.blocks.iter().enumerate().map(terms));
        let relevance = |numbers: &[f32]| {
            let weight =
                |own: &[(usize, f32); 3]| own.iter().map(|&(at, by)| by * numbers[at]).sum::<f32>().exp();
            let penalty = LEAST_PENALTY + FIRST_PENALTY * (SPREADS[0] * numbers[0]).exp();
            Relevance { penalty, weights: terms.iter().map(weight).collect() }
        };
        let mut numbers = vec![0.0; 1 + PARTS + BLOCKS + terms.len()];
        let mut squares = vec![DAMPING.powi(2); numbers.len()];
        for _ in 0..STEPS {
            let here = relevance(&numbers);
            let Some((of_penalty, of_pairs)) = answers.slopes(&self.kernel(&here.weights), here.penalty)
            else {
                break;
            };
            let mut slopes = numbers.clone();
            slopes[0] += SPREADS[0] * (here.penalty - LEAST_PENALTY) * of_penalty;
            let of_blocks: Vec<_> = self.blocks.par_iter().map(|own| own.slope(&of_pairs)).collect();
            for ((own, slope), weight) in terms.iter().zip(of_blocks).zip(here.weights) {
                own.iter().for_each(|&(at, by)| slopes[at] += by * weight * slope);
            }
            for ((number, square), slope) in numbers.iter_mut().zip(&mut squares).zip(slopes) {
                *square += slope * slope;
                *number -= slope / square.sqrt();
            }
        }
        relevance(&numbers)
    }

    /// Each row's prediction by the fit without its group, under the `proportions` of one relevance, but the
    /// penalty and the mean distance of the `model`. A fit that is more or less smooth than the model has
    /// other errors, and conformal sets made from those would miss their level.
    pub fn held_out(
        &self,
        proportions: &Relevance,
        model: &Relevance,
        answers: &Answers,
    ) -> Option<Mat<f32>> {
        let size = |own: &Relevance| {
            self.blocks
                .iter()
                .zip(&own.weights)
                .map(|(block, by)| by * block.scale * block.total)
                .sum::<f32>()
        };
        let growth = size(model) / size(proportions).max(f32::MIN_POSITIVE);
        let weights = Vec::from_iter(proportions.weights.iter().map(|own| own * growth));
        Some(answers.exact(&self.kernel(&weights), model.penalty)?.held_out)
    }

    /// Moves the blocks' weights into their columns' bytes, and returns each part's scale.
    pub fn apply(&self, relevance: &Relevance, columns: &mut [Column]) -> [f32; PARTS] {
        let blocks =
            || self.blocks.iter().zip(&relevance.weights).map(|(own, weight)| (own, own.scale * weight));
        let mut scales = [0.0_f32; PARTS];
        blocks().for_each(|(own, scale)| scales[own.part] = scales[own.part].max(scale));
        for (own, scale) in blocks() {
            let factor = if scale > 0.0 { scale / scales[own.part] } else { 0.0 };
            columns[own.columns.clone()].iter_mut().for_each(|column| column.multiply(factor));
        }
        scales
    }

    fn kernel(&self, weights: &[f32]) -> Vec<f32> {
        let mut kernel = vec![0.0_f32; self.rows * (self.rows + 1) / 2];
        kernel.par_chunks_mut(TASK_PAIRS).enumerate().for_each(|(task, out)| {
            for (block, weight) in self.blocks.iter().zip(weights) {
                let (scale, pairs) =
                    (weight * block.scale * block.step as f32, &block.pairs[task * TASK_PAIRS..]);
                out.iter_mut().zip(pairs).for_each(|(out, &own)| *out -= scale * f32::from(own));
            }
            out.iter_mut().for_each(|value| *value = value.exp());
        });
        kernel
    }
}

impl Block {
    fn measure(&mut self, coder: &Coder, rows: &[Values]) {
        let (width, count) = (coder.width(), rows.len());
        let mut lines = zeroed_vec(count * width);
        lines.chunks_exact_mut(width).zip(rows).for_each(|(own, &values)| coder.code(values, own));
        let (codes, per_step) = (Codes { lines: &lines, width }, (self.step as f32).recip());
        self.pairs = vec![0; count * (count + 1) / 2];
        for first in (0..count).step_by(BLOCK_ROWS) {
            let few = codes.rows(first..count.min(first + BLOCK_ROWS));
            for_each_distance(few, codes.rows(first..count), 0..width, |row, other, sum| {
                if other >= row {
                    self.pairs[super::pair(count, first + row, first + other)] =
                        (sum as f32 * per_step + 0.5) as u16;
                }
            });
        }
        self.total = self.step as f32 * self.pairs.iter().map(|&own| u64::from(own)).sum::<u64>() as f32;
    }

    /// The slope along its weight, from those along the logarithm of each pair's kernel value.
    fn slope(&self, of_pairs: &[f32]) -> f32 {
        const LANES: usize = 16;
        let ((slopes, last_slopes), (pairs, last_pairs)) =
            (of_pairs.as_chunks::<LANES>(), self.pairs.as_chunks::<LANES>());
        let mut sums = [0.0; LANES];
        let mut add = |slopes: &[f32], pairs: &[u16]| {
            sums.iter_mut()
                .zip(slopes)
                .zip(pairs)
                .for_each(|((sum, slope), &own)| *sum += slope * f32::from(own));
        };
        slopes.iter().zip(pairs).for_each(|(slopes, pairs)| add(slopes, pairs));
        add(last_slopes, last_pairs);
        -self.scale * self.step as f32 * sums.iter().sum::<f32>()
    }
}
