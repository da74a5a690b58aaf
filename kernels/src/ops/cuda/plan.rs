//! A plan as one block of device memory, with each list at a fixed place.

use std::ops::Range;

use bytemuck::{bytes_of, cast_slice};
use rayon::prelude::*;

use super::Launches;
use super::set_tiles::{self, SetTile};
use super::spans::{Span, Spans};
use crate::ops::plan::{Plan, RunPlan, SetPlan, TilePlan};
use crate::ops::{Batch, Extent, Point, Points, Rows};

const ALIGNMENT: usize = 32;
/// This many bytes make a thread's copy worth its cost.
const TASK_BYTES: usize = 1 << 18;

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
    /// Absent unless a launch reads them. They are kept for their memory.
    spans: Option<Spans>,
    /// Empty unless a launch reads them.
    set_tiles: Range<usize>,
    values: Range<usize>,
    value_row_bytes: usize,
    /// The carried points come last, so that only those in use are sent.
    carried: Range<usize>,
}

impl PlanLayout {
    pub fn new(capacity: &Extent, parts: &[&Launches]) -> Self {
        let has_set_tiles = parts.iter().any(|part| part.need_set_tiles());
        let spans = parts.iter().any(|part| part.need_spans()).then(Spans::default);
        let [short, long] = if spans.is_some() { capacity.spans } else { [0; 2] };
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
            place(short, size_of::<Span>()),
            place(long, size_of::<Span>()),
        ];
        let set_tiles =
            place(if has_set_tiles { set_tiles::most(capacity) } else { 0 }, size_of::<SetTile>());
        let value_row_bytes = capacity.values_per_set.saturating_mul(size_of::<f32>());
        let values = place(capacity.rows(Rows::Sets), value_row_bytes);
        Self {
            lists,
            spans,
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

    /// The length of what [`Self::write`] fills.
    pub fn bytes_for(&self, batch: &Batch) -> usize {
        self.carried.start + size_of_val(&batch.carried[..])
    }

    /// Fills `bytes`, which are to be uploaded to `base`.
    pub fn write(&mut self, plan: &Plan, batch: &Batch, base: u64, bytes: &mut [u8]) {
        let resident = batch.resident.as_ref().and_then(Points::address);
        let points = [resident.unwrap_or(base + self.carried.start as u64)];
        let [.., short, long] = self.lists.each_ref().map(|list| list.len() / size_of::<Span>());
        self.spans.iter_mut().for_each(|own| own.cut(plan, [short, long]));
        let none = Spans::default();
        let spans = self.spans.as_ref().unwrap_or(&none);
        let lists: [&[u8]; 7] = [
            cast_slice(&points),
            cast_slice(&plan.runs),
            cast_slice(&plan.tiles[0]),
            cast_slice(&plan.tiles[1]),
            cast_slice(&plan.sets),
            cast_slice(&spans.short),
            cast_slice(&spans.long),
        ];
        for (list, place) in lists.into_iter().zip(&self.lists) {
            put(&mut bytes[place.clone()], list).fill(0);
        }
        if !self.set_tiles.is_empty() {
            let mut rest = &mut bytes[self.set_tiles.clone()];
            set_tiles::cut(plan, spans, |tile| rest = put(std::mem::take(&mut rest), bytes_of(&tile)));
            rest.fill(0);
        }
        let rows = &mut bytes[self.values.clone()];
        rows.fill(0);
        for (set, values) in plan.values.chunks(plan.values_per_set.max(1)).enumerate() {
            put(&mut rows[set * self.value_row_bytes..], cast_slice(values));
        }
        let (room, carried) = (&mut bytes[self.carried.start..], cast_slice(&batch.carried));
        if batch.on_calling_thread || room.len() < 4 * TASK_BYTES {
            room.copy_from_slice(carried);
        } else {
            let tasks = room.par_chunks_mut(TASK_BYTES).zip(carried.par_chunks(TASK_BYTES));
            tasks.for_each(|(room, own)| room.copy_from_slice(own));
        }
    }
}

/// Copies `bytes` to the start of `room`, and returns the rest.
fn put<'a>(room: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (own, rest) = room.split_at_mut(bytes.len());
    own.copy_from_slice(bytes);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::{Set, Step};

    #[test]
    fn a_plan_leaves_nothing_of_the_last_one_and_carries_all_its_points() {
        for count in [3, TASK_BYTES as u32] {
            let (mut batch, mut plan) = (Batch::new(), Plan::default());
            batch.points_mut().extend((0..count).map(|channel| Point { channel, ..Point::default() }));
            batch.values_mut().extend([1.0, 2.0]);
            batch.push_run(0, Step::default(), [0..1, 1..count as usize].map(Set::of_points));
            plan.fill(&batch, 1).unwrap();
            let capacity = Extent::default().grown(plan.extent(), |needed| needed).carrying_values(3);
            let mut layout = PlanLayout::new(&capacity, &[]);
            let [clean, used] = [0, 0xff].map(|byte| {
                let mut bytes = vec![byte; layout.bytes_for(&batch)];
                layout.write(&plan, &batch, 0, &mut bytes);
                bytes
            });
            assert!(clean == used && clean[layout.carried.start..] == *cast_slice::<_, u8>(&batch.carried));
        }
    }
}
