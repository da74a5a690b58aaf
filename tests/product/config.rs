//! Recipes, configuration files and the schedule.

use approx::assert_relative_eq;
use ppe::{Config, Diagrams, ErrorKind};
use serde_json::json;

use crate::support::{assert_refused, toy};

#[test]
fn the_paper_recipe_is_the_papers() {
    let wanted = json!({
        "width": 128, "heads": 4, "layers": 3, "feed_forward": null, "frequencies": 128,
        "channel_embedding": true, "coordinates": "raw", "essential_points": "drop", "frequency_scale": 10.0,
        "dropout": 0.1, "rate": 5e-4, "decay": 1e-4, "clip": 1.0, "smoothing": 0.0, "batch": 64,
        "epochs": 300, "warmup": 50.0, "patience": 20, "ties": "first", "validation": 0.1, "members": 1,
        "max_points": null, "task": "classes", "metric": "accuracy", "class_weights": "none", "covariates": true,
        "frequency_octaves": 0.0, "frequency_rate": 0.0, "member_ratio": 1.0, "calibrate": false, "ridge": false,
    });
    let settings = Config::paper().settings(&toy(188, 2)).unwrap();
    assert_eq!((json!(settings), settings.architecture.hidden_width()), (wanted, 256));
    let large = Diagrams::single(vec![(0, 0.0, 1.0); 1900]).unwrap();
    assert_eq!(Config::paper().settings(&large).unwrap().batch, 16);
}

#[test]
fn the_default_schedule_is_shorter_for_more_data() {
    let epochs = |count| Config::default().settings(&toy(count, 2)).unwrap().epochs;
    assert_eq!([100, 250, 4000, 10_000, 40_000].map(epochs), [42, 18, 10, 10, 10]);
}

#[test]
fn every_setting_can_be_replaced() {
    let wanted = json!({
        "width": 64, "heads": 8, "layers": 1, "feed_forward": 70, "frequencies": 9,
        "channel_embedding": false, "coordinates": "robust", "essential_points": "keep", "frequency_scale": 2.5,
        "dropout": 0.3, "rate": 0.01, "decay": 0.5, "clip": 7.0, "smoothing": 0.2, "batch": 5,
        "epochs": 11, "warmup": 1.5, "patience": 4, "ties": "loss", "validation": 0.25, "members": 3,
        "max_points": 12, "task": "binary", "metric": "f1", "class_weights": "balanced", "covariates": false,
        "frequency_octaves": 3.0, "member_ratio": 1.5, "frequency_rate": 2.0, "body": "mean-sum",
        "member_dropout": 0.4, "calibrate": true, "ridge": true,
    });
    let lines: Vec<_> =
        wanted.as_object().unwrap().iter().map(|(key, value)| format!("{key} = {value}")).collect();
    let config: Config = format!("recipe = 'paper'\n{}", lines.join("\n")).parse().unwrap();
    assert_eq!(json!(config.settings(&toy(10, 2)).unwrap()), wanted);
}

#[test]
fn the_rate_rises_in_a_line_and_falls_along_a_cosine() {
    let config: Config = "rate = 2\nepochs = 10\nwarmup = 2".parse().unwrap();
    let settings = config.settings(&toy(10, 2)).unwrap();
    for (step, wanted) in
        [(0, 0.2), (4, 1.0), (9, 2.0), (10, 2.0), (20, 1.0 + 0.5_f64.sqrt()), (30, 1.0), (50, 0.0)]
    {
        assert_relative_eq!(settings.rate_at(step, 5), wanted, epsilon = 1e-12);
    }
}

#[test]
fn fewer_epochs_shorten_the_papers_warm_up() {
    let config: Config = "recipe = 'paper'\nepochs = 6".parse().unwrap();
    assert_eq!(config.settings(&toy(10, 2)).unwrap().warmup, 1.0);
}

#[test]
fn a_wrong_setting_is_named() {
    for (text, words) in [
        ("epochs = 3\nepoks = 3", "line 2: unknown field `epoks`"),
        ("epochs = 'many'", "line 1: invalid type"),
        ("epochs = -1", "line 1: invalid value"),
        ("recipe = 'best'", "unknown variant `best`"),
        ("epochs = 0", "`epochs` is 0"),
        ("batch = 0", "`batch` is 0"),
        ("rate = nan", "`rate` is NaN"),
        ("dropout = 1.0", "`dropout` is 1"),
        ("epochs = 5\nwarmup = 6", "`warmup` is 6\nhelp: use a value from 0 to 5"),
        ("member_dropout = 1", "`member_dropout` is 1"),
        ("summary = 8\nbody = 'sum'", "no CLS to read a summary"),
        ("member_ratio = 0.5", "`member_ratio` is 0.5"),
        ("frequency_octaves = -1", "`frequency_octaves` is -1"),
        ("validation = 0.9", "`validation` is 0.9"),
        ("members = 9000000000000000000", "`members` is 9e18"),
    ] {
        let settings = text.parse::<Config>().and_then(|config| config.settings(&toy(10, 2)));
        assert_refused(settings, ErrorKind::Input, words);
    }
}

#[test]
fn the_summary_follows_the_channels_that_the_data_has_now() {
    let summary = |data: &Diagrams| Config::default().settings(data).unwrap().architecture.summary;
    let mut data = Diagrams::from_packed(vec![[0.0, 1.0]], vec![127], vec![0, 1]).unwrap();
    assert!(data.push([(128, f64::NAN, 1.0)]).is_err() && summary(&data) == 32);
    data.push([(128, 0.0, 1.0)]).unwrap();
    assert_eq!([&data, &data.subset(&[0]).unwrap(), &data.subset(&[1]).unwrap()].map(summary), [0, 32, 0]);
    data.clear();
    assert_eq!(summary(&data), 32);
}
