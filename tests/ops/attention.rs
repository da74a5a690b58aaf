//! Attention within sets, and the readout.

use std::iter::repeat_n;

use ppe::Device;
use ppe::ops::Precision::Half;
use ppe::ops::{HEAD_SIZES, Rows};

use crate::harness::{
    Attend, EDGE_LENGTHS, Matrix, Mode, Net, Node, Run, Runner, assert_close, check, device, on_device,
};

/// The nodes of a [`Case::net`].
const TOKENS: usize = 0;
const WEIGHTS: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub readout: bool,
    pub size: usize,
    pub heads: usize,
    pub weights: bool,
    pub dropout: bool,
    pub scale: Option<f32>,
}

impl Case {
    /// The fewest heads of this size that fill whole slabs, but two where that is cheap.
    pub fn within(size: usize) -> Self {
        let heads =
            (1_usize..).find(|heads| (heads * size).is_multiple_of(32) && (*heads > 1 || size > 64)).unwrap();
        Self { readout: false, size, heads, weights: false, dropout: false, scale: None }
    }

    pub fn readout(size: usize) -> Self {
        Self { readout: true, ..Self::within(size) }
    }

    fn weighted(self) -> Self {
        Self { weights: true, ..self }
    }

    fn dropping(self) -> Self {
        Self { dropout: true, ..self }
    }

    pub fn net(self) -> Net {
        let Self { readout, size, heads, weights, dropout, scale } = self;
        let mut net = Net::new(format!("attention {self:?}"));
        let (name, parts) = if readout { ("kv", 2) } else { ("qkv", 3) };
        let tokens = net.input(name, Rows::Tokens, parts * heads * size, Half);
        let weights = weights.then(|| net.key_weights());
        let queries = readout.then(|| net.input("queries", Rows::Sets, heads * size, Half));
        net.push(Node::Attention {
            tokens,
            heads,
            options: Attend { queries, scale, weights, dropout, folded: false },
        });
        net
    }

    /// Fills every masked row with NaN, in the input and in the upstream gradient.
    pub fn poison(self, run: &mut Run) {
        for row in (0..run.height(Rows::Tokens)).filter(|_| self.weights) {
            if run.input(WEIGHTS)[(row, 0)] > 0.0 {
                continue;
            }
            run.input(TOKENS).row_mut(row).fill(f64::NAN);
            if !self.readout {
                run.upstream.row_mut(row).fill(f64::NAN);
            }
        }
    }

    pub fn check(self) {
        let net = self.net();
        let mut runs = net.draw_group();
        runs.iter_mut().for_each(|run| self.poison(run));
        check(&net, Mode::Upstream, &runs);
    }
}

/// One test for each case, so that they run side by side. The GPU sweep has every combination.
macro_rules! cases {
    ($($name:ident: $case:expr;)*) => {
        $(#[test]
        fn $name() {
            $case.check();
        })*

        #[test]
        fn the_cases_cover_every_head_size_both_ways() {
            for (size, readout) in HEAD_SIZES.into_iter().flat_map(|size| [(size, false), (size, true)]) {
                let covers = |case: &Case| (case.size, case.readout) == (size, readout);
                assert!([$($case),*].iter().any(covers), "no case has size {size} and readout {readout}");
            }
        }
    };
}

cases! {
    within_8: Case::within(8).dropping();
    within_16: Case::within(16).weighted();
    within_24: Case { scale: Some(0.3), ..Case::within(24).weighted().dropping() };
    within_32: Case::within(32);
    within_48: Case::within(48).dropping();
    within_64: Case::within(64).weighted().dropping();
    within_96: Case::within(96).weighted();
    within_128: Case::within(128).dropping();
    readout_8: Case::readout(8).weighted().dropping();
    readout_16: Case::readout(16).weighted();
    readout_24: Case { scale: Some(0.3), ..Case::readout(24) };
    readout_32: Case::readout(32).dropping();
    readout_48: Case::readout(48).weighted();
    readout_64: Case::readout(64);
    readout_96: Case::readout(96).dropping();
    readout_128: Case::readout(128).weighted().dropping();
}

#[test]
fn padded_batches_with_any_mask_and_nan_in_the_padding() {
    let masks: [fn(usize, usize) -> bool; 7] = [
        |_, _| true,
        |_, _| false,
        |row, length| row < length / 3,
        |row, length| row + 1 == length,
        |row, _| row == 0,
        |row, length| row >= length - 9,
        |row, length| row % 3 == 1 && !(length / 4..3 * length / 4).contains(&row),
    ];
    for case in [Case::within(16).weighted(), Case::readout(16).weighted()] {
        let net = case.net();
        let runs = [(0, 40), (1, 150)].map(|(index, length)| {
            let mut run = net.draw(index, &[length; 7]);
            *run.input(WEIGHTS) = Matrix::from_fn(7 * length, 1, |row, _| {
                if masks[row / length](row % length, length) { 1.0 } else { [0.0, -1.0, f64::NAN][row % 3] }
            });
            case.poison(&mut run);
            run
        });
        for (run, found) in runs.iter().zip(check(&net, Mode::Upstream, &runs)) {
            let masked = |row: &usize| run.inputs[TOKENS].as_ref().unwrap()[(*row, 0)].is_nan();
            for tensor in found.iter().filter(|tensor| tensor.rows == Some(Rows::Tokens)) {
                let mut rows = (0..tensor.matrix.rows).filter(masked);
                let stray = rows.find(|&row| tensor.matrix.row(row).iter().any(|&value| value != 0.0));
                assert_eq!(stray, None, "{}: a masked row of the {} is not zero", net.name, tensor.name);
            }
        }
    }
}

