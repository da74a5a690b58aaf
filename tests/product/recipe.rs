//! The default recipe as a whole: its members, its frequencies and its blindness to squaring.

use ppe::{Config, CrossValidation, Diagrams, Model, Trainer};
use safetensors::SafeTensors;
use serde_json::Value;

use crate::support::{assert_close, fast_device, labelled, rounding, toy, toy_points};

fn fit(data: &Diagrams, settings: &str) -> Model {
    Trainer::new(fast_device()).fit(data, &settings.parse().unwrap()).unwrap().model
}

/// A member's frequencies of birth.
fn frequencies(file: &[u8], member: usize) -> Vec<f32> {
    let file = SafeTensors::deserialize(file).unwrap();
    let bytes = file.tensor(&format!("members.{member}.frequencies")).unwrap().data();
    bytes[..bytes.len() / 2].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[test]
fn members_differ_in_scale_and_map_and_frequencies_span_their_octaves() {
    let file = |settings| fit(&toy(12, 2), &format!("epochs = 1\n{settings}")).to_bytes().unwrap();
    let (spread, plain) = (file(""), file("member_ratio = 1\nfrequency_octaves = 0"));
    for (member, scale) in [1.0, 2.0, 0.5, 4.0, 0.25].into_iter().enumerate() {
        let pairs = frequencies(&spread, member).into_iter().zip(frequencies(&plain, member));
        let octaves: Vec<_> = pairs.map(|(spread, plain)| (spread / plain / scale).log2()).collect();
        let wanted: Vec<_> = (0..64_u8).map(|place| (f32::from(place) - 31.5) / 32.0).collect();
        assert_close(&octaves, &wanted, 1e-4);
    }
    let maps = |file: &[u8]| {
        let header = SafeTensors::read_metadata(file).unwrap().1;
        let description: Value = serde_json::from_str(&header.metadata().as_ref().unwrap()["ppe"]).unwrap();
        [0, 1, 2, 3, 4].map(|member| description["members"][member]["preparation"]["coordinates"].clone())
    };
    assert_eq!(maps(&spread), ["power", "blend", "power", "blend", "power"]);
    assert_eq!(maps(&plain), ["power"; 5]);
}

#[test]
fn squared_values_give_the_same_predictions_and_the_model_file_keeps_them() {
    let probabilities = |power: i32| {
        let mut points = toy_points(30, 3);
        points.iter_mut().flatten().for_each(|(_, b, d)| (*b, *d) = (b.powi(power), d.powi(power)));
        let data = labelled(points, 3);
        let model = Model::from_bytes(&fit(&data, "epochs = 10").to_bytes().unwrap(), fast_device()).unwrap();
        let predictions = model.predict(&data).unwrap();
        assert_eq!(predictions.accuracy(&data), Some(1.0));
        predictions.probabilities().values().to_vec()
    };
    assert_close(&probabilities(1), &probabilities(2), 10.0 * rounding(&fast_device()));
}

#[test]
fn cross_validation_spreads_its_members_too_and_keeps_the_last_epoch() {
    let scores = |settings: &str| {
        let config: Config = format!("epochs = 2\nmembers = 2\n{settings}").parse().unwrap();
        CrossValidation::new(2, 1).run(&mut Trainer::new(fast_device()), &toy(12, 2), &config).unwrap()
    };
    let [spread, plain] = ["", "member_ratio = 1"].map(|settings| scores(settings).folds.remove(0).runs);
    assert!(spread[0] == plain[0] && spread[1] != plain[1]);
    assert!(spread.iter().all(|run| run.best_epoch == Some(2)));
}
