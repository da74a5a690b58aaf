//! The default recipe as a whole: its members, its frequencies and its blindness to squaring.

use std::f64::consts::TAU;

use ppe::{Config, CrossValidation, Diagrams, Model, Trainer};
use safetensors::SafeTensors;
use serde_json::Value;

use crate::support::{assert_close, fast_device, labelled, rounding, toy, toy_points};

fn fit(data: &Diagrams, settings: &str) -> Model {
    Trainer::new(fast_device()).fit(data, &settings.parse().unwrap()).unwrap().model
}

fn tensor(file: &[u8], member: usize, name: &str) -> Vec<f32> {
    let file = SafeTensors::deserialize(file).unwrap();
    let bytes = file.tensor(&format!("members.{member}.{name}")).unwrap().data();
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// A member's frequencies of birth.
fn frequencies(file: &[u8], member: usize) -> Vec<f32> {
    tensor(file, member, "frequencies")[..64].to_vec()
}

#[test]
fn every_second_member_takes_the_member_dropout() {
    let dropouts = |text: &str| {
        let settings = text.parse::<Config>().unwrap().settings(&toy(12, 2)).unwrap();
        [0, 1, 2, 3].map(|member| settings.of_member(member).dropout)
    };
    assert_eq!(dropouts(""), [0.2; 4]);
    assert_eq!(dropouts("member_dropout = 0.6"), [0.2, 0.6, 0.2, 0.6]);
    assert_eq!(dropouts("dropout = 0"), [0.0; 4]);
    assert_eq!(dropouts("member_ratio = 1"), [0.2; 4]);
    assert_eq!(dropouts("dropout = 0\nmember_dropout = 0.3"), [0.0, 0.3, 0.0, 0.3]);
}

#[test]
fn the_summary_is_standardised_on_the_training_rows_alone() {
    let (mut points, settings) =
        (toy_points(20, 2), "epochs = 1\nmembers = 1\ncoordinates = 'raw'\nsummary = 3\ncalibrate = false");
    points.iter_mut().for_each(|points| points.retain(|point| point.2.is_finite()));
    points[16..].iter_mut().for_each(|points| points.push((0, 0.0, 1.5)));
    let parts = (0..20).map(|row| if row < 16 { "train" } else { ["valid", "test"][row / 18 % 2] });
    let data = labelled(points.clone(), 2).with_splits(parts).unwrap();
    let file = fit(&data, settings).to_bytes().unwrap();
    let [turns, scale, shift] =
        ["frequencies", "scale", "shift"].map(|name| tensor(&file, 0, &format!("summary.{name}")));

    // As docs/formats.md gives it.
    let value = |row: usize, col: usize| {
        let own: Vec<_> = points[row].iter().filter(|point| usize::from(point.0) == col / 12).collect();
        let term = |&&(_, birth, death): &&(u16, f64, f64)| {
            let angle =
                TAU * (birth * f64::from(turns[col % 6 / 2]) + death * f64::from(turns[3 + col % 6 / 2]));
            [angle.cos(), angle.sin()][col % 2] * [1.0, (death - birth).abs().min(2.0)][col / 6 % 2]
        };
        (own.iter().map(term).sum::<f64>() / (own.len().max(1) as f64).sqrt()) as f32 * scale[col]
            + shift[col]
    };
    let mean = |of: &dyn Fn(usize) -> f32| (0..16).map(of).sum::<f32>() / 16.0;
    let means: Vec<_> = (0..24).map(|col| mean(&|row| value(row, col))).collect();
    assert_close(&means, &[0.0; 24], 1e-3);
    let blocks =
        [0, 6, 12, 18].map(|first| mean(&|row| (first..first + 6).map(|col| value(row, col).powi(2)).sum()));
    assert_close(&blocks, &[blocks[0]; 4], 1e-3);
    assert!(blocks[0] > 0.1);
}

#[test]
fn a_channel_that_was_constant_in_training_does_not_drown_the_others() {
    let with = |copies: usize| {
        let mut points = toy_points(32, 2);
        points.iter_mut().for_each(|points| points.extend(vec![(2, 0.0, 1.0); copies]));
        labelled(points, 2)
    };
    let (model, changed) = (fit(&with(1), "members = 2\nepochs = 30"), with(2));
    let scales = tensor(&model.to_bytes().unwrap(), 0, "summary.scale");
    assert!(scales[0] > 0.0 && scales[scales.len() - 128..].iter().all(|&scale| scale == 0.0));
    assert_eq!(model.predict(&changed).unwrap().accuracy(&changed), Some(1.0));
}

#[test]
fn a_channel_that_one_training_row_has_does_not_decide_for_all_that_have_it() {
    let with = |rows: usize| {
        let mut points = toy_points(60, 2);
        points[..rows].iter_mut().for_each(|points| points.push((2, 0.0, 1.0)));
        labelled(points, 2)
    };
    let (model, changed) = (fit(&with(1), "members = 2\nepochs = 30"), with(60));
    assert_eq!(model.predict(&changed).unwrap().accuracy(&changed), Some(1.0));
}

#[test]
fn the_summary_is_fitted_on_both_of_two_classes_that_take_turns() {
    let points = (0..2048).map(|row| [((row % 2) as u16, 0.0, 1.0 + f64::from(row % 7))]);
    let data = Diagrams::from_diagrams(points).unwrap().with_labels((0..2048).map(|row| row % 2)).unwrap();
    let file = fit(&data, "members = 1\nepochs = 1\nsummary = 1\nbatch = 512").to_bytes().unwrap();
    assert!(tensor(&file, 0, "summary.scale").iter().all(|&scale| scale > 0.0));
}

#[test]
fn the_default_counts_equal_points() {
    let points = (0..32).map(|row| [vec![(0, 0.0, 1.0); 200 + 10 * (row % 2)], vec![(0, 0.0, 2.0)]].concat());
    let data = labelled(points.collect(), 2);
    assert_eq!(fit(&data, "members = 1\nepochs = 10").predict(&data).unwrap().accuracy(&data), Some(1.0));
}

#[test]
fn members_differ_in_scale_and_map_and_frequencies_span_their_octaves() {
    let file = |settings| {
        fit(&toy(12, 2), &format!("epochs = 1\nmembers = 6\nfrequencies = 64\n{settings}"))
            .to_bytes()
            .unwrap()
    };
    let (spread, plain) = (file(""), file("member_ratio = 1\nfrequency_octaves = 0"));
    for (member, scale) in [1.0, 2.0, 0.5, 1.0, 2.0, 0.5].into_iter().enumerate() {
        let pairs = frequencies(&spread, member).into_iter().zip(frequencies(&plain, member));
        let octaves: Vec<_> = pairs.map(|(spread, plain)| (spread / plain / scale).log2()).collect();
        let wanted: Vec<_> = (0..64_u8).map(|place| (f32::from(place) - 31.5) / 16.0).collect();
        assert_close(&octaves, &wanted, 1e-4);
    }
    let maps = |file: &[u8]| {
        let header = SafeTensors::read_metadata(file).unwrap().1;
        let description: Value = serde_json::from_str(&header.metadata().as_ref().unwrap()["ppe"]).unwrap();
        [0, 1, 2, 3, 4].map(|member| description["members"][member]["preparation"]["coordinates"].clone())
    };
    assert_eq!(maps(&spread), ["power", "blend", "power", "power", "blend"]);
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
