//! Sums of absolute differences between rows of bytes. They are whole numbers, so a distance has
//! the same bits in any batch and on any processor.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

pub(super) const LINE_BYTES: usize = 64;
/// The rows on each side of a tile, whose sums stay in registers.
const TILE: usize = 4;

/// A cache line of a row.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line([u8; LINE_BYTES]);

/// Rows of `width` lines each.
#[derive(Clone, Copy)]
pub(super) struct Codes<'a> {
    pub lines: &'a [Line],
    pub width: usize,
}

impl<'a> Codes<'a> {
    pub fn len(self) -> usize {
        self.lines.len() / self.width
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { lines: &self.lines[rows.start * self.width..rows.end * self.width], ..self }
    }

    pub fn gather(self, rows: &[usize]) -> Vec<Line> {
        rows.iter().flat_map(|&row| self.rows(row..row + 1).lines).copied().collect()
    }

    /// The lines `part` of `N` rows from `first`. The last row stands in for those past the end.
    fn tile<const N: usize>(self, first: usize, part: &Range<usize>) -> [&'a [Line]; N] {
        from_fn(|row| &self.lines[(first + row).min(self.len() - 1) * self.width..][part.clone()])
    }
}

/// Calls `visit(row of a, row of b, distance)` for every pair, over the lines `part` of each row.
/// `b` is read once, so `a` should be few enough rows to stay in the cache.
#[inline]
pub(super) fn for_each_distance(
    a: Codes,
    b: Codes,
    part: Range<usize>,
    mut visit: impl FnMut(usize, usize, u32),
) {
    let whole = a.len() / TILE * TILE;
    for first in (0..b.len()).step_by(TILE) {
        let others = b.tile(first, &part);
        let mut visit_row = |row, sums: [u32; TILE]| {
            (first..b.len()).zip(sums).for_each(|(other, sum)| visit(row, other, sum));
        };
        for start in (0..whole).step_by(TILE) {
            (start..)
                .zip(sums::<TILE>(a.tile(start, &part), others))
                .for_each(|(row, own)| visit_row(row, own));
        }
        (whole..a.len()).for_each(|row| visit_row(row, sums::<1>(a.tile(row, &part), others)[0]));
    }
}

fn sums<const N: usize>(a: [&[Line]; N], b: [&[Line]; TILE]) -> [[u32; TILE]; N] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512bw") {
        // SAFETY: the processor has these instructions.
        return unsafe { x86::sums_512(a, b) };
    } else if is_x86_feature_detected!("avx2") {
        // SAFETY: as above.
        return unsafe { x86::sums_256(a, b) };
    }
    a.map(|a| b.map(|b| plain_sum(a, b)))
}

fn plain_sum(a: &[Line], b: &[Line]) -> u32 {
    let [a, b] = [a, b].map(bytemuck::cast_slice::<_, u8>);
    a.iter().zip(b).map(|(&a, &b)| u32::from(a.abs_diff(b))).sum()
}

/// The compiler uses these instructions on only 16 bytes at a time, and `fearless_simd` has none.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{cast, cast_slice};

    use super::{Line, TILE};

    macro_rules! sums {
        ($name:ident, $feature:literal, $vector:ty, $differences:ident, $add:ident) => {
            #[target_feature(enable = $feature)]
            pub fn $name<const N: usize>(a: [&[Line]; N], b: [&[Line]; TILE]) -> [[u32; TILE]; N] {
                const WORDS: usize = size_of::<$vector>() / 8;
                let len = size_of_val(b[0]) / size_of::<$vector>();
                let vectors = |row| &cast_slice::<Line, $vector>(row)[..len];
                let (a, b) = (a.map(vectors), b.map(vectors));
                let mut totals = [[cast::<_, $vector>([0_u64; WORDS]); TILE]; N];
                for at in 0..len {
                    for row in 0..N {
                        for other in 0..TILE {
                            totals[row][other] =
                                $add(totals[row][other], $differences(a[row][at], b[other][at]));
                        }
                    }
                }
                totals.map(|row| row.map(|total| cast::<_, [u64; WORDS]>(total).iter().sum::<u64>() as u32))
            }
        };
    }
    sums!(sums_512, "avx512bw", __m512i, _mm512_sad_epu8, _mm512_add_epi64);
    sums!(sums_256, "avx2", __m256i, _mm256_sad_epu8, _mm256_add_epi64);
}

#[cfg(test)]
mod tests {
    use rand::RngCore;

    use super::*;
    use crate::seed::Seed;

    #[test]
    fn every_pair_is_visited_once_with_its_plain_sum() {
        let mut lines = vec![Line::zeroed(); 11 * 3];
        Seed(1).generator().fill_bytes(bytemuck::cast_slice_mut(&mut lines));
        let all = Codes { lines: &lines, width: 3 };
        for (a, b) in [(0..1, 1..2), (0..4, 4..8), (0..6, 2..11), (3..3, 0..5), (0..5, 7..7)] {
            let (a, b, mut found) = (all.rows(a), all.rows(b), Vec::new());
            for_each_distance(a, b, 1..3, |row, other, sum| found.push((row, other, sum)));
            found.sort_unstable();
            let pair = |row, other| {
                (row, other, plain_sum(a.tile::<1>(row, &(1..3))[0], b.tile::<1>(other, &(1..3))[0]))
            };
            let pairs = (0..a.len()).flat_map(|row| (0..b.len()).map(move |other| (row, other)));
            assert_eq!(found, Vec::from_iter(pairs.map(|(row, other)| pair(row, other))));
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            let (a, b) = (all.tile::<2>(0, &(0..3)), all.tile(2, &(0..3)));
            // SAFETY: the processor has these instructions.
            assert_eq!(unsafe { x86::sums_256(a, b) }, a.map(|a| b.map(|b| plain_sum(a, b))));
        }
    }
}
