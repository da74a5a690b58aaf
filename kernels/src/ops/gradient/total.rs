//! The launch that adds up each parameter's partial gradients: see `kernels/cuda/gradient_total.cu`.

use bytemuck::{Pod, Zeroable};

use super::cuda::CHUNK_ROWS;
use crate::ops::norm::BAND_ROWS;
use crate::ops::weights::cuda::Patch;
use crate::ops::{Param, Rows};

/// The partial sums that one use of a parameter leaves: one for each chunk of a run's rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Term {
    /// The address of the first.
    values: u64,
    /// How many values lie from one run's sums to the next one's, and from one chunk's.
    run_len: u64,
    chunk_len: u64,
    space: u32,
    /// A run has a chunk for each `chunk_rows` of its rows, up to `most_chunks`.
    chunk_rows: u32,
    most_chunks: u32,
    /// Whether they lie in the run's rows of a tensor.
    is_bands: u32,
}

impl Term {
    /// In an array `[runs, chunks, chunk_len]`.
    pub fn of_chunks(values: u64, space: Rows, chunk_len: usize, chunks: usize) -> Self {
        Self {
            values,
            run_len: (chunks * chunk_len) as u64,
            chunk_len: chunk_len as u64,
            space: space as u32,
            chunk_rows: CHUNK_ROWS as u32,
            most_chunks: chunks as u32,
            is_bands: 0,
        }
    }

    /// In a tensor of the sets' [bands](crate::ops::Recording::bands), which are few.
    pub fn of_bands(values: u64, table: Param) -> Self {
        let term = Self::of_chunks(values, Rows::Sets, table.padded_len(), i32::MAX as usize);
        Self { chunk_rows: BAND_ROWS as u32, is_bands: 1, ..term }
    }
}

/// One block's work.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Total {
    patch: Patch,
    /// Among all patches.
    number: u32,
    /// Where its terms start and end.
    terms: [u32; 2],
    /// Whether a run with one chunk has its squares already.
    is_squared: u32,
}

#[derive(Default)]
pub(super) struct Totals {
    /// Of every parameter that has a gradient.
    pub patches: Vec<Patch>,
    pub totals: Vec<Total>,
    pub terms: Vec<Term>,
}

impl Totals {
    /// If `param` is a matrix whose only term gets squared as it is made, `squared_chunks` is the most
    /// chunks that a run has of it.
    pub fn push(&mut self, param: Param, terms: impl Iterator<Item = Term>, squared_chunks: Option<usize>) {
        let first = self.terms.len() as u32;
        // A patch's place counts from the start of all weights.
        let shifted = |term: Term| Term { values: term.values.wrapping_sub(4 * param.offset as u64), ..term };
        self.terms.extend(terms.map(shifted));
        let (terms, is_squared) = ([first, self.terms.len() as u32], squared_chunks.is_some().into());
        for patch in Patch::cut(param) {
            if squared_chunks != Some(1) {
                self.totals.push(Total { patch, number: self.patches.len() as u32, terms, is_squared });
            }
            self.patches.push(patch);
        }
    }
}
