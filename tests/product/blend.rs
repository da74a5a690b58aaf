//! The ridge head, the held-out predictions, and the blend that they calibrate.

use ppe::diagram::Variables;
use ppe::model::Explainer;
use ppe::study::{Compare, Folds, Method, Scheme, Search, Strategy};
use ppe::train::{Checkpoints, Fitted};
use ppe::{Config, CrossValidation, Device, Diagrams, ErrorKind, Model, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{Point, assert_close, assert_refused, fast_device, measured, on_threads, toy};

fn config(settings: &str) -> Config {
    settings.parse().unwrap()
}

fn fitted(data: &Diagrams, settings: &str) -> Fitted {
    Trainer::new(fast_device()).fit(data, &config(settings)).unwrap()
}

fn predicted(model: &Model, data: &Diagrams) -> Vec<f32> {
    model.predict(data).unwrap().values().values().into()
}

/// Twenty points whose lifetimes are at most `scale`.
fn cloud(random: &mut Pcg64Mcg, scale: f64) -> Vec<Point> {
    let point = |_| (random.random::<f64>(), scale * random.random::<f64>());
    (0..20).map(point).map(|(birth, lifetime)| (1, birth, birth + lifetime)).collect()
}

fn noise(count: usize, seed: u64) -> Diagrams {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    Diagrams::from_diagrams((0..count).map(|_| cloud(&mut random, 0.4))).unwrap()
}

fn with_target(data: Diagrams, values: impl IntoIterator<Item = f64>) -> Diagrams {
    data.with_targets(Variables::new(["y"], values.into_iter().collect()).unwrap()).unwrap()
}

/// Diagrams, and the scale of each one's lifetimes.
fn scaled(count: usize, seed: u64) -> (Diagrams, Vec<f64>) {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let scales: Vec<_> = (0..count).map(|_| random.random_range(0.1..1.0)).collect();
    (Diagrams::from_diagrams(scales.iter().map(|&scale| cloud(&mut random, scale))).unwrap(), scales)
}

fn mean_distance(found: &[f32], wanted: impl IntoIterator<Item = f64>) -> f64 {
    found.iter().zip(wanted).map(|(&found, wanted)| (f64::from(found) - wanted).abs()).sum::<f64>()
        / found.len() as f64
}

#[test]
fn noise_gives_the_prior_or_the_mean() {
    let (data, new, mut random) = (noise(200, 1), noise(200, 2), Pcg64Mcg::seed_from_u64(3));
    let classes = data.clone().with_labels((0..200).map(|row| row % 5 == 0)).unwrap();
    let targets = Vec::from_iter((0..200).map(|_| random.random_range(-1.0..1.0)));
    let mean = targets.iter().sum::<f64>() / 200.0;
    for settings in ["", "ridge = false", "method = 'ridge'", "body = 'mean'"] {
        let probabilities = predicted(&fitted(&classes, settings).model, &new);
        assert!(mean_distance(&probabilities, [0.8, 0.2].repeat(200)) < 0.06, "{settings}");
        let values = predicted(&fitted(&with_target(data.clone(), targets.clone()), settings).model, &new);
        assert!(mean_distance(&values, [mean; 200]) < 0.1, "{settings}");
    }
    let balanced = predicted(&fitted(&classes, "class_weights = 'balanced'").model, &new);
    assert!(mean_distance(&balanced, [0.5; 400]) < 0.08);
}

#[test]
fn probabilities_match_how_often_the_class_is_right() {
    let ((data, scales), mut random) = (scaled(2600, 1), Pcg64Mcg::seed_from_u64(2));
    let labels: Vec<_> = scales.iter().map(|&scale| u8::from(random.random_bool(scale))).collect();
    let data = data.with_labels(&labels).unwrap();
    let [known, new] = [0..600, 600..2600].map(|rows| data.subset(&Vec::from_iter(rows)).unwrap());
    let fitted = fitted(&known, "");
    let second: Vec<_> = predicted(&fitted.model, &new).into_iter().skip(1).step_by(2).collect();
    assert!(mean_distance(&second, scales[600..].iter().copied()) < 0.08);
    let right = second.iter().zip(&labels[600..]).filter(|&(&own, &label)| u8::from(own > 0.5) == label);
    assert!((fitted.validation_score().unwrap() - right.count() as f64 / 2000.0).abs() < 0.05);
}

#[test]
fn held_out_predictions_keep_groups_whole() {
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let patients: Vec<_> = (0..60).map(|_| cloud(&mut random, 0.4)).collect();
    let data = Diagrams::from_diagrams((0..240).map(|row| patients[row / 4].clone())).unwrap();
    let data = data.with_labels((0..240).map(|row| row / 4 % 2)).unwrap();
    let scores = |data: &Diagrams| {
        let fitted = fitted(data, "");
        let [network, ridge] = fitted.validation_alone.unwrap();
        [fitted.validation_score(), network, ridge].map(Option::unwrap)
    };
    let [leaked, grouped] =
        [1, 4].map(|size| scores(&data.clone().with_groups((0..240).map(|row| row / size)).unwrap()));
    // Without groups, the equal diagrams are kept together.
    let copies = scores(&data);
    assert!(
        leaked.iter().all(|&score| score > 0.85) && grouped.iter().chain(&copies).all(|&score| score < 0.68),
        "{leaked:?} {grouped:?} {copies:?}"
    );
    assert_eq!(fitted(&data.with_groups([0; 240]).unwrap(), "epochs = 1").validation_score(), None);
}

#[test]
fn the_test_rows_targets_change_no_bit_of_the_model() {
    let (data, scales) = scaled(60, 1);
    let data = data.with_splits((0..60).map(|row| ["test", "train", "train"][row % 3])).unwrap();
    let values = |shift: f64| {
        let targets = (0..60).map(|row| scales[row] + if row % 3 == 0 { shift } else { 0.0 });
        predicted(&fitted(&with_target(data.clone(), targets), "epochs = 2").model, &data)
    };
    assert_eq!(values(0.0), values(50.0));
}

#[test]
fn classes_of_one_group_each_are_still_learnt() {
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let classes = || (0..24).map(|row| row % 2);
    let data = Diagrams::from_diagrams(classes().map(|class| cloud(&mut random, [1.0, 0.1][class]))).unwrap();
    let data = data.with_labels(classes()).unwrap().with_groups(classes()).unwrap();
    for settings in ["", "method = 'ridge'"] {
        let fitted = fitted(&data, settings);
        assert!(mean_distance(&predicted(&fitted.model, &data), [1.0, 0.0, 0.0, 1.0].repeat(12)) < 0.1);
        assert!(fitted.warnings.iter().any(|own| own.contains("not calibrated")));
        assert_eq!(fitted.validation_score(), None);
    }
    let study = Folds { scheme: Some(Scheme::Stratified), count: Some(2) };
    let scores = CrossValidation::over(study, 1).run(
        &mut Trainer::new(fast_device()),
        &data,
        &config("method = 'ridge'"),
    );
    assert_eq!(scores.unwrap().warnings.iter().filter(|own| own.contains("not calibrated")).count(), 1);
}

#[test]
fn a_wild_target_is_named_and_spoils_nothing() {
    let ((data, mut scales), (new, wanted)) = (scaled(200, 1), scaled(100, 2));
    let clean = fitted(&with_target(data.clone(), scales.clone()), "");
    let error = mean_distance(&predicted(&clean.model, &new), wanted.clone());
    assert!(clean.warnings.is_empty() && error < 0.05, "{error}");
    for wild in [999.0, -999.0, 6.0] {
        scales[7] = wild;
        let fitted = fitted(&with_target(data.clone(), scales.clone()), "");
        assert!(mean_distance(&predicted(&fitted.model, &new), wanted.clone()) < 1.5 * error, "{wild}");
        assert!(
            matches!(&fitted.warnings[..], [own] if own.contains(&format!("diagram 7: the target \"y\" is {wild}")))
        );
    }
    let scores = CrossValidation::new(3, 1).run(
        &mut Trainer::new(Device::cpu()),
        &with_target(data, scales),
        &config("method = 'ridge'"),
    );
    assert_eq!(scores.unwrap().warnings.iter().filter(|own| own.contains("diagram 7")).count(), 1);
}

#[test]
fn a_wild_target_among_the_validation_rows_is_named_too() {
    let (data, mut scales) = scaled(40, 1);
    scales[3] = 999.0;
    let splits = (0..40).map(|row| if row < 10 { "valid" } else { "train" });
    let fitted = fitted(&with_target(data, scales).with_splits(splits).unwrap(), "method = 'ridge'");
    assert!(matches!(&fitted.warnings[..], [own] if own.contains("diagram 3: the target \"y\" is 999")));
}

#[test]
fn a_target_of_one_sign_keeps_it() {
    let (data, scales) = scaled(150, 1);
    for sign in [1.0, -1.0] {
        let targets = scales.iter().map(|scale| sign * (scale - 0.6).max(1e-6));
        let values = predicted(&fitted(&with_target(data.clone(), targets), "").model, &scaled(300, 2).0);
        assert!(values.iter().all(|&value| sign * f64::from(value) > 0.0));
    }
}

#[test]
fn the_head_alone_reads_covariates_and_has_no_encoding() {
    let fitted = fitted(&measured(300, 0), "method = 'ridge'\nmetric = 'r2'");
    assert!(
        fitted.outcomes.is_empty() && fitted.validation_score() > Some(0.9) && fitted.warnings.is_empty()
    );
    let (model, new) =
        (Model::from_bytes(&fitted.model.to_bytes().unwrap(), fast_device()).unwrap(), measured(70, 1));
    assert_eq!(predicted(&model, &new), predicted(&fitted.model, &new));
    assert_eq!(
        model.workspace(70, 2).unwrap().predict(&new).unwrap().values().values(),
        predicted(&model, &new)
    );
    assert_refused(model.encode(&new), ErrorKind::Input, "ridge head alone");
    let ignored =
        self::fitted(&measured(300, 0), "method = 'ridge'\nmetric = 'r2'\ncovariates = false\nepochs = 3");
    assert!(ignored.validation_score() < Some(0.6) && ignored.warnings[0].contains("`epochs` has no effect"));
}

#[test]
fn the_head_is_off_for_controls_and_the_paper() {
    let data = toy(12, 2);
    let has_head = |settings: &str| config(settings).settings(&data).unwrap().ridge;
    assert!(
        ["", "layers = 2", "method = 'ridge'", "recipe = 'paper'\nridge = true"].map(has_head) == [true; 4]
    );
    let others =
        ["encoder = 'raw'", "body = 'mean'", "method = 'xpert'", "recipe = 'paper'", "calibrate = false"];
    assert_eq!(others.map(has_head), [false; 5]);
    assert_refused(config("ridge = true\ncalibrate = false").settings(&data), ErrorKind::Input, "held-out");
    assert_refused(
        config("ridge = false\nmembers = 0").settings(&data),
        ErrorKind::Input,
        "nothing to predict with",
    );
}

#[test]
fn threads_and_batches_change_no_bit_of_the_head() {
    // The second has too many rows for all to be landmarks.
    for count in [300, 6200] {
        let (data, scales) = scaled(count, 1);
        let data = with_target(data, scales);
        let file =
            |threads| on_threads(threads, || fitted(&data, "method = 'ridge'").model.to_bytes().unwrap());
        let (bytes, (new, wanted)) = (file(3), scaled(70, 2));
        assert!(bytes == file(1));
        let model = Model::from_bytes(&bytes, Device::cpu()).unwrap();
        let alone = (0..70).flat_map(|row| predicted(&model, &new.subset(&[row]).unwrap()));
        assert_eq!(Vec::from_iter(alone), predicted(&model, &new));
        assert!(mean_distance(&predicted(&model, &new), wanted) < 0.05);
    }
}

#[test]
fn a_studys_predictions_are_those_of_its_parts_and_of_a_fitted_model() {
    let (data, scales) = scaled(90, 1);
    let data = data.with_labels(scales.iter().map(|&scale| scale > 0.5)).unwrap();
    let (mut trainer, mut compare, base) =
        (Trainer::new(Device::cpu()), Compare::default(), config("epochs = 4"));
    (compare.folds, compare.seeds) = (Folds::random(3), 2);
    let methods = ["ppe", "ridge=false", "ridge"].map(|name| Method::parse(name, &base).unwrap());
    let rows = compare.run(&mut trainer, &data, &base, &methods).unwrap().methods;
    let names = ["ppe", "ppe, network alone", "ppe, ridge head alone", "ridge=false", "ridge"];
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row.name)), names);
    for (part, whole) in [(1, 3), (2, 4)] {
        assert_eq!(
            (&rows[part].metrics, rows[part].validation),
            (&rows[whole].metrics, rows[whole].validation)
        );
    }

    let data =
        data.with_splits((0..90).map(|row| ["train", "train", "train", "valid", "test"][row % 5])).unwrap();
    let fitted = trainer.fit(&data, &config("epochs = 4\nmetric = 'roc_auc'")).unwrap();
    for (rows, score) in
        [(fitted.split.test(), fitted.test_score), (fitted.split.validation(), fitted.validation_score())]
    {
        let truth = ppe::task::Truth::of(&data, fitted.settings.task).unwrap();
        let values = predicted(&fitted.model, &data.subset(rows).unwrap());
        assert_eq!(fitted.settings.metric.score(&truth, rows, &values), score);
    }
}

