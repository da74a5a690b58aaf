//! Regression, covariates, class weights, and the choice of the task.

use approx::assert_relative_eq;
use ppe::diagram::Variables;
use ppe::task::{Metric, Task};
use ppe::{Config, CrossValidation, Device, Diagrams, ErrorKind, Model, Trainer};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use crate::support::{
    assert_close, assert_refused, device, fast_device, fit, measured, rounding, run, tiny, toy, train,
};

const FIXTURE: &str = "tests/fixtures/regression.v1.safetensors";

fn with_labels(labels: impl IntoIterator<Item = impl ToString>) -> Diagrams {
    let labels: Vec<_> = labels.into_iter().map(|label| label.to_string()).collect();
    toy(labels.len(), 2).with_labels(labels).unwrap()
}

/// `variables` with each value changed by a function of its row.
fn changed(variables: Option<&Variables>, change: impl Fn(usize, f64) -> f64) -> Variables {
    let (names, values) = (variables.unwrap().names(), variables.unwrap().values().iter().enumerate());
    Variables::new(names, values.map(|(place, &value)| change(place / names.len(), value)).collect()).unwrap()
}

#[test]
fn the_task_and_its_metric_follow_from_the_answers() {
    let rates = [2.5, 3.5, 4.0, 4.1, 4.3];
    for (data, settings, wanted) in [
        (toy(30, 2), "", (Task::Classes, Metric::Accuracy)),
        (with_labels((0..50).map(|row| rates[row % 5])), "", (Task::Classes, Metric::Accuracy)),
        (with_labels((0..1400).map(|row| row % 70)), "", (Task::Classes, Metric::Accuracy)),
        (with_labels((0..900).map(|row| f64::from(row % 30) / 7.0)), "", (Task::Regression, Metric::Rmse)),
        (with_labels((0..12).map(|row| f64::from(row) / 7.0)), "", (Task::Regression, Metric::Rmse)),
        (with_labels((0..500).map(|row| row < 25)), "", (Task::Binary, Metric::RocAuc)),
        (with_labels((0..500).map(|row| row < 5)), "", (Task::Classes, Metric::Accuracy)),
        (with_labels((0..500).map(|row| row < 25)), "metric = 'f1'", (Task::Classes, Metric::F1)),
        (toy(30, 2), "metric = 'roc_auc'", (Task::Binary, Metric::RocAuc)),
        (toy(30, 3), "metric = 'roc_auc'", (Task::Classes, Metric::RocAuc)),
        (toy(30, 3), "metric = 'mae'", (Task::Regression, Metric::Mae)),
        (with_labels(0..99), "task = 'classes'", (Task::Classes, Metric::Accuracy)),
        (measured(9, 0), "", (Task::Regression, Metric::R2)),
    ] {
        let settled = tiny(settings).settings(&data).unwrap();
        assert_eq!((settled.task, settled.metric), wanted, "{settings}: {:?}", data.labels());
    }
}

#[test]
fn a_task_that_was_not_asked_for_is_announced() {
    let warnings = |data: &Diagrams, settings: &str| {
        let config = tiny(&format!("epochs = 1\n{settings}"));
        Trainer::new(fast_device()).fit(data, &config).unwrap().warnings.join("\n")
    };
    let continuous = with_labels((0..30).map(|row| f64::from(row) / 7.0));
    assert!(warnings(&continuous, "").contains("30 different numbers, so this is a regression"));
    assert_eq!(warnings(&continuous, "task = 'regression'"), "");
    assert!(warnings(&with_labels(0..6), "").contains("6 diagrams have 6 classes"));
    assert!(
        warnings(&with_labels((0..200).map(|row| row % 45)), "").contains("200 diagrams have 45 classes")
    );
    assert!(warnings(&with_labels((0..300).map(|row| row < 25)), "").contains("only 25 of 300"));

    let data = measured(12, 0);
    assert!(
        warnings(&data.clone().with_labels([0, 1].repeat(6)).unwrap(), "").contains("labels are predicted")
    );
    let names = with_labels(["a", "b", "c", "d"]);
    assert!(warnings(&names, "").ends_with("4 classes; check that the labels are not ids"));
}

