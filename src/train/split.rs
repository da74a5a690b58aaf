//! Which diagrams a run trains on, chooses its epoch on, and is tested on.

use std::collections::HashSet;

use super::Strata;
use crate::diagram::Categories;
use crate::seed::Seed;
use crate::{Diagrams, Error, Result, flag, message};

/// What a data set's splits may call the training, validation and test rows, in any case.
const PART_NAMES: [&[&str]; 3] =
    [&["train", "training"], &["valid", "validation", "val", "dev"], &["test", "testing"]];

/// Three disjoint lists of a data set's rows.
///
/// ```
/// use ppe::train::Split;
///
/// let split = Split::new(vec![0, 1, 2], vec![3], vec![4, 5])?;
/// assert_eq!([split.train(), split.validation(), split.test()].map(<[_]>::len), [3, 1, 2]);
/// assert!(Split::new(vec![0, 1], vec![], vec![1]).is_err());
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    train: Vec<usize>,
    validation: Vec<usize>,
    test: Vec<usize>,
    /// Training rows that one member leaves out and predicts. They are not in `train`.
    held_out: Vec<usize>,
}

impl Split {
    /// A split with these rows. `validation` and `test` may be empty. Their rows count alike, whatever their sample weights.
    pub fn new(train: Vec<usize>, validation: Vec<usize>, test: Vec<usize>) -> Result<Self> {
        if train.is_empty() {
            return Err(Error::input("the split has no training rows"));
        }
        let split = Self { train, validation, test, held_out: Vec::new() };
        let mut rows: Vec<_> = split.rows().collect();
        rows.sort_unstable();
        match rows.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::input(format!("the split has row {} twice", pair[0]))
                .help("put each diagram in one part at most")),
            None => Ok(split),
        }
    }

    /// Keeps `test` apart, and draws `share` of the other rows for validation.
    pub(crate) fn holding_out(strata: &Strata, test: Vec<usize>, share: f64, seed: Seed) -> Result<Self> {
        let mut is_test = vec![false; strata.rows()];
        test.iter().for_each(|&row| is_test[row] = true);
        let mut train: Vec<_> = (0..strata.rows()).filter(|&row| !is_test[row]).collect();
        let validation = strata.draw(&train, share, seed);
        train.retain(|row| validation.binary_search(row).is_err());
        Self::new(train, validation, test)
    }

    /// Without the validation rows of weight 0, which must neither choose nor score anything.
    pub(crate) fn weighed(mut self, data: &Diagrams) -> Self {
        self.validation.retain(|&row| data.counts(row));
        self
    }

    /// The same without the ascending training `rows`, unless they are all that it has.
    pub(crate) fn leaving_out(&self, rows: Vec<usize>) -> Self {
        let train = Vec::from_iter(self.train.iter().copied().filter(|row| rows.binary_search(row).is_err()));
        if train.is_empty() { self.clone() } else { Self { train, held_out: rows, ..self.clone() } }
    }

    pub(crate) fn held_out(&self) -> &[usize] {
        &self.held_out
    }

    /// The rows that a coordinate map is fitted on, which needs no answers. A model's members share them.
    pub(crate) fn mapped(&self) -> Vec<usize> {
        let mut rows = [self.train(), self.held_out()].concat();
        if !self.held_out.is_empty() {
            rows.sort_unstable();
        }
        [rows, self.validation.clone()].concat()
    }

    /// Whether `splits` are parts such as `train`, and not folds.
    pub(crate) fn is_named_in(splits: &Categories) -> bool {
        splits.names().iter().any(|name| part_named(name).is_some())
    }

    /// The parts that `splits` names. If none is for validation, `share` of the training rows are.
    pub(crate) fn named(splits: &Categories, strata: &Strata, share: f64, seed: Seed) -> Result<Self> {
        let places: Vec<_> = splits.names().iter().map(|name| part_named(name)).collect();
        let mut parts: [Vec<usize>; 3] = Default::default();
        for (row, &code) in splits.codes().iter().enumerate() {
            let place = places[code as usize].ok_or_else(|| {
                let name = &splits.names()[code as usize];
                Error::input(format!("diagram {row} (counting from 0) is in the split {name:?}")).help(
                    "name each diagram's split train, valid or test, or give each the number of its fold",
                )
            })?;
            parts[place].push(row);
        }
        match parts {
            [train, ..] if train.is_empty() => Err(Error::input("the data's `splits` have no `train` rows")
                .help(message!(
                    "name some, or do without them: train with {}, or cross-validate with {}",
                    flag("ignore-splits"),
                    flag("folds").with("N")
                ))),
            [_, validation, test] if validation.is_empty() => Self::holding_out(strata, test, share, seed),
            [train, validation, test] => Self::new(train, validation, test),
        }
    }

    /// How many test rows have the same one of `keys` as a training or validation row.
    pub(crate) fn tests_seen(&self, keys: &[u32]) -> usize {
        let seen: HashSet<_> = self.train.iter().chain(&self.validation).map(|&row| keys[row]).collect();
        self.test.iter().filter(|&&row| seen.contains(&keys[row])).count()
    }

    /// How many validation rows have the same one of `keys` as a training row.
    pub(crate) fn validations_seen(&self, keys: &[u32]) -> usize {
        let seen: HashSet<_> = self.train.iter().map(|&row| keys[row]).collect();
        self.validation.iter().filter(|&&row| seen.contains(&keys[row])).count()
    }

    /// How many diagrams the splits of `data` mark as test rows.
    #[doc(hidden)]
    pub fn marked_tests(data: &Diagrams) -> usize {
        data.splits().map_or(0, |splits| splits.iter().filter(|name| part_named(name) == Some(2)).count())
    }

    /// The rows that the weights are fitted on.
    pub fn train(&self) -> &[usize] {
        &self.train
    }

    /// The rows that choose the epoch.
    pub fn validation(&self) -> &[usize] {
        &self.validation
    }

    /// The rows that nothing is fitted on.
    pub fn test(&self) -> &[usize] {
        &self.test
    }

    pub(super) fn check(&self, data: &Diagrams) -> Result<()> {
        match self.rows().find(|&row| row >= data.len()) {
            Some(row) => {
                Err(Error::input(format!("the split has row {row}, but there are {} diagrams", data.len())))
            }
            None => Ok(()),
        }
    }

    fn rows(&self) -> impl Iterator<Item = usize> {
        self.train.iter().chain(&self.validation).chain(&self.test).chain(&self.held_out).copied()
    }
}

fn part_named(name: &str) -> Option<usize> {
    PART_NAMES.iter().position(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name.trim())))
}