#[test]
fn a_blended_model_comes_the_same_from_a_checkpoint_and_explains_itself() {
    let (data, folder, config) =
        (measured(60, 0), tempfile::tempdir().unwrap(), config("epochs = 3\nvalidation = 0.2"));
    let fit = || {
        Trainer::new(Device::cpu())
            .with_checkpoints(Checkpoints::at(folder.path()))
            .fit(&data, &config)
            .unwrap()
    };
    let (first, resumed) = (fit(), fit());
    assert!(first.model.to_bytes().unwrap() == resumed.model.to_bytes().unwrap());
    assert_eq!(first.validation_alone, resumed.validation_alone);

    let explanations = Explainer::new().rows([0]).run(&first.model, &data).unwrap();
    let one = &explanations.each()[0];
    assert_close(&[one.value as f32], &predicted(&first.model, &data)[..1], 1e-5);
    assert!((one.points.iter().map(|own| own.score).sum::<f64>() - (one.value - one.baseline)).abs() < 1e-5);
}

#[test]
fn a_stored_model_with_a_head_predicts_as_it_did() {
    let model = Model::load("tests/fixtures/blend.v2.safetensors", Device::cpu()).unwrap();
    let diagrams =
        Diagrams::from_diagrams([vec![(0, 0.0, 0.3), (0, 0.0, 0.6), (1, 0.11, 0.5)], vec![]]).unwrap();
    assert_close(&predicted(&model, &diagrams), &[0.8190, 0.1810, 0.3694, 0.6306], 2e-3);
    assert!(model.to_bytes().unwrap() == std::fs::read("tests/fixtures/blend.v2.safetensors").unwrap());
}

