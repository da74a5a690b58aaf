//! The clip, AdamW, and what `Weights` keeps.

use ppe::ops::{Precision, Rows, Step};

use crate::harness::{Matrix, Mode, Net, Node, Product, Run, Runner, assert_close, assert_same_bits};

/// Has a table that is shorter than a patch, matrices of several patches, and a parameter without a use.
fn classifier() -> Net {
    let mut net = Net::new("a classifier for the optimiser");
    let tokens = net.embed(96, 5, 3);
    net.affine("unused", 32, 32);
    let first = net.push(Node::FirstRows(tokens));
    let x = net.input("x", Rows::Sets, 160, Precision::Half);
    let x =
        net.linear("mix", x, 96, Product { residual: Some(first), frozen_bias: 8..40, ..Product::default() });
    let norm = Some(net.norm("head", 96));
    let logits = net.linear("head", x, 32, Product { norm, full_precision: true, ..Product::default() });
    net.push(Node::CrossEntropy { logits, classes: 7 });
    net
}

fn read(runner: &Runner, run: usize) -> Vec<f64> {
    runner.weights.read(run).unwrap().into_iter().map(f64::from).collect()
}

/// PyTorch's `clip_grad_norm_` and `AdamW`.
struct Adam {
    first: Vec<f64>,
    second: Vec<f64>,
}

impl Adam {
    /// The change of each weight.
    fn step(&mut self, step: &Step, weights: &[f64], gradient: &[f32]) -> Vec<f64> {
        let [rate, decay, clip] = [step.rate, step.decay, step.clip].map(f64::from);
        let norm = gradient.iter().map(|&slope| f64::from(slope).powi(2)).sum::<f64>().sqrt();
        let change = |i: usize| {
            let slope = f64::from(gradient[i]) * (clip / (norm + 1e-6)).min(1.0);
            self.first[i] = 0.9 * self.first[i] + 0.1 * slope;
            self.second[i] = 0.999 * self.second[i] + 0.001 * slope * slope;
            let first = self.first[i] / (1.0 - 0.9_f64.powi(step.number as i32));
            let second = self.second[i] / (1.0 - 0.999_f64.powi(step.number as i32));
            -rate * (decay * weights[i] + first / (second.sqrt() + 1e-8))
        };
        (0..weights.len()).map(change).collect()
    }
}

/// The reference is given the device's own gradients, so that both devices are held to f32 rounding.
#[test]
fn each_run_is_clipped_and_stepped_with_its_own_settings() {
    let net = classifier();
    let mut runner = Runner::new(&net, Mode::Learn);
    runner.write_weights(&(0..4).map(|index| net.draw(index, &[1])).collect::<Vec<_>>());
    let zeros = vec![0.0; net.parameters.len()];
    let mut optimisers = [(); 4].map(|()| Adam { first: zeros.clone(), second: zeros.clone() });
    let mut losses = [const { Vec::new() }; 4];

    for round in 0..5 {
        // Never clipped; clipped now and then; clipped until Adam's epsilon matters; resting in one round.
        let clips = [f32::INFINITY, [0.1, 1e3][round % 2], 1e-6, 1.0];
        let draw = |index: usize| {
            let run = net.draw(index, &vec![1 + round; [70, 9, 16, 3][index]]);
            let (rate, decay) = (0.05 + 0.02 * (index + round) as f32, [0.0, 0.3, 0.01, 1.0][index]);
            let step =
                Step { number: losses[index].len() as u32 + 1, rate, decay, clip: clips[index], ..run.step };
            Run { step, weights: read(&runner, index), ..run }
        };
        let runs: Vec<Run> = (0..if round == 2 { 3 } else { 4 }).map(draw).collect();
        let found = runner.step(&runs);
        // This holds only if the last step also updated the copies that the products read.
        runner.compare(&runs, &found);

        for (run, found) in runs.iter().zip(&found) {
            losses[run.index].push(found[0].matrix.values.iter().sum::<f64>());
            let gradient = runner.program.gradient(run.index).unwrap();
            let changes = optimisers[run.index].step(&run.step, &run.weights, &gradient);
            let after = read(&runner, run.index);
            for named in &net.named {
                let (rows, cols, first) = (named.param.rows(), named.param.cols(), named.param.range().start);
                let of = |value: &dyn Fn(usize) -> f64| {
                    Matrix::from_fn(rows, cols, |r, c| value(first + r * cols + c))
                };
                let learns = !named.name.starts_with("unused") && named.name != "embed.frequencies";
                let expected = of(&|i| run.weights[i] + if learns { changes[i] } else { 0.0 });
                let what = format!("AdamW: round {round}, run {}, {}", run.index, named.name);
                assert_close(&what, &of(&|i| after[i]), &expected, if learns { 2e-6 } else { 0.0 });
            }
        }
    }

    for (progress, losses) in runner.weights.take_progress().unwrap().iter().zip(&losses) {
        let mean = losses.iter().sum::<f64>() / losses.len() as f64;
        approx::assert_relative_eq!(f64::from(progress.mean_loss().unwrap()), mean, max_relative = 1e-5);
    }
    assert!(runner.weights.take_progress().unwrap().iter().all(|progress| progress.mean_loss().is_none()));
}

#[test]
fn a_snapshot_brings_back_one_run_and_its_results() {
    let net = classifier();
    let mut runner = Runner::new(&net, Mode::Learn);
    let mut runs = [0, 1].map(|index| net.draw(index, &[2; 9]));
    runs.iter_mut().for_each(|run| run.step.rate = 0.05);
    assert!(read(&runner, 1).iter().all(|&weight| weight == 0.0), "fresh weights are not zeros");
    runner.run(&runs);
    runner.weights.snapshot(1).unwrap();
    let kept = read(&runner, 1);
    let after_snapshot = runner.step(&runs);
    let other = read(&runner, 0);
    assert!(read(&runner, 1) != kept, "the step changed nothing");

    runner.weights.restore(1).unwrap();
    assert!(read(&runner, 1) == kept, "the restored weights differ from the snapshot");
    assert!(read(&runner, 0) == other, "restoring run 1 changed run 0");
    assert_same_bits(
        "after the snapshot, then after restoring",
        &runs[1],
        &after_snapshot[1],
        &runner.step(&runs)[1],
    );

    runner.weights.restore(0).unwrap();
    assert!(read(&runner, 0).iter().all(|&weight| weight == 0.0), "a run without a snapshot is not zeros");
}
