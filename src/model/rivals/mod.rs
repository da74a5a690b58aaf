//! The two Transformers that PPE is compared with, on the same tape and ops: xPerT (Kim, 2024) and
//! Persformer (Reinauer, Caorsi and Berkouk, 2021). `docs/methods.md` defines them.
//!
//! ```
//! let data = ppe::Diagrams::from_diagrams((0..8).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
//!     .with_labels((0..8).map(|row| row % 2))?;
//! let config: ppe::Config = "method = 'persformer'\nepochs = 2".parse()?;
//! let model = ppe::Trainer::new(ppe::Device::cpu()).fit(&data, &config)?.model;
//! assert_eq!(model.network().architecture().method(), ppe::rivals::Method::Persformer);
//! # Ok::<(), ppe::Error>(())
//! ```

mod patches;
mod persformer;
mod shape;
mod xpert;

pub(crate) use patches::{PatchScratch, Patches};
pub(super) use persformer::PersformerNetwork;
pub use shape::{Method, Persformer, PersformerPooling, Rival, Xpert};
pub(super) use xpert::XpertNetwork;
