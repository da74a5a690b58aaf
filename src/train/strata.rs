//! Random parts of a data set that are alike in their answers, and never cut a group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rand::seq::SliceRandom;

use crate::diagram::{Categories, Variables};
use crate::seed::Seed;
use crate::task::Truth;

/// A regression is stratified over up to this many quantiles, of at least as many rows each.
const QUANTILES: usize = 10;
/// Bounds the work of drawing a tiny share of many groups.
const MAX_GROUP_PARTS: usize = 200;

/// What a random split keeps even, and what it keeps together.
pub(crate) struct Strata<'a> {
    /// Each diagram's class, the quantile of its first measured target, or its rarest label.
    codes: Vec<u32>,
    /// With several labels, all the strata that each diagram lies in. The rarer a stratum, the lower its code.
    several: Option<Vec<Vec<u32>>>,
    groups: Option<&'a [u32]>,
}

impl<'a> Strata<'a> {
    pub fn new(truth: &Truth, groups: Option<&'a Categories>) -> Self {
        Self::among(truth, groups.map(Categories::codes), None)
    }

    /// With the quantiles and the rarities of `rows` alone, if they are given.
    pub fn among(truth: &Truth, groups: Option<&'a [u32]>, rows: Option<&[usize]>) -> Self {
        let rows = rows.map_or_else(|| Vec::from_iter(0..truth.rows()), Vec::from);
        let (codes, several) = match truth {
            Truth::Classes { codes, .. } => (codes.clone(), None),
            Truth::Values(targets) => (quantiles(targets, &rows), None),
            Truth::Labels(labels) => {
                let several = rare_values(labels, &rows);
                (several.iter().map(|own| own[0]).collect(), Some(several))
            }
        };
        Self { codes, several, groups }
    }

    /// Deals `rows` into `count` ascending parts, each with its share of every stratum. No part is
    /// empty unless there are fewer rows or groups than parts.
    pub fn deal(&self, rows: Vec<usize>, count: usize, seed: Seed) -> Vec<Vec<usize>> {
        let mut parts = vec![Vec::new(); count];
        match self.groups {
            None if self.several.is_none() => {
                (0..count).cycle().zip(self.order(rows, seed)).for_each(|(part, row)| parts[part].push(row))
            }
            _ => self.deal_groups(rows, &mut parts, seed),
        }
        parts.iter_mut().for_each(|part| part.sort_unstable());
        parts
    }

    /// The largest group first, each to the part that has least of its strata. Without groups, each row is one.
    fn deal_groups(&self, mut rows: Vec<usize>, parts: &mut [Vec<usize>], seed: Seed) {
        let (totals, group) =
            (self.sizes(&rows), |row: usize| self.groups.map_or(row, |own| own[row] as usize));
        rows.sort_by_key(|&row| group(row));
        let mut members: Vec<_> = rows.chunk_by(|&a, &b| group(a) == group(b)).collect();
        members.shuffle(&mut seed.generator());
        // Rows with several labels leave the least choice, so the rarest go first.
        members.sort_by_key(|group| {
            (Reverse(group.len()), self.several.is_some().then(|| self.codes[group[0]]))
        });
        let mut held = vec![BTreeMap::<u32, f64>::new(); parts.len()];
        for group in members {
            let own = self.sizes(group);
            let overlap = |part: usize| -> f64 {
                let of = |(code, size): (&u32, &f64)| {
                    size * held[part].get(code).unwrap_or(&0.0) / totals[code].powi(2)
                };
                own.iter().map(of).sum()
            };
            let costs = (0..parts.len()).map(|part| (overlap(part), parts[part].len(), part));
            let part = costs.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map_or(0, |best| best.2);
            own.into_iter().for_each(|(code, size)| *held[part].entry(code).or_default() += size);
            parts[part].extend_from_slice(group);
        }
    }

