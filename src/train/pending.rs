//! Runs that have to go further, and how they are divided among devices or shards.

use super::Run;
use super::checkpoint::{Key, Position, Record};
use super::progress::Remaining;

#[derive(Clone, Copy)]
pub(super) struct PendingRun<'a> {
    pub run: &'a Run,
    pub key: Key,
    /// The epoch after which it waits, unless it has stopped by then.
    pub pause: usize,
    /// The work of one of its diagrams.
    pub cost: f64,
    /// Its number in its stage.
    pub place: usize,
    /// The work up to its pause.
    pub left: Remaining,
    /// Its place among the coordinate maps of its compatible runs, once those are fitted.
    pub map: usize,
}

impl<'a> PendingRun<'a> {
    pub fn new(run: &'a Run, key: Key, pause: usize, cost: f64, place: usize) -> Self {
        let left = Remaining::of(run, pause, &Position::default()).times(cost);
        Self { run, key, pause, cost, place, left, map: 0 }
    }

    pub fn go_on_from(&mut self, record: &Record) {
        self.left = match record {
            Record::Unfinished(position, _) => Remaining::of(self.run, self.pause, position).times(self.cost),
            Record::Finished(_) => Remaining::default(),
        };
    }
}

pub(super) fn work_of(pending: &[PendingRun]) -> f64 {
    pending.iter().map(|run| run.left.most).sum()
}

/// Lists of compatible runs, for whichever device is free next. With several devices none has more than
/// one device's share of the work, and the largest come first, so that the devices end together.
pub(super) fn portions(mut pending: Vec<PendingRun<'_>>, devices: usize) -> Vec<Vec<PendingRun<'_>>> {
    let (share, mut portions) = (work_of(&pending).max(1.0) / devices as f64, Vec::new());
    while let Some(first) = pending.first().map(|own| own.run.settings.of_group()) {
        let compatible: Vec<_> = pending.extract_if(.., |own| own.run.settings.of_group() == first).collect();
        let parts = ((work_of(&compatible) / share).ceil() as usize).clamp(1, devices);
        portions.extend(compatible.chunks(compatible.len().div_ceil(parts)).map(<[_]>::to_vec));
    }
    if devices > 1 {
        portions.sort_by(|a, b| work_of(b).total_cmp(&work_of(a)));
    }
    portions
}
