//! The pieces of a plan's sets that attention's warps and blocks take.

use bytemuck::{Pod, Zeroable};

use crate::ops::Rows;
use crate::ops::dropout::Mask;
use crate::ops::plan::{Plan, RunPlan, SHORT_SET, SPAN_ROWS, span_counts};

/// A piece of one set.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Span {
    /// 1; a spare record has 0.
    present: u32,
    /// The whole set's token rows.
    pub first_row: u32,
    pub rows: u32,
    /// Where the span starts in the set.
    pub offset: u32,
    /// The set's row among the sets.
    pub set: u32,
    mask: Mask,
}

#[derive(Default)]
pub(super) struct Spans {
    pub short: Vec<Span>,
    /// Those of the longest sets come first.
    pub long: Vec<Span>,
    /// For each long set, the complement of its length and then its row. Integers are quick to sort.
    order: Vec<u64>,
}

impl Spans {
    /// Takes `room` for so many of each kind at once, so that no later plan allocates.
    pub fn cut(&mut self, plan: &Plan, room: [usize; 2]) {
        let Self { short, long, order } = self;
        let of = |run: &RunPlan, set: usize, kind: usize| {
            let (own, index) = (plan.sets[set], set - run.range(Rows::Sets).start);
            let mask = run.attention_mask.of_set(index as u32);
            (0..span_counts(own.rows as usize)[kind]).map(move |piece| Span {
                present: 1,
                first_row: own.first_row,
                rows: own.rows,
                offset: (piece * SPAN_ROWS[kind]) as u32,
                set: set as u32,
                mask,
            })
        };
        short.clear();
        short.reserve(room[0]);
        order.clear();
        order.reserve(room[1]);
        for run in &plan.runs {
            for set in run.range(Rows::Sets) {
                match plan.sets[set].rows {
                    rows if rows as usize > SHORT_SET => order.push(u64::from(!rows) << 32 | set as u64),
                    _ => short.extend(of(run, set, 0)),
                }
            }
        }
        order.sort_unstable();
        long.clear();
        long.reserve(room[1]);
        for set in order.iter().map(|&key| key as u32 as usize) {
            let run = plan.runs.partition_point(|run| run.range(Rows::Sets).end <= set);
            long.extend(of(&plan.runs[run], set, 1));
        }
    }
}
