//! From prepared diagrams to the points that the embedding reads.

use std::ops::Range;

use rayon::prelude::*;

use crate::Diagrams;
use crate::diagram::{Diagram, Points, Prepared};
use crate::ops::Point;

/// About this many points make a thread's task worth its cost.
const TASK_POINTS: usize = 1 << 12;

/// One thread's share of the points.
enum PointChunk {
    Diagrams(Range<usize>),
    /// These places of a long diagram.
    Part(usize, Range<usize>),
}

impl PointChunk {
    /// Under a cap, diagrams stay whole.
    fn divide(data: &Diagrams, rows: Range<usize>, is_capped: bool) -> Vec<Self> {
        let (offsets, mut tasks, mut first) = (data.offsets(), Vec::new(), rows.start);
        while first < rows.end {
            let fitting =
                offsets[first + 1..=rows.end].partition_point(|end| end - offsets[first] <= TASK_POINTS);
            let (end, len) = (first + fitting.max(1), offsets[first + 1] - offsets[first]);
            if fitting > 0 || is_capped {
                tasks.push(Self::Diagrams(first..end));
            } else {
                tasks.extend(
                    (0..len)
                        .step_by(TASK_POINTS)
                        .map(|start| Self::Part(first, start..len.min(start + TASK_POINTS))),
                );
            }
            first = end;
        }
        tasks
    }

    /// Its kept points, and where each diagram ends among them.
    fn convert(&self, prepared: &Prepared, data: &Diagrams) -> (Vec<Point>, Vec<usize>) {
        let (mut points, mut ends) = (Vec::with_capacity(TASK_POINTS), Vec::new());
        match self {
            Self::Diagrams(rows) => {
                append_points_here(prepared, rows.clone(), &mut Points::new(), &mut points, &mut ends)
            }
            Self::Part(row, places) => {
                let diagram = data.diagram(*row);
                let own = Diagram {
                    points: &diagram.points[places.clone()],
                    channels: &diagram.channels[places.clone()],
                };
                for point in own.iter() {
                    prepared
                        .visit(point, |[birth, death], channel| points.push(Point { birth, death, channel }));
                }
                ends.extend((places.end == diagram.len()).then_some(points.len()));
            }
        }
        (points, ends)
    }
}

/// Appends the kept points of the diagrams `rows`, and for each diagram where its points end.
pub(crate) fn append_points(
    prepared: &Prepared,
    data: &Diagrams,
    rows: Range<usize>,
    points: &mut Vec<Point>,
    ends: &mut Vec<usize>,
) {
    if data.offsets()[rows.end] - data.offsets()[rows.start] < 2 * TASK_POINTS {
        return append_points_here(prepared, rows, &mut Points::new(), points, ends);
    }
    // Rounds bound the memory of the parts.
    for round in
        PointChunk::divide(data, rows, prepared.is_capped()).chunks(16 * rayon::current_num_threads())
    {
        let convert = |chunk: &PointChunk| chunk.convert(prepared, data);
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
