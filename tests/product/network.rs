//! The network's shapes, its named tensors and its first weights.

use ppe::model::{Architecture, Network};
use ppe::ops::CrossEntropy;
use ppe::tape::Tape;
use ppe::{Config, ErrorKind};

use crate::support::{assert_refused, fast_device, run, toy, train};

#[test]
fn every_width_records_with_every_number_of_heads_that_suits_it() {
    for width in (32..=512).step_by(32) {
        for heads in 0..=width + 1 {
            let network = Network::new(&Architecture::new(width, heads, 2), 1, 2);
            assert_eq!(network.is_ok(), heads > 0 && width % heads == 0 && width / heads <= 128);
            if let Ok(network) = network {
                let mut tape = Tape::training(network.parameters());
                let logits = network.logits(&mut tape, true).unwrap();
                let loss = tape.apply(CrossEntropy { logits, classes: 2 }).unwrap();
                tape.minimise(loss).unwrap();
            }
        }
    }
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let refused =
        |architecture, words| assert_refused(Network::new(&architecture, 1, 2), ErrorKind::Input, words);
    refused(Architecture::new(100, 4, 1), "the width is 100");
    refused(Architecture::new(544, 8, 1), "up to 512");
    refused(Architecture::new(128, 3, 1), "3 heads do not divide the width of 128");
    refused(Architecture::new(256, 1, 1), "more than 128");
    refused(Architecture::new(32, 1, 0), "layers is 0");
    refused(Architecture::new(32, 1, usize::MAX), "from 1 to 1000");
    let mut huge = Architecture::new(512, 4, 1000);
    huge.feed_forward = Some(100_000);
    refused(huge, "takes the model past");
}

#[test]
fn padding_stays_zero_in_training_so_the_named_tensors_lose_nothing() {
    let data = toy(16, 3);
    let mut run = run(&data, "", 1, 0, [16, 0, 0]);
    let odd = "width = 160\nheads = 8\nlayers = 2\nfeed_forward = 50\nfrequencies = 7\nepochs = 3\nrate = 0.01\nsummary = 0";
    run.settings = odd.parse::<Config>().unwrap().settings(&data).unwrap();
    let network = Network::new(&run.settings.architecture, 3, 3).unwrap();
    let flat = train(&fast_device(), &data, &[run]).remove(0).weights.unwrap();

    let tensors = network.tensors(&flat).unwrap();
    assert!(network.flat_weights(&tensors).unwrap() == flat);
    let named: usize = tensors.values().map(|tensor| tensor.values.len()).sum();
    assert_eq!(flat.iter().filter(|&&value| value != 0.0).count(), named);
    assert!(named < flat.len() * 9 / 10);
    assert_eq!(tensors["layers.1.key.weight"].shape, [160, 160]);
    assert_eq!(tensors["layers.0.up.weight"].shape, [50, 160]);
    assert_eq!(tensors["project.weight"].shape, [160, 14]);
    assert!(!tensors.contains_key("layers.0.key.bias"));
}

#[test]
fn first_weights_follow_pytorchs_defaults_and_the_seed() {
    let network = Network::new(&Architecture::default(), 8, 5).unwrap();
    let flat = network.initial_weights(3, 10.0);
    assert!(flat == network.initial_weights(3, 10.0) && flat != network.initial_weights(4, 10.0));
    let tensors = network.tensors(&flat).unwrap();
    let uniform = |bound_squared: f32| (bound_squared / 3.0).sqrt();
    for (name, wanted) in [
        ("frequencies", 10.0),
        ("project.weight", uniform(1.0 / 256.0)),
        ("project.bias", uniform(1.0 / 256.0)),
        ("channel.weight", 0.02),
        ("cls", 0.02),
        ("layers.2.query.weight", uniform(6.0 / 512.0)),
        ("layers.0.value.bias", 0.0),
        ("layers.0.out.weight", uniform(1.0 / 128.0)),
        ("layers.1.down.weight", uniform(1.0 / 256.0)),
        ("layers.1.norm2.weight", 1.0),
        ("head.weight", uniform(1.0 / 128.0)),
    ] {
        let values = &tensors[name].values;
        let spread = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
        let tolerance = 3.0 * wanted / (values.len() as f32).sqrt();
        assert!((spread - wanted).abs() <= tolerance, "{name}: {spread}, not {wanted}");
    }
}
