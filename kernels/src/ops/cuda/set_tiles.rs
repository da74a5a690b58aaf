//! Tiles of tokens that are cut between sets, so that a block can attend within its own rows.

use bytemuck::{Pod, Zeroable};

use super::spans::{Span, Spans};
use crate::ops::Extent;
use crate::ops::plan::{Plan, SPAN_ROWS, TILE_ROWS, TilePlan};

/// Neighbouring short sets of one run, or up to a tile's rows of one long set.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SetTile {
    plan: TilePlan,
    first_row: u32,
    /// Its short sets' spans; none for a long set.
    first_span: u32,
    spans: u32,
    unused: u32,
}

/// The most that a plan has. The worst case is sets of 1 and 65 rows in turn.
pub(super) fn most(capacity: &Extent) -> usize {
    let [short, long] = capacity.spans;
    capacity.tiles[0].saturating_mul(3).min(long.saturating_mul(2).saturating_add(short))
}

/// Gives `push` those of long sets, and then those of short sets.
pub(super) fn cut(plan: &Plan, Spans { short, long, .. }: &Spans, mut push: impl FnMut(SetTile)) {
    const HEIGHT: u32 = TILE_ROWS as u32;
    let tile = |span: &Span, offset: u32| {
        let first_row = span.first_row + offset;
        let whole = plan.tiles[0][(first_row / HEIGHT) as usize];
        let (row_in_run, rows) = (whole.row_in_run + first_row % HEIGHT, HEIGHT.min(span.rows - offset));
        SetTile {
            plan: TilePlan { row_in_run, rows, first_set: span.set, ..whole },
            first_row,
            ..SetTile::zeroed()
        }
    };
    for span in long {
        let end = span.rows.min(span.offset + SPAN_ROWS[1] as u32);
        (span.offset..end).step_by(TILE_ROWS).for_each(|offset| push(tile(span, offset)));
    }
    let mut open: Option<SetTile> = None;
    for (span, index) in short.iter().zip(0..).filter(|(span, _)| span.rows > 0 && span.offset == 0) {
        let own =
            SetTile { first_span: index, spans: span.rows.div_ceil(SPAN_ROWS[0] as u32), ..tile(span, 0) };
        match &mut open {
            Some(last)
                if (last.plan.run, last.first_row + last.plan.rows) == (own.plan.run, own.first_row)
                    && last.plan.rows + own.plan.rows <= HEIGHT =>
            {
                last.plan.rows += own.plan.rows;
                last.spans = own.first_span + own.spans - last.first_span;
            }
            _ => open.replace(own).into_iter().for_each(&mut push),
        }
    }
    open.into_iter().for_each(push);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::{Batch, Set, Step};

    #[test]
    fn every_row_is_in_one_tile_and_no_short_set_is_cut() {
        const LENGTHS: [usize; 7] = [0, 1, 31, 33, 64, 65, 129];
        for code in 0..7_usize.pow(4) {
            let lengths = [1, 7, 49, 343].map(|place| LENGTHS[code / place % 7]).repeat(3);
            let (mut batch, mut plan) = (Batch::new(), Plan::default());
            for run in 0..2 {
                batch.push_run(run, Step::default(), lengths.iter().map(|&rows| Set::of_rows(rows)));
            }
            plan.fill(&batch, 2).unwrap();
            let (mut tiles, mut all_spans) = (Vec::new(), Spans::default());
            all_spans.cut(&plan, [0; 2]);
            assert_eq!([all_spans.short.len(), all_spans.long.len()], plan.extent().spans);
            cut(&plan, &all_spans, |tile| tiles.push(tile));
            assert!(tiles.len() <= most(&plan.extent()), "{lengths:?}");

            let mut rows = Vec::new();
            for SetTile { plan: own, first_row, first_span, spans, .. } in tiles {
                assert!(own.rows as usize <= TILE_ROWS);
                assert_eq!(first_row - own.row_in_run, plan.runs[own.run as usize].first_row[0]);
                let spans = &all_spans.short[first_span as usize..][..spans as usize];
                let covered = spans.iter().map(|span| (span.rows - span.offset).min(SPAN_ROWS[0] as u32));
                let is_long = plan.sets[own.first_set as usize].rows as usize > TILE_ROWS;
                assert_eq!(covered.sum::<u32>(), if is_long { 0 } else { own.rows }, "{lengths:?}");
                rows.extend(first_row as usize..(first_row + own.rows) as usize);
            }
            rows.sort_unstable();
            assert!(
                plan.runs.iter().flat_map(|run| run.range(crate::ops::Rows::Tokens)).eq(rows),
                "{lengths:?}"
            );
        }
    }
}
