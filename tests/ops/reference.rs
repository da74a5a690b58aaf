//! The tests' own oracle is tested: its gradients by finite differences, its verdicts on planted faults.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ppe::ops::{Precision, Rows};

use crate::harness::reference::evaluate;
use crate::harness::{Arithmetic, Attend, Mode, Net, Node, Product, Run, Runner, Shape};

/// Compares each gradient with the slope of `upstream · result` along an irregular direction.
fn check_by_finite_differences(net: &Net, run: &Run) {
    const STEP: f64 = 1e-6;
    let objective = |run: &Run| -> f64 {
        let result = &evaluate(net, run, Mode::Upstream, Arithmetic::Exact)[0].matrix;
        result.values.iter().zip(&run.upstream.values).map(|(y, dy)| y * dy).sum()
    };
    let direction = |i: usize| ((i * i + 1) as f64).sin();
    let tensors = evaluate(net, run, Mode::Upstream, Arithmetic::Exact);
    // Frequencies are constants, whose gradient is zero by definition.
    for tensor in tensors[1..].iter().filter(|tensor| !tensor.name.ends_with("frequencies")) {
        let of = tensor.name.trim_start_matches("gradient of ");
        let moved = |step: f64| {
            let mut run = run.clone();
            let input =
                net.nodes.iter().position(|node| matches!(node, Node::Input { name, .. } if *name == of));
            let values = match input {
                Some(node) => &mut run.input(node).values[..],
                None => {
                    &mut run.weights[net.named.iter().find(|named| named.name == of).unwrap().param.range()]
                }
            };
            values.iter_mut().enumerate().for_each(|(i, value)| *value += step * direction(i));
            objective(&run)
        };
        let measured = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
        let derived: f64 =
            tensor.matrix.values.iter().enumerate().map(|(i, slope)| slope * direction(i)).sum();
        assert!(
            derived != 0.0 && (measured - derived).abs() <= 1e-7 + 1e-6 * derived.abs(),
            "{}: {} gives a slope of {derived}, but finite differences give {measured}",
            net.name,
            tensor.name
        );
    }
}

#[test]
fn gradients_of_a_classifier_equal_finite_differences() {
    let net = Net::transformer(Shape { width: 32, heads: 2, hidden: 64, full_layers: 1 });
    check_by_finite_differences(&net, &net.draw(0, &[4, 1, 7]));
}

#[test]
fn gradients_of_the_other_ops_equal_finite_differences() {
    let mut net = Net::new("weighted attention, add, layer norm and squared error");
    let qkv = net.input("qkv", Rows::Tokens, 96, Precision::Half);
    let x = net.input("x", Rows::Tokens, 32, Precision::Half);
    let options =
        Attend { weights: Some(net.key_weights()), scale: Some(0.4), dropout: true, ..Attend::default() };
    let mixed = net.push(Node::Attention { tokens: qkv, heads: 4, options });
    let sum = net.push(Node::Add(mixed, x));
    let x = net.linear("out", sum, 32, Product { full_precision: true, ..Product::default() });
    let table = net.norm("final", 32);
    let x = net.push(Node::LayerNorm { x, table });
    let (predictions, targets) = (net.push(Node::FirstRows(x)), net.targets(3));
    net.push(Node::SquaredError { predictions, targets });
    check_by_finite_differences(&net, &net.draw(0, &[6, 1, 9, 5]));
}

#[test]
fn one_wrong_element_fails_the_comparison_and_is_named() {
    let mut net = Net::new("planted fault");
    let x = net.input("x", Rows::Tokens, 32, Precision::Half);
    net.linear("product", x, 32, Product::default());
    let (runs, runner) = (net.draw_group(), Runner::new(&net, Mode::Upstream));
    let right: Vec<_> =
        runs.iter().map(|run| evaluate(&net, run, Mode::Upstream, Arithmetic::Exact)).collect();
    runner.compare(&runs, &right);
    for error in [0.1, f64::NAN, f64::INFINITY] {
        let mut wrong = right.clone();
        wrong[1][1].matrix[(6, 9)] += error;
        let panic = catch_unwind(AssertUnwindSafe(|| runner.compare(&runs, &wrong))).unwrap_err();
        let message = panic.downcast_ref::<String>().unwrap();
        let place = "gradient of x: worst at run 1 row 6 (row 1 of the 32 of set 1) column 9";
        assert!(message.contains(place), "{message}");
    }
}
