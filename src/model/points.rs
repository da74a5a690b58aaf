//! From prepared diagrams to the points that the embedding reads.

use std::mem::MaybeUninit;
use std::ops::Range;

use rayon::prelude::*;

use crate::Diagrams;
use crate::diagram::{Diagram, Points, Prepared};
use crate::ops::Point;

/// About this many points make a thread's task worth its cost.
const TASK_POINTS: usize = 1 << 12;
/// Rounds of this many tasks bound the room that is taken for points which a cap then cuts.
const ROUND_TASKS: usize = 256;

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

    /// Its points in the data.
    fn len(&self, data: &Diagrams) -> usize {
        match self {
            Self::Diagrams(rows) => data.offsets()[rows.end] - data.offsets()[rows.start],
            Self::Part(_, places) => places.len(),
        }
    }

    /// Writes its kept points to the start of `room`. Returns their number, and where each diagram ends.
    fn convert(
        &self,
        prepared: &Prepared,
        data: &Diagrams,
        room: &mut [MaybeUninit<Point>],
    ) -> (usize, Vec<usize>) {
        let mut kept = 0;
        let mut keep = |[birth, death]: [f32; 2], channel, kept: &mut usize| {
            room[*kept].write(Point { birth, death, channel });
            *kept += 1;
        };
        let ends = match self {
            Self::Diagrams(rows) => {
                let (mut capped, mut ends) = (Points::new(), Vec::with_capacity(rows.len()));
                for row in rows.clone() {
                    prepared.for_each(row, &mut capped, |point, channel| keep(point, channel, &mut kept));
                    ends.push(kept);
                }
                ends
            }
            Self::Part(row, places) => {
                let diagram = data.diagram(*row);
                let own = Diagram {
                    points: &diagram.points[places.clone()],
                    channels: &diagram.channels[places.clone()],
                };
                prepared.map(own.iter(), |point, channel| keep(point, channel, &mut kept));
                Vec::from_iter((places.end == diagram.len()).then_some(kept))
            }
        };
        (kept, ends)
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
    for round in PointChunk::divide(data, rows, prepared.is_capped()).chunks(ROUND_TASKS) {
        // Each task writes where its points belong if none is left out, which is usual.
        points.reserve(round.iter().map(|chunk| chunk.len(data)).sum());
        let (first, room) = (points.len(), points.spare_capacity_mut());
        let mut rest = &mut *room;
        let shares = Vec::from_iter(round.iter().map_while(|chunk| rest.split_off_mut(..chunk.len(data))));
        let tasks = round.par_iter().zip(shares).with_max_len(1);
        let converted: Vec<_> = tasks.map(|(chunk, room)| chunk.convert(prepared, data, room)).collect();
        let (mut start, mut end) = (0, 0);
        for (chunk, (kept, own_ends)) in round.iter().zip(converted) {
            if start > end {
                room.copy_within(start..start + kept, end);
            }
            ends.extend(own_ends.iter().map(|own| first + end + own));
            (start, end) = (start + chunk.len(data), end + kept);
        }
        // SAFETY: the points that the tasks wrote now lie together at the start of the spare room.
        unsafe { points.set_len(first + end) };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagram::{Channels, Coordinates, EssentialPoints, Preparation};

    #[test]
    fn many_threads_give_the_points_of_one_whatever_is_left_out() {
        // Some diagrams are cut into parts, and only the later ones have essential points.
        let diagram = |row: u32| {
            (0..[0, 7, 3000, 9000][row as usize % 4]).map(move |at: u32| {
                let death =
                    if row > 40 && at % 5 == 1 { f64::INFINITY } else { f64::from(at * 7 % 1000 + row) };
                ((at % 3) as u16, f64::from(at % 11), death)
            })
        };
        let data = Diagrams::from_diagrams((0..400).map(diagram)).unwrap();
        assert!(PointChunk::divide(&data, 1..400, false).len() > ROUND_TASKS);
        let channels = Channels::of(&data, EssentialPoints::Drop).unwrap();
        for (coordinates, cap) in
            [(Coordinates::Raw, None), (Coordinates::Blend, None), (Coordinates::Power, Some(50))]
        {
            let preparation =
                Preparation::fit_capped(coordinates, cap, &channels, &data, &[1, 2, 3]).unwrap();
            let prepared = preparation.apply(&channels, &data).unwrap();
            let [mut shared, mut alone] = [(); 2].map(|()| (vec![Point::default(); 2], vec![2]));
            append_points(&prepared, &data, 1..400, &mut shared.0, &mut shared.1);
            append_points_here(&prepared, 1..400, &mut Points::new(), &mut alone.0, &mut alone.1);
            assert!(shared == alone && alone.0.len() < data.points().len(), "{coordinates:?}");
        }
    }
}
