//! From a diagram's values to a row of bytes: sums on one common scale, and all else by rank.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::distance::{LINE_BYTES, Line};

/// The sums, the order statistics and the covariates.
pub(super) const PARTS: usize = 3;
/// The most columns of each that are kept: those that vary most.
const MAX_COLUMNS: [usize; PARTS] = [4096, 3072, 1024];
/// A byte reaches this many times the largest mean deviation of a sum, on each side of its mean.
const REACH: f32 = 3.0;
const KNOTS: usize = 16;
/// Values this close, relative to their size or to 1, differ by rounding alone.
const TIE: f32 = 1e-5;

pub(super) type Values<'a> = [&'a [f32]; PARTS];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Coder {
    /// The places of the values that are kept.
    pub columns: [Vec<usize>; PARTS],
    /// The size of one step of a sum's byte.
    step: f32,
    /// One for each kept sum.
    #[serde(skip)]
    pub means: Vec<f32>,
    /// One for each kept statistic, then for each kept covariate.
    #[serde(skip)]
    pub ranks: Vec<Ranks>,
}

/// Quantiles of a column and their ranks, from 0 to 255. Values between them are interpolated.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ranks {
    values: [f32; KNOTS],
    ranks: [f32; KNOTS],
}

impl Ranks {
    fn fit(mut column: Vec<f32>) -> Self {
        column.sort_unstable_by(f32::total_cmp);
        let values = std::array::from_fn(|knot| column[knot * (column.len() - 1) / (KNOTS - 1)]);
        let rank = |value: f32| {
            let tie = TIE * value.abs().max(1.0);
            let below = column.partition_point(|&other| other < value - tie);
            let up_to = column.partition_point(|&other| other <= value + tie);
            (below + up_to) as f32 * 127.5 / column.len() as f32
        };
        Self { values, ranks: values.map(rank) }
    }

    #[inline]
    fn of(&self, value: f32) -> f32 {
        match self.values.iter().filter(|&&knot| knot <= value).count() {
            0 => self.ranks[0],
            KNOTS => self.ranks[KNOTS - 1],
            above => {
                let (low, high) = (self.values[above - 1], self.values[above]);
                self.ranks[above - 1]
                    + (self.ranks[above] - self.ranks[above - 1]) * (value - low) / (high - low)
            }
        }
    }
}

/// The mean, and the mean absolute deviation.
fn moments(column: &[f32]) -> [f32; 2] {
    let mean =
        |of: &dyn Fn(f32) -> f32| column.iter().map(|&value| of(value)).sum::<f32>() / column.len() as f32;
    let centre = mean(&|value| value);
    [centre, mean(&|value| (value - centre).abs())]
}

/// The places of the `most` largest `spreads` above `least`, in ascending order.
fn widest(spreads: impl Iterator<Item = f32>, least: f32, most: usize) -> Vec<usize> {
    let mut wide: Vec<_> = spreads.enumerate().filter(|&(_, spread)| spread > least).collect();
    wide.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut places: Vec<_> = wide.into_iter().take(most).map(|(place, _)| place).collect();
    places.sort_unstable();
    places
}

impl Coder {
    /// `rows` are some of the training diagrams, and at least one.
    pub fn fit(rows: &[Values]) -> Self {
        let columns = |part: usize| {
            (0..rows[0][part].len()).map(move |place| Vec::from_iter(rows.iter().map(|row| row[part][place])))
        };
        let sums: Vec<_> = columns(0).map(|column| moments(&column)).collect();
        let spreads = || sums.iter().map(|&[_, spread]| spread);
        let mut coder = Self { step: spreads().fold(TIE, f32::max) * REACH / 127.0, ..Self::default() };
        coder.columns[0] = widest(spreads(), coder.step.max(TIE), MAX_COLUMNS[0]);
        coder.means = coder.columns[0].iter().map(|&place| sums[place][0]).collect();
        for (part, most) in MAX_COLUMNS.into_iter().enumerate().skip(1) {
            let fitted: Vec<_> = columns(part).map(Ranks::fit).collect();
            let spreads = fitted.iter().map(|own| moments(&own.ranks)[1]);
            coder.columns[part] = widest(spreads, 0.5, most);
            coder.ranks.extend(coder.columns[part].iter().map(|&place| fitted[place]));
        }
        coder
    }

    /// Whether it can code values of these lengths. A model file may hold any numbers.
    pub fn suits(&self, lengths: [usize; PARTS]) -> bool {
        let fits = |part: usize| {
            self.columns[part].len() <= MAX_COLUMNS[part]
                && self.columns[part].iter().all(|&at| at < lengths[part])
        };
        (0..PARTS).all(fits)
    }

    /// The lines of a row that hold each part.
    pub fn parts(&self) -> [Range<usize>; PARTS] {
        let mut end = 0;
        self.columns.each_ref().map(|columns| {
            let start = end;
            end += columns.len().div_ceil(LINE_BYTES);
            start..end
        })
    }

    /// The lines of a row. There is one even if nothing varies.
    pub fn width(&self) -> usize {
        self.parts()[PARTS - 1].end.max(1)
    }

    /// Writes the bytes of `values`, and leaves the padding of `row` as it is.
    pub fn code(&self, values: Values, row: &mut [Line]) {
        let (mut ranks, per_step) = (self.ranks.iter(), self.step.recip());
        for (part, lines) in self.parts().into_iter().enumerate() {
            let own = self.columns[part].iter().map(|&place| values[part][place]);
            let pairs = own.zip(bytemuck::cast_slice_mut::<_, u8>(&mut row[lines]));
            // The casts saturate.
            if part == 0 {
                pairs
                    .zip(&self.means)
                    .for_each(|((sum, byte), mean)| *byte = ((sum - mean) * per_step + 128.5) as u8);
            } else {
                pairs
                    .zip(&mut ranks)
                    .for_each(|((value, byte), ranks)| *byte = (ranks.of(value) + 0.5) as u8);
            }
        }
    }
}
