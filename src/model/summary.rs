//! What CLS starts from: a linear map of the diagram's standardised Fourier sums.
//!
//! Attention takes means, so it sees counts poorly, and a few long bars drown among short ones.

use super::builder::Builder;
use super::encoder::without_bias;
use super::layout::{Axis, Start};
use crate::Result;
use crate::ops::{Affine, Param, Summary, Var};
use crate::tape::Tape;

/// The length of a standardised summary. It sets how fast its weights learn beside the others.
const LENGTH: f64 = 2.0;
/// A block that varies less than this is mostly rounding, and is left out. Magnified, it would let
/// the slightest change in a new diagram drown all the rest.
pub(super) const LEAST_DEVIATION: f64 = 1e-3;
/// A block that fewer rows have than this share is damped in proportion. At the usual deviation it
/// would be huge wherever it occurs, and a few rows' answers would decide those of all that have it.
const COMMON_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SummaryInput {
    pub op: Summary,
    project: Affine,
}

impl SummaryInput {
    pub(super) fn new(builder: &mut Builder, channels: usize) -> Result<Self> {
        let (count, width) = (builder.architecture.summary, builder.architecture.width);
        let op = Summary::new(&mut builder.parameters, count, channels)?;
        let cols = op.table().cols();
        builder.name_frequencies("summary.frequencies", op.frequencies());
        let (project, layout) = (builder.parameters.affine_of_constants(width, cols)?, &mut builder.layout);
        let values = Axis::blocks(2 * channels, 2 * count, op.block_cols());
        layout.add("summary.scale", op.table(), 0, &[values], Start::Constant(1.0));
        layout.add("summary.shift", op.table(), cols, &[values], Start::Constant(0.0));
        // Random first weights would stay in the result as noise, since few directions are learned.
        let axes = [Axis::plain(width).times(cols), values];
        layout.add("summary.weight", project.weight, 0, &axes, Start::Constant(0.0));
        Ok(Self { op, project })
    }

    pub fn frequencies(&self) -> Param {
        self.op.frequencies()
    }

    pub(super) fn add_to(&self, tape: &mut Tape, cls: Var, dropout: bool) -> Result<Var> {
        let summary = tape.apply(self.op.dropout(dropout).half_precision())?;
        tape.apply(without_bias(summary, self.project).residual(cls))
    }

    /// The table with which each column has mean 0, and each block the same standard deviation.
    pub fn standardising_table(&self, moments: &Moments) -> Vec<f32> {
        let (block, used) = (self.op.block_cols(), 2 * self.frequencies().rows());
        let mut table = vec![0.0; 2 * moments.sums.len()];
        let (scales, shifts) = table.split_at_mut(moments.sums.len());
        let wanted = LENGTH / ((scales.len() / block * used) as f64).sqrt();
        for first in (0..scales.len()).step_by(block) {
            let variance = (first..first + used).map(|col| moments.variance(col)).sum::<f64>() / used as f64;
            let present = moments.present[first..first + used].iter().copied().fold(0.0, f64::max);
            let wanted = wanted * (present / moments.rows / COMMON_SHARE).min(1.0);
            let scale = if variance.sqrt() < LEAST_DEVIATION { 0.0 } else { wanted / variance.sqrt() };
            for col in first..first + used {
                (scales[col], shifts[col]) = (scale as f32, (-moments.mean(col) * scale) as f32);
            }
        }
        table
    }
}

/// Of each column of some summaries.
#[derive(Clone, PartialEq)]
pub(crate) struct Moments {
    rows: f64,
    sums: Vec<f64>,
    squares: Vec<f64>,
    /// The rows in which it is more than rounding.
    present: Vec<f64>,
}

impl Moments {
    pub fn new(cols: usize) -> Self {
        Self { rows: 0.0, sums: vec![0.0; cols], squares: vec![0.0; cols], present: vec![0.0; cols] }
    }

    /// From the three kinds of sum, one after another.
    pub(super) fn of_sums(rows: usize, all: &[f64]) -> Self {
        let [sums, squares, present] =
            [0, 1, 2].map(|kind| all[kind * all.len() / 3..][..all.len() / 3].into());
        Self { rows: rows as f64, sums, squares, present }
    }

    pub fn add(&mut self, row: &[f32]) {
        self.rows += 1.0;
        let columns = self.sums.iter_mut().zip(&mut self.squares).zip(&mut self.present);
        for (((sum, square), present), value) in columns.zip(row.iter().copied().map(f64::from)) {
            *sum += value;
            *square += value * value;
            *present += f64::from(value.abs() > LEAST_DEVIATION);
        }
    }

    fn mean(&self, col: usize) -> f64 {
        self.sums[col] / self.rows
    }

    fn variance(&self, col: usize) -> f64 {
        (self.squares[col] / self.rows - self.mean(col).powi(2)).max(0.0)
    }
}
