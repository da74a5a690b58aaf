//! Ops in which a row depends on no other row.

use ppe::ops::Precision::{Full, Half};
use ppe::ops::Rows::{Sets, Tokens};
use ppe::ops::{Batch, Points};

use crate::harness::{Mode, Net, Node, Product, Run, Runner, assert_same_bits, batch, check, device};

fn check_backward(net: &Net) {
    check(net, Mode::Upstream, &net.draw_group());
}

/// Fewer rows, for wide ops: one run of two tiles and a bit, and one of less than a band.
fn few_rows(net: &Net) -> Vec<Run> {
    vec![net.draw(0, &[65, 0, 17, 63]), net.draw(1, &[3])]
}

/// More sets than a tile has rows, in the first run.
fn many_sets(net: &Net) -> Vec<Run> {
    let lengths: Vec<usize> = (0..131).map(|set| set % 4).collect();
    vec![net.draw(0, &lengths), net.draw(1, &[2; 17]), net.draw(2, &[1; 64]), net.draw(3, &[4])]
}

fn embedding(width: usize, frequencies: usize, channels: usize) -> Net {
    let mut net = Net::new(format!("embed: width {width}, {frequencies} frequencies, {channels} channels"));
    net.embed(width, frequencies, channels);
    net
}

#[test]
fn embed_at_the_base_shape() {
    check_backward(&embedding(128, 64, 4));
}

#[test]
fn embed_with_padded_features_and_no_channels() {
    check_backward(&embedding(96, 5, 0));
}

#[test]
fn embed_with_many_frequencies_and_channels() {
    let net = embedding(160, 83, 71);
    let mut runs = many_sets(&net);
    for (row, point) in runs[0].points.iter_mut().enumerate() {
        point.channel = if row == 5 { u32::MAX } else { row as u32 % 75 };
    }
    check(&net, Mode::Upstream, &runs);
}

#[test]
fn embed_keeps_its_accuracy_at_phases_of_many_turns() {
    let net = embedding(128, 64, 4);
    let mut runs = net.draw_group();
    // Both are on coarse grids, so the phase is exact in f32 and only its reduction can err.
    for run in &mut runs {
        run.weights[net.named[0].param.range()].iter_mut().for_each(|f| *f = (*f * 64.0).round() / 64.0);
        for point in &mut run.points {
            [point.birth, point.death] = [point.birth, point.death].map(|x| (x * 16384.0).round() / 16.0);
        }
    }
    check(&net, Mode::Upstream, &runs);
}

#[test]
fn embed_reads_resident_points_as_it_reads_carried_ones() {
    let net = embedding(128, 64, 4);
    let (runs, mut runner) = (net.draw_group(), Runner::new(&net, Mode::Upstream));
    let carried = runner.run(&runs);
    for skipped in [0, 1] {
        let runs = &runs[skipped..];
        let points =
            Points::new(&device(), runs.iter().flat_map(|run| run.points.clone()).collect()).unwrap();
        let resident = runner.step_on(&batch(Batch::over(&points), &net, runs), runs);
        for ((run, carried), resident) in runs.iter().zip(&carried[skipped..]).zip(&resident) {
            assert_same_bits("embed: carried, then resident points", run, carried, resident);
        }
    }
}

#[test]
fn linear_plain() {
    let mut net = Net::new("linear: half 32 to half 32");
    let x = net.input("x", Tokens, 32, Half);
    net.linear("linear", x, 32, Product::default());
    check_backward(&net);
}

#[test]
fn linear_from_a_wide_input_in_full_precision() {
    let mut net = Net::new("linear: full 288 to full 96");
    let x = net.input("x", Tokens, 288, Full);
    net.linear("linear", x, 96, Product { full_precision: true, ..Product::default() });
    check_backward(&net);
}

#[test]
fn linear_with_dropout_to_a_wide_half_result() {
    let mut net = Net::new("linear: half 160 to half 416, dropout");
    let x = net.input("x", Tokens, 160, Half);
    net.linear("linear", x, 416, Product { dropout: true, ..Product::default() });
    check(&net, Mode::Upstream, &few_rows(&net));
}

fn normed_linear(width: usize, outputs: usize) -> Net {
    let mut net = Net::new(format!("linear: norm {width} to half {outputs}, frozen bias"));
    let x = net.input("x", Tokens, width, Full);
    let norm = Some(net.norm("linear", width));
    net.linear("linear", x, outputs, Product { norm, frozen_bias: 19..outputs - 27, ..Product::default() });
    net
}