#[test]
fn attention_reads_the_longest_points_and_the_summary_reads_all() {
    let long = [(0, 0.1, 0.9), (0, 0.2, 0.8), (1, 0.3, 0.7)];
    let with_short =
        |count: usize| long.into_iter().chain((0..count).map(|at| (0, 0.3, 0.31 + 1e-4 * at as f64)));
    let new = Diagrams::from_diagrams([0, 700].map(with_short)).unwrap();
    let data = Diagrams::from_diagrams((0..24).map(|row| with_short(row % 2 * 50))).unwrap();
    let data = data.with_labels((0..24).map(|row| row % 2)).unwrap();
    let vectors = |settings: &str, new: &Diagrams| {
        fitted(&data, &format!("attended_points = 2\nmembers = 1\nepochs = 2\n{settings}"))
            .model
            .encode(new)
            .unwrap()
    };
    let (blind, summarised) = (vectors("summary = 0", &new), vectors("", &new));
    assert_close(blind.row(0), blind.row(1), 0.03);
    assert!(mean_distance(summarised.row(0), summarised.row(1).iter().map(|&own| own.into())) > 0.2);
    let backwards = Diagrams::single(Vec::from_iter(with_short(700)).into_iter().rev()).unwrap();
    assert_close(vectors("", &backwards).row(0), summarised.row(1), 0.03);
}

