//! The search: what it chooses, by which rows, and at what cost.

use std::collections::BTreeSet;

use ppe::diagram::Variables;
use ppe::study::{Findings, Folds, Search, Selection, Space, Strategy};
use ppe::train::Checkpoints;
use ppe::{Config, CrossValidation, Device, Diagrams, ErrorKind, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::checkpoints::{counting, run_files};
use crate::support::{assert_refused, device, fast_device, toy};

const RATES: &str = "rate = { low = 1e-4, high = 3e-2, log = true }";

pub fn small(settings: &str) -> Config {
    format!("width = 32\nheads = 2\nlayers = 1\nfrequencies = 16\nfrequency_scale = 1.0\n{settings}")
        .parse()
        .unwrap()
}

pub fn search(space: &str, [trials, folds, seeds]: [usize; 3]) -> Search {
    let mut search = Search::default();
    (search.trials, search.folds, search.seeds) = (trials, Folds::random(folds), seeds);
    search.space = (!space.is_empty()).then(|| space.parse().unwrap());
    search
}

pub fn find(search: &Search, data: &Diagrams, config: &Config) -> Findings {
    search.run(&mut Trainer::new(fast_device()), data, config).unwrap()
}

#[test]
fn each_fold_is_tested_as_cv_would_test_its_choice() {
    let data = toy(36, 3);
    // Survivors go on from a pause, so this also shows that a pause changes no bit.
    for settings in ["validation = 0.2\nmembers = 1", "validation = 0\nmembers = 2"] {
        let config = small(&format!("epochs = 9\n{settings}"));
        let findings = find(&search(RATES, [10, 2, 2]), &data, &config);
        assert_eq!((findings.strategy, findings.selection), (Strategy::Halving, Selection::Nested));
        let reached = |stage| findings.trials.iter().filter(|trial| trial.folds[1].stage >= stage).count();
        assert_eq!([0, 1, 2].map(reached), [10, 4, 2]);
        for (fold, &choice) in findings.fold_choices.iter().enumerate() {
            let finalists =
                findings.trials.iter().map(|trial| trial.folds[fold]).filter(|own| own.stage == 2);
            let best = finalists.map(|own| own.validation.unwrap()).fold(0.0, f64::max);
            assert_eq!(findings.trials[choice].folds[fold].validation, Some(best));

            let mut config = config.clone();
            config.rate = findings.trials[choice].values["rate"].as_f64();
            let scores =
                CrossValidation::new(2, 2).run(&mut Trainer::new(fast_device()), &data, &config).unwrap();
            assert_eq!(scores.folds[fold], findings.scores.folds[fold]);
        }
    }
}

#[test]
fn a_folds_test_rows_have_no_say_unless_the_selection_is_pooled() {
    let with_folds = |data: Diagrams| data.with_splits((0..48).map(|row| row / 16)).unwrap();
    let flipped = toy(48, 2).with_labels((0..48).map(|row| (row + usize::from(row < 16)) % 2)).unwrap();
    let (mut search, config) = (search(RATES, [10, 0, 1]), small("epochs = 6"));
    search.folds = Folds::default();
    let [a, b] = [toy(48, 2), flipped].map(|data| find(&search, &with_folds(data), &config));
    assert_eq!(a.fold_choices[0], b.fold_choices[0]);
    assert!(
        a.trials.iter().zip(&b.trials).all(|(a, b)| a.folds[0] == b.folds[0] && a.standing != b.standing)
    );
    assert!((a.scores.folds[0].score.unwrap() + b.scores.folds[0].score.unwrap() - 1.0).abs() < 1e-9);
}

#[test]
fn real_labels_score_high_and_shuffled_ones_at_chance() {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let shuffled = toy(400, 2).with_labels((0..400).map(|_| random.random_bool(0.5))).unwrap();
    let scores =
        |data: &Diagrams| find(&search(RATES, [10, 4, 1]), data, &small("epochs = 9\nbatch = 32")).scores;
    let (real, by_chance) = (scores(&toy(400, 2)).mean.unwrap(), scores(&shuffled).mean.unwrap());
    assert!(real > 0.98 && (by_chance - 0.5).abs() < 0.08, "{real} and {by_chance}");
}

#[test]
fn the_papers_recipe_trains_all_and_takes_the_best_mean() {
    let (data, config) = (toy(24, 2), small("recipe = 'paper'\nepochs = 4"));
    let findings = find(&search("", [4, 2, 2]), &data, &config);
    assert_eq!((findings.strategy, findings.selection), (Strategy::Full, Selection::Pooled));
    assert_eq!(findings.space.keys().collect::<Vec<_>>(), ["channel_embedding", "decay", "dropout", "rate"]);
    assert!(findings.scores.warnings[0].contains("test rows helped choose"));
    assert_eq!(findings.fold_choices, [findings.chosen; 2]);
    let best = findings.trials[findings.chosen].standing.validation.unwrap();
    assert!(findings.trials.iter().all(|trial| trial.standing.validation.unwrap() <= best));

    let scores =
        CrossValidation::new(2, 2).run(&mut Trainer::new(fast_device()), &data, &findings.config).unwrap();
    assert!(scores.folds == findings.scores.folds && (scores.validation.unwrap() - best).abs() < 1e-12);
}

#[test]
fn the_first_trial_is_the_recipe_and_a_small_space_is_tried_once() {
    let (data, config) = (toy(12, 2), small("epochs = 1"));
    let untuned = find(&search("", [2, 2, 1]), &data, &config);
    assert_eq!(untuned.trials[0].values["rate"].as_f64(), Some(config.settings(&data).unwrap().rate));

    let findings = find(&search("width = [32, 96]\nheads = [2, 3]", [30, 2, 1]), &data, &config);
    let shapes =
        findings.trials.iter().map(|trial| ["width", "heads"].map(|key| trial.values[key].as_u64().unwrap()));
    assert_eq!(
        (findings.trials.len(), shapes.collect::<BTreeSet<_>>()),
        (3, BTreeSet::from([[32, 2], [96, 2], [96, 3]]))
    );
    assert_eq!(findings.scores.warnings[1], "the search space replaces the given `width`");
}

#[test]
fn a_setting_that_the_judged_member_does_not_have_is_refused() {
    let space = search("member_dropout = [0.1, 0.9]", [2, 2, 1]);
    let found = space.run(&mut Trainer::new(fast_device()), &toy(12, 2), &small("epochs = 1\nmembers = 2"));
    assert_refused(found, ErrorKind::Input, "`member_dropout` does not change");
}

#[test]
fn a_regression_takes_the_least_error_and_a_trial_that_diverges_loses() {
    let targets = Variables::new(["y"], (0..40).map(|row| f64::from(row % 4)).collect()).unwrap();
    let (data, config) = (toy(40, 4).with_targets(targets).unwrap(), small("metric = 'rmse'\nepochs = 20"));
    let findings = find(&search("rate = [1e30, 1e-9, 5e-3]", [3, 2, 1]), &data, &config);
    assert_eq!(findings.config.rate, Some(5e-3));
    let hopeless =
        search("rate = [1e30, 1e29]", [2, 2, 1]).run(&mut Trainer::new(fast_device()), &data, &config);
    assert_refused(hopeless, ErrorKind::Diverged, "diverged");
}

#[test]
fn survivors_go_on_from_their_pause_or_without_room_start_again() {
    let (data, search) = (toy(16, 2), search(RATES, [10, 2, 1]));
    let config =
        small("epochs = 9\npatience = 9\nbatch = 16\nvalidation = 0.2\nmembers = 1\ncalibrate = false");
    let on = |device: Device| {
        let mut steps = 0;
        let findings =
            search.run(&mut counting(Trainer::new(device), &mut steps, usize::MAX), &data, &config);
        (findings.unwrap(), steps)
    };
    let roomy = Device::cpu();
    let (findings, steps) = on(roomy.clone());
    assert_eq!(steps, 9);
    let (cramped, steps) = on(Device::cpu().with_max_memory(roomy.peak_memory() / 2));
    assert!(cramped == findings && steps > 9);
}

#[test]
fn a_search_that_is_stopped_in_each_stage_resumes_to_the_same_findings() {
    let (data, folder, search) = (toy(12, 2), tempfile::tempdir().unwrap(), search(RATES, [4, 2, 1]));
    let mut config = crate::support::tiny("epochs = 3\nbatch = 16\nvalidation = 0.2\nmembers = 1");
    config.rate = None;
    let attempt = |search: &Search, limit| {
        let trainer = Trainer::new(device()).with_checkpoints(Checkpoints::at(folder.path()));
        search.run(&mut counting(trainer, &mut 0, limit), &data, &config)
    };
    for _ in 0..3 {
        assert_refused(attempt(&search, 1), ErrorKind::Cancelled, "cancelled");
    }
    assert_eq!(
        attempt(&search, 1).unwrap(),
        search.run(&mut Trainer::new(device()), &data, &config).unwrap()
    );
    assert!(run_files(folder.path()).iter().all(|path| path.metadata().unwrap().len() < 10_000));

    let mut other = search.clone();
    other.strategy = Some(Strategy::Full);
    assert_refused(attempt(&other, 1), ErrorKind::Input, "another command");
}

#[test]
fn bad_spaces_and_sizes_are_refused() {
    for (text, words) in [
        ("", "has no settings"),
        ("rate = [1,", "line 1"),
        ("rat = [1]", "`rat`: unknown field"),
        ("rate = []", "lists 0 values"),
        ("width = ['wide']", "`width`: invalid type"),
        ("layers = { low = 1.5, high = 3 }", "`layers`: invalid type"),
        ("rate = { low = 1 }", "missing field `high`"),
        ("rate = { low = 2, high = 1 }", "2 to 1 is not a range"),
        ("rate = { low = 0, high = nan }", "is not a range"),
        ("rate = { low = 0, high = 1, log = true }", "on a log scale"),
        ("seed = [1, 2]", "the same in all trials"),
    ] {
        assert_refused(text.parse::<Space>(), ErrorKind::Input, words);
    }
    for (search, count, words) in [
        (search("width = [32, 100]", [2, 2, 1]), 12, "the width is 100"),
        (search("dropout = { low = 0, high = 2 }", [2, 2, 1]), 12, "`dropout` is"),
        (search(RATES, [0, 2, 1]), 12, "cannot make 0 trials"),
        (search(RATES, [2, 2, 0]), 12, "0 seeds"),
        (search(RATES, [2, 2, usize::MAX]), 12, "at most 100000 runs"),
        (search(RATES, [2, 2, 1]), 4, "no diagram to spare"),
    ] {
        let result = search.run(&mut Trainer::new(Device::cpu()), &toy(count, 2), &small("epochs = 1"));
        assert_refused(result, ErrorKind::Input, words);
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_program_writes_its_choice_for_train() {
    let folder = crate::program::Folder::new();
    folder.write("space.toml", format!("{RATES}\nclip = [inf]\nties = ['first', 'loss']"));
    let device = crate::program::fast_device_name();
    let options = format!("--config tiny.toml --epochs 2 --seed {} --device {device}", u64::MAX);
    let command = format!("search toy.npz --space space.toml --trials 4 --folds 2 --seeds 1 {options}");
    let found = folder.run(&format!("{command} --json --predictions rows.csv")).json();
    assert_eq!((found["trials"].as_array().unwrap().len(), found["folds"].as_array().unwrap().len()), (4, 2));
    assert_eq!(String::from_utf8(folder.read("rows.csv")).unwrap().lines().count(), 25);

    let chosen = Config::load(folder.path("ppe-search.toml")).unwrap();
    assert_eq!((chosen.seed, chosen.clip), (u64::MAX, Some(f64::INFINITY)));
    let trained =
        folder.run(&format!("train toy.npz --config ppe-search.toml -o new --json --device {device}"));
    assert_eq!(trained.json()["settings"], found["settings"]);

    let table = folder.run(&command).out;
    assert_eq!(table.lines().nth(1).unwrap().split_whitespace().next().unwrap(), found["chosen"].to_string());
    folder.refuses(&format!("{command} -o space.toml"), "both input and output");
    folder.refuses("search toy.npz --space missing.toml", "cannot read missing.toml");
}