#[test]
fn targets_that_would_give_a_false_result_are_refused() {
    let (data, config) = (measured(12, 0), tiny("epochs = 1"));
    let leak = data.clone().with_covariates(data.targets().unwrap().clone()).unwrap();
    let far = data.clone().with_targets(changed(data.targets(), |_, value| value + 1e9)).unwrap();
    let mut trainer = Trainer::new(fast_device());
    for (data, words) in [(&leak, "the covariate \"life\" equals the target"), (&far, "subtract its mean")] {
        assert_refused(trainer.fit(data, &config), ErrorKind::Input, words);
        assert_refused(CrossValidation::new(2, 1).run(&mut trainer, data, &config), ErrorKind::Input, words);
    }
    assert!(trainer.fit(&leak, &tiny("epochs = 1\ncovariates = false")).is_ok());
}

#[test]
fn over_ten_whole_numbers_that_nothing_calls_classes_need_a_task() {
    let open = |values: u32, step: f64| {
        let labels = (0..600).map(|row| f64::from(row % values) * step);
        with_labels(labels).with_labels_that_may_be_amounts().unwrap()
    };
    let task = |data: &Diagrams, settings: &str| tiny(settings).settings(data).map(|own| own.task);
    for data in [open(11, 1.0), open(60, 1.0)] {
        assert_refused(task(&data, ""), ErrorKind::Input, "--task regression or --task classes");
        assert_refused(task(&data.subset(&[0, 1]).unwrap(), ""), ErrorKind::Input, "amounts or classes");
        for settings in ["task = 'classes'", "metric = 'f1'"] {
            assert_eq!(task(&data, settings).unwrap(), Task::Classes);
        }
        assert_eq!(task(&data, "metric = 'mae'").unwrap(), Task::Regression);
    }
    for (data, wanted) in [(open(10, 1.0), Task::Classes), (open(60, 0.5), Task::Regression)] {
        assert_eq!((task(&data, "").unwrap(), data.targets()), (wanted, None));
    }
    assert_eq!(task(&open(16, 0.5), "").unwrap(), Task::Regression);
    let words = with_labels((0..600).map(|row| format!("class {}", row % 16)));
    assert_eq!(task(&words.with_labels_that_may_be_amounts().unwrap(), "").unwrap(), Task::Classes);
}

#[test]
fn answers_that_do_not_suit_the_task_are_refused() {
    let amounts = |last: &str| with_labels((0..30).map(|row| format!("{row}.5")).chain([last.into()]));
    for (data, settings, words) in [
        (with_labels(0..99), "", "99 different whole numbers"),
        (amounts("NaN"), "", "diagram 30: the label \"NaN\" is not a finite number"),
        (amounts("1e40"), "", "within ±1e30"),
        (amounts("1"), "metric = 'accuracy'", "accuracy cannot score the task regression"),
        (amounts("1"), "class_weights = 'balanced'", "no classes to weigh"),
        (with_labels(["a", "b"]), "task = 'regression'", "\"a\" is not a finite number"),
        (with_labels([3, 3]), "task = 'regression'", "is 3 for every diagram"),
        (toy(9, 3), "task = 'binary'", "there are 3 classes"),
        (toy(9, 3), "task = 'classes'\nmetric = 'r2'", "use one of accuracy, balanced_accuracy, f1, roc_auc"),
        (measured(9, 0), "task = 'classes'", "no labels"),
    ] {
        assert_refused(Trainer::new(device()).fit(&data, &tiny(settings)), ErrorKind::Input, words);
    }
}

#[test]
fn a_regression_learns_from_the_diagram_and_from_the_covariates() {
    let (data, unseen) = (measured(300, 0), measured(100, 1));
    let scores = |settings: &str| {
        let model = fit(&fast_device(), &data, &format!("epochs = 20\ndropout = 0.0\n{settings}"));
        let predictions = model.predict(&unseen).unwrap();
        assert_eq!((predictions.targets(), predictions.class(0)), (data.targets().unwrap().names(), ""));
        (predictions.score(Metric::R2, &unseen).unwrap(), model.covariates().len())
    };
    let (with, without) = (scores(""), scores("covariates = false"));
    // Without the dose, one target can be known and the other cannot.
    assert!(with.0 > 0.9 && (0.35..0.65).contains(&without.0), "{with:?} and {without:?}");
    assert_eq!((with.1, without.1), (2, 0));
}

