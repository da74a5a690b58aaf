//! Which points of a diagram become tokens, when attention reads only the longest-lived of each channel.

use std::cmp::Ordering;

use crate::ops::{Point, Set};

/// About this many points make a thread's task worth its cost.
const TASK_POINTS: usize = 1 << 12;

/// Appends the set of each diagram between `bounds`, with up to `most` tokens in each channel.
pub(super) fn tokenise(
    most: usize,
    points: &mut [Point],
    bounds: &[usize],
    sets: &mut Vec<Set>,
    may_share: bool,
) {
    let first = sets.len();
    sets.extend(bounds.windows(2).map(|pair| Set::of_points(pair[0]..pair[1])));
    if let [start, .., end] = *bounds {
        choose(most, &mut points[start..end], bounds, &mut sets[first..], may_share);
    }
}

/// `points` start at the first of `bounds`.
fn choose(most: usize, points: &mut [Point], bounds: &[usize], sets: &mut [Set], may_share: bool) {
    if may_share && sets.len() > 1 && points.len() > 2 * TASK_POINTS {
        let half = sets.len() / 2;
        let (points, sets) = (points.split_at_mut(bounds[half] - bounds[0]), sets.split_at_mut(half));
        rayon::join(
            || choose(most, points.0, &bounds[..=half], sets.0, true),
            || choose(most, points.1, &bounds[half..], sets.1, true),
        );
        return;
    }
    for (set, pair) in sets.iter_mut().zip(bounds.windows(2)).filter(|(_, pair)| pair[1] - pair[0] > most) {
        *set = set.with_tokens(bring_forward(most, &mut points[pair[0] - bounds[0]..pair[1] - bounds[0]]));
    }
}

/// Moves the tokens to the front, and counts them.
fn bring_forward(most: usize, points: &mut [Point]) -> usize {
    points.sort_unstable_by_key(|point| point.channel);
    let (mut tokens, mut start) = (0, 0);
    while let Some(own) = points[start..].chunk_by_mut(|a, b| a.channel == b.channel).next() {
        let (all, kept) = (own.len(), own.len().min(most));
        if kept < all {
            own.select_nth_unstable_by_key(kept, rank);
        }
        points[tokens..start + kept].rotate_right(kept);
        (tokens, start) = (tokens + kept, start + all);
    }
    tokens
}

#[inline]
pub(super) fn lifetime(point: &Point) -> f32 {
    (point.death - point.birth).abs()
}

/// Ties go by place, so that the order in which points came does not matter.
#[inline]
pub(super) fn longer_first(a: &Point, b: &Point) -> Ordering {
    rank(a).cmp(&rank(b))
}

/// One integer, since ties are common and a branch on them is often guessed wrong.
#[inline]
fn rank(point: &Point) -> u128 {
    let ordered =
        |value: f32| u128::from(value.to_bits() ^ ((value.to_bits() as i32 >> 31) as u32 | 1 << 31));
    u128::from(!lifetime(point).to_bits()) << 64 | ordered(point.birth) << 32 | ordered(point.death)
}