#[test]
fn the_default_search_screens_a_space_around_the_recipe() {
    let (mut search, mut trainer) = (Search::default(), Trainer::new(Device::cpu()));
    (search.trials, search.folds, search.seeds) = (4, Folds::random(2), 2);
    let findings = search.run(&mut trainer, &toy(40, 2), &config("epochs = 2")).unwrap();
    assert_eq!((findings.strategy, findings.stages.len()), (Strategy::Screening, 2));
    assert!(!findings.space.keys().any(|key| key == "layers") && findings.scores.ridge_alone.is_some());
    assert_refused(
        search.run(&mut trainer, &toy(40, 2), &config("method = 'ridge'")),
        ErrorKind::Input,
        "nothing to search",
    );
}

#[test]
fn the_head_alone_gains_no_members_and_no_search_from_a_comparison() {
    let (data, base, mut compare) = (toy(24, 2), config("members = 2"), Compare::default());
    let alone = fitted(&data, "method = 'ridge'\nmembers = 2");
    assert!(alone.model.members() == 0 && alone.settings.ridge);
    assert!(alone.warnings.iter().any(|own| own.contains("`members` has no effect")));
    (compare.folds, compare.seeds) = (Folds::random(2), 1);
    let methods = [Method::parse("ridge:5", &base).unwrap()];
    let rows = compare.run(&mut Trainer::new(Device::cpu()), &data, &base, &methods).unwrap().methods;
    assert_eq!((rows.len(), rows[0].trials, rows[0].settings.unwrap().members), (1, 1, 0));
}

