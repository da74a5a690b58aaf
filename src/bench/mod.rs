//! Workloads to time, and the least time that each could take. `ppe bench` and the criterion
//! benches share them; `docs/performance.md` has the method.
//!
//! ```
//! use ppe::bench::{Sample, Workload};
//!
//! let sample = Sample::short_orbits()?;
//! let mut workload = Workload::new(&ppe::Device::cpu(), &sample, &"train:32x2x1:4".parse()?)?;
//! let ten_steps = workload.time(10)?;
//! println!("{:.0} tokens a second", 10.0 * workload.tokens() as f64 / ten_steps.as_secs_f64());
//! # Ok::<(), ppe::Error>(())
//! ```

mod case;
mod cost;
mod fit;
mod limits;
mod measurement;
mod recorded;
mod repeated;
mod sample;
mod timing;
mod tune;
mod workload;

pub use case::{Case, Direction, OpKind, Work};
pub use cost::{Bound, Cost, Floor};
pub use fit::Fit;
pub use limits::Limits;
pub use measurement::{LaunchTime, Measurement, MemoryUse};
pub use sample::Sample;
pub use tune::{Trial, tune};
pub use workload::Workload;

use rand::{Rng, SeedableRng};

use crate::model::Network;

/// The paper's.
const FREQUENCY_SCALE: f32 = 10.0;

fn first_weights(network: &Network) -> Vec<f32> {
    network.initial_weights(0, FREQUENCY_SCALE)
}

/// Seeded values within `bound` of zero. Hardware runs faster on zeros than on real data.
fn noise(len: usize, bound: f32) -> Vec<f32> {
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(len as u64);
    (0..len).map(|_| bound * (2.0 * random.random::<f32>() - 1.0)).collect()
}
