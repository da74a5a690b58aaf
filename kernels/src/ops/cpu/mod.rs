//! What the ops' CPU code is written with: f32 blocks, vector routines, and the run they serve.

mod bf16;
mod block;
mod buffer;
mod dropout;
mod helpers;
pub(crate) mod math;
mod product;
mod run;
mod simd;

pub(crate) use bf16::{Bf16, pair, pair_columns, pair_rows};
pub(crate) use block::Block;
pub(crate) use buffer::{Buffer, zeroed};
pub(crate) use dropout::{TileDropout, factors, hashes};
pub(crate) use product::{Left, PANEL, Product, multiply};
pub(crate) use run::{Place, RunView, Scratch, ScratchPool, Tile};
pub(crate) use simd::{LANES, Lanes, Vector, inlined, load, splat, store, vectorised};

/// The CPU body of a stage.
pub(crate) trait Stage {
    /// Works on the live rows of one tile, on one thread.
    fn compute(&self, tile: &Tile);

    /// How many values of [`Tile::scratch`] it takes.
    fn scratch_len(&self) -> usize {
        0
    }

    /// Its name in a profile.
    fn label(&self) -> String {
        label::<Self>()
    }
}

/// The CPU body of a pass.
pub(crate) trait Pass {
    /// Works on all the rows of one run, and spreads that over threads.
    fn compute(&self, run: &RunView);

    /// How many values each of its tasks takes from [`RunView::with_scratch`].
    fn scratch_len(&self) -> usize {
        0
    }

    /// Its name in a profile.
    fn label(&self) -> String {
        label::<Self>()
    }
}

fn label<T: ?Sized>() -> String {
    std::any::type_name::<T>().trim_start_matches("ppe_kernels::ops::").to_owned()
}
