//! How much each training diagram counts: by its own weight, and by its class's.

use serde::{Deserialize, Serialize};

use super::{Truth, mean};
use crate::Diagrams;
use crate::names::by_name;

/// How much each class counts in the loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ClassWeights {
    /// All diagrams alike.
    #[default]
    None,
    /// In inverse proportion to its training rows, so that all classes count alike.
    Balanced,
}

by_name!(ClassWeights);

pub(crate) struct Weighting<'a> {
    truth: &'a Truth,
    samples: Option<&'a [f64]>,
    /// The mean of those over the training rows.
    unit: f64,
    /// Empty if all classes count alike.
    classes: Vec<f32>,
}

impl<'a> Weighting<'a> {
    /// For training on `rows`.
    pub fn new(data: &'a Diagrams, truth: &'a Truth, class_weights: ClassWeights, rows: &[usize]) -> Self {
        let samples = data.weights();
        let unit = samples.and_then(|own| mean(rows.iter().map(|&row| own[row]))).filter(|&own| own > 0.0);
        let plain = Self { truth, samples, unit: unit.unwrap_or(1.0), classes: Vec::new() };
        if class_weights == ClassWeights::None {
            return plain;
        }
        let sizes = truth.class_sizes(rows.iter().copied(), |row| plain.of_sample(row));
        let even = rows.len() as f32 / sizes.iter().filter(|&&size| size > 0.0).count() as f32;
        let weight = |size: f64| if size > 0.0 { (even / size as f32).min(f32::MAX) } else { 1.0 };
        Self { classes: sizes.into_iter().map(weight).collect(), ..plain }
    }

    /// Whether every row's weight is 1.
    pub fn is_even(&self) -> bool {
        self.samples.is_none() && self.classes.is_empty()
    }

    /// The weight that the data gives `row`, where the training rows' mean is 1.
    pub fn of_sample(&self, row: usize) -> f64 {
        self.samples.map_or(1.0, |own| own[row] / self.unit)
    }

    /// The same, times the weight of its class.
    pub fn of(&self, row: usize) -> f64 {
        let of_class = self.truth.class(row).and_then(|class| self.classes.get(class as usize));
        self.of_sample(row) * of_class.map_or(1.0, |&own| f64::from(own))
    }
}
