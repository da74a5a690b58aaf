//! Honest scores: folds and cross-validation.

mod cross_validation;
mod duplicates;
mod folds;
mod out_of_fold;
mod scores;

pub use cross_validation::CrossValidation;
pub use folds::{Folds, Partition, Scheme, stratified_folds};
pub use out_of_fold::OutOfFold;
pub use scores::{FoldScore, RunSummary, Scores, Summary};