#[test]
fn a_regression_on_shuffled_targets_is_no_better_than_their_mean() {
    let (data, mut order) = (measured(300, 0), Vec::from_iter(0..300));
    order.shuffle(&mut Pcg64Mcg::seed_from_u64(0));
    let targets = data.subset(&order).unwrap().targets().unwrap().clone();
    let (data, config) = (data.with_targets(targets).unwrap(), tiny("epochs = 10\nbatch = 32"));
    let scores = CrossValidation::new(3, 1).run(&mut Trainer::new(fast_device()), &data, &config).unwrap();
    assert!(scores.mean.unwrap() < 0.03 && scores.baseline.unwrap().abs() < 0.05, "{scores:?}");
}

#[test]
fn the_units_of_targets_and_covariates_change_nothing() {
    let data = measured(12, 0);
    let other = data.clone().with_targets(changed(data.targets(), |_, value| 1024.0 * value)).unwrap();
    let other = other.with_covariates(changed(data.covariates(), |_, value| value / 4096.0)).unwrap();
    let [a, b] = [data, other].map(|data| {
        let outcome = train(&device(), &data, &[run(&data, "epochs = 2", 0, 0, [8, 2, 2])]).remove(0);
        (outcome.weights.unwrap(), outcome.test_predictions.unwrap().into_values())
    });
    assert!(a.0 == b.0);
    assert_eq!(a.1.iter().map(|value| 1024.0 * value).collect::<Vec<_>>(), b.1);
}

#[test]
fn scaling_is_fitted_on_the_training_rows_and_test_answers_reach_nothing() {
    let data = measured(12, 0);
    let spoiled =
        data.clone().with_targets(changed(data.targets(), |row, value| if row < 10 { value } else { 1e9 }));
    let spoiled = spoiled
        .unwrap()
        .with_covariates(changed(data.covariates(), |row, value| if row < 11 { value } else { 1e30 }));
    let [a, b] = [&data, &spoiled.unwrap()]
        .map(|data| train(&device(), data, &[run(data, "epochs = 2", 0, 0, [8, 2, 2])]).remove(0));
    assert!(a.weights == b.weights && a.history == b.history && a.scaling == b.scaling && !b.diverged);
    assert_eq!(a.test_predictions.unwrap().row(0), b.test_predictions.unwrap().row(0));
    let trained_mean = (0..8).map(|row| data.targets().unwrap().row(row)[1]).sum::<f64>() / 8.0;
    assert_relative_eq!(a.scaling.targets[1].origin, trained_mean, max_relative = 1e-12);
}

#[test]
fn a_regression_gives_the_same_bits_alone_and_in_a_group() {
    let data = measured(16, 0);
    let runs = [(0, [9, 3, 2]), (5, [4, 0, 6]), (9, [11, 2, 0])]
        .map(|(first, sizes)| run(&data, "epochs = 2\nbatch = 4", first as u64, first, sizes));
    let alone = runs.iter().flat_map(|run| train(&device(), &data, std::slice::from_ref(run)));
    assert!(train(&device(), &data, &runs) == alone.collect::<Vec<_>>());
}

#[test]
fn the_epoch_with_the_least_error_is_kept_and_one_class_leaves_the_choice_to_the_loss() {
    let data = measured(40, 0);
    let outcome =
        train(&fast_device(), &data, &[run(&data, "epochs = 12\nmetric = 'mae'", 0, 0, [30, 10, 0])])
            .remove(0);
    let errors = || outcome.history.iter().map(|epoch| epoch.validation_score.unwrap());
    assert!(outcome.validation_score() == errors().reduce(f64::min) && outcome.best_epoch > Some(1));

    let data = toy(40, 2);
    let one_row = run(&data, "epochs = 12\ntask = 'binary'\nties = 'first'", 0, 0, [30, 1, 0]);
    let outcome = train(&fast_device(), &data, &[one_row]).remove(0);
    let least = outcome.history.iter().map(|epoch| epoch.validation_loss.unwrap()).reduce(f64::min);
    assert_eq!(
        (outcome.validation_score(), outcome.history[outcome.best_epoch.unwrap() - 1].validation_loss),
        (None, least)
    );
    assert!(outcome.best_epoch > Some(1));
}

