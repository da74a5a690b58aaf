//! From a diagram's values to a row of bytes: sums and counts on one scale each, and all else by rank.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::distance::{LINE_BYTES, Line};

/// The sums, the counts, the order statistics and the covariates.
pub(super) const PARTS: usize = 4;
/// The first parts keep their sizes, and the others are ranked.
pub(super) const SCALED_PARTS: usize = 2;
/// The most columns of each that are kept: those that vary most.
pub(super) const MAX_COLUMNS: [usize; PARTS] = [3072, 3072, 3072, 1024];
/// A byte reaches this many times the largest mean deviation in its part, on each side of its mean.
const REACH: f32 = 3.0;
/// A column whose bytes deviate less than this on average says nothing.
const LEAST_SPREAD: f32 = 0.25;
const KNOTS: usize = 16;
/// Values this close, relative to their size or to 1, differ by rounding alone.
const TIE: f32 = 1e-5;

pub(super) type Values<'a> = [&'a [f32]; PARTS];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Coder {
    /// The places of the values that are kept.
    pub columns: [Vec<usize>; PARTS],
    /// For each kept value of the scaled parts, its mean and the bytes in one unit of it.
    #[serde(skip)]
    pub gains: Vec<[f32; 2]>,
    /// For each kept value of the others.
    #[serde(skip)]
    pub ranks: Vec<Ranks>,
}

/// One value, and how it becomes a byte.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub part: usize,
    pub place: usize,
    /// The mean deviation of its bytes.
    pub spread: f32,
    rule: Rule,
}

#[derive(Clone, Copy)]
enum Rule {
    Scaled { mean: f32, gain: f32 },
    Ranked(Ranks),
}

/// Quantiles of a column and their ranks, from 0 to 255. Values between them are interpolated.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(super) struct Ranks {
    values: [f32; KNOTS],
    ranks: [f32; KNOTS],
}

impl Ranks {
    pub fn fit(mut column: Vec<f32>) -> Self {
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
    pub fn of(&self, value: f32) -> f32 {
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

    /// As [`Self::of`], but beyond the column's range it goes on with the logarithm of the excess. So an
    /// outlier stands out, and one wild value does not outweigh all others.
    #[inline]
    pub fn extended(&self, value: f32) -> f32 {
        let [least, .., most] = self.values;
        let excess = (value - value.max(least).min(most)) / (most - least).max(TIE);
        self.of(value) + if excess == 0.0 { 0.0 } else { 127.5 * (10.0 * excess.clamp(-1e6, 1e6)).asinh() }
    }
}

/// The mean, and the mean absolute deviation.
fn moments(column: &[f32]) -> [f32; 2] {
    let mean =
        |of: &dyn Fn(f32) -> f32| column.iter().map(|&value| of(value)).sum::<f32>() / column.len() as f32;
    let centre = mean(&|value| value);
    [centre, mean(&|value| (value - centre).abs())]
}

impl Column {
    /// Those that vary among `rows`, in order. These are some of the training diagrams, and at least one.
    pub fn fit(rows: &[Values]) -> Vec<Self> {
        let of_part = |part: usize| {
            let column = |place: usize| {
                let values = Vec::from_iter(rows.iter().map(|row| row[part][place]));
                if part < SCALED_PARTS {
                    let [mean, spread] = moments(&values);
                    let spread = if spread > TIE { spread } else { 0.0 };
                    return Self { part, place, spread, rule: Rule::Scaled { mean, gain: 1.0 } };
                }
                let ranks = Ranks::fit(values);
                Self { part, place, spread: moments(&ranks.ranks)[1], rule: Rule::Ranked(ranks) }
            };
            let mut columns: Vec<_> = (0..rows[0][part].len()).into_par_iter().map(column).collect();
            if part < SCALED_PARTS {
                let gain = 127.0 / REACH / columns.iter().map(|own| own.spread).fold(TIE, f32::max);
                columns.iter_mut().for_each(|own| own.multiply(gain));
            }
            Self::keep_widest(&mut columns, MAX_COLUMNS[part], [1.0; PARTS]);
            columns
        };
        (0..PARTS).flat_map(of_part).collect()
    }

    /// Multiplies the differences between its bytes.
    pub fn multiply(&mut self, factor: f32) {
        self.spread *= factor;
        match &mut self.rule {
            Rule::Scaled { gain, .. } => *gain *= factor,
            Rule::Ranked(own) => own.ranks = own.ranks.map(|rank| rank * factor),
        }
    }

    /// Keeps at most the `most` that add most to a distance in which each part has its scale.
    pub fn keep_widest(columns: &mut Vec<Self>, most: usize, scales: [f32; PARTS]) {
        columns.retain(|own| own.spread > LEAST_SPREAD);
        // Ranks without ties all spread alike, and their order must not favour the first channels.
        let (width, lot) = (
            |own: &Self| (own.spread * scales[own.part]).to_bits() >> 16,
            |own: &Self| (own.place as u32).wrapping_mul(0x9E37_79B9),
        );
        columns.sort_by_key(|own| (Reverse(width(own)), lot(own)));
        columns.truncate(most);
        columns.sort_by_key(|own| (own.part, own.place));
    }
}

impl Coder {
    /// `columns` are in order.
    pub fn new(columns: &[Column]) -> Self {
        let mut coder = Self::default();
        for column in columns {
            coder.columns[column.part].push(column.place);
            match column.rule {
                Rule::Scaled { mean, gain } => coder.gains.push([mean, gain]),
                Rule::Ranked(ranks) => coder.ranks.push(ranks),
            }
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
        let (mut gains, mut ranks) = (self.gains.iter(), self.ranks.iter());
        for (part, lines) in self.parts().into_iter().enumerate() {
            let own = self.columns[part].iter().map(|&place| values[part][place]);
            let pairs = own.zip(bytemuck::cast_slice_mut::<_, u8>(&mut row[lines]));
            // The casts saturate.
            if part < SCALED_PARTS {
                pairs
                    .zip(&mut gains)
                    .for_each(|((value, byte), [mean, gain])| *byte = ((value - mean) * gain + 128.5) as u8);
            } else {
                pairs
                    .zip(&mut ranks)
                    .for_each(|((value, byte), ranks)| *byte = (ranks.of(value) + 0.5) as u8);
            }
        }
    }
}
