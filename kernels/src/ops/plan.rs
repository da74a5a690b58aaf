//! A batch laid out for the kernels: packed rows, cut into tiles that each belong to one run.
//!
//! `kernels/cuda/plan.cuh` declares the same records. A record of zeros means "no work", so a launch
//! that was recorded at capacity serves any smaller plan.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::adamw::BETAS;
use super::dropout::Mask;
use super::{Batch, Rows, Set, Step};
use crate::{Error, Result};

/// In a program's buffers, each run's rows start at a multiple of this.
pub const TILE_ROWS: usize = 64;
/// Sets of up to this many rows are short: single warps attend over them.
pub(crate) const SHORT_SET: usize = 64;
/// The rows of a short and of a long set that one span covers.
pub(crate) const SPAN_ROWS: [usize; 2] = [32, 128];
/// Kernels number the rows of a step with signed 32-bit integers.
pub(crate) const MAX_ROWS: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RunPlan {
    pub run: u32,
    /// Indexed by [`Rows`], as is `rows`.
    pub first_row: [u32; 2],
    pub rows: [u32; 2],
    pub rate: f32,
    pub decay: f32,
    pub clip: f32,
    /// 1 / (1 - beta^step), for each of Adam's moments.
    pub corrections: [f32; 2],
    /// What the masks of its attention branch from.
    pub attention_mask: Mask,
}

impl RunPlan {
    pub fn range(&self, rows: Rows) -> Range<usize> {
        let first = self.first_row[rows as usize] as usize;
        first..first + self.rows[rows as usize] as usize
    }
}

/// Tile i starts at row `i * TILE_ROWS`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TilePlan {
    pub run: u32,
    /// The tile's first row, counted from the run's first.
    pub row_in_run: u32,
    /// How many of its rows are live; nothing reads or writes the others.
    pub rows: u32,
    /// The row, among the sets, of the set that holds its first row.
    pub first_set: u32,
    pub mask: Mask,
    pub smoothing: f32,
}

/// Record i describes row i of the sets.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SetPlan {
    pub first_row: u32,
    pub rows: u32,
    pub first_point: u32,
    pub further_points: u32,
    pub label: u32,
    /// Its weight over the sum of the run's weights.
    pub share: f32,
}

/// A piece of one set for attention. A set without rows has one too, for its readout.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Span {
    /// 1; a spare record has 0.
    pub present: u32,
    /// The whole set's token rows.
    pub first_row: u32,
    pub rows: u32,
    /// Where the span starts in the set.
    pub offset: u32,
    /// The set's row among the sets.
    pub set: u32,
    pub mask: Mask,
}

/// How much room a batch takes. A program grows by itself; reserving an extent ahead avoids that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub(crate) runs: usize,
    /// Indexed by [`Rows`], as is `longest_run`.
    pub(crate) tiles: [usize; 2],
    pub(crate) longest_run: [usize; 2],
    /// Of short sets, then of long sets.
    pub(crate) spans: [usize; 2],
    pub(crate) carried_points: usize,
    pub(crate) values_per_set: usize,
}

impl Extent {
    /// Room for nearly every step in which each of `runs` runs draws `sets` sets at random from a
    /// population whose token counts are `population`.
    pub fn of_draws(population: &[usize], sets: usize, runs: usize) -> Self {
        let sets = sets.min(population.len());
        let total = |measure: &dyn Fn(usize) -> usize, runs: usize| {
            let values = || population.iter().map(|&rows| measure(rows) as f64);
            let (count, draws) = (population.len().max(1) as f64, sets as f64 * runs as f64);
            let (sum, largest) = (values().sum::<f64>(), values().fold(0.0, f64::max));
            let variance = values().map(|value| (value - sum / count).powi(2)).sum::<f64>() / count;
            let likely = draws * sum / count + (5.0 * (draws * variance).sqrt()).max(largest);
            likely.min(draws * largest).min(sum * runs as f64).ceil() as usize
        };
        Self {
            runs,
            tiles: [
                (total(&|rows| rows, runs) / TILE_ROWS).saturating_add(runs),
                sets.div_ceil(TILE_ROWS).saturating_mul(runs),
            ],
            longest_run: [total(&|rows| rows, 1), sets],
            spans: [0, 1]
                .map(|kind| total(&|rows| if span_kind(rows) == kind { span_count(rows) } else { 0 }, runs)),
            carried_points: 0,
            values_per_set: 0,
        }
    }