#[test]
fn linear_with_a_norm_and_a_frozen_bias() {
    check_backward(&normed_linear(128, 384));
}

#[test]
fn linear_with_a_narrow_norm() {
    check_backward(&normed_linear(96, 160));
}

#[test]
fn linear_with_the_widest_norm() {
    let net = normed_linear(512, 96);
    check(&net, Mode::Upstream, &few_rows(&net));
}

#[test]
fn linear_with_dropout_and_a_residual() {
    let mut net = Net::new("linear: half 96 to 256, dropout, residual");
    let x = net.input("x", Tokens, 96, Half);
    let residual = Some(net.input("residual", Tokens, 256, Full));
    net.linear("linear", x, 256, Product { dropout: true, residual, ..Product::default() });
    check_backward(&net);
}

#[test]
fn linear_whose_input_is_its_residual() {
    // The second product gets the caller's gradient; the first gets one that it may update in place.
    let mut net = Net::new("linear: 160 on sets, twice its own residual");
    let mut x = net.input("x", Sets, 160, Full);
    for name in ["first", "second"] {
        x = net.linear(name, x, 160, Product { dropout: true, residual: Some(x), ..Product::default() });
    }
    check(&net, Mode::Upstream, &many_sets(&net));
}

fn feed_forward(width: usize, hidden: usize, dropout: bool) -> Net {
    let mut net = Net::new(format!("feed-forward: width {width}, hidden {hidden}, dropout {dropout}"));
    let x = net.input("x", Tokens, width, Full);
    net.feed_forward("feed", x, hidden, dropout);
    net
}

#[test]
fn feed_forward_at_the_base_shape() {
    check_backward(&feed_forward(128, 512, true));
}

#[test]
fn feed_forward_at_the_narrowest_width() {
    check_backward(&feed_forward(32, 96, false));
}

#[test]
fn feed_forward_whose_hidden_width_is_no_multiple_of_the_width() {
    check_backward(&feed_forward(96, 224, true));
}

#[test]
fn feed_forward_whose_hidden_width_is_below_the_width() {
    let net = feed_forward(256, 160, true);
    check(&net, Mode::Upstream, &few_rows(&net));
}

#[test]
fn feed_forward_at_the_widest_width() {
    let net = feed_forward(512, 544, false);
    check(&net, Mode::Upstream, &few_rows(&net));
}

#[test]
fn feed_forward_far_out_on_both_tails_of_gelu() {
    let net = feed_forward(32, 96, false);
    let mut runs = net.draw_group();
    let bias = net.named.iter().find(|named| named.name == "feed.up.bias").unwrap().param;
    runs.iter_mut().for_each(|run| run.weights[bias.range()].iter_mut().for_each(|bias| *bias *= 64.0));
    check(&net, Mode::Upstream, &runs);
}

fn layer_norm(width: usize) -> Net {
    let mut net = Net::new(format!("layer norm: width {width}"));
    let (x, table) = (net.input("x", Tokens, width, Full), net.norm("layer", width));
    net.push(Node::LayerNorm { x, table });
    net
}

#[test]
fn layer_norm_at_narrow_odd_and_wide_widths() {
    for width in [32, 96, 512] {
        check_backward(&layer_norm(width));
    }
}

#[test]
fn layer_norm_of_rows_that_are_flat_or_far_from_zero() {
    let net = layer_norm(96);
    let changes: [fn(f64) -> f64; 3] = [|_| 0.0, |x| x / 512.0, |x| f64::from((x + 30.0) as f32)];
    for change in changes {
        let mut run = net.draw(0, &[70]);
        *run.input(0) = run.input(0).map(change);
        check(&net, Mode::Upstream, &[run]);
    }
}

#[test]
fn first_rows_of_sets_across_tiles() {
    let mut net = Net::new("first rows: width 160");
    let x = net.input("x", Tokens, 160, Full);
    net.push(Node::FirstRows(x));
    let mut runner = Runner::new(&net, Mode::Upstream);
    runner.check(&net.draw_group());
    runner.check(&many_sets(&net));
}

