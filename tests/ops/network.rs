//! Runs `ppe::model::Network`, for the tests that compare it with PyTorch and across devices.

use std::collections::BTreeMap;

use ppe::model::Network;
use ppe::ops::{Batch, CrossEntropy, Point, Step, Weights};
use ppe::tape::Tape;
use ppe::{Device, Result};

use crate::harness::Matrix;

/// One run that sees the same diagrams in every step.
pub struct Training {
    pub network: Network,
    pub weights: Vec<f32>,
    pub points: Vec<Point>,
    pub point_counts: Vec<usize>,
    pub labels: Vec<u32>,
    pub step: Step,
    pub steps: u32,
}

impl Training {
    /// The first step's `logits` and `gradient/NAME`, and the `losses` of all steps.
    pub fn run(&self, device: &Device) -> Result<BTreeMap<String, Matrix>> {
        let network = &self.network;
        let mut tape = Tape::training(network.parameters()).for_device(device);
        let logits = network.logits(&mut tape, self.step.dropout > 0.0)?;
        tape.output(logits)?;
        let loss = tape.apply(CrossEntropy { logits, classes: network.outputs() })?;
        tape.minimise(loss)?;
        let weights = Weights::trainable(device, network.parameters(), 1)?;
        weights.write(0, &self.weights)?;
        let mut program = tape.compile(&weights)?;

        let (mut results, mut losses) = (BTreeMap::new(), Vec::new());
        for number in 1..=self.steps {
            program.load(&self.batch(Step { number, ..self.step }))?;
            program.run()?;
            losses.push(program.read(loss)?.iter().sum());
            if number == 1 {
                let padded = Matrix::from_f32(logits.cols(), &program.read(logits)?);
                let sets: Vec<usize> = (0..padded.rows).collect();
                results.insert("logits".into(), padded.select(&sets, 0..network.outputs()));
                for (name, tensor) in network.tensors(&program.gradient(0)?)? {
                    let cols = tensor.shape[tensor.shape.len() - 1];
                    results.insert(format!("gradient/{name}"), Matrix::from_f32(cols, &tensor.values));
                }
            }
        }
        results.insert("losses".into(), Matrix::from_f32(losses.len(), &losses));

        // Fixed frequencies have no gradient, and the caller checks which ones are there.
        results.retain(|name, found| {
            name != "gradient/frequencies" || found.values.iter().any(|&slope| slope != 0.0)
        });
        let trained = weights.read(0)?;
        assert!(
            network.flat_weights(&network.tensors(&trained)?)? == trained,
            "the padding is no longer zeros"
        );
        Ok(results)
    }

    fn batch(&self, step: Step) -> Batch {
        let (mut batch, mut bounds, mut sets) = (Batch::new(), vec![0], Vec::new());
        batch.points_mut().extend(&self.points);
        self.point_counts.iter().for_each(|count| bounds.push(bounds[bounds.len() - 1] + count));
        self.network.tokenise(batch.points_mut(), &bounds, &mut sets);
        let sets = sets.iter().zip(&self.labels).map(|(set, &label)| set.label(label));
        batch.push_run(0, step, sets);
        batch
    }
}
