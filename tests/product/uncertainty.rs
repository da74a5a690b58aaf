//! Conformal intervals and sets, and novelty.

use ppe::diagram::Variables;
use ppe::{CrossValidation, Device, Diagrams, ErrorKind, Model, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{FIXTURE, Point, assert_close, assert_refused, fast_device};

/// Five points whose lifetimes are about `life`.
fn bars(random: &mut Pcg64Mcg, life: f64) -> Vec<Point> {
    let point = |_| (random.random::<f64>(), life * random.random_range(0.8..1.2));
    (0..5).map(point).map(|(birth, lifetime)| (1, birth, birth + lifetime)).collect()
}

/// Answers that the diagrams tell only in part.
fn noisy(task: &str, count: usize, seed: u64) -> Diagrams {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let lives = Vec::from_iter((0..count).map(|_| random.random_range(0.2..1.0)));
    let data = Diagrams::from_diagrams(lives.iter().map(|&life| bars(&mut random, life))).unwrap();
    let values = Vec::from_iter(lives.iter().map(|life| life + random.random_range(-0.4..0.4)));
    let with_gaps = |pair: fn(f64) -> [f64; 2]| {
        let mut cells = Vec::from_iter(values.iter().flat_map(|&own| pair(own)));
        cells.iter_mut().step_by(5).for_each(|gap| *gap = f64::NAN);
        Variables::new(["a", "b"], cells).unwrap()
    };
    match task {
        "classes" => data.with_labels(values.iter().map(|own| (3.0 * own).clamp(0.0, 3.0) as u8)),
        "binary" => data.with_labels(values.iter().map(|&own| own > 0.95)),
        "multilabel" => data.with_targets(with_gaps(|own| [own > 0.95, own > 0.5].map(f64::from))),
        _ => data.with_targets(with_gaps(|own| [own, 100.0 * own.powi(3)])),
    }
    .unwrap()
}

/// Through its file.
fn model(data: &Diagrams, settings: &str) -> Model {
    let fitted = Trainer::new(fast_device()).fit(data, &settings.parse().unwrap()).unwrap();
    Model::from_bytes(&fitted.model.to_bytes().unwrap(), Device::cpu()).unwrap()
}

#[test]
fn the_heads_sets_hold_their_level_in_every_draw_of_small_noisy_data() {
    // Two kinds of diagram, within which the class is chance: many errors lie close to the limit.
    let draw = |count: usize, seed: u64| {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let data = Diagrams::from_diagrams((0..count).map(|row| bars(&mut random, [0.1, 1.1][row % 2])));
        let class = |row: usize| if random.random_bool(0.4) { 1 } else { 2 * (row % 2) };
        data.unwrap().with_labels((0..count).map(class)).unwrap()
    };
    let (draws, rows, new) = (40, 300, draw(1500, 1000));
    let miss = |seed| {
        let model = model(&draw(rows, seed), "method = 'ridge'");
        model.conformal(0.9).unwrap().coverage(&model.predict(&new).unwrap(), &new).unwrap() - 0.9
    };
    let mean_square = (0..draws).map(|seed| miss(seed).powi(2)).sum::<f64>() / draws as f64;
    // What sampling alone leaves, and three standard deviations of its estimate.
    let most = 0.9 * 0.1 * (1.0 / rows as f64 + 1.0 / 1500.0) * (1.0 + 3.0 * (2.0 / draws as f64).sqrt());
    assert!(mean_square < most, "the coverage is off by {}", mean_square.sqrt());
}

#[test]
fn intervals_and_sets_hold_their_share_of_new_answers_and_little_more() {
    for (task, settings) in [
        ("classes", ""),
        ("regression", ""),
        ("regression", "ridge = false"),
        ("multilabel", "method = 'ridge'"),
    ] {
        let (model, new) =
            (model(&noisy(task, 600, 1), &format!("epochs = 3\n{settings}")), noisy(task, 1500, 2));
        let predictions = model.predict(&new).unwrap();
        for level in [0.8, 0.95] {
            let conformal = model.conformal(level).unwrap();
            let answers = predictions.values().iter().enumerate().flat_map(|(row, own)| {
                let (set, intervals) = (conformal.set(own), conformal.intervals(own));
                let Some(targets) = new.targets() else {
                    return vec![set[new.labels().unwrap().codes()[row] as usize]];
                };
                let holds = |(at, &value): (usize, &f64)| match intervals.get(at) {
                    Some(&[lower, upper]) => (lower..=upper).contains(&(value as f32)),
                    None => set[2 * at + value as usize],
                };
                targets.row(row).iter().enumerate().filter(|own| !own.1.is_nan()).map(holds).collect()
            });
            let (held, all) = answers.fold((0.0, 0.0), |(held, all), own| (held + f64::from(own), all + 1.0));
            // Three standard deviations, from the held-out rows and from the new ones.
            let slack = 3.0 * (level * (1.0 - level) * (1.0 / 480.0 + 1.0 / 1500.0)).sqrt();
            assert!((held / all - level).abs() < slack, "{task} {settings}: {} at {level}", held / all);
            assert!((conformal.coverage(&predictions, &new).unwrap() - held / all).abs() < 1e-3);
        }
    }
}

#[test]
fn copies_of_a_diagram_do_not_vouch_for_each_other() {
    let (data, new) = (noisy("regression", 200, 1), noisy("regression", 1000, 2));
    let twice = data.subset(&Vec::from_iter((0..400).map(|row| row % 200))).unwrap();
    let model = model(&twice, "epochs = 3");
    let predictions = model.predict(&new).unwrap();
    let coverage = model.conformal(0.9).unwrap().coverage(&predictions, &new).unwrap();
    assert!((0.85..0.95).contains(&coverage), "{coverage}");
    assert_eq!(predictions.warning(&new), None);
}

#[test]
fn a_diagram_without_what_every_training_diagram_has_is_strange() {
    let empty = Diagrams::from_diagrams([Vec::<Point>::new()]).unwrap();
    // The diagrams differ so much in size that an empty one is within three deviations.
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let mut diagram = |row: usize| Vec::from_iter((0..1 + row % 4 * 3).flat_map(|_| bars(&mut random, 0.3)));
    let mut diagrams = Vec::from_iter((0..60).map(&mut diagram));
    for is_strange in [true, false] {
        let data = Diagrams::from_diagrams(diagrams.clone()).unwrap().with_labels((0..60).map(|row| row % 2));
        let model = model(&data.unwrap(), "ridge = false\nepochs = 1");
        assert_eq!(model.predict(&empty).unwrap().warning(&empty).is_some(), is_strange);
        diagrams[0].clear();
    }
}

#[test]
fn a_binary_task_covers_its_rare_class_too() {
    let (model, new) =
        (model(&noisy("binary", 600, 1), "task = 'binary'\nmethod = 'ridge'"), noisy("binary", 2000, 2));
    let rare = new
        .subset(&Vec::from_iter((0..2000).filter(|&row| new.labels().unwrap().get(row) == "true")))
        .unwrap();
    let covered = model.conformal(0.8).unwrap().coverage(&model.predict(&rare).unwrap(), &rare).unwrap();
    assert!((0.68..0.92).contains(&covered), "{covered}");
    // Its hundred rows cannot bear out this level, so it is always in the set.
    assert_eq!(model.conformal(0.995).unwrap().set(&[1.0, 0.0]), [true, true]);
}

#[test]
fn cross_validation_tests_the_coverage_in_whole_groups() {
    // Each diagram comes four times, so its own copies would make any error look small.
    let data = noisy("regression", 120, 1).subset(&Vec::from_iter((0..480).map(|row| row / 4))).unwrap();
    let data = data.with_groups((0..480).map(|row| row / 4)).unwrap();
    let scores = CrossValidation::new(4, 1).run(
        &mut Trainer::new(Device::cpu()),
        &data,
        &"method = 'ridge'".parse().unwrap(),
    );
    let (levels, covered): (Vec<_>, Vec<_>) =
        scores.unwrap().coverage.iter().map(|own| (own.level as f32, own.covered as f32)).unzip();
    assert_eq!(levels, [0.5, 0.8, 0.9, 0.95, 0.99]);
    assert_close(&covered, &levels, 0.06);
}

#[test]
fn a_level_that_cannot_be_met_is_refused() {
    let small = model(&noisy("regression", 30, 1), "method = 'ridge'");
    for level in [0.0, 1.0, -0.1, 90.0, f64::NAN] {
        assert_refused(small.conformal(level), ErrorKind::Input, "between 0 and 1");
    }
    assert_refused(small.conformal(0.97), ErrorKind::Input, "at most 0.96");
    assert!(small.conformal(0.96).is_ok());
    let one_group = model(&noisy("regression", 30, 1).with_groups([0; 30]).unwrap(), "method = 'ridge'");
    for model in [one_group, Model::load(FIXTURE, Device::cpu()).unwrap()] {
        assert_refused(model.conformal(0.5), ErrorKind::Input, "no held-out errors");
    }
}

#[test]
fn a_target_of_few_rows_or_of_one_group_is_named_and_has_no_finite_interval() {
    for (measured, is_grouped) in [(3, false), (20, true)] {
        let values = (0..60)
            .flat_map(|row| [f64::from(row), if row < measured { f64::from(100 + row) } else { f64::NAN }]);
        let data = noisy("regression", 60, 1)
            .with_targets(Variables::new(["a", "b"], values.collect()).unwrap())
            .unwrap();
        let data = if is_grouped { data.with_groups((0..60).map(|row| row / 20)).unwrap() } else { data };
        let fitted = Trainer::new(Device::cpu()).fit(&data, &"method = 'ridge'".parse().unwrap()).unwrap();
        assert_eq!(
            fitted.warnings.iter().any(|own| own.contains("\"b\" is measured in only one")),
            is_grouped
        );
        let model = Model::from_bytes(&fitted.model.to_bytes().unwrap(), Device::cpu()).unwrap();
        let conformal = model.conformal(0.9).unwrap();
        assert!(matches!(conformal.warnings(), [only] if only.starts_with("\"b\" has too few")));
        let intervals = conformal.intervals(&[0.0, f32::INFINITY]);
        assert!(intervals[0][1].is_finite() && intervals[1] == [f32::NEG_INFINITY, f32::INFINITY]);
        // The infinite intervals do not raise the coverage.
        let predictions = model.predict(&data).unwrap();
        let far = data.with_targets(Variables::new(["a", "b"], vec![1e6; 120]).unwrap()).unwrap();
        assert_eq!(conformal.coverage(&predictions, &far), Some(0.0));
    }
}

#[test]
fn strange_diagrams_are_named_and_ordinary_ones_are_not() {
    let (data, ordinary, mut random) =
        (noisy("classes", 200, 1), noisy("classes", 300, 2), Pcg64Mcg::seed_from_u64(3));
    // All its values are within the training range.
    let clutter = Vec::from_iter((0..40).flat_map(|_| bars(&mut random, 0.3)));
    let strange = Diagrams::from_diagrams([bars(&mut random, 0.5), clutter]).unwrap();
    for settings in ["method = 'ridge'", "ridge = false\nepochs = 1"] {
        let model = model(&data, settings);
        let predictions = model.predict(&ordinary).unwrap();
        assert_eq!((predictions.novelty().unwrap().len(), predictions.warning(&ordinary)), (300, None));
        let alone = model.workspace(300, 5).unwrap().predict(&ordinary).unwrap().novelty().unwrap().to_vec();
        assert_close(&alone, predictions.novelty().unwrap(), 1e-5);

        let warning = model.predict(&strange).unwrap().warning(&strange).unwrap();
        assert!(
            warning.starts_with("1 of 2 diagrams are unlike") && warning.contains("diagram 1 "),
            "{warning}"
        );
        assert_eq!(model.warnings(&strange).unwrap(), [""; 0]);
    }
}

#[test]
fn the_head_finds_a_diagram_strange_whose_sizes_are_usual() {
    let (data, ordinary) = (noisy("classes", 200, 1), noisy("classes", 100, 2));
    let uneven = [(0.1, 1.3), (0.3, 1.5), (0.5, 0.52), (0.7, 0.72), (0.9, 0.92)];
    let strange = Diagrams::single(uneven.map(|(birth, death)| (1, birth, death))).unwrap();
    for (settings, stands_out) in [("method = 'ridge'", true), ("ridge = false\nepochs = 1", false)] {
        let model = model(&data, settings);
        let most = |new: &Diagrams| {
            model.predict(new).unwrap().novelty().unwrap().iter().copied().fold(0.0, f32::max)
        };
        assert_eq!(most(&strange) > most(&ordinary), stands_out, "{settings}");
    }
}

#[test]
fn a_stored_model_of_several_labels_gives_what_it_did() {
    let model = Model::load("tests/fixtures/multilabel.v2.safetensors", Device::cpu()).unwrap();
    let predictions = model.predict(&Diagrams::single([(0, 0.0, 0.5), (1, 0.1, 0.9)]).unwrap()).unwrap();
    assert_close(predictions.values().row(0), &[0.8366, 0.016], 1e-3);
    assert_close(predictions.novelty().unwrap(), &[0.169], 1e-3);
    assert_eq!(model.conformal(0.7).unwrap().set(predictions.values().row(0)), [false, true, true, false]);
}
