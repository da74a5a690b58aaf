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
use persformer::PersformerNetwork;
pub use shape::{Method, Persformer, Pooling, Rival, Xpert};
use xpert::XpertNetwork;

use crate::Result;
use crate::model::Covariates;
use crate::model::builder::Builder;
use crate::ops::Var;
use crate::tape::Tape;

/// A rival's parameters, and the ops that use them.
#[derive(Clone, Debug)]
pub(crate) enum RivalNetwork {
    Xpert(XpertNetwork),
    Persformer(PersformerNetwork),
}

impl RivalNetwork {
    pub fn new(rival: Rival, builder: &mut Builder, channels: usize, outputs: usize) -> Result<Self> {
        match rival {
            Rival::Xpert(shape) => XpertNetwork::new(shape, builder, channels, outputs).map(Self::Xpert),
            Rival::Persformer(shape) => {
                PersformerNetwork::new(shape, builder, channels, outputs).map(Self::Persformer)
            }
        }
    }

    pub fn logits(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        match self {
            Self::Xpert(network) => network.logits(tape, covariates, dropout),
            Self::Persformer(network) => network.logits(tape, covariates, dropout),
        }
    }

    pub fn encoding(&self, tape: &mut Tape, covariates: Covariates, dropout: bool) -> Result<Var> {
        match self {
            Self::Xpert(network) => network.encoding(tape, covariates, dropout),
            Self::Persformer(network) => network.encoding(tape, covariates, dropout),
        }
    }

    /// Present if its tokens are not a diagram's points.
    pub fn patches(&self) -> Option<&Patches> {
        match self {
            Self::Xpert(network) => Some(&network.patches),
            Self::Persformer(_) => None,
        }
    }
}
