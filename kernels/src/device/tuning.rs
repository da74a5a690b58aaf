//! The choices that change a GPU's speed and leave its results alone.

use super::Device;
use super::cuda::Card;
use crate::Result;

/// One choice of a [`Tuning`]. Tokens, warps and blocks are those of one multiprocessor.
///
/// ```
/// use ppe_kernels::device::{Knob, Tuning};
///
/// for knob in Knob::ALL {
///     println!("{} is {}", knob.name(), Tuning::default().get(knob));
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Knob {
    /// The most tokens of a group's training step.
    GroupTokens,
    /// A group is cut to the size of the L2 cache, if that leaves it this many tokens.
    CachedGroupTokens,
    /// The most tokens of a chunk of inference.
    ChunkTokens,
    /// A chunk is cut to the size of the L2 cache, if that leaves it this many tokens.
    CachedChunkTokens,
    /// A chain takes its tallest tiles that give this many warps.
    ChainWarps,
    /// The most blocks of weights that a chain's warp has in flight.
    ChainPrefetch,
    /// Weights' gradients take large squares if those give this many blocks.
    GradientBlocks,
    /// The buffers of their copy pipeline.
    GradientStages,
    /// The most bands of 16 queries that a warp takes through attention's forward pass.
    AttentionBands,
    /// Whether a chain's tallest tiles are cut between short sets, and attend within them.
    AttentionInChains,
}

const GROUP: [Knob; 2] = [Knob::CachedGroupTokens, Knob::GroupTokens];
const CHUNK: [Knob; 2] = [Knob::CachedChunkTokens, Knob::ChunkTokens];
/// More tokens than any cache holds.
const NEVER: usize = 1 << 30;
/// Each knob's name and values, the default first.
const VALUES: [(&str, &[usize]); Knob::ALL.len()] = [
    ("group_tokens", &[32768, 2048, 8192]),
    ("cached_group_tokens", &[1024, 64, NEVER]),
    ("chunk_tokens", &[2048, 512, 8192]),
    ("cached_chunk_tokens", &[1024, 64, NEVER]),
    // Eight fit when each takes all the registers that it may.
    ("chain_warps", &[8, 2, 32]),
    ("chain_prefetch", &[4, 2, 1]),
    ("gradient_blocks", &[3, 1, 12]),
    ("gradient_stages", &[3, 2, 4]),
    ("attention_bands", &[2, 1]),
    ("attention_in_chains", &[1, 0]),
];

impl Knob {
    /// Every knob.
    pub const ALL: [Self; 10] = [
        Self::GroupTokens,
        Self::CachedGroupTokens,
        Self::ChunkTokens,
        Self::CachedChunkTokens,
        Self::ChainWarps,
        Self::ChainPrefetch,
        Self::GradientBlocks,
        Self::GradientStages,
        Self::AttentionBands,
        Self::AttentionInChains,
    ];

    /// As `ppe bench --tune` prints it.
    pub fn name(self) -> &'static str {
        VALUES[self as usize].0
    }
}

/// One of a few values for each [`Knob`]. Every tuning gives the same bits.
///
/// ```
/// use ppe_kernels::device::{Device, Knob};
///
/// let device = Device::auto();
/// for tuning in device.tuning().others(Knob::ChainPrefetch) {
///     assert_eq!(device.clone().with_tuning(tuning).tuning(), tuning);
///     println!("{:?}", device.gpu().map(|gpu| tuning.chunk_tokens(gpu.card(), 2000)));
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub(in crate::device) places: [u8; Knob::ALL.len()],
}

impl Tuning {
    /// Absent unless these are the places of values.
    pub(super) fn from_places(places: &[u8]) -> Option<Self> {
        let is_sound =
            places.iter().zip(VALUES).all(|(&place, (_, values))| usize::from(place) < values.len());
        Some(Self { places: places.try_into().ok().filter(|_| is_sound)? })
    }

    /// The value of `knob`.
    pub fn get(self, knob: Knob) -> usize {
        VALUES[knob as usize].1[usize::from(self.places[knob as usize])]
    }

    /// The same tuning with each other value of `knob`.
    pub fn others(self, knob: Knob) -> impl Iterator<Item = Self> {
        let with = move |place| {
            let mut other = self;
            other.places[knob as usize] = place as u8;
            other
        };
        (0..VALUES[knob as usize].1.len()).map(with).filter(move |&other| other != self)
    }

    /// The tokens for a step of a group that holds `token_bytes` for each, its weights included.
    pub fn group_tokens(self, card: &Card, token_bytes: usize) -> usize {
        self.tokens(GROUP, card.multiprocessors, card.l2_bytes / token_bytes.max(1))
    }

    /// The same for a chunk of inference.
    pub fn chunk_tokens(self, card: &Card, token_bytes: usize) -> usize {
        self.tokens(CHUNK, card.multiprocessors, card.l2_bytes / token_bytes.max(1))
    }

    /// Work that stays in L2 saves the trips to memory, but small work leaves the card idle between launches.
    fn tokens(self, knobs: [Knob; 2], multiprocessors: usize, cached: usize) -> usize {
        let [least, most] = knobs.map(|knob| self.get(knob).saturating_mul(multiprocessors));
        if (least..most).contains(&cached) { cached } else { most }.max(1)
    }
}

impl Device {
    /// That of [`Self::with_tuning`], or else the one that was kept for this kind of card, or the default.
    pub fn tuning(&self) -> Tuning {
        self.tuning.or_else(|| self.gpu().map(|gpu| gpu.kept_tuning())).unwrap_or_default()
    }

    /// The same device with another tuning. The CPU ignores it.
    #[must_use]
    pub fn with_tuning(self, tuning: Tuning) -> Self {
        Self { tuning: Some(tuning), ..self }
    }

    /// Puts its tuning in the kernel cache, where later processes find it for every card of this kind.
    pub fn keep_tuning(&self) -> Result<()> {
        self.require_gpu()?.keep_tuning(self.tuning())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_cut_to_the_cache_only_if_it_still_fills_the_card() {
        let sizes =
            |knobs| [100_000, 200_000, 300_000].map(|cached| Tuning::default().tokens(knobs, 128, cached));
        assert_eq!(sizes(CHUNK), [1 << 18, 200_000, 1 << 18]);
        assert_eq!(sizes(GROUP), [1 << 22, 200_000, 300_000]);
    }

    #[test]
    fn only_places_of_values_are_read() {
        let tuning = Tuning::default().others(Knob::AttentionBands).next().unwrap();
        assert_eq!(Tuning::from_places(&tuning.places), Some(tuning));
        assert_eq!([&[0; 8][..], &[2; Knob::ALL.len()]].map(Tuning::from_places), [None; 2]);
    }
}