    /// The same, for batches that carry their own points.
    #[must_use]
    pub fn carrying_points(self) -> Self {
        Self { carried_points: self.rows(Rows::Tokens), ..self }
    }

    /// The same, for batches in which each set has `count` [values](Batch::values_mut).
    #[must_use]
    pub fn carrying_values(self, count: usize) -> Self {
        Self { values_per_set: count, ..self }
    }

    pub(crate) fn rows(&self, rows: Rows) -> usize {
        self.tiles[rows as usize].saturating_mul(TILE_ROWS)
    }

    /// Room for a batch of either extent.
    #[must_use]
    pub fn covering(self, other: Self) -> Self {
        self.grown(other, |_| 0)
    }

    /// Raises whatever is less than `needed` to that, plus `spare` of it.
    pub(crate) fn grown(self, needed: Self, spare: impl Fn(usize) -> usize) -> Self {
        let grow = |held: usize, needed: usize| if needed > held { needed + spare(needed) } else { held };
        let pair = |held: [usize; 2], needed: [usize; 2]| [0, 1].map(|i| grow(held[i], needed[i]));
        Self {
            runs: self.runs.max(needed.runs),
            tiles: pair(self.tiles, needed.tiles),
            longest_run: pair(self.longest_run, needed.longest_run),
            spans: pair(self.spans, needed.spans),
            carried_points: grow(self.carried_points, needed.carried_points),
            values_per_set: self.values_per_set.max(needed.values_per_set),
        }
    }
}

impl Set {
    /// Three lists of diagrams, each for one run. A program that has loaded them all allocates nothing
    /// for a batch with up to `sets` sets and `tokens` tokens in each of as many runs.
    pub fn worst_cases(sets: usize, tokens: usize) -> [Vec<Self>; 3] {
        // They take the most rows, the most spans of short sets, and the most spans of long sets.
        let two_spans = sets.min(tokens / (SPAN_ROWS[0] + 1));
        let long_spans = (tokens / SHORT_SET).min(sets.saturating_add(tokens / SPAN_ROWS[1]));
        [(1, tokens.saturating_sub(1)), (two_spans, SPAN_ROWS[0]), (long_spans, SHORT_SET)].map(
            |(count, points)| {
                (0..sets.max(count))
                    .map(|place| Self::of_points(0..if place < count { points } else { 0 }))
                    .collect()
            },
        )
    }
}

fn span_kind(rows: usize) -> usize {
    usize::from(rows > SHORT_SET)
}

fn span_count(rows: usize) -> usize {
    rows.div_ceil(SPAN_ROWS[span_kind(rows)]).max(1)
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub runs: Vec<RunPlan>,
    /// Indexed by [`Rows`].
    pub tiles: [Vec<TilePlan>; 2],
    /// Spare rows have records of zeros.
    pub sets: Vec<SetPlan>,
    /// Of short sets, then of long sets, the longest first.
    pub spans: [Vec<Span>; 2],
    pub carried_points: usize,
    /// A row of `values_per_set` for each of `sets`.
    pub values: Vec<f32>,
    pub values_per_set: usize,
}

impl Plan {
    /// Lays out `batch` for a group of `group` runs.
    pub fn fill(&mut self, batch: &Batch, group: usize) -> Result<()> {
        self.clear();
        self.carried_points = batch.carried.len();
        let width = batch.values_per_set();
        self.values_per_set = width;
        if batch.values.len() != width * batch.sets.len() {
            let (values, sets) = (batch.values.len(), batch.sets.len());
            return Err(Error::input(format!("the batch has {values} values for {sets} sets"))
                .help("give every set the same number of values"));
        }
        for (run, step, sets) in &batch.runs {
            self.push_run(*run, step, &batch.sets[sets.clone()], group)
                .map_err(|e| e.at(format!("run {run}")))?;
            self.values.extend_from_slice(&batch.values[sets.start * width..sets.end * width]);
            self.values.resize(self.sets.len() * width, 0.0);
        }
        self.spans[1].sort_unstable_by_key(|span| (Reverse(span.rows), span.set, span.offset));
        Ok(())
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.sets.clear();
        self.values.clear();
        self.tiles.iter_mut().for_each(Vec::clear);
        self.spans.iter_mut().for_each(Vec::clear);
    }

    pub fn extent(&self) -> Extent {
        Extent {
            runs: self.runs.len(),
            tiles: [0, 1].map(|i| self.tiles[i].len()),
            longest_run: [0, 1].map(|i| self.runs.iter().map(|run| run.rows[i] as usize).max().unwrap_or(0)),
            spans: [0, 1].map(|i| self.spans[i].len()),
            carried_points: self.carried_points,
            values_per_set: self.values_per_set,
        }
    }

