//! The operations that a [`Tape`](crate::tape::Tape) records, and the values they work on.
//!
//! Every op serves a group of runs of one shape. Each run has its own [`Weights`] and its own
//! sets in a [`Batch`]. Sets are packed end to end, so a tensor is a matrix with one row per token
//! or one row per set. An op's folder holds its meaning and backward rule (`mod.rs`), its CPU code
//! and its CUDA launch.

mod adamw;
mod add;
mod attention;
mod batch;
pub(crate) mod cpu;
pub(crate) mod cuda;
pub mod custom;
// Public only so that the tests' reference can draw the same masks.
#[doc(hidden)]
pub mod dropout;
mod embed;
mod feed_forward;
mod first_rows;
mod fixed_dropout;
mod folded_readout;
mod fourier_sums;
mod frequency_gradient;
mod gelu;
pub(crate) mod gradient;
mod learned_row;
mod linear;
mod loss;
mod means;
mod norm;
mod parameters;
mod pieces;
pub(crate) mod plan;
mod point_tokens;
mod recording;
mod set_values;
mod sparse;
mod substitute;
mod summary;
mod tensor;
mod token_sums;
pub(crate) mod weights;
pub(crate) mod work;

pub(crate) use adamw::AdamW;
pub use add::Add;
pub use attention::{Attention, HEAD_SIZES};
pub(crate) use batch::PointStore;
pub use batch::{Batch, Point, Points, Set, Step};
pub use embed::Embed;
pub use feed_forward::FeedForward;
pub use first_rows::FirstRows;
pub use fixed_dropout::{DropPath, Dropout};
pub use folded_readout::{EmbeddedTokens, FoldedReadout};
pub use fourier_sums::FourierSums;
pub use fourier_sums::host::sum_fourier_features;
pub use gelu::Gelu;
pub(crate) use gradient::Gradients;
pub use learned_row::LearnedRow;
pub use linear::Linear;
pub use loss::{BinaryCrossEntropy, CrossEntropy, SquaredError};
pub use means::Means;
pub use norm::{LayerNorm, MAX_NORM_WIDTH};
pub use parameters::{Affine, Param, Parameters};
pub use plan::{Extent, TILE_ROWS};
pub use point_tokens::{PointMask, PointTokens};
pub(crate) use recording::Check;
pub use recording::{Op, Recording};
pub use set_values::SetValues;
pub use sparse::{Positions, SparseRows, SparseWriter};
pub use summary::Summary;
pub use tensor::{COLUMN_MULTIPLE, Precision, Rows, Var};
pub use token_sums::TokenSums;
pub(crate) use weights::Store;
pub use weights::{MAX_RUNS, Progress, RunState, Weights};
