//! Several labels for each diagram, gaps in the answers, and sample weights.

use ppe::diagram::Variables;
use ppe::model::Explainer;
use ppe::study::{Compare, Folds, Method, Search};
use ppe::task::{Metric, Task};
use ppe::train::{Checkpoints, Fitted};
use ppe::{Config, CrossValidation, Device, Diagrams, ErrorKind, Model, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{assert_close, assert_refused, fast_device};

const NAMES: [&str; 3] = ["long", "late", "rare"];

/// Diagrams of one loop, with `answers` of its birth and its lifetime. A third of them are gaps.
fn loops(count: usize, seed: u64, answers: fn(f64, f64) -> [f64; 3]) -> Diagrams {
    let (mut random, mut diagrams, mut values) = (Pcg64Mcg::seed_from_u64(seed), Vec::new(), Vec::new());
    for _ in 0..count {
        let [birth, life] = [(); 2].map(|()| random.random::<f64>());
        diagrams.push([(0, 0.0, random.random_range(0.1..1.0)), (1, birth, birth + life)]);
        values.extend(answers(birth, life).map(|own| if random.random_ratio(1, 3) { f64::NAN } else { own }));
    }
    Diagrams::from_diagrams(diagrams).unwrap().with_targets(Variables::new(NAMES, values).unwrap()).unwrap()
}

pub fn assays(count: usize, seed: u64) -> Diagrams {
    loops(count, seed, |birth, life| [life > 0.5, birth > 0.3, birth + life < 0.5].map(f64::from))
}

/// `data` with each answer changed, given its row and column.
fn edited(data: &Diagrams, edit: impl Fn(usize, usize, f64) -> f64) -> Diagrams {
    let values =
        data.targets().unwrap().values().iter().enumerate().map(|(at, &own)| edit(at / 3, at % 3, own));
    data.clone().with_targets(Variables::new(NAMES, values.collect()).unwrap()).unwrap()
}

fn config(settings: &str) -> Config {
    settings.parse().unwrap()
}

fn fitted(data: &Diagrams, settings: &str) -> Fitted {
    Trainer::new(fast_device()).fit(data, &config(settings)).unwrap()
}

fn column_mean(model: &Model, data: &Diagrams, column: usize) -> f32 {
    model.predict(data).unwrap().values().iter().map(|own| own[column]).sum::<f32>() / data.len() as f32
}

#[test]
fn each_part_learns_all_the_labels_and_takes_no_gap_for_a_zero() {
    let (data, new) = (assays(240, 1), assays(400, 2));
    for settings in
        ["epochs = 15", "method = 'ridge'", "epochs = 15\nridge = false", "members = 1\ncalibrate = false"]
    {
        let Fitted { model, settings: used, .. } = fitted(&data, settings);
        assert_eq!(
            (used.task, used.metric, model.targets()),
            (Task::Multilabel, Metric::RocAuc, &NAMES.map(String::from)[..])
        );
        let model = Model::from_bytes(&model.to_bytes().unwrap(), Device::cpu()).unwrap();
        let score = model.predict(&new).unwrap().score(Metric::AveragePrecision, &new);
        assert!(model.task() == Task::Multilabel && score > Some(0.9), "{settings}: {score:?}");
        assert_close(&[0, 1, 2].map(|column| column_mean(&model, &new, column)), &[0.5, 0.7, 0.125], 0.07);
    }
}

#[test]
fn a_regression_learns_from_its_measured_values() {
    let [data, new] = [1, 2].map(|seed| loops(200, seed, |birth, life| [1e3 + life, -birth, birth * life]));
    for settings in ["epochs = 15\nridge = false\nvalidation = 0.1", "method = 'ridge'"] {
        let fitted = fitted(&data, settings);
        let score = fitted.model.predict(&new).unwrap().score(Metric::R2, &new);
        assert!(score > Some(0.85) && fitted.validation_score() > Some(0.8), "{settings}: {score:?}");
    }
}

#[test]
fn labels_of_noise_get_their_shares_or_a_half_if_balanced() {
    let data =
        edited(&assays(300, 1), |row, column, own| own * 0.0 + f64::from(row % [2, 5, 10][column] == 0));
    for (weights, wanted) in [("none", [0.5, 0.2, 0.1]), ("balanced", [0.5; 3])] {
        let model = fitted(&data, &format!("epochs = 3\nclass_weights = '{weights}'")).model;
        let (new, shares) = (assays(100, 2), [0, 1, 2]);
        assert_close(&shares.map(|column| column_mean(&model, &new, column)), &wanted, 0.07);
    }
}

#[test]
fn folds_share_out_every_label_and_keep_groups_whole() {
    let plain = assays(400, 1);
    let grouped = plain.clone().with_groups((0..400).map(|row| row / 4)).unwrap();
    for (data, slack) in [(plain, 2), (grouped, 4)] {
        let splits =
            Folds::random(5).partition(&data, &config("").settings(&data).unwrap(), 0).unwrap().splits;
        for (column, rarer) in [(1, 0.0), (2, 1.0)] {
            let has = |&&row: &&usize| data.targets().unwrap().row(row)[column] == rarer;
            let counts = Vec::from_iter(splits.iter().map(|own| own.test().iter().filter(has).count()));
            assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= slack, "{counts:?}");
        }
        for test in splits.iter().map(|own| own.test()) {
            assert!(test.len().abs_diff(80) <= 8, "{}", test.len());
            assert!(
                data.groups().is_none() || test.chunks(4).all(|own| own[0] % 4 == 0 && own[3] == own[0] + 3)
            );
        }
    }
}

