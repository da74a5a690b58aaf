//! Folds, and the scores over them.

use approx::assert_relative_eq;
use ppe::study::stratified_folds;
use ppe::{CrossValidation, Diagrams, ErrorKind, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{assert_refused, device, fast_device, labelled, tiny, toy};

#[test]
fn folds_are_stratified_and_test_each_diagram_once() {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    for seed in 0..200 {
        let (count, classes) = (random.random_range(2..300), random.random_range(2..12));
        let class = |row| {
            if row < 2 { row } else { random.random_range(0..classes).min(random.random_range(0..classes)) }
        };
        let labels: Vec<usize> = (0..count).map(class).collect();
        let data = Diagrams::from_diagrams(vec![[]; count]).unwrap().with_labels(&labels).unwrap();
        let folds = random.random_range(2..=count.min(10));
        let splits = stratified_folds(&data, folds, 0.1, seed).unwrap();

        let mut tested: Vec<_> = splits.iter().flat_map(|split| split.test()).copied().collect();
        tested.sort_unstable();
        assert_eq!((splits.len(), tested), (folds, (0..count).collect()));
        for split in &splits {
            assert_eq!(split.train().len() + split.validation().len() + split.test().len(), count);
            assert!(split.test().len().abs_diff(count / folds) <= 1);
            for class in 0..classes {
                let [train, validation, test] = [split.train(), split.validation(), split.test()]
                    .map(|rows| rows.iter().filter(|&&row| labels[row] == class).count() as f64);
                assert!((test - (train + validation + test) / folds as f64).abs() < 1.0);
                assert!((validation - 0.1 * (train + validation)).abs() < 2.0);
                assert!(train > 0.0 || validation == 0.0);
            }
        }
    }
}

#[test]
fn the_seed_decides_the_folds_which_are_about_80_10_10() {
    let [first, again, other] = [0, 0, 1].map(|seed| stratified_folds(&toy(1000, 2), 10, 0.1, seed).unwrap());
    assert!(first == again && first[0].test() != other[0].test());
    assert_eq!([first[0].train(), first[0].validation(), first[0].test()].map(<[_]>::len), [810, 90, 100]);
}

#[test]
fn the_score_is_the_mean_over_folds_of_the_mean_over_seeds() {
    let config = tiny("epochs = 2\nmembers = 2");
    let scores = CrossValidation::new(3, 2).run(&mut Trainer::new(device()), &toy(21, 3), &config).unwrap();
    let mut folds = Vec::new();
    for fold in &scores.folds {
        assert_eq!((fold.seeds.len(), fold.runs.len(), fold.test_diagrams), (2, 4, 7));
        folds.push(fold.seeds.iter().flatten().sum::<f64>() / 2.0);
        assert_eq!(fold.score, folds.last().copied());
    }
    let (mean, std) = (scores.mean.unwrap(), scores.std.unwrap());
    assert_relative_eq!(mean, folds.iter().sum::<f64>() / 3.0);
    let mean_square = folds.iter().map(|score| score * score).sum::<f64>() / 3.0;
    assert_relative_eq!(std.powi(2), mean_square - mean.powi(2), epsilon = 1e-12);
    assert!(std > 0.0 && scores.warnings.is_empty(), "{scores:?}");
}

#[test]
fn real_labels_score_high_and_shuffled_ones_at_chance() {
    let score = |data: &Diagrams| {
        let config = tiny("epochs = 15\nbatch = 32");
        CrossValidation::new(4, 1).run(&mut Trainer::new(fast_device()), data, &config).unwrap().mean.unwrap()
    };
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let shuffled = toy(400, 2).with_labels((0..400).map(|_| random.random_bool(0.5))).unwrap();
    let (real, by_chance) = (score(&toy(400, 2)), score(&shuffled));
    assert!(real > 0.98 && (by_chance - 0.5).abs() < 0.08, "{real} and {by_chance}");
}

#[test]
fn the_smallest_data_finishes() {
    let mostly_empty = labelled(vec![vec![], vec![(0, 0.0, 1.0)]], 2);
    for (data, folds) in [(toy(2, 2), 2), (toy(3, 2), 3), (toy(5, 2), 2), (mostly_empty, 2)] {
        let mut trainer = Trainer::new(fast_device());
        let scores = CrossValidation::new(folds, 1).run(&mut trainer, &data, &tiny("epochs = 2")).unwrap();
        assert!(scores.folds.len() == folds && scores.folds.iter().all(|fold| fold.score.is_some()));
        trainer.fit(&data, &tiny("epochs = 2")).unwrap();
    }
}

#[test]
fn impossible_numbers_of_folds_and_seeds_are_refused() {
    for (folds, seeds, words) in [
        (0, 1, "0 folds"),
        (1, 1, "1 folds"),
        (13, 1, "13 folds of 12 diagrams"),
        (2, 0, "0 seeds"),
        (2, usize::MAX, "at most 100000 runs"),
    ] {
        let scores =
            CrossValidation::new(folds, seeds).run(&mut Trainer::new(device()), &toy(12, 2), &tiny(""));
        assert_refused(scores, ErrorKind::Input, words);
    }
}
