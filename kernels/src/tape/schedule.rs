//! A finished tape: its work in order, and the buffers that its tensors share.

use super::Tape;
use crate::ops::work::Work;
use crate::ops::{Check, Gradients, Recording, Var};

pub(super) struct Schedule {
    pub work: Vec<Work>,
    pub checks: Vec<Check>,
    pub slots: Slots,
    /// The tensors that the caller may read or write.
    pub kept: Vec<Var>,
    pub gradients: Option<Gradients>,
}

impl Schedule {
    pub fn new(tape: Tape) -> Self {
        let Tape { recording, gradients, .. } = tape;
        let slots = Slots::assign(&recording);
        let kept = recording.tensors.iter().filter(|tensor| tensor.kept).map(|tensor| tensor.var).collect();
        Self { work: recording.work, checks: recording.checks, slots, kept, gradients }
    }
}

pub(super) struct Slots {
    /// For each buffer, a tensor of its shape.
    pub shapes: Vec<Var>,
    /// For each buffer, whether the caller reads or writes it.
    pub kept: Vec<bool>,
    /// The buffer of each tensor, by its id.
    pub of_tensor: Vec<usize>,
    /// For each tensor, whether a tile is done with its rows when it leaves their one chain.
    pub passing: Vec<bool>,
}

impl Slots {
    /// A tensor takes over the buffer of a dead one of the same shape. Only then does each row keep
    /// its address, so that tiles at different stages of a chain cannot meet.
    pub fn assign(recording: &Recording) -> Self {
        let uses: Vec<Vec<Option<Var>>> = recording
            .work
            .iter()
            .flat_map(|work| match work {
                Work::Chain(chain) => chain.stages.iter().map(|stage| stage.tensors()).collect(),
                Work::Pass(pass) => vec![pass.tensors()],
            })
            .collect();
        let mut lives: Vec<_> = recording
            .tensors
            .iter()
            .map(|tensor| if tensor.kept { (0, usize::MAX) } else { (usize::MAX, 0) })
            .collect();
        for (time, vars) in uses.iter().enumerate() {
            for var in vars.iter().flatten() {
                let (first, last) = lives[var.id];
                lives[var.id] = (first.min(time), last.max(time));
            }
        }

        let mut order: Vec<Var> = recording.tensors.iter().map(|tensor| tensor.var).collect();
        order.sort_by_key(|var| lives[var.id].0);
        let mut slots = Self {
            shapes: Vec::new(),
            kept: Vec::new(),
            of_tensor: vec![0; order.len()],
            passing: passing(recording),
        };
        let mut busy_until: Vec<usize> = Vec::new();
        for var in order {
            let (first, last) = lives[var.id];
            // The buffer that was freed last is the likeliest to be in cache.
            let free = (0..busy_until.len())
                .filter(|&slot| busy_until[slot] < first && slots.shapes[slot].shape() == var.shape())
                .max_by_key(|&slot| busy_until[slot]);
            let slot = free.unwrap_or_else(|| {
                slots.shapes.push(var);
                busy_until.push(0);
                busy_until.len() - 1
            });
            (slots.of_tensor[var.id], busy_until[slot]) = (slot, last);
        }
        slots.kept = busy_until.iter().map(|&last| last == usize::MAX).collect();
        slots
    }
}

fn passing(recording: &Recording) -> Vec<bool> {
    let mut passing: Vec<bool> = recording.tensors.iter().map(|tensor| !tensor.kept).collect();
    let mut homes = vec![None; passing.len()];
    for (index, work) in recording.work.iter().enumerate() {
        let (rows, vars) = match work {
            Work::Chain(chain) => {
                (Some(chain.rows), chain.stages.iter().flat_map(|stage| stage.tensors()).collect())
            }
            Work::Pass(pass) => (None, pass.tensors()),
        };
        for var in vars.into_iter().flatten() {
            passing[var.id] &= rows == Some(var.rows) && *homes[var.id].get_or_insert(index) == index;
        }
    }
    passing
}
