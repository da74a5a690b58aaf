//! The two kernels at the heart of the model, called on your own buffers with no tape to set up.
//!
//! Each is planned once for a [`Device`](crate::Device) and some sizes. That compiles and allocates. On a GPU its
//! `forward` and `backward` then only launch kernels on your stream: they neither wait nor allocate
//! there, so a CUDA graph of yours can record them. `docs/kernels.md` has the details.

mod attention;
mod embed;

pub use attention::{AttentionPlan, SetAttention};
pub use embed::{EmbedGradients, EmbedPlan, FourierEmbed};
pub use half::bf16;

pub use crate::tape::{RawBuffer, Readable, Writable};
