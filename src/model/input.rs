//! Whether new diagrams suit what was fitted to others.

use rayon::prelude::*;

use crate::diagram::{Channels, Dropped, NODE_LABEL_ORIGIN, Prepared, TrainingRange};
use crate::{Diagrams, Error, Result, flag, message};

/// About this many points make a thread's task worth its cost.
const TASK_POINTS: usize = 1 << 16;

/// See [`Model::warnings`](super::Model::warnings).
pub(super) fn input_warnings(
    members: &[Prepared],
    channels: &Channels,
    range: Option<&TrainingRange>,
    diagrams: &Diagrams,
) -> Result<Vec<String>> {
    let tasks = diagrams.points().len() / TASK_POINTS;
    let of_points = || left_out(members, diagrams.len(), tasks);
    let of_range = || range.and_then(|range| range.warning(channels, diagrams));
    let (warnings, far) =
        if tasks > 1 { rayon::join(of_points, of_range) } else { (of_points(), of_range()) };
    let is_expected = |channel| range.is_none_or(|range| range.expects(channel, diagrams.len()));
    let absent = channels.absent_from(diagrams, is_expected).into_iter();
    let absent = absent.map(|name| format!("there is no channel {name:?}, so it is taken as empty"));
    Ok(warnings?.into_iter().chain(absent).chain(far).collect())
}

fn count_dropped(prepared: &Prepared, rows: usize, tasks: usize) -> Result<Dropped> {
    if tasks > 1 {
        let mut sum = prepared.check(0..0)?;
        let share = |task: usize| prepared.dropped(rows * task / tasks..rows * (task + 1) / tasks);
        for own in (0..tasks).into_par_iter().map(share).collect::<Vec<_>>() {
            sum.essential += own.essential;
            sum.diagonal += own.diagonal;
            sum.unseen += own.unseen;
        }
        // Unseen channels are rare, and are named in the order of all the rows.
        if sum.unseen == 0 {
            return Ok(sum);
        }
    }
    prepared.check(0..rows)
}

fn left_out(members: &[Prepared], rows: usize, tasks: usize) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for prepared in members {
        let dropped = count_dropped(prepared, rows, tasks)?;
        if dropped == Dropped::default() {
            continue;
        }
        let unseen = format!("a finite death in the channel(s) {:?}", dropped.unseen_channels);
        let kinds = [
            (dropped.essential, "an infinite death"),
            (dropped.diagonal, "birth = death"),
            (dropped.unseen, &unseen),
        ];
        for (count, kind) in kinds.into_iter().filter(|&(count, _)| count > 0) {
            let warning = format!("points with {kind} are left out, as training used none ({count} here)");
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
    Ok(warnings)
}

pub(super) fn origin_conflict(trained: Option<&str>, diagrams: &Diagrams) -> Option<String> {
    let (trained, given) = trained.zip(diagrams.origin()).filter(|(trained, given)| trained != given)?;
    Some(format!("the model was trained on {trained:?}, but these diagrams are {given:?}"))
}

pub(super) fn check_origin(trained: Option<&str>, diagrams: &Diagrams) -> Result<()> {
    let Some(conflict) = origin_conflict(trained, diagrams) else { return Ok(()) };
    // Ignoring the origin would not help with these: the model has no channels for the labels.
    let only_adds_labels =
        diagrams.origin().and_then(|given| given.strip_suffix(NODE_LABEL_ORIGIN)) == trained;
    Err(Error::input(conflict).help(if only_adds_labels {
        message!("make them again from the graphs, with {}", flag("no-node-labels"))
    } else {
        message!(
            "make them with the same settings, or pass {} if the difference is meant",
            flag("ignore-origin")
        )
    }))
}
