//! A tape in two parts, between which its caller does work of its own.

use std::ops::Range;

use super::Tape;
use crate::ops::work::Work;
use crate::ops::{Gradients, Param, Recording};

/// How much of a tape [`Program::run_on`](super::Program::run_on) runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// All of it.
    Whole,
    /// What was recorded before [`Tape::pause`].
    Forward,
    /// What was recorded after it.
    Backward,
}

impl Part {
    /// Its share of `len` pieces of work, of which `pause` come before the pause.
    pub(super) fn of(self, pause: usize, len: usize) -> Range<usize> {
        match self {
            Self::Whole => 0..len,
            Self::Forward => 0..pause,
            Self::Backward => pause..len,
        }
    }
}

impl Tape {
    /// Ends the [forward part](Part). Call it before [`Self::backward_from`] if the gradient comes
    /// from work of your own on the result.
    pub fn pause(&mut self) {
        self.recording.pause = Some(self.recording.work.len());
    }

    /// The parameters that the recorded backward pass gives a gradient.
    pub fn learned(&self) -> Vec<Param> {
        self.gradients.as_ref().map(Gradients::params).unwrap_or_default()
    }

    pub(crate) fn recording(&mut self) -> &mut Recording {
        &mut self.recording
    }
}

/// For each of `tensors`, by its id: whether the work before the pause uses it, and whether that after does.
pub(super) fn uses(work: &[Work], pause: usize, tensors: usize) -> Vec<[bool; 2]> {
    let mut uses = vec![[false; 2]; tensors];
    for (index, work) in work.iter().enumerate() {
        work.tensors().iter().flatten().for_each(|var| uses[var.id][usize::from(index >= pause)] = true);
    }
    uses
}
