//! xPerT's tokens: a diagram's points, counted on a grid of births and lifetimes and cut into patches.

use rayon::prelude::*;

use super::Xpert;
use crate::ops::{Point, Set, SparseWriter};

/// The grid reaches this far past the largest birth and the longest lifetime.
const MARGIN: f64 = 1.1;
/// Diagrams of about this many points make a thread's task worth its cost.
const TASK_POINTS: usize = 1 << 14;

/// Lays out a token's row. Its columns are CLS, then for each kind of token a 1 and its counts, so
/// that one product serves them all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patches {
    shape: Xpert,
    channels: usize,
}

/// One kind of token's columns: that of its bias, and after it those of its counts.
#[derive(Clone, Copy)]
pub(super) struct TokenColumns {
    pub bias: usize,
    pub counts: usize,
}

/// What the grid must cover. Births are measured from 0, or from the least if that is negative.
#[derive(Clone, Copy, Default)]
struct Ranges {
    least_birth: f64,
    most_birth: f64,
    longest: f64,
}

/// What [`Patches::tokenise`] reuses from call to call.
#[derive(Default)]
pub(crate) struct PatchScratch {
    given: Vec<Point>,
    diagram: Scratch,
}

#[derive(Default)]
struct Scratch {
    ranges: Vec<Ranges>,
    /// For each point: its token's place, and in the low half its column.
    keys: Vec<u64>,
    writer: SparseWriter,
}

/// Points under the diagonal, which extended diagrams have, count by their distance from it.
fn birth_and_lifetime(point: &Point) -> (f64, f64) {
    (point.birth.into(), (f64::from(point.death) - f64::from(point.birth)).abs())
}

impl Patches {
    pub(super) const CLS_COLUMN: usize = 0;

    pub(super) fn new(shape: Xpert, channels: usize) -> Self {
        Self { shape, channels }
    }

    /// A square of the grid, in all channels but a strip's.
    pub(super) fn square(&self) -> TokenColumns {
        let channels = self.channels - usize::from(self.shape.orbit);
        TokenColumns { bias: Self::CLS_COLUMN + 1, counts: channels * self.shape.patch.pow(2) }
    }

    /// A piece of the first channel's one column of lifetimes, in the orbit variant.
    pub(super) fn strip(&self) -> Option<TokenColumns> {
        let square = self.square();
        self.shape
            .orbit
            .then_some(TokenColumns { bias: square.bias + 1 + square.counts, counts: self.shape.patch })
    }

    pub(super) fn columns(&self) -> usize {
        let last = self.strip().unwrap_or(self.square());
        last.bias + 1 + last.counts
    }

    /// Replaces the diagrams that end `points`, which lie between `bounds`, by their tokens.
    pub fn tokenise(
        &self,
        points: &mut Vec<Point>,
        bounds: &[usize],
        sets: &mut Vec<Set>,
        PatchScratch { given, diagram }: &mut PatchScratch,
        may_share: bool,
    ) {
        let Some(&first) = bounds.first() else { return };
        given.clear();
        given.extend(points.drain(first..));
        let of = |pair: &[usize]| &given[pair[0] - first..pair[1] - first];
        if !may_share || given.len() < 2 * TASK_POINTS {
            return sets.extend(bounds.windows(2).map(|pair| self.write(of(pair), diagram, points)));
        }
        let count = bounds.len() - 1;
        let task_diagrams = count.div_ceil(given.len() / TASK_POINTS).max(1);
        let task = |start: usize| {
            let (mut scratch, mut records) = (Scratch::default(), Vec::new());
            let pairs = bounds[start..].windows(2).take(task_diagrams);
            let sets: Vec<Set> = pairs.map(|pair| self.write(of(pair), &mut scratch, &mut records)).collect();
            (records, sets)
        };
        for (records, own) in (0..count).into_par_iter().step_by(task_diagrams).map(task).collect::<Vec<_>>()
        {
            sets.extend(own.into_iter().map(|set| set.shifted(points.len())));
            points.extend(records);
        }
    }

    fn write(&self, diagram: &[Point], scratch: &mut Scratch, records: &mut Vec<Point>) -> Set {
        self.place(diagram, scratch);
        let Scratch { keys, writer, .. } = scratch;
        let (side, strip) = ((self.shape.grid / self.shape.patch) as u64, self.strip());
        writer.token(None);
        writer.entry(Self::CLS_COLUMN as u32, 1.0);
        let mut token = |place: u64, kind: TokenColumns, keys: &[u64]| {
            writer.token(Some([(place % side) as f32, (place / side) as f32]));
            writer.entry(kind.bias as u32, 1.0);
            keys.chunk_by(u64::eq).for_each(|equal| writer.entry(equal[0] as u32, equal.len() as f32));
        };
        let mut patches = keys.chunk_by(|a, b| a >> 32 == b >> 32).peekable();
        if let Some(strip) = strip {
            for place in 0..side {
                token(place, strip, patches.next_if(|keys| keys[0] >> 32 == place).unwrap_or_default());
            }
        }
        patches.for_each(|keys| token(keys[0] >> 32, self.square(), keys));
        writer.finish(records)
    }

    /// Fills `keys`, in ascending order. Places count along the rows of patches, the strip's first.
    fn place(&self, diagram: &[Point], Scratch { ranges, keys, .. }: &mut Scratch) {
        let Xpert { grid, patch, orbit, .. } = self.shape;
        let known = || diagram.iter().filter(|point| (point.channel as usize) < self.channels);
        let owner = |point: &Point| if orbit { point.channel as usize } else { 0 };
        ranges.clear();
        ranges.resize(
            if orbit { self.channels } else { 1 },
            Ranges { most_birth: f64::MIN, ..Ranges::default() },
        );
        for point in known() {
            let ((birth, lifetime), own) = (birth_and_lifetime(point), &mut ranges[owner(point)]);
            own.least_birth = own.least_birth.min(birth);
            own.most_birth = own.most_birth.max(birth);
            own.longest = own.longest.max(lifetime);
        }

        // A range of zero gives NaN, which becomes cell 0.
        let cell = |value: f64, range: f64| ((grid as f64 * value / (MARGIN * range)) as usize).min(grid - 1);
        let (side, square, strip) = (grid / patch, self.square(), self.strip());
        keys.clear();
        keys.extend(known().map(|point| {
            let ((birth, lifetime), own) = (birth_and_lifetime(point), ranges[owner(point)]);
            let col = cell(birth - own.least_birth, own.most_birth - own.least_birth);
            let row = cell(lifetime, own.longest);
            let (place, column) = match (strip, point.channel as usize) {
                (Some(strip), 0) => (row / patch, strip.bias + 1 + row % patch),
                (_, channel) => {
                    let skipped = usize::from(orbit);
                    let within = ((channel - skipped) * patch + row % patch) * patch + col % patch;
                    ((skipped + row / patch) * side + col / patch, square.bias + 1 + within)
                }
            };
            (place as u64) << 32 | column as u64
        }));
        keys.sort_unstable();
    }
}
