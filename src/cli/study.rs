//! What `cv`, `search` and `compare` share: the folds, the seeds and the out-of-fold predictions.

use std::path::PathBuf;

use ppe::study::{Folds, Scheme, Scores};
use ppe::{Diagrams, Result};

use super::options::check_ending;

#[derive(Debug, clap::Args)]
pub struct FoldOptions {
    /// Random folds, in whole groups if the data has any [default: the data's splits, or else 10]
    #[arg(long, value_name = "N")]
    folds: Option<usize>,
    /// How folds are made: stratified, grouped, given (the data's fold numbers) or fixed (its
    /// train, valid and test) [default: by what the data has]
    #[arg(long)]
    scheme: Option<Scheme>,
    /// Models tested on each fold
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub seeds: usize,
}

#[derive(Debug, clap::Args)]
pub struct StudyOptions {
    #[command(flatten)]
    pub folds: FoldOptions,
    /// Write each diagram's prediction by the models that never saw it
    #[arg(long, value_name = "OUT.csv")]
    predictions: Option<PathBuf>,
}

impl FoldOptions {
    pub fn folds(&self) -> Folds {
        Folds { scheme: self.scheme, count: self.folds }
    }
}

impl StudyOptions {
    /// The file of predictions, if one is asked for and its name suits it.
    pub fn output(&self) -> Result<Option<&PathBuf>> {
        self.predictions.as_ref().map(|output| check_ending(output, "csv").map(|()| output)).transpose()
    }

    pub fn write(&self, scores: &Scores, data: &Diagrams) -> Result<()> {
        let write =
            |output: &PathBuf| ppe::output::write(output, |out| scores.out_of_fold.write_csv(data, out));
        self.predictions.iter().try_for_each(write)
    }
}