#[test]
fn balanced_weights_take_the_prior_out_of_the_probabilities() {
    let data = Diagrams::from_diagrams(vec![[(0, 0.0, 1.0)]; 64]).unwrap();
    let data = data.with_labels((0..64).map(|row| row % 8 == 0)).unwrap();
    let rare = |weights: &str| {
        let settings = format!(
            "epochs = 40\nbatch = 64\nvalidation = 0.0\ndropout = 0.0\nsmoothing = 0.0\nclass_weights = '{weights}'"
        );
        fit(&fast_device(), &data, &settings).predict(&data).unwrap().probabilities().row(0)[1]
    };
    assert_close(&[rare("none"), rare("balanced")], &[0.125, 0.5], 0.05);
}

#[test]
fn a_rare_class_is_ranked_well_and_at_chance_when_shuffled() {
    let mut labels: Vec<_> = (0..600).map(|row| row % 12 == 11).collect();
    let score = |data: Diagrams| {
        let config = tiny("epochs = 10\nbatch = 32");
        let scores =
            CrossValidation::new(3, 1).run(&mut Trainer::new(fast_device()), &data, &config).unwrap();
        assert_eq!((scores.metric, scores.baseline), (Metric::RocAuc, Some(0.5)));
        scores.mean.unwrap()
    };
    let real = score(toy(600, 12).with_labels(&labels).unwrap());
    labels.shuffle(&mut Pcg64Mcg::seed_from_u64(0));
    let by_chance = score(toy(600, 12).with_labels(&labels).unwrap());
    assert!(real > 0.9 && (by_chance - 0.5).abs() < 0.13, "{real} and {by_chance}");
}

#[test]
fn a_saved_regression_predicts_what_training_did_and_matches_covariates_by_name() {
    let data = measured(12, 0).with_splits(["train", "train", "valid", "test"].repeat(3)).unwrap();
    let fitted = Trainer::new(device()).fit(&data, &tiny("epochs = 2\nmembers = 2")).unwrap();
    let model = Model::from_bytes(&fitted.model.to_bytes().unwrap(), device()).unwrap();
    let tested = data.subset(&[3, 7, 11]).unwrap();
    let predictions = model.predict(&tested).unwrap();
    let score = predictions.score(Metric::R2, &tested).unwrap();
    assert_relative_eq!(score, fitted.test_score.unwrap(), max_relative = 1e-4, epsilon = 1e-4);

    let reordered = |names: &[&str]| {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        tested.clone().with_covariates(tested.covariates().unwrap().select(&names).unwrap()).unwrap()
    };
    assert_eq!(model.predict(&reordered(&["site", "dose"])).unwrap(), predictions);
    assert_refused(model.predict(&reordered(&["site"])), ErrorKind::Input, "no column \"dose\"");
    assert_refused(model.encode(&toy(2, 2)), ErrorKind::Input, "needs the covariates [\"dose\", \"site\"]");
    let in_grams =
        tested.clone().with_covariates(changed(tested.covariates(), |_, value| 1e3 * value)).unwrap();
    assert!(model.warnings(&in_grams).unwrap().iter().any(|warning| warning.contains("covariate \"dose\"")));
}

#[test]
fn the_stored_regression_of_version_1_gives_its_stored_values() {
    let model = Model::load(FIXTURE, device()).unwrap();
    let diagrams = Diagrams::from_diagrams([vec![(0, 0.0, 0.3), (1, 0.1, 0.5)], vec![]]).unwrap();
    let covariates = Variables::new(["dose", "site"], vec![120.0, 7.0, 180.0, 9.0]).unwrap();
    let values = model.predict(&diagrams.with_covariates(covariates).unwrap()).unwrap().values().clone();
    // From PyTorch, reading the file as docs/formats.md describes it.
    let stored = [2.46242, 6269.43, 1.60126, 5808.49];
    let ratios: Vec<f32> = values.values().iter().zip(stored).map(|(value, stored)| value / stored).collect();
    assert_close(&ratios, &[1.0; 4], rounding(model.device()));
}

#[test]
fn a_model_with_an_unsound_scaling_is_refused() {
    let bytes = std::fs::read(FIXTURE).unwrap();
    let unit = br#"\"unit\":0.0}"#;
    let at = bytes.windows(unit.len()).position(|window| window == unit).unwrap();
    let damaged = [&bytes[..at], br#"\"unit\":-10}"#, &bytes[at + unit.len()..]].concat();
    assert_refused(Model::from_bytes(&damaged, Device::cpu()), ErrorKind::Input, "no sound scaling");
    assert_refused("task = 'ranking'".parse::<Config>(), ErrorKind::Input, "`regression`");
}