#[test]
fn studies_score_each_label_on_its_measured_rows() {
    // One positive leaves "rare" without a ROC-AUC on one of two folds.
    let data = edited(&assays(60, 1), |row, column, own| if column == 2 { f64::from(row == 0) } else { own });
    let (config, mut trainer) = (config("epochs = 2"), Trainer::new(fast_device()));
    let scores = CrossValidation::new(2, 1).run(&mut trainer, &data, &config).unwrap();
    let measured =
        |column: usize| (0..60).filter(|&row| !data.targets().unwrap().row(row)[column].is_nan()).count();
    assert!(scores.per_output.iter().map(|own| own.measured).eq([0, 1, 2].map(measured)));
    let accuracies = scores.per_output.iter().map(|own| own.metrics[&Metric::Accuracy].unwrap() / 3.0);
    assert!((accuracies.sum::<f64>() - scores.metrics[&Metric::Accuracy].mean.unwrap()).abs() < 1e-12);
    assert!(scores.folds.iter().all(|fold| fold.score.is_some()) && scores.baseline == Some(0.5));
    assert!(
        scores
            .warnings
            .iter()
            .any(|own| own.to_string().starts_with("\"rare\" has no ROC-AUC on the test rows of 1"))
    );

    let mut search = Search::default();
    (search.trials, search.folds, search.seeds) = (2, Folds::random(2), 1);
    assert_eq!(search.run(&mut trainer, &data, &config).unwrap().scores.per_output.len(), 3);
    let mut compare = Compare::default();
    (compare.folds, compare.seeds) = (Folds::random(2), 1);
    let methods = [Method::parse("ppe", &config).unwrap()];
    assert_eq!(compare.run(&mut trainer, &data, &config, &methods).unwrap().methods[0].mean, scores.mean);
}

#[test]
fn an_explanation_is_of_the_likeliest_label_or_of_the_one_that_is_named() {
    let model = fitted(&assays(120, 1), "method = 'ridge'").model;
    let one = Diagrams::single([(0, 0.0, 0.5), (1, 0.9, 1.0)]).unwrap();
    for (explainer, column) in [(Explainer::new(), 1), (Explainer::new().output("rare"), 2)] {
        let found = explainer.run(&model, &one).unwrap().each()[0].clone();
        assert_eq!((&*found.output, found.value as f32), (NAMES[column], column_mean(&model, &one, column)));
    }
}

#[test]
fn sample_weights_move_every_task_and_every_part() {
    // Twins that differ only in their answers, of which the second has three times the weight.
    let twins = Diagrams::from_diagrams((0..120).map(|row| [(0, 0.0, f64::from(1 + row / 2))])).unwrap();
    let twins = twins
        .with_groups((0..120).map(|row| row / 2))
        .unwrap()
        .with_labels((0..120).map(|row| row % 2))
        .unwrap();
    let weighted = twins.clone().with_weights([1e9, 3e9].repeat(60)).unwrap();
    for (task, column) in [("classes", 1), ("multilabel", 0), ("regression", 0)] {
        for settings in ["method = 'ridge'", "members = 1\nepochs = 10\ncalibrate = false\nsmoothing = 0"] {
            let model = fitted(&weighted, &format!("task = '{task}'\n{settings}")).model;
            assert_close(&[column_mean(&model, &twins, column)], &[0.75], 0.06);
        }
    }
    // Wrong answers of no weight do no harm, and are not in the validation score.
    let data = edited(&assays(200, 1), |row, _, own| if row % 2 == 0 { 1.0 - own } else { own });
    let fitted = fitted(&data.with_weights([0.0, 1.0].repeat(100)).unwrap(), "epochs = 10");
    let new = assays(200, 2);
    assert!(
        fitted.model.predict(&new).unwrap().score(Metric::RocAuc, &new) > Some(0.9)
            && fitted.validation_score() > Some(0.9)
    );
}

#[test]
fn answers_of_no_weight_change_no_prediction() {
    let data = assays(60, 1).with_weights([0.0, 1.0].repeat(30)).unwrap();
    let other = edited(&data, |row, _, own| if row % 2 == 0 { 1.0 - own } else { own });
    let [one, other] = [&data, &other].map(|own| fitted(own, "epochs = 2").model);
    let [one, other] = [&one, &other].map(|own| own.predict(&data).unwrap());
    assert_close(one.values().values(), other.values().values(), 1e-6);
}