    /// About `share` of `rows`, in ascending order. Every stratum keeps a row among the others.
    pub fn draw(&self, rows: &[usize], share: f64, seed: Seed) -> Vec<usize> {
        let wanted = ((share * rows.len() as f64).round() as usize).max(usize::from(share > 0.0));
        if wanted == 0 {
            return Vec::new();
        }
        if self.groups.is_some() {
            let (totals, count) =
                (self.sizes(rows), (share.recip().round() as usize).clamp(2, MAX_GROUP_PARTS));
            let can_be_spared = |part: &Vec<usize>| {
                (1..=rows.len() / 2).contains(&part.len())
                    && self.sizes(part).iter().all(|(code, size)| *size < totals[code])
            };
            let parts = self.deal(rows.into(), count, seed).into_iter().filter(can_be_spared);
            return parts.min_by_key(|part| part.len().abs_diff(wanted)).unwrap_or_default();
        }
        let order = self.order(rows.into(), seed);
        let strata = order.chunk_by(|&a, &b| self.codes[a] == self.codes[b]);
        let spare: Vec<_> = strata.flat_map(|stratum| &stratum[1..]).copied().collect();
        let count = wanted.min(spare.len());
        let taken_before = |place: usize| (2 * place * count + spare.len()) / (2 * spare.len());
        let taken = (0..spare.len()).filter(|&place| taken_before(place + 1) > taken_before(place));
        let mut drawn: Vec<_> = taken.map(|place| spare[place]).collect();
        drawn.sort_unstable();
        drawn
    }

    /// `rows` stratum after stratum, in random order within each. Evenly spaced picks are then stratified.
    fn order(&self, mut rows: Vec<usize>, seed: Seed) -> Vec<usize> {
        rows.shuffle(&mut seed.generator());
        rows.sort_by_key(|&row| self.codes[row]);
        rows
    }

    fn sizes(&self, rows: &[usize]) -> BTreeMap<u32, f64> {
        let mut sizes = BTreeMap::new();
        let strata = |&row: &usize| self.several.as_ref().map_or(&self.codes[row..=row], |own| &own[row]);
        rows.iter().flat_map(strata).for_each(|&code| *sizes.entry(code).or_default() += 1.0);
        sizes
    }

    pub fn rows(&self) -> usize {
        self.codes.len()
    }
}

/// For each diagram, its first measured target and that value's quantile among `rows`, as one code.
fn quantiles(targets: &Variables, rows: &[usize]) -> Vec<u32> {
    let mut columns = BTreeMap::new();
    let code = |row: usize| {
        let (column, &value) = targets.row(row).iter().enumerate().find(|(_, value)| !value.is_nan())?;
        let sorted = columns.entry(column).or_insert_with(|| {
            let mut values = Vec::from_iter(targets.measured(column, rows.iter().copied()).map(|own| own.1));
            values.sort_unstable_by(f64::total_cmp);
            values
        });
        let bins = (sorted.len() / QUANTILES).clamp(1, QUANTILES);
        let bin = sorted.partition_point(|&other| other < value) * bins / sorted.len().max(1);
        Some((column * QUANTILES + bin) as u32)
    };
    (0..targets.rows()).map(code).map(|code| code.unwrap_or(u32::MAX)).collect()
}

/// For each diagram, the labels in which it has the value that is rarer among `rows`, as their ranks from
/// the rarest. A last stratum holds all diagrams, which keeps the parts of one size.
fn rare_values(labels: &Variables, rows: &[usize]) -> Vec<Vec<u32>> {
    let rarer = |column: usize| {
        let count =
            |value| labels.measured(column, rows.iter().copied()).filter(|own| own.1 == value).count();
        (count(1.0), column, 1).min((count(0.0), column, 0))
    };
    let mut ranked = Vec::from_iter((0..labels.names().len()).map(rarer));
    ranked.sort_unstable();
    let strata = |row: usize| {
        let own = (0..)
            .zip(&ranked)
            .filter(|&(_, &(_, column, value))| labels.row(row)[column] == f64::from(value));
        own.map(|(rank, _)| rank).chain([u32::MAX]).collect()
    };
    (0..labels.rows()).map(strata).collect()
}
