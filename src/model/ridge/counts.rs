//! Counts of a channel's points near the nodes of five square grids, from coarse to fine.
//!
//! Each point is shared among the four nodes around it, by linear interpolation. So the counts are
//! continuous in the points.

use crate::ops::Point;

/// The cells along each side of a grid over the mapped coordinates from 0 to 1.
const SIDES: [usize; 5] = [2, 4, 8, 16, 32];
/// The nodes of all grids.
pub(super) const NODES: usize = 9 + 25 + 81 + 289 + 1089;

/// Grid after grid, and by birth and then by death within each.
pub(super) fn count(points: &[Point]) -> [f32; NODES] {
    let mut counts = [0.0; NODES];
    for point in points {
        let mut first = 0;
        for side in SIDES {
            let [(row, down), (column, across)] = [point.birth, point.death].map(|value| {
                let place = value.clamp(0.0, 1.0) * side as f32;
                let cell = (place as usize).min(side - 1);
                (cell, place - cell as f32)
            });
            for (row, share) in [(row, 1.0 - down), (row + 1, down)] {
                let node = first + row * (side + 1) + column;
                counts[node] += share * (1.0 - across);
                counts[node + 1] += share * across;
            }
            first += (side + 1).pow(2);
        }
    }
    counts
}

/// What the head reads of a count: nearly its root, so that rare places weigh as much as crowded ones.
/// Unlike the root it has a finite slope at 0, and does not magnify rounding errors there.
pub(super) fn damped(count: f32) -> f32 {
    count / (count + 0.01).sqrt()
}

/// For each node, the variance of its damped count among `diagrams` diagrams. `lists` has those with points.
pub(super) fn variances(lists: &[&[Point]], diagrams: usize) -> [f32; NODES] {
    let mut sums = [[0.0; NODES]; 2];
    for points in lists {
        for (node, value) in count(points).map(damped).into_iter().enumerate() {
            sums[0][node] += f64::from(value) / diagrams as f64;
            sums[1][node] += f64::from(value).powi(2) / diagrams as f64;
        }
    }
    std::array::from_fn(|node| (sums[1][node] - sums[0][node].powi(2)) as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_is_shared_among_the_nodes_around_it_and_counts_once_in_each_grid() {
        let counts = count(&[Point { birth: 0.125, death: 0.75, channel: 0 }]);
        assert_eq!(counts[..9], [0.0, 0.375, 0.375, 0.0, 0.125, 0.125, 0.0, 0.0, 0.0]);
        assert_eq!(counts[NODES - 1089 + 4 * 33 + 24], 1.0);
        assert_eq!(counts.iter().sum::<f32>(), 5.0);
        let outside = count(&[Point { birth: 7.0, death: 1e30, channel: 0 }]);
        assert_eq!((outside[8], outside[NODES - 1], outside.iter().sum::<f32>()), (1.0, 1.0, 5.0));
    }
}
