//! From prepared diagrams to the points that the embedding reads.

use std::ops::Range;

use rayon::prelude::*;

use crate::Diagrams;
use crate::diagram::Prepared;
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
        return append_on_this_thread(prepared, rows, points, ends);
    }
    // Rounds bound the memory of the parts.
    let task_rows = rows.len().div_ceil(tasks);
    let firsts: Vec<usize> = rows.clone().step_by(task_rows).collect();
    for round in firsts.chunks(16 * rayon::current_num_threads()) {
        let convert = |&first: &usize| {
            let mut part = (Vec::with_capacity(2 * TASK_POINTS), Vec::with_capacity(task_rows));
            append_on_this_thread(prepared, first..rows.end.min(first + task_rows), &mut part.0, &mut part.1);
            part
        };
        for (part_points, part_ends) in round.par_iter().map(convert).collect::<Vec<_>>() {
            ends.extend(part_ends.iter().map(|end| points.len() + end));
            points.extend_from_slice(&part_points);
        }
    }
}

fn append_on_this_thread(
    prepared: &Prepared,
    rows: Range<usize>,
    points: &mut Vec<Point>,
    ends: &mut Vec<usize>,
) {
    let (mut coordinates, mut channels) = (Vec::new(), Vec::new());
    for row in rows {
        prepared.append(row, &mut coordinates, &mut channels);
        let kept = coordinates.drain(..).zip(channels.drain(..));
        points.extend(kept.map(|([birth, death], channel)| Point { birth, death, channel }));
        ends.push(points.len());
    }
}
