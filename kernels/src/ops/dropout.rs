//! Dropout decisions as a pure function of a run's seed, its step and the element's place.
//!
//! Each row and each column of a mask gets one hashed odd factor. An element is kept when their
//! product, modulo 2³², reaches a threshold. A decision costs one multiply, and reads the same by
//! rows or by columns, which attention's backward pass needs. `kernels/cuda/dropout.cuh` is the twin.

use super::Step;

/// Numbers the places of a tape that drop values, from 1 in the order of recording.
pub type Site = u32;

/// The keep-or-drop decisions for one matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Mask {
    key: u32,
    pub(crate) threshold: u32,
    pub(crate) scale: f32,
}

#[inline(always)]
fn mix(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
    x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
    x ^ (x >> 16)
}

impl Mask {
    /// The mask of a row op at `site`. Rows count from the run's first.
    pub fn of_rows(step: &Step, site: Site) -> Self {
        Self::of_run(step).branch(site)
    }

    /// The mask of one head of attention at `site`, in the run's set number `set`. Rows are
    /// queries and columns are keys; both count from the set's first.
    pub fn of_attention(step: &Step, site: Site, set: u32, head: u32) -> Self {
        Self::of_spans(step).of_set(set).branch(site).branch(head)
    }

    /// What the element is multiplied by: 0, or 1 / (1 - rate).
    pub fn factor(self, row: u32, col: u32) -> f32 {
        if self.row(row).wrapping_mul(self.col(col)) >= self.threshold { self.scale } else { 0.0 }
    }

    /// The same decisions at another rate.
    #[must_use]
    pub fn at_rate(self, rate: f32) -> Self {
        Self { threshold: (f64::from(rate) * 2f64.powi(32)) as u32, scale: 1.0 / (1.0 - rate), ..self }
    }

    pub(crate) fn of_run(step: &Step) -> Self {
        let root = Self { key: mix(step.seed as u32), ..Self::default() }.at_rate(step.dropout);
        root.branch((step.seed >> 32) as u32).branch(step.number)
    }

    /// What attention's masks branch from.
    pub(crate) fn of_spans(step: &Step) -> Self {
        Self::of_run(step).at_rate(step.attention_dropout.unwrap_or(step.dropout))
    }

    pub(crate) fn of_set(self, set: u32) -> Self {
        // The complement keeps sets apart from sites, which branch from the same key.
        self.branch(!set)
    }

    #[inline(always)]
    pub(crate) fn branch(self, index: u32) -> Self {
        Self { key: mix(self.key ^ index.wrapping_mul(0x9e37_79b9)).wrapping_add(index), ..self }
    }

    #[inline(always)]
    pub(crate) fn row(self, row: u32) -> u32 {
        mix(self.key.wrapping_add(row << 1)) | 1
    }

    #[inline(always)]
    pub(crate) fn col(self, col: u32) -> u32 {
        mix(self.key.wrapping_add(col << 1 | 1)) | 1
    }
}
