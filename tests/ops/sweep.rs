//! Wider checks than the emulator has time for.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ppe::ops::HEAD_SIZES;
use rayon::prelude::*;

use crate::attention::Case;
use crate::harness::{Mode, Net, Shape, check};

/// Checks every case, side by side, so that one run shows all that fail.
pub fn check_all<T: Copy + Send + Sync + std::fmt::Debug>(cases: &[T], check: impl Fn(T) + Sync) {
    let failed: Vec<&T> =
        cases.par_iter().filter(|&&case| catch_unwind(AssertUnwindSafe(|| check(case))).is_err()).collect();
    assert!(failed.is_empty(), "{} of {} cases failed: {failed:?}", failed.len(), cases.len());
}

fn attention_cases() -> Vec<Case> {
    let options = |size| {
        (0..8).map(move |bits| Case {
            readout: bits & 1 != 0,
            weights: bits & 2 != 0,
            dropout: bits & 4 != 0,
            ..Case::within(size)
        })
    };
    HEAD_SIZES.into_iter().flat_map(options).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn attention_with_every_head_size_and_option() {
    check_all(&attention_cases(), Case::check);
}

#[test]
#[ignore = "needs a GPU"]
fn attention_over_thousands_of_tokens() {
    let mut cases = attention_cases();
    cases.retain(|case| case.weights == case.dropout && [16, 32, 64, 128].contains(&case.size));
    check_all(&cases, |case| {
        let net = case.net();
        let mut run = net.draw(0, &[2500, 3, 1025]);
        case.poison(&mut run);
        check(&net, Mode::Upstream, &[run]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn transformers_of_every_width() {
    let shape = |width: usize| {
        let sizes: Vec<usize> = HEAD_SIZES.into_iter().filter(|size| width.is_multiple_of(*size)).collect();
        Shape {
            width,
            heads: width / sizes[width / 32 % sizes.len()],
            hidden: 2 * width + 32,
            full_layers: 2,
        }
    };
    check_all(&(32..=512).step_by(32).map(shape).collect::<Vec<_>>(), |shape| {
        let net = Net::transformer(shape);
        check(&net, Mode::Loss, &net.draw_group());
    });
}