#[test]
fn weight_k_stands_for_k_copies() {
    for case in [Case::within(16).weighted(), Case::readout(16).weighted()] {
        let net = case.net();
        let copies = |row: usize| 1 + row % 4;
        let mut merged = net.draw(0, &[1, 9, 40, 70]);
        *merged.input(WEIGHTS) = Matrix::from_fn(120, 1, |row, _| copies(row) as f64);
        let sources: Vec<usize> = (0..120).flat_map(|row| repeat_n(row, copies(row))).collect();
        let lengths: Vec<usize> = merged.sets.iter().map(|set| set.clone().map(copies).sum()).collect();
        let repeat = |matrix: &Matrix| matrix.select(&sources, 0..matrix.cols);
        let mut copied = Run { inputs: merged.inputs.clone(), ..net.draw(1, &lengths) };
        *copied.input(TOKENS) = repeat(merged.input(TOKENS));
        *copied.input(WEIGHTS) = Matrix::from_fn(sources.len(), 1, |_, _| 1.0);

        let found = check(&net, Mode::Upstream, &[merged, copied]);
        let expected = if case.readout { found[0][0].matrix.clone() } else { repeat(&found[0][0].matrix) };
        // Each side is rounded to bf16 on a GPU.
        let share = if device().is_cuda() { 2f64.powi(-7) } else { 1e-5 };
        assert_close(&format!("{}: copies against weights", net.name), &found[1][0].matrix, &expected, share);
    }
}

#[test]
fn scores_far_beyond_the_range_of_exp() {
    for case in [Case::within(32), Case::readout(32).dropping()] {
        // Scores have a deviation of about 40. Larger ones would lose more than f32's share in exp.
        Case { scale: Some(6.0), ..case }.check();
    }
}

#[test]
fn the_cpu_raises_a_long_sets_top_scores_seldom_or_often() {
    for scale in [1.0, 6.0] {
        let net = Case { scale: Some(scale), ..Case::within(32).dropping() }.net();
        on_device(Device::cpu(), || check(&net, Mode::Upstream, &[net.draw(0, &[530])]));
    }
}

#[test]
fn a_set_longer_than_a_block_of_queries() {
    for case in [Case::within(16).dropping(), Case::within(16).weighted()] {
        let net = case.net();
        let mut run = net.draw(0, &[530]);
        case.poison(&mut run);
        check(&net, Mode::Upstream, &[run]);
    }
}

#[test]
fn the_queries_gradient_of_a_long_set_keeps_its_accuracy_at_any_size() {
    let net = Case::within(32).net();
    for (upstream, outlier) in [(-60, 0), (50, 0), (0, 7)] {
        let mut run = net.draw(0, &[261]);
        run.upstream.values.iter_mut().for_each(|value| *value *= 2f64.powi(upstream));
        // One token's values raise the bound that sets the integers' unit.
        run.input(TOKENS).row_mut(200)[128..].iter_mut().for_each(|value| *value *= 2f64.powi(outlier));
        check(&net, Mode::Upstream, &[run]);
    }
}

#[test]
fn a_query_that_is_not_a_number_gets_no_number_as_its_gradient() {
    let net = Case::within(32).net();
    let mut runner = Runner::new(&net, Mode::Upstream);
    // A short set, a long one whose keys fit one block, and one whose queries' gradient is summed as integers.
    for length in [40, 100, 261] {
        let mut run = net.draw(0, &[length]);
        run.input(TOKENS)[(length - 3, 5)] = f64::NAN;
        let found = runner.run(&[run]);
        let gradient = &found[0].iter().find(|tensor| tensor.name == "gradient of qkv").unwrap().matrix;
        for (row, col) in (0..length).flat_map(|row| (0..64).map(move |col| (row, col))) {
            let is_spoilt = row == length - 3 && col < 32;
            assert_eq!(gradient[(row, col)].is_nan(), is_spoilt, "row {row} of {length}, column {col}");
        }
    }
}

#[test]
fn what_all_keys_and_values_of_a_short_set_share_costs_its_gradients_no_accuracy() {
    let net = Case::within(32).net();
    let mut run = net.draw(0, &[1, 2, 20, 64]);
    (0..87).for_each(|row| {
        run.input(TOKENS).row_mut(row)[64..]
            .iter_mut()
            .for_each(|value| *value = (*value * 8.0).round() / 8.0 + 8.0)
    });
    check(&net, Mode::Upstream, &[run]);
}

#[test]
fn the_cpu_sums_three_blocks_of_which_one_is_masked() {
    let case = Case::within(16).weighted().dropping();
    let net = case.net();
    let mut run = net.draw(0, &[1030]);
    (0..512).for_each(|row| run.input(WEIGHTS)[(row, 0)] = 0.0);
    run.input(WEIGHTS)[(1029, 0)] = 1.0;
    case.poison(&mut run);
    on_device(Device::cpu(), || check(&net, Mode::Upstream, &[run]));
}

#[test]
fn batches_of_only_short_only_long_and_only_empty_sets() {
    let net = Case::within(32).net();
    for lengths in [&[3, 64, 33][..], &[128, 129, 65]] {
        check(&net, Mode::Upstream, &[net.draw(0, lengths)]);
    }
    for net in [net, Case::readout(32).dropping().net()] {
        let mut runner = Runner::new(&net, Mode::Upstream);
        runner.check(&[net.draw(0, &EDGE_LENGTHS)]);
        runner.check(&[net.draw(0, &[0, 0]), net.draw(2, &[0])]);
    }
}
