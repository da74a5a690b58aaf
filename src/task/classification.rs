//! Scores of class probabilities.

use super::{Metric, mean};

/// How often one class was true, was predicted, and was both.
#[derive(Clone, Copy, Default)]
struct ClassCounts {
    actual: f64,
    predicted: f64,
    hits: f64,
}

impl ClassCounts {
    fn recall(&self) -> Option<f64> {
        (self.actual > 0.0).then(|| self.hits / self.actual)
    }

    fn f1(&self) -> Option<f64> {
        let both = self.actual + self.predicted;
        (both > 0.0).then(|| 2.0 * self.hits / both)
    }
}

/// `probabilities` has a row of `outputs` for each of `classes`. A class from `outputs` on is one
/// that the model does not know.
pub(super) fn score(metric: Metric, classes: &[usize], probabilities: &[f32], outputs: usize) -> Option<f64> {
    let rows = || classes.iter().copied().zip(probabilities.chunks(outputs));
    let mut tallies = vec![ClassCounts::default(); outputs.max(classes.iter().max()? + 1)];
    for (class, own) in rows() {
        let predicted = largest(own);
        tallies[class].actual += 1.0;
        tallies[predicted].predicted += 1.0;
        tallies[class].hits += f64::from(predicted == class);
    }
    let area =
        |of: usize| area_under_curve(metric, rows().map(|(class, own)| (own[of], class == of)).collect());
    match metric {
        Metric::Accuracy => Some(tallies.iter().map(|tally| tally.hits).sum::<f64>() / classes.len() as f64),
        Metric::BalancedAccuracy => mean(tallies.iter().filter_map(ClassCounts::recall)),
        Metric::F1 if tallies.len() == 2 => tallies[1].f1(),
        Metric::F1 => mean(tallies.iter().filter_map(ClassCounts::f1)),
        Metric::RocAuc | Metric::AveragePrecision if tallies.len() > outputs => None,
        Metric::RocAuc | Metric::AveragePrecision if outputs == 2 => area(1),
        Metric::RocAuc | Metric::AveragePrecision => {
            mean((0..outputs).map(area).collect::<Option<Vec<_>>>()?)
        }
        Metric::Rmse | Metric::Mae | Metric::R2 => None,
    }
}

/// ROC-AUC is the chance that a positive row ranks above a negative one, with a tie as half. Average precision
/// is the mean, over the positive rows, of the share of positives among the rows that rank at least as high.
fn area_under_curve(metric: Metric, mut rows: Vec<(f32, bool)>) -> Option<f64> {
    rows.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let (mut positives, mut negatives, mut wins, mut precisions) = (0.0, 0.0, 0.0, 0.0);
    for tied in rows.chunk_by(|a, b| a.0 == b.0) {
        let positive = tied.iter().filter(|(_, is_positive)| *is_positive).count() as f64;
        let negative = tied.len() as f64 - positive;
        wins += negative * (positives + positive / 2.0);
        positives += positive;
        negatives += negative;
        precisions += positive * positives / (positives + negatives);
    }
    let area = if metric == Metric::RocAuc { wins / (positives * negatives) } else { precisions / positives };
    (positives * negatives > 0.0).then_some(area)
}

/// The place of the first largest value.
pub(crate) fn largest(values: &[f32]) -> usize {
    (1..values.len()).fold(0, |best, place| if values[place] > values[best] { place } else { best })
}
