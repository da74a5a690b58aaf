//! How many points of a diagram reach a model, and which.

use std::cmp::Ordering;

use super::Preparation;
use crate::diagram::set::Points;
use crate::diagram::{Diagram, Diagrams};
use crate::{Error, Result, flag, message};

type Point = (u16, f64, f64);

/// Lifetimes closer than this, relative to the size of their coordinates, differ by rounding alone.
const ROUNDING: f64 = 4.0 * f64::EPSILON;
/// So do those this close relative to themselves: centring leaves small coordinates with larger errors.
const SAME_LIFETIME: f64 = 1e-9;

/// `room` is for sorting the points, if there is a cap.
#[inline(always)]
pub(super) fn for_each_capped(
    diagram: Diagram,
    max_points: Option<usize>,
    room: &mut Points,
    mut visit: impl FnMut(Point),
) {
    let mut given = diagram.iter();
    let mut kept = max_points.map(|most| {
        keep_longest_lived(diagram, most, room);
        room.iter().copied()
    });
    // With one loop, `visit` is inlined.
    while let Some(point) = kept.as_mut().map_or_else(|| given.next(), Iterator::next) {
        visit(point);
    }
}

/// Replaces `kept` with the essential points, and the `most` finite points of largest absolute lifetime
/// in each channel. Neither the choice nor its order depends on the order or the units of `diagram`.
pub(super) fn keep_longest_lived(diagram: Diagram, most: usize, kept: &mut Points) {
    let group = |&(channel, _, death): &Point| (channel, death.is_infinite());
    kept.clear();
    kept.extend(diagram.iter());
    kept.sort_unstable_by_key(group);
    let (mut start, mut end) = (0, 0);
    while let Some(points) = kept[start..].chunk_by_mut(|a, b| group(a) == group(b)).next() {
        let all = points.len();
        let count = if points[0].2.is_finite() { all.min(most) } else { all };
        if count < all {
            bring_longest_forward(points, count);
        }
        points[..count].sort_unstable_by(by_place);
        kept.copy_within(start..start + count, end);
        (start, end) = (start + all, end + count);
    }
    kept.truncate(end);
}

/// Of equal lifetimes, the earliest births win. Images have many, and a change of units rounds them apart.
fn bring_longest_forward(points: &mut [Point], count: usize) {
    // Halves cannot overflow.
    let lifetime = |&(_, birth, death): &Point| (death / 2.0 - birth / 2.0).abs();
    let size = |&(_, birth, death): &Point| birth.abs().max(death.abs());
    let longer_first =
        |a: &Point, b: &Point| lifetime(b).total_cmp(&lifetime(a)).then_with(|| by_place(a, b));
    let edge = *points.select_nth_unstable_by(count, longer_first).1;
    let rank = |point: &Point| {
        let lead = lifetime(point) - lifetime(&edge);
        let slack = ROUNDING * size(point).max(size(&edge)) + SAME_LIFETIME * lifetime(&edge);
        if lead.abs() <= slack { 0 } else { -lead.signum() as i8 }
    };
    points.select_nth_unstable_by(count, |a, b| rank(a).cmp(&rank(b)).then_with(|| by_place(a, b)));
}

fn by_place(a: &Point, b: &Point) -> Ordering {
    a.1.total_cmp(&b.1).then(a.2.total_cmp(&b.2))
}

/// How many of `points` a cap leaves out.
pub(super) fn cut_count(points: impl Iterator<Item = Point>, max_points: Option<usize>) -> usize {
    let Some(most) = max_points.filter(|&most| points.size_hint().1.is_none_or(|all| all > most)) else {
        return 0;
    };
    let mut channels: Vec<_> = points.filter(|point| point.2.is_finite()).map(|point| point.0).collect();
    channels.sort_unstable();
    channels.chunk_by(u16::eq).map(|points| points.len().saturating_sub(most)).sum()
}

/// Each diagram's number of points under a cap.
pub(crate) fn capped_sizes(data: &Diagrams, max_points: Option<usize>) -> impl Iterator<Item = usize> {
    data.iter().map(move |diagram| diagram.len() - cut_count(diagram.iter(), max_points))
}

/// Refuses a diagram that is past [`Preparation::MAX_POINTS`] even under the cap.
pub(super) fn check_sizes(data: &Diagrams, max_points: Option<usize>) -> Result<()> {
    let limit = Preparation::MAX_POINTS;
    for (row, diagram) in data.iter().enumerate().filter(|(_, diagram)| diagram.len() > limit) {
        let size = diagram.len() - cut_count(diagram.iter(), max_points);
        if size > limit {
            let id = data.id(row);
            return Err(Error::input(format!(
                "diagram {id} gives the model {size} points, and the limit is {limit}"
            ))
            .help(message!(
                "train with {}, such as 1024, to keep each channel's longest-lived points",
                flag("max-points").with("N")
            )));
        }
    }
    Ok(())
}
