//! From prepared diagrams to the points that the embedding reads.

use std::ops::Range;

use rayon::prelude::*;

use crate::Diagrams;
use crate::diagram::{Points, Prepared};
use crate::ops::Point;

/// About this many points make a thread's task worth its cost.
const TASK_POINTS: usize = 1 << 14;

/// Appends the kept points of the diagrams `rows`, and for each diagram where its points end.
pub(crate) fn append_points(
    prepared: &Prepared,
    data: &Diagrams,
    rows: Range<usize>,
    points: &mut Vec<Point>,
    ends: &mut Vec<usize>,
) {
    let tasks = (data.offsets()[rows.end] - data.offsets()[rows.start]) / TASK_POINTS;
    if tasks < 2 {
        return append_points_here(prepared, rows, &mut Points::new(), points, ends);
    }
    // Rounds bound the memory of the parts.
    let task_rows = rows.len().div_ceil(tasks);
    let firsts: Vec<usize> = rows.clone().step_by(task_rows).collect();
    for round in firsts.chunks(16 * rayon::current_num_threads()) {
        let convert = |&first: &usize| {
            let mut part = (Vec::with_capacity(2 * TASK_POINTS), Vec::with_capacity(task_rows));
            let own = first..rows.end.min(first + task_rows);
            append_points_here(prepared, own, &mut Points::new(), &mut part.0, &mut part.1);
            part
        };
        for (part_points, part_ends) in round.par_iter().map(convert).collect::<Vec<_>>() {
            ends.extend(part_ends.iter().map(|end| points.len() + end));
            points.extend_from_slice(&part_points);
        }
    }
}

/// The same on the calling thread. `room` is for sorting a diagram, if there is a cap.
pub(super) fn append_points_here(
    prepared: &Prepared,
    rows: Range<usize>,
    room: &mut Points,
    points: &mut Vec<Point>,
    ends: &mut Vec<usize>,
) {
    for row in rows {
        prepared.for_each(row, room, |[birth, death], channel| points.push(Point { birth, death, channel }));
        ends.push(points.len());
    }
}