#[test]
fn a_search_tests_each_fold_with_the_head_of_its_own_choice() {
    let (mut search, mut trainer) = (Search::default(), Trainer::new(Device::cpu()));
    (search.trials, search.folds, search.seeds) = (2, Folds::random(4), 1);
    search.space = Some("encoder = ['fourier', 'raw']".parse().unwrap());
    let (data, base) = (with_target(noise(40, 1), scaled(40, 2).1), "epochs = 1\nmembers = 1");
    let found = |seed: u64| {
        let findings = search.run(&mut trainer, &data, &config(&format!("{base}\nseed = {seed}"))).unwrap();
        findings.fold_choices.windows(2).any(|pair| pair[0] != pair[1]).then_some((seed, findings))
    };
    let (seed, findings) = (0..20).find_map(found).unwrap();
    assert!(findings.scores.ridge_alone.is_none());
    for (fold, &trial) in findings.fold_choices.iter().enumerate() {
        let own =
            config(&format!("{base}\nseed = {seed}\nencoder = {}", findings.trials[trial].values["encoder"]));
        let scores = CrossValidation::new(4, 1).run(&mut trainer, &data, &own).unwrap();
        assert_eq!(findings.scores.folds[fold].validation, scores.folds[fold].validation);
    }
}

#[test]
fn the_head_finds_the_one_channel_that_matters_and_its_score_stays_honest() {
    let made = |count: usize, seed, signal: f64| {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let diagram = |row: usize| {
            let scale = |channel| if channel == 5 { 0.4 + signal * (row % 2) as f64 } else { 0.4 };
            let clouds = (0..12).map(|channel| (channel, cloud(&mut random, scale(channel))));
            Vec::from_iter(
                clouds.flat_map(|(channel, own)| own.into_iter().map(move |(_, b, d)| (channel, b, d))),
            )
        };
        Diagrams::from_diagrams((0..count).map(diagram))
            .unwrap()
            .with_labels((0..count).map(|row| row % 2))
            .unwrap()
    };
    let model = fitted(&made(60, 1, 0.15), "method = 'ridge'").model;
    let error = mean_distance(&predicted(&model, &made(200, 2, 0.15)), [1.0, 0.0, 0.0, 1.0].repeat(100));
    assert!(error < 0.1, "{error}");
    // Weights that were learned from a row's own label would lift these.
    let score = |seed| fitted(&made(40, seed, 0.0), "method = 'ridge'").validation_score().unwrap();
    let mean = (0..20).map(score).sum::<f64>() / 20.0;
    assert!(mean < 0.55, "{mean}");
}

#[test]
fn one_wild_covariate_value_hides_no_other_from_the_head() {
    let mut values = Vec::from_iter((0..100).map(|row| f64::from(row % 2) + 1e-3 * f64::from(row)));
    values[7] = 1e12;
    let data = noise(100, 1).with_labels((0..100).map(|row| row % 2)).unwrap();
    let data = data.with_covariates(Variables::new(["dose"], values).unwrap()).unwrap();
    assert!(fitted(&data, "method = 'ridge'").validation_score() > Some(0.95));
}
