//! Honest scores: folds and cross-validation.

mod cross_validation;
mod folds;

pub use cross_validation::{CrossValidation, FoldScore, RunSummary, Scores};
pub use folds::stratified_folds;
