//! What may make a score mean less than it seems to.

use crate::config::Settings;
use crate::diagram::{EssentialPoints, capped_sizes};
use crate::{Diagrams, Message, flag, message};

pub(crate) fn data_warnings(data: &Diagrams, settings: &Settings) -> Vec<Message> {
    let mut warnings = Vec::new();
    if settings.essential_points == EssentialPoints::Drop
        && let count @ 1.. = data.points().iter().filter(|[_, death]| death.is_infinite()).count()
    {
        warnings.push(message!(
            "{count} points with an infinite death are left out, as in the paper; the default recipe keeps them"
        ));
    }
    let all = data.points().len();
    if let cut @ 1.. = all - capped_sizes(data, settings.max_points).sum::<usize>() {
        warnings.push(message!(
            "{cut} of {all} points are left out by {}: the shortest-lived",
            flag("max-points")
        ));
    }
    warnings
}
