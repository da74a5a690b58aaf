//! Each task owns a rectangle of one gradient and goes through the run's rows in order, so the bits
//! do not depend on how a gradient is cut.

use std::iter::repeat_n;
use std::ops::Range;

use super::{GradientJob, Gradients, HeadProducts, Operand};
use crate::ops::cpu::{Block, Left, PANEL, Pass, RunView, Scratch, load, multiply, store, vectorised};
use crate::ops::embed::cpu::fourier;
use crate::ops::embed::{NO_COLUMN, Token};
use crate::ops::norm::BAND_ROWS;
use crate::ops::norm::cpu::stretch;
use crate::ops::{Affine, Embed, Param, Var};

/// The rows that are summed at a time, while they are in cache.
const CHUNK_ROWS: usize = 64;
/// Gradients are cut until each thread has about this many pieces.
const PIECES_PER_THREAD: usize = 8;

fn chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(CHUNK_ROWS).map(move |top| top..rows.min(top + CHUNK_ROWS))
}

/// Adds `dyᵀ kinds` to `table`.
fn add_kinds(table: Block, dy: Block, tokens: Block, coordinates: bool, mut scratch: Scratch) {
    let sums = scratch.take(table.cols(), table.rows());
    sums.fill(0.0);
    vectorised!(|simd| for row in 0..dy.rows() {
        let token = Token::read(tokens, row);
        let bias = if token.is_point > 0.0 { Embed::BIAS_COLUMN as u32 } else { NO_COLUMN };
        for kind in [bias, token.column] {
            if kind != NO_COLUMN {
                for (sum, dy) in sums.lanes(kind as usize).iter().zip(dy.lanes(row)) {
                    store(sum, load(simd, sum) + load(simd, dy));
                }
            }
        }
    });
    if coordinates {
        let last = sums.sub_rows(sums.rows() - 2..sums.rows());
        multiply(last, Left::Transposed(tokens.sub_rows(0..dy.rows()).sub_cols(0..2)), dy, None);
    }
    for row in 0..table.rows() {
        for (kind, cell) in table.row(row).iter().enumerate() {
            cell.set(cell.get() + sums.row(kind)[row].get());
        }
    }
}

/// Into how many spans a weight's outputs and its inputs are cut, for up to `pieces` pieces.
fn grid(x: Operand, weight: Param, pieces: usize) -> [usize; 2] {
    let cut = |first: usize, second: usize| {
        let spans = pieces.clamp(1, first / PANEL);
        [spans, (pieces / spans).clamp(1, second / PANEL)]
    };
    match x {
        Operand::Tensor(_) | Operand::Normed { .. } => cut(weight.rows, weight.cols),
        // Pieces with the same inputs each compute their features.
        Operand::Fourier { .. } => {
            let [across, down] = cut(weight.cols, weight.rows);
            [down, across]
        }
        Operand::Kinds { .. } => cut(weight.rows, PANEL),
    }
}

/// Span `index` of `count`, in whole panels but for the last one's end.
fn span(len: usize, index: usize, count: usize) -> Range<usize> {
    let start = |index: usize| len.min(len.div_ceil(PANEL) * index / count * PANEL);
    start(index)..start(index + 1)
}

/// One task's part of one job.
struct Rectangle<'a> {
    run: &'a RunView<'a>,
    /// The jobs before its own, which have finished if they share a parameter with it.
    earlier: &'a [GradientJob],
}

