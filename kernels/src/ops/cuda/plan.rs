//! A plan as one block of device memory, with each list at a fixed place.

use std::ops::Range;

use bytemuck::{bytes_of, cast_slice};

use super::set_tiles::{self, SetTile};
use crate::ops::plan::{Plan, RunPlan, SetPlan, Span, TilePlan};
use crate::ops::{Extent, Point, Rows};

const ALIGNMENT: usize = 32;

#[derive(Clone, Copy, Default)]
pub(crate) struct PlanAddresses {
    /// Holds the address of the points, so that a captured step can change its data set.
    pub points: u64,
    pub runs: u64,
    pub tiles: [u64; 2],
    pub sets: u64,
    pub spans: [u64; 2],
    pub set_tiles: u64,
    /// A row for each set, as long as the capacity allows.
    pub values: u64,
}

pub(crate) struct PlanLayout {
    /// The address of the points; runs; both kinds of tile; sets; both kinds of span.
    lists: [Range<usize>; 7],
    /// Empty unless a launch reads them.
    set_tiles: Range<usize>,
    values: Range<usize>,
    value_row_bytes: usize,
    /// The carried points come last, so that only those in use are sent.
    carried: Range<usize>,
}

impl PlanLayout {
    pub fn new(capacity: &Extent, has_set_tiles: bool) -> Self {
        let mut end = 0_usize;
        let mut place = |count: usize, size: usize| {
            let start = end;
            end = end
                .saturating_add(count.saturating_mul(size).saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1));
            start..end
        };
        let lists = [
            place(1, size_of::<u64>()),
            place(capacity.runs, size_of::<RunPlan>()),
            place(capacity.tiles[0], size_of::<TilePlan>()),
            place(capacity.tiles[1], size_of::<TilePlan>()),
            place(capacity.rows(Rows::Sets), size_of::<SetPlan>()),
            place(capacity.spans[0], size_of::<Span>()),
            place(capacity.spans[1], size_of::<Span>()),
        ];
        let set_tiles =
            place(if has_set_tiles { set_tiles::most(capacity) } else { 0 }, size_of::<SetTile>());
        let value_row_bytes = capacity.values_per_set.saturating_mul(size_of::<f32>());
        let values = place(capacity.rows(Rows::Sets), value_row_bytes);
        Self {
            lists,
            set_tiles,
            values,
            value_row_bytes,
            carried: place(capacity.carried_points, size_of::<Point>()),
        }
    }

    pub fn bytes(&self) -> usize {
        self.carried.end
    }

    pub fn addresses(&self, base: u64) -> PlanAddresses {
        let [points, runs, of_tokens, of_sets, sets, short, long] =
            self.lists.each_ref().map(|list| base + list.start as u64);
        let [set_tiles, values] = [&self.set_tiles, &self.values].map(|list| base + list.start as u64);
        PlanAddresses {
            points,
            runs,
            tiles: [of_tokens, of_sets],
            sets,
            spans: [short, long],
            set_tiles,
            values,
        }
    }

    /// The bytes to upload to `base`. `resident` is the address of points that are there already.
    pub fn write(
        &self,
        plan: &Plan,
        carried: &[Point],
        resident: Option<u64>,
        base: u64,
        bytes: &mut Vec<u8>,
    ) {
        let points = [resident.unwrap_or(base + self.carried.start as u64)];
        let lists: [&[u8]; 7] = [
            cast_slice(&points),
            cast_slice(&plan.runs),
            cast_slice(&plan.tiles[0]),
            cast_slice(&plan.tiles[1]),
            cast_slice(&plan.sets),
            cast_slice(&plan.spans[0]),
            cast_slice(&plan.spans[1]),
        ];
        bytes.clear();
        for (list, place) in lists.into_iter().zip(&self.lists) {
            bytes.extend_from_slice(list);
            bytes.resize(place.end, 0);
        }
        if !self.set_tiles.is_empty() {
            set_tiles::cut(plan, |tile| bytes.extend_from_slice(bytes_of(&tile)));
        }
        for (set, values) in plan.values.chunks(plan.values_per_set.max(1)).enumerate() {
            bytes.resize(self.values.start + set * self.value_row_bytes, 0);
            bytes.extend_from_slice(cast_slice(values));
        }
        bytes.resize(self.values.end, 0);
        bytes.extend_from_slice(cast_slice(carried));
    }
}