#[test]
fn add_in_both_precisions() {
    for (precision, rows, width) in [(Full, Tokens, 160), (Half, Sets, 96)] {
        let mut net = Net::new(format!("add: {precision:?} {rows:?} x {width}"));
        let [a, b] = ["a", "b"].map(|name| net.input(name, rows, width, precision));
        net.push(Node::Add(a, b));
        check(&net, Mode::Upstream, &many_sets(&net));
    }
}

#[test]
fn tensors_used_several_times_sum_their_gradients() {
    let mut net = Net::new("one tensor into add, layer norm, linear, feed-forward and first rows");
    let (x, table) = (net.input("x", Tokens, 64, Full), net.norm("layer", 64));
    let doubled = net.push(Node::Add(x, x));
    let early = net.push(Node::FirstRows(x));
    let normed = net.push(Node::LayerNorm { x, table });
    let options = Product { norm: Some(table), residual: Some(normed), ..Product::default() };
    let projected = net.linear("linear", x, 64, options);
    let fed = net.feed_forward("feed", x, 32, true);
    let sum = [projected, fed, normed].into_iter().fold(doubled, |sum, term| net.push(Node::Add(sum, term)));
    let late = net.push(Node::FirstRows(sum));
    net.push(Node::Add(early, late));
    check_backward(&net);
}

#[test]
fn parameters_used_on_tokens_and_on_sets_sum_their_gradients() {
    let mut net = Net::new("one affine and one norm, used three times; one affine never used");
    let mut x = net.input("x", Tokens, 96, Full);
    let (norm, affine) = (Some(net.norm("shared", 96)), net.affine("shared", 96, 96));
    net.affine("unused", 32, 32);
    let product =
        |x| Node::Linear { x, affine, options: Product { norm, residual: Some(x), ..Product::default() } };
    x = net.push(product(x));
    x = net.push(product(x));
    x = net.push(Node::FirstRows(x));
    net.push(product(x));
    check_backward(&net);
}

/// The padding of the first input holds NaN, and one set has no weight.
fn check_loss(net: &Net, mode: Mode, outputs: usize, spread: f64) {
    let mut runs = many_sets(net);
    runs[0].set_weights[7] = 0.0;
    for x in runs.iter_mut().map(|run| run.input(0)) {
        *x = x.map(|value| value * spread);
        (0..x.rows).for_each(|row| x.row_mut(row)[outputs..].fill(f64::NAN));
    }
    for targets in runs.iter_mut().filter_map(|run| run.inputs[1].as_mut()) {
        if matches!(net.nodes[2], Node::BinaryCrossEntropy { .. }) {
            *targets = targets.map(|value| f64::from(value > 0.0));
        }
        targets.values.iter_mut().skip(2).step_by(5).for_each(|gap| *gap = f64::NAN);
    }
    check(net, mode, &runs);
}

#[test]
fn cross_entropy_with_smoothing_weights_and_padding() {
    for (cols, classes, spread) in [(32, 2, 1.0), (32, 32, 1.0), (160, 131, 1.0), (32, 5, 64.0)] {
        let mut net =
            Net::new(format!("cross-entropy: {classes} classes in {cols} columns, spread {spread}"));
        let logits = net.input("logits", Sets, cols, Full);
        net.push(Node::CrossEntropy { logits, classes });
        check_loss(&net, Mode::Loss, classes, spread);
        check_loss(&net, Mode::Upstream, classes, spread);
    }
}

#[test]
fn binary_cross_entropy_with_smoothing_weights_gaps_and_padding() {
    for (outputs, spread) in [(12, 1.0), (31, 64.0)] {
        let mut net = Net::new(format!("binary cross-entropy: {outputs} outputs, spread {spread}"));
        let (logits, targets) = (net.input("logits", Sets, 32, Full), net.targets(outputs));
        net.push(Node::BinaryCrossEntropy { logits, targets });
        check_loss(&net, Mode::Loss, outputs, spread);
        check_loss(&net, Mode::Upstream, outputs, spread);
    }
}

#[test]
fn squared_error_with_weights_gaps_and_padding() {
    for (cols, outputs) in [(32, 1), (32, 32), (160, 131)] {
        let mut net = Net::new(format!("squared error: {outputs} outputs in {cols} columns"));
        let (predictions, targets) = (net.input("predictions", Sets, cols, Full), net.targets(outputs));
        net.push(Node::SquaredError { predictions, targets });
        check_loss(&net, Mode::Loss, outputs, 1.0);
        check_loss(&net, Mode::Upstream, outputs, 1.0);
    }
}