impl Rectangle<'_> {
    fn tensor(&self, var: Var) -> Block<'_> {
        // SAFETY: this pass only reads tensors.
        unsafe { self.run.tensor(var) }
    }

    /// Part of the gradient of `param`, seen as rows of `width`. It is zeroed unless an earlier job
    /// has added to it.
    fn sums(&self, param: Param, width: usize, [rows, cols]: [Range<usize>; 2]) -> Block<'_> {
        // SAFETY: the pieces of a job are disjoint, and jobs that share a parameter run in turn.
        let cells = unsafe { self.run.gradient(param) };
        let sums = Block::new(cells, rows.end, width).sub_rows(rows).sub_cols(cols);
        if !self.earlier.iter().flat_map(GradientJob::params).any(|used| used == param) {
            sums.fill(0.0);
        }
        sums
    }

    fn bands(&self, bands: Var, table: Param) {
        let (len, count) = (table.padded_len(), self.run.rows(bands.rows).div_ceil(BAND_ROWS));
        let (sums, bands) =
            (self.sums(table, len, [0..1, 0..len]), Block::new(self.tensor(bands).cells(), count, len));
        chunks(count).for_each(|rows| sums.add_rows(bands.sub_rows(rows)));
    }

    fn heads(&self, job: HeadProducts, mut scratch: Scratch) {
        let (Affine { weight, bias }, weights) = (job.projection, self.run.weights());
        let (size, width, sets) = (weight.rows / 2 / job.heads, weight.cols, self.run.rows(job.totals.rows));
        let whole = |param: Param| self.sums(param, param.cols, [0..param.rows, 0..param.cols]);
        let (d_weight, d_bias, totals) = (whole(weight), whole(bias), self.tensor(job.totals));
        let norm = job.norm.map(|table| (weights.of(table), whole(table)));
        let (sums, levels) = (scratch.take(size, width), scratch.take(1, size).row(0));
        for (number, (dy, x)) in job.factors.into_iter().flat_map(|own| repeat_n(own, job.heads)).enumerate()
        {
            let (head, outputs) = (number % job.heads, number * size..(number + 1) * size);
            let [dy, x] = [(dy, size), (x, width)]
                .map(|(var, len)| self.tensor(var).sub_rows(0..sets).sub_cols(head * len..(head + 1) * len));
            multiply(sums, Left::Transposed(dy), x, None);
            levels.iter().for_each(|level| level.set(0.0));
            for row in (0..sets).filter(|_| number >= job.heads) {
                let total = totals.row(row)[head].get();
                levels.iter().zip(dy.row(row)).for_each(|(sum, dy)| sum.set(sum.get() + total * dy.get()));
            }
            if let Some((table, d_table)) = norm {
                let matrix = weights.of(weight).sub_rows(outputs.clone());
                vectorised!(|simd| for (row, level) in levels.iter().enumerate() {
                    let terms = matrix.lanes(row).iter().zip(sums.lanes(row));
                    for ((weight, sum), (d_gain, d_shift)) in
                        terms.zip(d_table.lanes(0).iter().zip(d_table.lanes(1)))
                    {
                        store(d_gain, load(simd, d_gain) + load(simd, weight) * load(simd, sum));
                        store(d_shift, load(simd, d_shift) + load(simd, weight) * level.get());
                    }
                });
                stretch(sums, sums, table, |row| levels[row].get());
            }
            let own = d_weight.sub_rows(outputs.clone());
            own.set_sum(own, Some(sums));
            d_bias.row(0)[outputs].iter().zip(levels).for_each(|(sum, own)| sum.set(sum.get() + own.get()));
        }
    }

    fn product(
        &self,
        [outputs, inputs]: [Range<usize>; 2],
        (dy, x): (Var, Operand),
        weight: Param,
        bias: Option<&(Param, Range<usize>)>,
        mut scratch: Scratch,
    ) {
        let sums = self.sums(weight, weight.cols, [outputs.clone(), inputs.clone()]);
        let bias = bias.filter(|_| inputs.start == 0);
        let dy = self.tensor(dy).sub_rows(0..self.run.rows(dy.rows)).sub_cols(outputs.clone());
        let bias_sums = scratch.take(1, outputs.len());
        bias_sums.fill(0.0);
        for rows in chunks(dy.rows()) {
            let (x, dy) = match x {
                Operand::Tensor(x) => {
                    (self.tensor(x).sub_rows(rows.clone()).sub_cols(inputs.clone()), dy.sub_rows(rows))
                }
                Operand::Normed { standard, table, .. } => {
                    let operand = { scratch }.take(rows.len(), inputs.len());
                    let standard = self.tensor(standard).sub_rows(rows.clone()).sub_cols(inputs.clone());
                    stretch(operand, standard, self.run.weights().of(table).sub_cols(inputs.clone()), |_| {
                        1.0
                    });
                    (operand, dy.sub_rows(rows))
                }
                Operand::Fourier { tokens, frequencies } => {
                    let features = { scratch }.take(rows.len(), inputs.len());
                    let own = Param {
                        offset: frequencies.offset + inputs.start,
                        rows: frequencies.rows.min(inputs.end / 2) - inputs.start / 2,
                        ..frequencies
                    };
                    fourier(features, self.tensor(tokens).sub_rows(rows.clone()), &self.run.weights(), own);
                    (features, dy.sub_rows(rows))
                }
                Operand::Kinds { tokens, coordinates } => {
                    return add_kinds(sums, dy, self.tensor(tokens), coordinates, scratch);
                }
            };
            multiply(sums, Left::Transposed(dy), x, Some(sums));
            if bias.is_some() {
                bias_sums.add_rows(dy);
            }
        }
        if let Some((bias, frozen)) = bias {
            let cells =
                self.sums(*bias, bias.cols, [0..1, outputs.clone()]).row(0).iter().zip(bias_sums.row(0));
            for (_, (cell, sum)) in outputs.zip(cells).filter(|(output, _)| !frozen.contains(output)) {
                cell.set(cell.get() + sum.get());
            }
        }
    }
}

