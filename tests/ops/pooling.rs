//! The ops of the encoders and bodies without self-attention.

use ppe::ops::Precision::{Full, Half};
use ppe::ops::Rows::{Sets, Tokens};

use crate::harness::{Attend, Mode, Net, Node, Product, Run, Runner, assert_same_bits, check};

/// Sets on both sides of one and of two pieces, then more sets than a tile has rows.
fn long_and_many_sets(net: &Net) -> Vec<Run> {
    let many: Vec<usize> = (0..83).map(|set| set % 4).collect();
    vec![net.draw(0, &[3, 513, 0, 512, 1025, 17]), net.draw(1, &many), net.draw(3, &[0, 1])]
}

fn check_backward(net: &Net) {
    check(net, Mode::Upstream, &long_and_many_sets(net));
}

fn fourier_sums(count: usize, channels: usize, apart: bool, learned: bool) -> Net {
    let mut net = Net::new(format!(
        "sums of {count} frequencies, {channels} channels, apart {apart}, learned {learned}"
    ));
    let frequencies = net.table("frequencies", count, 2, 4.0);
    net.push(Node::FourierSums { frequencies, channels, apart, learned });
    net
}

#[test]
fn fourier_sums_together_and_apart_with_the_gradient_of_the_frequencies() {
    for (count, channels, apart) in [(16, 0, false), (37, 3, false), (141, 4, true), (1, 33, true)] {
        let net = fourier_sums(count, channels, apart, true);
        let mut runs = long_and_many_sets(&net);
        runs[0].points[..600].sort_by_key(|point| point.channel);
        runs[0].points[7].channel = u32::MAX;
        check(&net, Mode::Upstream, &runs);
    }
}

#[test]
fn the_summary_alone_and_under_a_product() {
    for (count, channels, dropout) in [(16, 3, true), (21, 2, false)] {
        let mut net = Net::new(format!("summary of {count} frequencies, {channels} channels"));
        let summary = net.summary(count, channels, dropout);
        let mut runs = long_and_many_sets(&net);
        runs[0].points[1].death = 7.0;
        check(&net, Mode::Inference, &runs);
        net.linear("linear", summary, 32, Product::default());
        check_backward(&net);
    }
}

#[test]
fn a_product_of_fixed_fourier_sums_and_their_means() {
    let mut net = fourier_sums(16, 2, true, false);
    let means = net.push(Node::Means { x: 0, with_sums: true });
    let residual = Some(net.input("residual", Sets, 64, Full));
    net.linear("linear", means, 64, Product { residual, ..Product::default() });
    check_backward(&net);
}

#[test]
fn a_sets_sum_has_the_same_bits_wherever_it_lies_in_the_batch() {
    let net = fourier_sums(16, 3, true, false);
    let (mut runner, late) = (Runner::new(&net, Mode::Inference), net.draw(0, &[37, 1300]));
    let mut alone = net.draw(0, &[1300]);
    (alone.weights, alone.points) = (late.weights.clone(), late.points[37..].to_vec());
    let mut found = runner.run(&[late]).remove(0);
    found[0].matrix = found[0].matrix.select(&[1], 0..net.shapes[0].1);
    assert_same_bits("behind another set, then alone", &alone, &found, &runner.run(&[alone.clone()])[0]);
}

#[test]
fn token_sums_in_both_precisions() {
    for (precision, width, skips_first, counted) in
        [(Full, 160, false, false), (Half, 32, true, true), (Half, 544, false, true)]
    {
        let mut net = Net::new(format!("token sums: {precision:?} x {width}, {skips_first}, {counted}"));
        let x = net.input("x", Tokens, width, precision);
        net.push(Node::TokenSums { x, skips_first, counted });
        check_backward(&net);
    }
}

#[test]
fn sums_means_and_gelu_add_to_gradients_that_are_there() {
    let mut net = Net::new("every tensor used twice");
    let x = net.input("x", Tokens, 96, Full);
    let gelus = [false, true].map(|dropout| net.push(Node::Gelu { x, dropout, full_precision: true }));
    let x = net.push(Node::Add(gelus[0], gelus[1]));
    let sums = [true, false].map(|skips_first| net.push(Node::TokenSums { x, skips_first, counted: false }));
    let x = net.push(Node::Add(sums[0], sums[1]));
    let means = [(); 2].map(|()| net.push(Node::Means { x, with_sums: false }));
    net.push(Node::Add(means[0], means[1]));
    check(&net, Mode::Upstream, &net.draw_group());
}

#[test]
fn sums_and_means_of_each_channel() {
    for (precision, cols, channels) in [(Full, 64, 2), (Half, 32, 33)] {
        let mut net = Net::new(format!("{channels} channels apart: {precision:?} x {cols}"));
        let x = net.input("x", Tokens, cols, precision);
        let [x, again] = [(); 2].map(|()| net.push(Node::ChannelSums { x, channels }));
        let means = net.push(Node::ChannelMeans { x, channels, cols });
        net.push(Node::Add(means, again));
        let mut runs = if channels == 2 { long_and_many_sets(&net) } else { vec![net.draw(0, &[40, 0, 5])] };
        for (place, point) in runs.iter_mut().flat_map(|run| run.points.iter_mut().enumerate()) {
            // Some points are in no channel.
            point.channel = (place / (1 + place / 600) % (channels + 1)) as u32;
        }
        check(&net, Mode::Upstream, &runs);
    }
}

#[test]
fn means_beside_their_sums() {
    let mut net = Net::new("means and sums of 160");
    let x = net.input("x", Sets, 160, Full);
    net.push(Node::Means { x, with_sums: true });
    check_backward(&net);
}

#[test]
fn gelu_with_dropout_in_half_precision() {
    let mut net = Net::new("gelu of 160");
    let x = net.input("x", Tokens, 160, Half);
    net.push(Node::Gelu { x, dropout: true, full_precision: false });
    for mode in [Mode::Upstream, Mode::Inference] {
        check(&net, mode, &net.draw_group());
    }
}

#[test]
fn point_tokens_with_and_without_each_part() {
    for (width, channels, cls, coordinates) in
        [(160, 3, true, true), (32, 0, false, true), (64, 70, true, false)]
    {
        let mut net = Net::new(format!("point tokens: {width}, {channels} channels, {cls}, {coordinates}"));
        net.point_tokens(width, channels, cls, coordinates);
        check(&net, Mode::Upstream, &net.draw_group());
    }
}

#[test]
fn embed_with_learned_frequencies() {
    let mut net = Net::new("embed with 83 learned frequencies");
    let id = net.embed(96, 83, 3);
    let Node::Embed { learned, .. } = &mut net.nodes[id] else { unreachable!() };
    *learned = true;
    check(&net, Mode::Upstream, &net.draw_group());
}

#[test]
fn a_learned_query_attends_to_the_points_alone() {
    let mut net = Net::new("a learned query over masked tokens");
    let (table, tokens) = (net.table("query", 1, 160, 1.0), net.input("kv", Tokens, 64, Half));
    let row = net.push(Node::LearnedRow(table));
    let queries = Some(net.linear("project", row, 32, Product::default()));
    let weights = Some(net.push(Node::PointMask));
    net.push(Node::Attention { tokens, heads: 2, options: Attend { queries, weights, ..Attend::default() } });
    check_backward(&net);
}
