//! How reading spreads its large loops over threads.

use rayon::prelude::*;

/// About this many points are worth a thread's task.
const TASK_POINTS: usize = 1 << 15;

/// Whether large work may go to rayon's threads.
#[derive(Clone, Copy, Default)]
pub(super) struct Threads(bool);

impl Threads {
    /// A caller's tree is read on the caller's thread, unless that is one of a pool.
    pub fn new(in_memory: bool) -> Self {
        Self(!in_memory || rayon::current_thread_index().is_some())
    }

    /// Into how many parts work on this many points is cut.
    pub fn parts(self, points: usize) -> usize {
        if self.0 && points >= 2 * TASK_POINTS {
            rayon::current_num_threads().min(points / TASK_POINTS)
        } else {
            1
        }
    }

    /// Whether `test` holds for any of `items`, which have this many points in all.
    pub fn any<T: Sync>(self, items: &[T], points: usize, test: impl Fn(&T) -> bool + Sync) -> bool {
        match self.parts(points) {
            1 => items.iter().any(test),
            parts => items.par_chunks(items.len().div_ceil(parts)).any(|own| own.iter().any(&test)),
        }
    }
}

/// Does each of `tasks`, and a sole one on this thread.
pub(super) fn spread<T: Send>(mut tasks: impl ExactSizeIterator<Item = T>, work: impl Fn(T) + Send + Sync) {
    match tasks.len() {
        0 | 1 => tasks.next().into_iter().for_each(work),
        _ => tasks.collect::<Vec<_>>().into_par_iter().for_each(work),
    }
}
