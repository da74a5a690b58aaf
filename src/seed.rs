//! Independent random streams from one seed.

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A node in a tree of seeds. Adding a stream for one purpose changes no other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seed(pub u64);

impl Seed {
    pub fn named(self, purpose: &str) -> Self {
        Self(xxh3_64_with_seed(purpose.as_bytes(), self.0))
    }

    pub fn numbered(self, number: usize) -> Self {
        Self(xxh3_64_with_seed(&(number as u64).to_le_bytes(), self.0))
    }

    pub fn generator(self) -> Pcg64Mcg {
        Pcg64Mcg::seed_from_u64(self.0)
    }
}