impl Gradients {
    /// The end of the jobs from `first` on that share no parameter, and so may run side by side.
    fn end_of_wave(&self, first: usize) -> usize {
        let waits = |&next: &usize| {
            let mut used = self.jobs[first..next].iter().flat_map(GradientJob::params);
            used.any(|used| self.jobs[next].params().any(|own| own == used))
        };
        (first + 1..self.jobs.len()).find(waits).unwrap_or(self.jobs.len())
    }

    fn compute_wave(&self, run: &RunView, wave: Range<usize>) {
        let cost = |job: &GradientJob| match job {
            GradientJob::Product { dy, weight, .. } => weight.range().len().saturating_mul(run.rows(dy.rows)),
            GradientJob::Bands { .. } | GradientJob::Heads(_) => 0,
        };
        let total = self.jobs[wave.clone()].iter().map(cost).fold(0, usize::saturating_add);
        let piece_cost = (total / (PIECES_PER_THREAD * run.threads).max(1)).max(1);
        let cuts = |job: &GradientJob| match job {
            GradientJob::Product { x, weight, .. } => grid(*x, *weight, cost(job) / piece_cost),
            GradientJob::Bands { .. } | GradientJob::Heads(_) => [1, 1],
        };
        let pieces = |job: &GradientJob| cuts(job).iter().product::<usize>();
        let task = |index: usize, piece: usize| {
            let (job, own) = (&self.jobs[index], Rectangle { run, earlier: &self.jobs[..index] });
            if let Some((bands, table)) = job.bands().filter(|_| piece == 0) {
                own.bands(bands, table);
            }
            if let GradientJob::Heads(job) = *job {
                run.with_scratch(|scratch| own.heads(job, scratch));
            }
            if let GradientJob::Product { dy, x, weight, bias } = job {
                let [down, across] = cuts(job);
                let part =
                    [span(weight.rows, piece / across, down), span(weight.cols, piece % across, across)];
                run.with_scratch(|scratch| own.product(part, (*dy, *x), *weight, bias.as_ref(), scratch));
            }
        };
        run.spread(self.jobs[wave.clone()].iter().map(pieces).sum(), &|mut piece| {
            let mut index = wave.start;
            while let Some(rest) = piece.checked_sub(pieces(&self.jobs[index])) {
                (index, piece) = (index + 1, rest);
            }
            task(index, piece);
        });
    }
}

impl Pass for Gradients {
    fn compute(&self, run: &RunView) {
        let mut end = 0;
        while end < self.jobs.len() {
            let wave = end..self.end_of_wave(end);
            end = wave.end;
            self.compute_wave(run, wave);
        }
    }

    fn scratch_len(&self) -> usize {
        let of = |job: &GradientJob| match job {
            GradientJob::Product { x: Operand::Tensor(_), weight, .. } => weight.rows,
            GradientJob::Product { x: Operand::Fourier { .. } | Operand::Normed { .. }, weight, .. } => {
                weight.rows + CHUNK_ROWS * weight.cols
            }
            GradientJob::Product { x: Operand::Kinds { .. }, weight, .. } => {
                weight.rows + weight.padded_len()
            }
            GradientJob::Bands { .. } => 0,
            GradientJob::Heads(HeadProducts { projection: Affine { weight, .. }, heads, .. }) => {
                weight.rows + weight.padded_len() / (2 * heads)
            }
        };
        self.jobs.iter().map(of).max().unwrap_or(0)
    }
}
