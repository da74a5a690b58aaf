//! Which diagrams a run trains on, chooses its epoch on, and is tested on.

use rand::seq::SliceRandom;

use super::Seed;
use crate::diagram::Categories;
use crate::{Diagrams, Error, Result};

/// Three disjoint lists of a data set's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    train: Vec<usize>,
    validation: Vec<usize>,
    test: Vec<usize>,
}

impl Split {
    /// A split with these rows. `validation` and `test` may be empty.
    pub fn new(train: Vec<usize>, validation: Vec<usize>, test: Vec<usize>) -> Result<Self> {
        if train.is_empty() {
            return Err(Error::input("the split has no training rows"));
        }
        let split = Self { train, validation, test };
        let mut rows: Vec<_> = split.rows().collect();
        rows.sort_unstable();
        match rows.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::input(format!("the split has row {} twice", pair[0]))
                .help("put each diagram in one part at most")),
            None => Ok(split),
        }
    }

    /// Keeps `test` apart, and takes `share` of the other rows, evenly over the classes, for
    /// validation. Each of their classes keeps a training row.
    pub(crate) fn holding_out(labels: &Categories, test: Vec<usize>, share: f64, seed: Seed) -> Result<Self> {
        let codes = labels.codes();
        let mut is_test = vec![false; codes.len()];
        test.iter().for_each(|&row| is_test[row] = true);
        let rest = stratified(labels, (0..codes.len()).filter(|&row| !is_test[row]).collect(), seed);

        let (mut train, mut spare) = (Vec::new(), Vec::new());
        for class in rest.chunk_by(|&a, &b| codes[a] == codes[b]) {
            train.push(class[0]);
            spare.extend_from_slice(&class[1..]);
        }
        let wanted = ((share * rest.len() as f64).round() as usize).max(usize::from(share > 0.0));
        let (count, mut validation) = (wanted.min(spare.len()), Vec::new());
        let taken_before = |place: usize| (2 * place * count + spare.len()) / (2 * spare.len());
        for (place, &row) in spare.iter().enumerate() {
            if taken_before(place + 1) > taken_before(place) { &mut validation } else { &mut train }
                .push(row);
        }
        [&mut train, &mut validation].into_iter().for_each(|rows| rows.sort_unstable());
        Self::new(train, validation, test)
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
        self.train.iter().chain(&self.validation).chain(&self.test).copied()
    }
}

/// `rows` class after class, in random order within each. Evenly spaced picks are then stratified.
pub(crate) fn stratified(labels: &Categories, mut rows: Vec<usize>, seed: Seed) -> Vec<usize> {
    rows.shuffle(&mut seed.generator());
    rows.sort_by_key(|&row| labels.codes()[row]);
    rows
}
