//! The statistics of the dropout masks. The other tests check that the ops apply these masks.

use ppe::ops::Step;
use ppe::ops::dropout::Mask;

const SIDE: u32 = 256;
/// Standard deviations that a statistic may stray. The seeds are fixed, so no test is flaky.
const SIGMAS: f64 = 5.0;
const RATES: [f32; 3] = [0.1, 0.25, 0.5];

fn step(dropout: f32) -> Step {
    Step { seed: 42, number: 7, dropout, ..Step::default() }
}

/// The decision, shifted and scaled to mean 0 and variance 1.
fn standard(mask: Mask, rate: f32, row: u32, col: u32) -> f64 {
    let rate = f64::from(rate);
    (f64::from(mask.factor(row, col) == 0.0) - rate) / (rate * (1.0 - rate)).sqrt()
}

/// The sum of terms of mean 0 and variance 1, in standard deviations if they are uncorrelated.
fn score(terms: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = terms.fold((0.0_f64, 0.0), |(count, sum), term| (count + 1.0, sum + term));
    sum / count.sqrt()
}

fn assert_centred(what: &str, rate: f32, term: impl Fn(u32, u32) -> f64) {
    let score = score((0..SIDE * SIDE).map(|i| term(i / SIDE, i % SIDE)));
    assert!(score.abs() < SIGMAS, "{what} at rate {rate}: {score:.1} standard deviations from chance");
}

#[test]
fn the_rate_is_met_and_the_mean_is_kept() {
    for rate in [0.01, 0.1, 0.25, 0.5, 0.9] {
        let mask = Mask::of_rows(&step(rate), 1);
        assert_centred("the share dropped", rate, |row, col| standard(mask, rate, row, col));
        assert!((0..SIDE).all(|col| [0.0, 1.0 / (1.0 - rate)].contains(&mask.factor(3, col))));
    }
    let mask = Mask::of_rows(&step(0.0), 1);
    assert!((0..SIDE * SIDE).all(|i| mask.factor(i / SIDE, i % SIDE) == 1.0));
}

#[test]
fn the_counts_of_rows_and_columns_vary_as_chance_has_it() {
    for rate in RATES {
        let mask = Mask::of_rows(&step(rate), 1);
        let of_row = |row| score((0..SIDE).map(|col| standard(mask, rate, row, col)));
        let of_col = |col| score((0..SIDE).map(|row| standard(mask, rate, row, col)));
        for (what, line) in [("rows", &of_row as &dyn Fn(u32) -> f64), ("columns", &of_col)] {
            let excess = score((0..4096).map(|index| (line(index).powi(2) - 1.0) / 2f64.sqrt()));
            assert!(excess.abs() < SIGMAS, "the variance of {what} at rate {rate} is off by {excess:.1}");
        }
    }
}

#[test]
fn elements_of_one_mask_are_uncorrelated() {
    for rate in RATES {
        let at = |row, col| standard(Mask::of_rows(&step(rate), 1), rate, row, col);
        for gap in [1, 2, 8, 16, 64] {
            assert_centred(&format!("rows {gap} apart"), rate, |r, c| at(r, c) * at(r + gap, c));
            assert_centred(&format!("columns {gap} apart"), rate, |r, c| at(r, c) * at(r, c + gap));
            // A mask made of row and column factors is likeliest to fail on a rectangle's corners.
            assert_centred(&format!("corners {gap} apart"), rate, |r, c| {
                at(r, c) * at(r + gap, c) * at(r, c + gap) * at(r + gap, c + gap)
            });
        }
        assert_centred("the transpose", rate, |r, c| at(r, c + SIDE) * at(c + SIDE, r));
    }
}

#[test]
fn masks_of_other_steps_seeds_sites_sets_and_heads_are_uncorrelated() {
    for rate in RATES {
        let base = step(rate);
        let masks = [
            ("the base", Mask::of_rows(&base, 1)),
            ("the next site", Mask::of_rows(&base, 2)),
            ("the next step", Mask::of_rows(&Step { number: 8, ..base }, 1)),
            ("the next seed", Mask::of_rows(&Step { seed: 43, ..base }, 1)),
            ("a seed with other high bits", Mask::of_rows(&Step { seed: 42 + (1 << 32), ..base }, 1)),
            ("attention", Mask::of_attention(&base, 1, 0, 0)),
            ("attention's next site", Mask::of_attention(&base, 2, 0, 0)),
            ("attention's next set", Mask::of_attention(&base, 1, 1, 0)),
            ("attention's next head", Mask::of_attention(&base, 1, 0, 1)),
            ("attention's next step", Mask::of_attention(&Step { number: 8, ..base }, 1, 0, 0)),
        ];
        for (index, &(first, a)) in masks.iter().enumerate() {
            for &(second, b) in &masks[..index] {
                assert_centred(&format!("{first} and {second}"), rate, |row, col| {
                    standard(a, rate, row, col) * standard(b, rate, row, col)
                });
            }
        }
    }
}

#[test]
fn one_element_is_dropped_at_the_rate_over_the_steps() {
    for rate in RATES {
        let at =
            |number, place| standard(Mask::of_rows(&Step { number, ..step(rate) }, 1), rate, place, place);
        for place in [0, 1, 63] {
            assert_centred("one element over the steps", rate, |high, low| at(1 + high * SIDE + low, place));
        }
    }
}
