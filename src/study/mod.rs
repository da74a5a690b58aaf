//! Honest scores: folds, cross-validation, the search for settings, and the comparison of methods.

mod compare;
mod coverage;
mod cross_validation;
mod folds;
mod out_of_fold;
mod outputs;
#[cfg(feature = "plot")]
mod report;
mod scores;
mod search;
mod tables;

pub use compare::{Candidate, Compare, Comparison, Difference, Entry, Method};
pub use coverage::Coverage;
pub use cross_validation::CrossValidation;
pub use folds::{Folds, Partition, Scheme, stratified_folds};
pub use out_of_fold::OutOfFold;
pub use outputs::OutputScores;
#[cfg(feature = "plot")]
pub use report::Report;
pub use scores::{FoldScore, PartScores, RunSummary, Scores, Summary};
pub use search::{Findings, Search, Selection, Space, Stage, Standing, Strategy, Trial};
