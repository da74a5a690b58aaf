//! A finished tape: its work in order, and the buffers that its tensors share.

use std::ops::Range;
use std::sync::Arc;

use super::Tape;
use super::parts::{Part, uses};
use crate::ops::work::{Pass, Work};
use crate::ops::{Check, Gradients, Recording, Var};

#[derive(Clone)]
pub(super) struct Schedule {
    pub work: Arc<[Work]>,
    pub checks: Arc<[Check]>,
    pub slots: Slots,
    /// The tensors that the caller may read or write.
    pub kept: Vec<Var>,
    pub inputs: Vec<Var>,
    pub gradients: Option<Gradients>,
    /// By tensor id: whether the forward part uses it, and whether the backward part does.
    uses: Vec<[bool; 2]>,
    /// Of each op, with its type's name.
    pub results: Vec<(Var, &'static str)>,
    /// Whether it ends with the optimiser's step.
    pub learns: bool,
}

impl Schedule {
    pub fn new(tape: Tape) -> Self {
        let Tape { recording, inputs, results, gradients, learns, .. } = tape;
        let mut slots = Slots::assign(&recording);
        for var in gradients.iter().flat_map(Pass::tensors) {
            slots.in_table[slots.of_tensor[var.id]] = true;
        }
        let kept = recording.tensors.iter().filter(|tensor| tensor.kept).map(|tensor| tensor.var).collect();
        let uses = uses(&recording.work, slots.pause.unwrap_or(usize::MAX), recording.tensors.len());
        Self {
            work: recording.work.into(),
            checks: recording.checks.into(),
            slots,
            kept,
            inputs,
            results,
            gradients,
            learns,
            uses,
        }
    }

    /// The numbers of the pieces of work in `part`.
    pub fn range(&self, part: Part) -> Range<usize> {
        part.of(self.slots.pause.unwrap_or(self.work.len()), self.work.len())
    }

    pub fn is_bound(&self, var: Var) -> bool {
        self.slots.bound[self.slots.of_tensor[var.id]]
    }

    pub fn is_used(&self, var: Var, part: Part) -> bool {
        self.uses[var.id][part.of(1, 2)].contains(&true)
    }

    /// A tensor is written only by the part that first uses it.
    pub fn is_written(&self, var: Var, part: Part) -> bool {
        let is_older = part == Part::Backward && self.is_used(var, Part::Forward);
        self.is_used(var, part) && !is_older && !self.inputs.contains(&var)
    }

    /// Whether the backward part reads something that the forward part left in the program's own memory.
    pub fn carries_over(&self) -> bool {
        let is_given = |id: usize| {
            self.slots.bound[self.slots.of_tensor[id]] || self.inputs.iter().any(|var| var.id == id)
        };
        self.uses.iter().enumerate().any(|(id, uses)| *uses == [true; 2] && !is_given(id))
    }
}

#[derive(Clone, Default)]
pub(super) struct Slots {
    /// For each buffer, a tensor of its shape.
    pub shapes: Vec<Var>,
    /// For each buffer, whether the caller reads or writes it.
    pub kept: Vec<bool>,
    /// For each buffer, whether it is the caller's own.
    pub bound: Vec<bool>,
    /// For each buffer, whether the parameters' gradients read it. A GPU finds those through a table.
    pub in_table: Vec<bool>,
    /// How much of the work comes before the tape's pause, if it has one.
    pub pause: Option<usize>,
    /// The buffer of each tensor, by its id.
    pub of_tensor: Vec<usize>,
    /// For each tensor, whether a tile is done with its rows when it leaves their one chain.
    pub tile_local: Vec<bool>,
    /// For each tensor, whether only the CPU touches it.
    pub is_cpus: Vec<bool>,
    /// As in the recording.
    pub gradient_len: usize,
}

impl Slots {
    /// A tensor takes over the buffer of a dead one of the same shape. Only then does each row keep
    /// its address, so that tiles at different stages of a chain cannot meet.
    pub fn assign(recording: &Recording) -> Self {
        let uses: Vec<Vec<Var>> = recording.work.iter().flat_map(Work::tensors).collect();
        let mut lives: Vec<_> = recording
            .tensors
            .iter()
            .map(|tensor| if tensor.kept { (0, usize::MAX) } else { (usize::MAX, 0) })
            .collect();
        for (time, vars) in uses.iter().enumerate() {
            for var in vars {
                let (first, last) = lives[var.id];
                lives[var.id] = (first.min(time), last.max(time));
            }
        }

        let mut order: Vec<Var> = recording.tensors.iter().map(|tensor| tensor.var).collect();
        order.sort_by_key(|var| lives[var.id].0);
        let mut slots = Self {
            pause: recording.pause,
            of_tensor: vec![0; order.len()],
            tile_local: tile_local(recording),
            is_cpus: recording.tensors.iter().map(|tensor| tensor.is_cpus).collect(),
            gradient_len: recording.gradient_len,
            ..Self::default()
        };
        let mut busy_until: Vec<usize> = Vec::new();
        for var in order {
            let (first, last) = lives[var.id];
            // Rows that are overwritten in the cache are never written back to memory.
            let replaced = recording.tensors[var.id]
                .replaces
                .filter(|old| lives[old.id].1 == first && last < usize::MAX);
            // The buffer that was freed last is the likeliest to be in cache.
            let free = replaced.map(|old| slots.of_tensor[old.id]).or_else(|| {
                (0..busy_until.len())
                    .filter(|&slot| busy_until[slot] < first && slots.shapes[slot].shape() == var.shape())
                    .max_by_key(|&slot| busy_until[slot])
            });
            let slot = free.unwrap_or_else(|| {
                slots.shapes.push(var);
                busy_until.push(0);
                busy_until.len() - 1
            });
            (slots.of_tensor[var.id], busy_until[slot]) = (slot, last);
        }
        slots.kept = busy_until.iter().map(|&last| last == usize::MAX).collect();
        slots.bound = vec![false; slots.kept.len()];
        slots.in_table = slots.bound.clone();
        slots
    }
}

fn tile_local(recording: &Recording) -> Vec<bool> {
    let mut tile_local: Vec<bool> = recording.tensors.iter().map(|tensor| !tensor.kept).collect();
    let mut homes = vec![None; tile_local.len()];
    for (index, work) in recording.work.iter().enumerate() {
        let rows = if let Work::Chain(chain) = work { Some(chain.rows) } else { None };
        for var in work.tensors().concat() {
            tile_local[var.id] &= rows == Some(var.rows) && *homes[var.id].get_or_insert(index) == index;
        }
    }
    tile_local
}
