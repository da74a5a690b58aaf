//! Stratified folds.

use crate::train::{Seed, Split, class_labels, stratified};
use crate::{Diagrams, Error, Result};

const MAX_FOLDS: usize = 1000;

/// One split for each fold. Every diagram is a test row of exactly one, and each class is spread
/// over the folds as evenly as its size allows. Of a fold's other rows, the share `validation`
/// chooses the epoch.
pub fn stratified_folds(data: &Diagrams, folds: usize, validation: f64, seed: u64) -> Result<Vec<Split>> {
    let (labels, seed, most) = (class_labels(data)?, Seed(seed), data.len().min(MAX_FOLDS));
    if !(2..=most).contains(&folds) {
        return Err(Error::input(format!("cannot make {folds} folds of {} diagrams", data.len()))
            .help(format!("set --folds to a number from 2 to {most}")));
    }
    let order = stratified(labels, (0..data.len()).collect(), seed.named("folds"));
    let split = |fold: usize| {
        let mut test: Vec<_> = order[fold..].iter().step_by(folds).copied().collect();
        test.sort_unstable();
        Split::holding_out(labels, test, validation, seed.named("validation").numbered(fold))
    };
    (0..folds).map(split).collect()
}
