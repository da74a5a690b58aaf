//! Grouped, given and fixed folds; out-of-fold predictions; and what a study warns of.

use std::collections::HashSet;

use approx::assert_relative_eq;
use ppe::diagram::Variables;
use ppe::study::{Folds, Partition, Scheme, Scores};
use ppe::task::Metric;
use ppe::{CrossValidation, Diagrams, ErrorKind, Result, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{assert_refused, fast_device, labelled, measured, tiny, toy, toy_points};

fn partition(data: &Diagrams, scheme: Option<Scheme>, count: Option<usize>) -> Result<Partition> {
    Folds { scheme, count }.partition(data, &tiny("validation = 0.1").settings(data)?, 0)
}

fn study(data: &Diagrams, folds: Folds, settings: &str) -> Scores {
    let config = tiny(&format!("epochs = 2\n{settings}"));
    CrossValidation::over(folds, 1).run(&mut Trainer::new(fast_device()), data, &config).unwrap()
}

#[track_caller]
fn assert_warns(warnings: &[ppe::Message], words: &str) {
    assert!(warnings.iter().any(|warning| warning.contains(words)), "{warnings:?}");
}

#[test]
fn no_group_is_cut_by_a_fold_or_by_validation() {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    for _ in 0..100 {
        let (count, kinds) = (random.random_range(10..200), random.random_range(2..40));
        let groups: Vec<usize> =
            (0..count).map(|row| if row < 2 { row } else { random.random_range(0..kinds) }).collect();
        let data = toy(count, 3).with_groups(&groups).unwrap();
        let distinct = data.groups().unwrap().names().len();
        let made = partition(&data, None, None).unwrap();
        assert_eq!(
            (made.scheme, made.splits.len(), made.warnings.len()),
            (Scheme::Grouped, distinct.min(10), 0)
        );
        assert_eq!(made.splits.iter().map(|split| split.test().len()).sum::<usize>(), count);
        for split in &made.splits {
            let parts = [split.train(), split.validation(), split.test()];
            let held = parts.map(|rows| rows.iter().map(|&row| groups[row]).collect::<HashSet<_>>().len());
            assert!(held.iter().sum::<usize>() == distinct && held[2] > 0);
            assert!(distinct < 25 || held[1] > 0);
        }
    }
}

#[test]
fn grouped_folds_spread_the_classes_and_folds_of_a_regression_spread_its_quantiles() {
    let groups = (0..200).map(|row| row / 4);
    let data = toy(200, 2).with_labels((0..200).map(|row| row < 40)).unwrap().with_groups(groups).unwrap();
    for split in partition(&data, None, Some(5)).unwrap().splits {
        let rare = split.test().iter().filter(|&&row| row < 40).count();
        assert_eq!((rare, split.test().len(), split.validation().len()), (8, 40, 16));
    }
    let data = toy(200, 2).with_labels((0..200).map(|row| f64::from(row) + 0.5)).unwrap();
    for split in partition(&data, None, None).unwrap().splits {
        let deciles: Vec<_> = split.test().iter().map(|row| row / 20).collect();
        assert_eq!(deciles, (0..20).map(|place| place / 2).collect::<Vec<_>>());
    }
}

#[test]
fn the_datas_splits_are_the_folds_unless_others_are_asked_for() {
    let data = toy(12, 2).with_splits([3, 3, 7, 7, -1, -1].repeat(2)).unwrap();
    let given = partition(&data, None, None).unwrap();
    assert_eq!((given.scheme, given.names), (Scheme::Given, vec!["3".into(), "7".into()]));
    assert_eq!([given.splits[0].test(), given.splits[1].test()], [[0, 1, 6, 7], [2, 3, 8, 9]]);
    let random = partition(&data, None, Some(3)).unwrap();
    assert_eq!(random.scheme, Scheme::Stratified);
    assert_warns(&random.warnings, "`splits` are not used");

    let data = toy(8, 2).with_splits(["Train", "Train", "val", "test"].repeat(2)).unwrap();
    let fixed = partition(&data, None, None).unwrap();
    let split = &fixed.splits[0];
    assert_eq!((fixed.scheme, fixed.splits.len()), (Scheme::Fixed, 1));
    assert_eq!([split.train(), split.validation(), split.test()], [&[0, 1, 4, 5][..], &[2, 6], &[3, 7]]);
    let scores = study(&data, Folds::default(), "");
    assert_eq!((scores.std, scores.out_of_fold.rows()), (None, &[3, 7][..]));

    let data = toy(30, 2).with_splits(["train", "train", "test"].repeat(10)).unwrap();
    let split = partition(&data, None, None).unwrap().splits.remove(0);
    assert_eq!([split.train(), split.validation(), split.test()].map(<[_]>::len), [18, 2, 10]);
}

#[test]
fn training_honours_named_splits_and_groups() {
    let fit = |data: &Diagrams| {
        Trainer::new(fast_device()).fit(data, &tiny("epochs = 1\nvalidation = 0.1")).unwrap()
    };
    let data = toy(8, 2).with_splits(["train", "train", "valid", "test"].repeat(2)).unwrap();
    let fitted = fit(&data);
    assert!(fitted.split.train() == [0, 1, 4, 5] && fitted.test_score.is_some());
    assert_warns(&fitted.warnings, "2 diagrams in the data's `test` split are not trained on");
    let fitted = fit(&data.without_splits());
    assert!(fitted.split.test().is_empty() && fitted.test_score.is_none() && fitted.warnings.is_empty());

    let fitted = fit(&toy(60, 2).with_groups((0..60).map(|row| row / 6)).unwrap());
    let held_out = fitted.split.validation();
    assert!(held_out.len() == 6 && held_out.iter().all(|row| row / 6 == held_out[0] / 6));
}

#[test]
fn folds_that_cannot_be_made_are_refused() {
    let split = |names: [&str; 4]| toy(4, 2).with_splits(names).unwrap();
    let grouped = |groups: [u8; 4]| toy(4, 2).with_groups(groups).unwrap();
    for (data, scheme, count, words) in [
        (toy(4, 2), Some(Scheme::Grouped), None, "grouped folds need `groups`"),
        (toy(4, 2), Some(Scheme::Fixed), None, "fixed folds need `splits`"),
        (grouped([0, 0, 1, 1]), None, Some(3), "3 folds of 2 groups"),
        (grouped([0; 4]), None, None, "--scheme stratified"),
        (
            split(["train", "train", "test", "spare"]),
            None,
            None,
            "diagram 3 (counting from 0) is in the split \"spare\"",
        ),
        (split(["train", "train", "valid", "valid"]), None, None, "no `test` rows"),
        (split(["test"; 4]), None, None, "no `train` rows"),
        (split(["1"; 4]), None, None, "\"1\" for every diagram"),
        (split(["-1"; 4]), None, None, "no diagram to test"),
        (split(["0", "0", "1", "1"]), Some(Scheme::Given), Some(3), "`splits` make 2"),
    ] {
        assert_refused(partition(&data, scheme, count), ErrorKind::Input, words);
    }
}

#[test]
fn out_of_fold_predictions_give_back_every_score() {
    for data in [toy(30, 3), measured(30, 0)] {
        let scores = study(&data, Folds::random(3), "members = 2");
        let table = &scores.out_of_fold;
        assert_eq!(table.rows(), Vec::from_iter(0..30));
        for (&metric, summary) in &scores.metrics {
            let pooled = metric.score(table.truth(), table.rows(), table.values().values());
            assert_relative_eq!(pooled.unwrap(), summary.pooled.unwrap(), epsilon = 1e-9);
            for (place, fold) in scores.folds.iter().enumerate() {
                let rows: Vec<_> = (0..30).filter(|&row| table.folds()[row] == place).collect();
                let values: Vec<_> = rows.iter().flat_map(|&row| table.values().row(row)).copied().collect();
                assert_eq!(metric.score(table.truth(), &rows, &values), fold.metrics[&metric]);
                assert!(fold.runs.iter().all(|run| run.history.len() == 2));
            }
        }
    }
}

#[test]
fn the_baseline_is_the_majority_of_the_data() {
    let data = toy(10, 2).with_labels([0, 0, 0, 1, 1, 1, 1, 1, 1, 0]).unwrap();
    let scores = study(&data.with_splits([0, 0, 0, 0, 1, 1, 1, 1, 1, 1]).unwrap(), Folds::default(), "");
    assert_eq!([scores.folds[0].baseline, scores.folds[1].baseline], [Some(0.25), Some(5.0 / 6.0)]);
    assert_eq!(scores.metrics[&Metric::BalancedAccuracy].baseline, Some(0.5));
}

#[test]
fn balanced_classes_have_a_baseline_of_chance_however_small_the_folds() {
    for (classes, folds) in [(2, 5), (2, 10), (2, 12), (3, 7), (3, 12)] {
        let scores = study(&toy(12, classes), Folds::random(folds), "");
        for metric in [Metric::Accuracy, Metric::BalancedAccuracy] {
            let baseline = scores.metrics[&metric].baseline.unwrap();
            assert!(
                (baseline - 1.0 / classes as f64).abs() < 1e-9,
                "{classes} classes, {folds} folds: {baseline}"
            );
        }
    }
}

#[test]
fn a_score_that_a_fold_cannot_define_is_absent_and_not_zero() {
    let data = toy(12, 2).with_splits([0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 1, 2]).unwrap();
    let scores = study(&data, Folds::default(), "task = 'binary'");
    assert!(scores.mean.is_some() && scores.mean == scores.folds[0].score && scores.std.is_none());
    let json = serde_json::to_value(&scores).unwrap();
    assert!(json["folds"][1]["score"].is_null() && json["folds"][1]["metrics"]["accuracy"].is_number());
    assert_warns(&scores.warnings, "2 of 3 folds do not define ROC-AUC");

    let one_by_one = study(&toy(6, 2), Folds::random(6), "task = 'binary'");
    assert!(one_by_one.mean.is_none() && one_by_one.metrics[&Metric::RocAuc].pooled.is_some());
}

#[test]
fn equal_diagrams_and_groups_that_cross_folds_get_a_warning() {
    let mut points = toy_points(12, 2);
    points[7] = points[2]
        .iter()
        .rev()
        .map(|&(channel, birth, death)| (channel, birth, death * (1.0 + 1e-15)))
        .collect();
    points[8] = points[0].clone();
    let data = labelled(points, 2).with_splits((0..12).map(|row| row / 6)).unwrap();
    let warnings = study(&data, Folds::default(), "").warnings;
    assert_warns(&warnings, "2 diagrams are equal to others with different labels, such as \"2\" and \"7\"");
    assert_warns(&warnings, "4 of 12 test diagrams are equal to one that was learnt from");

    let ages = Variables::new(["age"], (0..12).map(f64::from).collect()).unwrap();
    let data = data.with_covariates(ages).unwrap();
    assert_eq!(study(&data, Folds::default(), "").warnings, [""; 0]);
    let crossing = data.with_groups((0..12).map(|row| row / 4)).unwrap();
    assert_warns(
        &partition(&crossing, None, None).unwrap().warnings,
        "4 test diagrams share one of the data's `groups`",
    );
}
