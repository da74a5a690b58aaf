//! Which diagrams a model's members have learnt from, so that a training which starts from it is judged on others.

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::Diagrams;
use crate::diagram::Diagram;

/// An entry's low bits name the member that left its diagram out. All are set if none did.
const MEMBER_MASK: u64 = 0xffff;

/// What a model's members know of a diagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exposure {
    Unseen,
    /// All but this member have learnt from it.
    LeftOutBy(usize),
    Learnt,
}

impl Exposure {
    /// Of two diagrams together.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unseen, only) | (only, Self::Unseen) => only,
            _ if self == other => self,
            _ => Self::Learnt,
        }
    }
}

/// One entry for each distinct diagram, in ascending order: its hash, and the member that left it out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seen(pub(super) Vec<u64>);

impl Seen {
    pub(super) const TENSOR: &str = "seen";
    pub(super) const MAX_BYTES: usize = 32 << 20;

    /// The record of these `rows` of `data`, and of all that came `before`, whose members are renumbered by
    /// `place`. Absent if it would be too large.
    pub fn new(
        data: &Diagrams,
        rows: &[(usize, Exposure)],
        before: &Self,
        place: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        let mut all: Vec<_> = rows.par_iter().map(|&(row, own)| (hash(data.diagram(row)), own)).collect();
        all.extend(before.0.iter().map(|&entry| (entry & !MEMBER_MASK, exposure(entry))));
        all.sort_unstable_by_key(|&(hash, _)| hash);
        let entry = |equal: &[(u64, Exposure)]| {
            let member = match equal.iter().fold(Exposure::Unseen, |all, &(_, own)| all.and(own)) {
                Exposure::LeftOutBy(member) => place(member),
                _ => None,
            };
            equal[0].0 | member.map_or(MEMBER_MASK, |member| member as u64)
        };
        let entries = Vec::from_iter(all.chunk_by(|a, b| a.0 == b.0).map(entry));
        (size_of_val(&entries[..]) <= Self::MAX_BYTES).then_some(Self(entries))
    }

    /// Whether it could be the record of that many members. A model file may hold any.
    pub(super) fn suits(&self, members: usize) -> bool {
        let names_stranger =
            |&entry: &u64| matches!(exposure(entry), Exposure::LeftOutBy(own) if own >= members);
        self.0.is_sorted() && !self.0.iter().any(names_stranger)
    }

    /// One for each diagram.
    pub fn exposures(&self, data: &Diagrams) -> Vec<Exposure> {
        let of_row = |row| {
            let found = self.0.binary_search_by_key(&hash(data.diagram(row)), |entry| entry & !MEMBER_MASK);
            found.map_or(Exposure::Unseen, |place| exposure(self.0[place]))
        };
        (0..data.len()).into_par_iter().map(of_row).collect()
    }
}

fn exposure(entry: u64) -> Exposure {
    match entry & MEMBER_MASK {
        MEMBER_MASK => Exposure::Learnt,
        member => Exposure::LeftOutBy(member as usize),
    }
}

/// The same for a copy in f32, or with its points or channels in another order. Model files store it.
fn hash(diagram: Diagram) -> u64 {
    let of_point = |point: &[f64; 2]| {
        // Adding zero turns -0 into 0.
        xxh3_64(point.map(|value| (value as f32 + 0.0).to_le_bytes()).as_flattened())
    };
    diagram.points.iter().map(of_point).fold(0, u64::wrapping_add) & !MEMBER_MASK
}
