//! The CPU's bf16 products, against the GPU's tolerance: always through the model of the instruction, and on
//! the instruction itself where the processor has it.

use std::io::{self, Write};

use ppe::Device;
use ppe::ops::{HEAD_SIZES, Precision, Rows};

use crate::attention::Case;
use crate::harness::{Mode, Net, Product, Run, Runner, Shape, assert_same_bits, check, device, on_device};

/// Also holds that the results are not those of f32.
fn check_in_bf16(net: &Net, runs: &[Run]) {
    let of_f32 = on_device(Device::cpu(), || Runner::new(net, Mode::Inference).run(runs));
    for device in [Device::cpu().with_modelled_bf16(), Device::cpu().with_precision(Precision::Half)] {
        let is_rounded = device.precision() == Precision::Half;
        let found = on_device(device, || check(net, Mode::Inference, runs));
        assert_eq!(found[0][0].matrix.values != of_f32[0][0].matrix.values, is_rounded, "{}", net.name);
    }
}

#[test]
fn attention_of_every_head_size_with_odd_and_masked_keys() {
    for (size, weights) in HEAD_SIZES.into_iter().zip([true, false].into_iter().cycle()) {
        let case = Case { weights, ..Case::within(size) };
        let net = case.net();
        let mut run = net.draw(0, &[1, 2, 0, 33, 67]);
        case.poison(&mut run);
        check_in_bf16(&net, &[run]);
    }
}

#[test]
fn attention_in_a_set_so_long_that_queries_keep_their_top_scores() {
    let net = Case { weights: false, ..Case::within(32) }.net();
    check_in_bf16(&net, &[net.draw(0, &[578, 3])]);
}

#[test]
fn a_product_that_is_deeper_than_one_round_of_pairs() {
    let mut net = Net::new("a deep product");
    let x = net.input("x", Rows::Tokens, 288, Precision::Half);
    net.linear("linear", x, 96, Product::default());
    check_in_bf16(&net, &[net.draw(0, &[70]), net.draw(2, &[3])]);
}

#[test]
fn a_transformer_encodes_in_bf16_and_trains_in_f32() {
    if !device().is_cuda() && Device::cpu().with_precision(Precision::Half).precision() == Precision::Full {
        // The harness would hide what `eprintln!` prints.
        io::stderr().write_all(b"SKIPPED bf16 on hardware: this processor has no such products\n").unwrap();
    }
    let net = Net::transformer(Shape { width: 64, heads: 4, hidden: 96, full_layers: 1 });
    let runs = [net.draw(1, &[17, 1, 70])];
    check_in_bf16(&net, &runs);
    for (net, mode) in [(net, Mode::Loss), (Case::within(32).net(), Mode::Upstream)] {
        let runs = [net.draw(1, &[17, 1, 40])];
        let [plain, rounded] = [Device::cpu(), Device::cpu().with_modelled_bf16()]
            .map(|device| on_device(device, || Runner::new(&net, mode).run(&runs)));
        assert_same_bits("a backward pass with bf16 asked for", &runs[0], &plain[0], &rounded[0]);
    }
}