#[test]
fn a_checkpoint_serves_the_same_gaps_and_weights_only() {
    let (folder, data) = (tempfile::tempdir().unwrap(), assays(24, 1).with_weights([1.0; 24]).unwrap());
    let fit = |data: &Diagrams| {
        let mut trainer = Trainer::new(fast_device()).with_checkpoints(Checkpoints::at(folder.path()));
        trainer.fit(data, &config("epochs = 2")).and_then(|own| own.model.to_bytes())
    };
    assert!(
        fit(&data).unwrap()
            == fit(&edited(&data, |_, _, own| if own.is_nan() { -own } else { own })).unwrap()
    );
    assert_refused(fit(&data.with_weights([1.0, 2.0].repeat(12)).unwrap()), ErrorKind::Input, "data");
}

#[test]
fn answers_and_weights_that_cannot_be_learnt_are_refused() {
    let data = assays(24, 1);
    let fit = |data: &Diagrams, settings: &str| Trainer::new(Device::cpu()).fit(data, &config(settings));
    let first_only =
        edited(&data, |row, column, own| if column != 1 { own } else { [0.0, 1.0, f64::NAN][row.min(2)] });
    for (refused, words) in [
        (
            fit(&edited(&data, |_, column, own| if column == 1 { f64::NAN } else { own }), ""),
            "\"late\" is missing for every",
        ),
        (
            fit(&first_only.clone().with_splits((0..24).map(|row| ["test", "train"][row / 12])).unwrap(), ""),
            "\"late\" is missing",
        ),
        (
            fit(&first_only.clone().with_weights((0..24).map(|row| f64::from(row / 2))).unwrap(), ""),
            "with a weight above 0",
        ),
        (
            fit(&edited(&data, |row, _, own| if row == 5 { -1.0 } else { own }), "task = 'multilabel'"),
            "diagram 5: the label \"long\" is -1",
        ),
        (fit(&data.clone().with_weights([0.0; 24]).unwrap(), ""), "has a sample weight of zero"),
        (
            fit(
                &data
                    .clone()
                    .with_labels([0, 1].repeat(12))
                    .unwrap()
                    .with_weights([0.0, 1.0].repeat(12))
                    .unwrap(),
                "task = 'classes'",
            ),
            "above 0 has the class \"1\"",
        ),
        (fit(&data, "class_weights = 'balanced'\ncalibrate = false"), "balanced by their calibration"),
    ] {
        assert_refused(refused, ErrorKind::Input, words);
    }
    for (weight, words) in
        [(-0.5, "\"3\": the sample weight is -0.5"), (f64::NAN, "is NaN"), (f64::INFINITY, "is inf")]
    {
        let weights = (0..24).map(|row| if row == 3 { weight } else { 1.0 });
        assert_refused(data.clone().with_weights(weights), ErrorKind::Input, words);
    }

    // Such a fold would be scored on a guess.
    let folds = first_only.with_splits((0..24).map(|row| row / 12)).unwrap();
    let weightless = folds.clone().with_weights((0..24).map(|row| f64::from(row < 12))).unwrap();
    for (data, words) in [
        (folds, "fold 0: the target \"late\" is missing"),
        (weightless.clone(), "fold 0: every training diagram has a sample weight of zero"),
        (weightless.with_labels((0..24).map(|row| row % 2)).unwrap(), "weight of zero"),
    ] {
        let study = CrossValidation::over(Folds::default(), 1);
        assert_refused(
            study.run(&mut Trainer::new(Device::cpu()), &data, &config("epochs = 1")),
            ErrorKind::Input,
            words,
        );
    }
}

#[test]
fn validation_rows_of_no_weight_choose_and_score_nothing() {
    // The last fifteen have the wrong class.
    let is_long = |row: usize| row % 2 == 1;
    let data =
        Diagrams::from_diagrams((0..60).map(|row| [(0, 0.0, (row + 1 + 200 * (row % 2)) as f64)])).unwrap();
    let data = data.with_labels((0..60).map(|row| is_long(row) == (row < 45))).unwrap();
    let data = data.with_weights((0..60).map(|row| f64::from(row < 45))).unwrap();
    let named = data.clone().with_splits((0..60).map(|row| ["train", "valid"][row / 30])).unwrap();
    for settings in ["method = 'ridge'", "members = 1\nepochs = 15\ncalibrate = false"] {
        assert_eq!(fitted(&named, settings).validation_score(), Some(1.0), "{settings}");
    }
    let folds = Folds::random(3).partition(&data, &config("validation = 0.5").settings(&data).unwrap(), 0);
    assert!(folds.unwrap().splits.iter().all(|own| own.validation().iter().max().unwrap() < &45));
}
