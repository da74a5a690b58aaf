//! Dropout at other rates than the step's own.

use ppe::ops::Precision::{Full, Half};
use ppe::ops::Rows::{Sets, Tokens};
use ppe::ops::dropout::Mask;
use ppe::ops::{Dropout, Parameters, Step};
use ppe::tape::Tape;

use crate::harness::{Attend, Mode, Net, Node, check};

#[test]
fn values_are_dropped_at_the_rate_of_the_tape() {
    for (rows, cols, precision) in [(Tokens, 160, Full), (Sets, 32, Half)] {
        let mut net = Net::new(format!("dropout of {rows:?}"));
        let x = net.input("x", rows, cols, precision);
        net.push(Node::Dropout { x, rate: 0.3 });
        check(&net, Mode::Upstream, &net.draw_group());
    }
}

#[test]
fn a_path_is_dropped_for_whole_sets() {
    for rows in [Tokens, Sets] {
        let mut net = Net::new(format!("dropped path of {rows:?}"));
        let before = net.input("x", rows, 64, Full);
        let after = net.feed_forward("block", before, 32, true);
        net.push(Node::DropPath { before, after, rate: 0.4 });
        check(&net, Mode::Upstream, &net.draw_group());
        check(&net, Mode::Inference, &net.draw_group());
    }
}

#[test]
fn attention_may_have_a_rate_of_its_own() {
    let mut net = Net::new("attention's own dropout");
    let tokens = net.input("qkv", Tokens, 96, Half);
    net.push(Node::Attention { tokens, heads: 2, options: Attend { dropout: true, ..Attend::default() } });
    let mut runs = net.draw_group();
    runs[0].step.attention_dropout = Some(0.6);
    runs[1].step.attention_dropout = Some(0.0);
    check(&net, Mode::Upstream, &runs);
}

#[test]
fn each_rate_is_the_share_that_is_dropped() {
    let step = Step { dropout: 0.5, attention_dropout: Some(0.2), ..Step::default() };
    let rows = Mask::of_rows(&step, 1);
    for (mask, rate) in [(rows, 0.5), (rows.at_rate(0.1), 0.1), (Mask::of_attention(&step, 1, 0, 0), 0.2)] {
        let factors: Vec<f32> = (0..10_000).map(|row| mask.factor(row, 0)).collect();
        let dropped = factors.iter().filter(|&&factor| factor == 0.0).count() as f32 / 1e4;
        assert!((dropped - rate).abs() < 0.02, "{dropped} at rate {rate}");
        assert!((factors.iter().sum::<f32>() / 1e4 - 1.0).abs() < 0.04, "the mean at rate {rate}");
    }
}

#[test]
fn a_rate_that_is_no_share_is_refused() {
    let mut tape = Tape::training(&Parameters::new());
    let x = tape.input(Sets, 32, Full).unwrap();
    for rate in [1.0, -0.1, f32::NAN] {
        let refusal = tape.apply(Dropout { x, rate }).unwrap_err().to_string();
        assert!(refusal.contains(&format!("the dropout rate is {rate}")), "{refusal}");
    }
}
