//! A batch laid out for the kernels: packed rows, cut into tiles that each belong to one run.
//!
//! `kernels/cuda/plan.cuh` declares the same records. A record of zeros means "no work", so a launch
//! that was recorded at capacity serves any smaller plan.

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
            spans: [0, 1].map(|kind| total(&|rows| span_counts(rows)[kind], runs)),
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

/// A set's spans of the short kind, and of the long one. A set without rows has one too, for its readout.
#[inline]
pub(crate) fn span_counts(rows: usize) -> [usize; 2] {
    let is_long = usize::from(rows > SHORT_SET);
    [(1 - is_long) * rows.div_ceil(SPAN_ROWS[0]).max(1), is_long * rows.div_ceil(SPAN_ROWS[1])]
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub runs: Vec<RunPlan>,
    /// Indexed by [`Rows`].
    pub tiles: [Vec<TilePlan>; 2],
    /// Spare rows have records of zeros.
    pub sets: Vec<SetPlan>,
    /// How many there are of short sets, then of long sets.
    pub spans: [usize; 2],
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
        let mut corrections = (0, [0.0; 2]);
        for (run, step, sets) in &batch.runs {
            // Powers are slow, and a group's runs are mostly at one step.
            if step.number != corrections.0 {
                let of = |beta: f64| (1.0 / (1.0 - beta.powf(f64::from(step.number)))) as f32;
                corrections = (step.number, BETAS.map(of));
            }
            self.push_run(*run, (step, corrections.1), &batch.sets[sets.clone()], group)
                .map_err(|e| e.at(format!("run {run}")))?;
            self.values.extend_from_slice(&batch.values[sets.start * width..sets.end * width]);
            self.values.resize(self.sets.len() * width, 0.0);
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.sets.clear();
        self.values.clear();
        self.tiles.iter_mut().for_each(Vec::clear);
        self.spans = [0; 2];
    }

    pub fn extent(&self) -> Extent {
        Extent {
            runs: self.runs.len(),
            tiles: [0, 1].map(|i| self.tiles[i].len()),
            longest_run: [0, 1].map(|i| self.runs.iter().map(|run| run.rows[i] as usize).max().unwrap_or(0)),
            spans: self.spans,
            carried_points: self.carried_points,
            values_per_set: self.values_per_set,
        }
    }

    fn push_run(
        &mut self,
        run: usize,
        (step, corrections): (&Step, [f32; 2]),
        sets: &[Set],
        group: usize,
    ) -> Result<()> {
        if run >= group || self.runs.last().is_some_and(|last| last.run as usize >= run) {
            return Err(Error::input(format!("a batch lists runs in ascending order, each below {group}")));
        }
        check_step(step)?;
        let first_row = self.tiles.each_ref().map(|tiles| tiles.len() * TILE_ROWS);
        let rows = [sets.iter().fold(0, |sum: usize, set| sum.saturating_add(set.rows())), sets.len()];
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
        let (mask, first_tile) = (Mask::of_run(step), self.tiles[0].len());
        for (space, tiles) in self.tiles.iter_mut().enumerate() {
            tiles.extend((0..rows[space].div_ceil(TILE_ROWS)).map(|tile| tile * TILE_ROWS).map(|start| {
                TilePlan {
                    run: run as u32,
                    row_in_run: start as u32,
                    rows: (rows[space] - start).min(TILE_ROWS) as u32,
                    first_set: (first_row[1] + if space == Rows::Sets as usize { start } else { 0 }) as u32,
                    mask,
                    smoothing: step.smoothing,
                }
            }));
        }

        // A group has thousands of sets in each step, so nothing here branches on their lengths.
        let (tiles, mut row, mut spans) = (&mut self.tiles[0][first_tile..], 0, self.spans);
        self.sets.extend(sets.iter().enumerate().map(|(index, set)| {
            let (first, own) = (first_row[0] + row, span_counts(set.rows()));
            (row, spans) = (row + set.rows(), [spans[0] + own[0], spans[1] + own[1]]);
            if let Some(next) = tiles.get_mut(row.div_ceil(TILE_ROWS)) {
                next.first_set = (first_row[1] + index + 1) as u32;
            }
            let &Set { rows, first_point, further_points, label, weight } = set;
            SetPlan {
                first_row: first as u32,
                rows,
                first_point,
                further_points,
                label,
                share: weight / total_weight,
            }
        }));
        self.spans = spans;
        // Where no set has ended since the last tile began, the same one goes on.
        let mut first_set = 0;
        for tile in tiles {
            first_set = tile.first_set.max(first_set);
            tile.first_set = first_set;
        }
        self.sets.resize(self.tiles[1].len() * TILE_ROWS, SetPlan::zeroed());
        self.runs.push(RunPlan {
            run: run as u32,
            first_row: first_row.map(|row| row as u32),
            rows: rows.map(|rows| rows as u32),
            rate: step.rate,
            decay: step.decay,
            clip: step.clip,
            corrections,
            attention_mask: Mask::of_spans(step),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tile_names_the_set_that_holds_its_first_row() {
        const LENGTHS: [usize; 6] = [0, 1, 63, 64, 65, 200];
        for code in 0..6_usize.pow(5) {
            let lengths = [1, 6, 36, 216, 1296].map(|place| LENGTHS[code / place % 6]);
            let (mut batch, mut plan) = (Batch::new(), Plan::default());
            (0..2).for_each(|run| batch.push_run(run, Step::default(), lengths.map(Set::of_rows)));
            plan.fill(&batch, 2).unwrap();
            for (tile, row) in plan.tiles[0].iter().zip((0..).step_by(TILE_ROWS)) {
                let set = plan.sets[tile.first_set as usize];
                assert!((set.first_row..set.first_row + set.rows).contains(&row), "{lengths:?}");
            }
        }
    }
}
