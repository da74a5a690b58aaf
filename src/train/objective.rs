//! What one run aims at: its answers, in the units and with the weights that its training rows give.

use std::borrow::Cow;

use super::{Epoch, Run};
use crate::Diagrams;
use crate::diagram::Variables;
use crate::model::Matrix;
use crate::ops::Set;
use crate::task::{Metric, Scaling, Task, Truth, Weighting, largest, logistic_loss};

pub(super) struct Objective<'a> {
    truth: &'a Truth,
    /// What it is trained towards: the same, but for wild targets.
    aim: Cow<'a, Truth>,
    covariates: Option<&'a Variables>,
    metric: Metric,
    weighting: Weighting<'a>,
    pub scaling: Scaling,
}

impl<'a> Objective<'a> {
    pub fn new(data: &'a Diagrams, truth: &'a Truth, covariates: Option<&'a Variables>, run: &Run) -> Self {
        let (rows, metric) = (run.split.train(), run.settings.metric);
        let weighting = Weighting::new(data, truth, run.settings.class_weights, rows);
        let aim = match run.settings.calibrate {
            true => truth.tamed(&[rows, run.split.held_out()].concat()),
            false => Cow::Borrowed(truth),
        };
        Self {
            truth,
            covariates,
            metric,
            weighting,
            scaling: Scaling::fit(covariates, &aim, rows, data.weights()),
            aim,
        }
    }

    /// The sets of `rows`, among those of all diagrams, with their labels and their weights.
    pub fn described(&self, sets: &[Set], rows: &[usize]) -> impl Iterator<Item = Set> {
        let (codes, weighting) = (self.truth.codes(), Some(&self.weighting).filter(|own| !own.is_even()));
        rows.iter().map(move |&row| {
            let set = sets[row].label(codes.get(row).copied().unwrap_or(0));
            weighting.map_or(set, |own| set.weight(own.of(row) as f32))
        })
    }

    /// Appends the covariates and targets of `rows`, for the batch.
    pub fn append_values(&self, rows: impl Iterator<Item = usize>, values: &mut Vec<f32>) {
        if !self.scaling.is_empty() {
            rows.for_each(|row| self.scaling.append([self.covariates, self.aim.targets()], row, values));
        }
    }

    /// What the network's `outputs` predict.
    pub fn predictions(&self, outputs: &Matrix) -> Matrix {
        let mut values = Vec::with_capacity(outputs.values().len());
        outputs.iter().for_each(|own| self.scaling.predict(self.truth.task(), own, &mut values));
        Matrix::new(values, outputs.columns())
    }

    /// The record of an epoch with this training `loss`, and these `outputs` for the validation `rows`.
    pub fn epoch(&self, loss: f32, rows: &[usize], outputs: &Matrix) -> Epoch {
        let (mut total, mut weights) = (0.0, 0.0);
        for (own, &row) in outputs.iter().zip(rows) {
            total += self.weighting.of(row) * self.loss(row, own);
            weights += self.weighting.of(row);
        }
        Epoch {
            loss,
            validation_score: self.metric.score(self.truth, rows, self.predictions(outputs).values()),
            validation_loss: (weights > 0.0).then(|| total / weights),
        }
    }

    fn loss(&self, row: usize, outputs: &[f32]) -> f64 {
        match self.truth {
            Truth::Classes { codes, .. } => {
                let top = f64::from(outputs[largest(outputs)]);
                let sum: f64 = outputs.iter().map(|&logit| (f64::from(logit) - top).exp()).sum();
                sum.ln() + (top - f64::from(outputs[codes[row] as usize]))
            }
            Truth::Values(targets) | Truth::Labels(targets) => {
                let wanted =
                    self.scaling.targets.iter().zip(targets.row(row)).map(|(scale, &own)| scale.apply(own));
                let loss = |(wanted, &output): (f32, &f32)| match self.truth.task() {
                    _ if wanted.is_nan() => 0.0,
                    Task::Multilabel => logistic_loss(output.into(), wanted.into()),
                    _ => (f64::from(wanted) - f64::from(output)).powi(2),
                };
                wanted.zip(outputs).map(loss).sum::<f64>() / outputs.len() as f64
            }
        }
    }
}
