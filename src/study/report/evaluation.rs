//! The predictions that a report judges, beside the right answers.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Diagrams;
use crate::model::Matrix;
use crate::study::OutputScores;
use crate::task::{Metric, Task, Truth, largest};

/// Which diagrams were predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EvaluatedRows {
    OutOfFold,
    Test,
    Validation,
    HeldOut,
    Training,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Evaluation {
    pub rows: EvaluatedRows,
    /// The classes or the targets.
    pub outputs: Vec<String>,
    pub metrics: BTreeMap<Metric, Option<f64>>,
    pub per_output: Vec<OutputScores>,
    /// The cells that are not zero, row after row; none if there are targets.
    pub confusion: Vec<Confusion>,
    pub predictions: Vec<Prediction>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Confusion {
    pub label: String,
    pub prediction: String,
    pub diagrams: usize,
    /// The places of the label and the prediction among the outputs.
    #[serde(skip)]
    pub cell: [usize; 2],
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Prediction {
    pub id: String,
    pub fold: Option<String>,
    #[serde(flatten)]
    pub answer: Answer,
    /// One for each output.
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Answer {
    Class {
        label: String,
        prediction: String,
        #[serde(skip)]
        cell: [usize; 2],
    },
    Values {
        targets: Vec<f64>,
    },
}

impl Evaluation {
    /// `values` and `fold` go by the place in `rows`.
    pub fn new(
        kind: EvaluatedRows,
        data: &Diagrams,
        truth: &Truth,
        task: Task,
        rows: &[usize],
        values: &Matrix,
        fold: impl Fn(usize) -> Option<String>,
    ) -> Self {
        let (names, mut cells) = (truth.names(), BTreeMap::<_, usize>::new());
        let mut answer = |row: usize, own: &[f32]| match truth {
            Truth::Classes { codes, .. } => {
                let cell = [codes[row] as usize, largest(own)];
                *cells.entry(cell).or_default() += 1;
                Answer::Class { label: names[cell[0]].clone(), prediction: names[cell[1]].clone(), cell }
            }
            Truth::Values(targets) | Truth::Labels(targets) => {
                Answer::Values { targets: targets.row(row).into() }
            }
        };
        let prediction = |(place, (&row, own)): (usize, (&usize, &[f32]))| Prediction {
            id: data.id(row).into(),
            fold: fold(place),
            answer: answer(row, own),
            values: own.into(),
        };
        let predictions = rows.iter().zip(values.iter()).enumerate().map(prediction).collect();
        let confusion = cells.into_iter().map(|(cell, diagrams)| {
            let [label, prediction] = cell.map(|class| names[class].clone());
            Confusion { label, prediction, diagrams, cell }
        });
        let score = |&metric: &Metric| (metric, metric.score(truth, rows, values.values()));
        let metrics = Metric::all_for(task).iter().map(score).collect();
        let per_output = OutputScores::each(truth, rows, |metric, column| {
            metric.of_target(truth, column, rows, values.values())
        });
        Self {
            rows: kind,
            outputs: names.into(),
            metrics,
            per_output,
            confusion: confusion.collect(),
            predictions,
        }
    }

    /// For two classes that both occur, the false and true positive rates of the second at each threshold.
    pub fn roc_curve(&self) -> Option<Vec<[f64; 2]>> {
        let case = |one: &Prediction| Some((*one.values.get(1)?, one.cell()?[0]));
        let cases = self.predictions.iter().filter(|_| self.outputs.len() == 2).map(case);
        let mut cases: Vec<_> = cases.collect::<Option<_>>()?;
        cases.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let (mut counts, mut curve) = ([0.0; 2], vec![[0.0; 2]]);
        for tied in cases.chunk_by(|a, b| a.0 == b.0) {
            tied.iter().for_each(|&(_, class)| counts[class] += 1.0);
            curve.push(counts);
        }
        let rates =
            curve.into_iter().map(|[negatives, positives]| [negatives / counts[0], positives / counts[1]]);
        (!counts.contains(&0.0)).then(|| rates.collect())
    }

    /// Each diagram's true and predicted value of one target.
    pub fn pairs(&self, target: usize) -> Vec<[f64; 2]> {
        self.predictions.iter().filter_map(|one| one.pair(target)).collect()
    }
}

impl Prediction {
    /// The places of its label and its predicted class.
    pub fn cell(&self) -> Option<[usize; 2]> {
        match self.answer {
            Answer::Class { cell, .. } => Some(cell),
            Answer::Values { .. } => None,
        }
    }

    /// The true and the predicted value of one target, if it was measured.
    pub fn pair(&self, target: usize) -> Option<[f64; 2]> {
        match &self.answer {
            Answer::Class { .. } => None,
            Answer::Values { targets } => {
                Some([targets[target], f64::from(self.values[target])]).filter(|own| !own[0].is_nan())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_area_under_the_curve_is_the_metric_ties_included() {
        let data = Diagrams::from_diagrams([[]; 5]).unwrap().with_labels([0, 1, 0, 1, 1]).unwrap();
        let values =
            Matrix::new([0.1, 0.4, 0.4, 0.3, 0.9].into_iter().flat_map(|p| [1.0 - p, p]).collect(), 2);
        let truth = Truth::of(&data, Task::Binary).unwrap();
        let tested = Evaluation::new(
            EvaluatedRows::Test,
            &data,
            &truth,
            Task::Binary,
            &[0, 1, 2, 3, 4],
            &values,
            |_| None,
        );
        let curve = tested.roc_curve().unwrap();
        let area: f64 =
            curve.windows(2).map(|ends| (ends[1][0] - ends[0][0]) * (ends[0][1] + ends[1][1]) / 2.0).sum();
        assert!((area - 0.75).abs() < 1e-12 && tested.metrics[&Metric::RocAuc] == Some(0.75));
    }
}