    fn push_run(&mut self, run: usize, step: &Step, sets: &[Set], group: usize) -> Result<()> {
        if run >= group || self.runs.last().is_some_and(|last| last.run as usize >= run) {
            return Err(Error::input(format!("a batch lists runs in ascending order, each below {group}")));
        }
        check_step(step)?;
        let first_row = self.tiles.each_ref().map(|tiles| tiles.len() * TILE_ROWS);
        let rows = [sets.iter().fold(0, |sum: usize, set| sum.saturating_add(set.rows)), sets.len()];
        if (0..2).any(|i| first_row[i].saturating_add(rows[i]) > MAX_ROWS) {
            return Err(
                Error::input(format!("the batch has more than {MAX_ROWS} rows")).help("use smaller batches")
            );
        }
        if let Some(set) = sets.iter().find(|set| !(set.weight >= 0.0 && set.weight.is_finite())) {
            return Err(Error::input(format!(
                "a set's weight is {}; it must be finite and at least 0",
                set.weight
            )));
        }
        let total_weight = sets.iter().map(|set| set.weight).sum::<f32>().max(f32::MIN_POSITIVE);
        let (mask, span_mask) = (Mask::of_run(step), Mask::of_spans(step));
        let tile = |space: Rows, row_in_run: usize, first_set: usize| TilePlan {
            run: run as u32,
            row_in_run: row_in_run as u32,
            rows: (rows[space as usize] - row_in_run).min(TILE_ROWS) as u32,
            first_set: (first_row[1] + first_set) as u32,
            mask,
            smoothing: step.smoothing,
        };

        let mut row = 0_usize;
        for (index, set) in sets.iter().enumerate() {
            let starts = (row.next_multiple_of(TILE_ROWS)..row + set.rows).step_by(TILE_ROWS);
            self.tiles[0].extend(starts.map(|start| tile(Rows::Tokens, start, index)));
            let record = SetPlan {
                first_row: (first_row[0] + row) as u32,
                rows: set.rows as u32,
                first_point: u32::try_from(set.first_point).unwrap_or(u32::MAX),
                further_points: u32::try_from(set.further_points).unwrap_or(u32::MAX),
                label: set.label,
                share: set.weight / total_weight,
            };
            let kind = span_kind(set.rows);
            self.spans[kind].extend((0..span_count(set.rows)).map(|piece| Span {
                present: 1,
                first_row: record.first_row,
                rows: record.rows,
                offset: (piece * SPAN_ROWS[kind]) as u32,
                set: (first_row[1] + index) as u32,
                mask: span_mask.of_set(index as u32),
            }));
            self.sets.push(record);
            row += set.rows;
        }
        self.tiles[1].extend((0..sets.len()).step_by(TILE_ROWS).map(|start| tile(Rows::Sets, start, start)));
        self.sets.resize(self.tiles[1].len() * TILE_ROWS, SetPlan::zeroed());
        self.runs.push(RunPlan {
            run: run as u32,
            first_row: first_row.map(|row| row as u32),
            rows: rows.map(|rows| rows as u32),
            rate: step.rate,
            decay: step.decay,
            clip: step.clip,
            corrections: BETAS.map(|beta| (1.0 / (1.0 - beta.powf(f64::from(step.number)))) as f32),
            attention_mask: span_mask,
        });
        Ok(())
    }
}

fn check_step(step: &Step) -> Result<()> {
    let attention = step.attention_dropout.unwrap_or(0.0);
    let rules = [
        ("attention dropout", attention, (0.0..1.0).contains(&attention), "at least 0 and below 1"),
        ("dropout", step.dropout, (0.0..1.0).contains(&step.dropout), "at least 0 and below 1"),
        ("smoothing", step.smoothing, (0.0..=1.0).contains(&step.smoothing), "from 0 to 1"),
        ("rate", step.rate, (0.0..f32::INFINITY).contains(&step.rate), "finite and at least 0"),
        ("decay", step.decay, (0.0..f32::INFINITY).contains(&step.decay), "finite and at least 0"),
        ("clip", step.clip, step.clip > 0.0, "above 0"),
        ("number", step.number as f32, step.number > 0, "at least 1"),
    ];
    match rules.into_iter().find(|(_, _, holds, _)| !holds) {
        Some((name, value, _, rule)) => {
            Err(Error::input(format!("the step's {name} is {value}; it must be {rule}")))
        }
        None => Ok(()),
    }
}
