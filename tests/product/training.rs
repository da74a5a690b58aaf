//! One run: what it learns from, when it stops, and which weights it keeps.

use std::ops::ControlFlow;
use std::sync::Arc;

use ppe::train::{Epoch, Split};
use ppe::{Device, Diagrams, ErrorKind, Trainer};

use crate::support::{
    assert_close, assert_refused, device, fast_device, fit, labelled, on_threads, rounding, run, tiny, toy,
    toy_points, train,
};

#[test]
fn a_model_learns_to_classify_new_diagrams() {
    let (data, unseen): (Vec<_>, Vec<_>) = (0..164).partition(|&row| row < 64);
    let [data, unseen] = [data, unseen].map(|rows| toy(164, 2).subset(&rows).unwrap());
    let model = fit(&device(), &data, "epochs = 12\nvalidation = 0");
    let accuracy = model.predict(&unseen).unwrap().accuracy(&unseen).unwrap();
    assert!(accuracy >= 0.9, "{accuracy}");
}

#[test]
fn both_devices_draw_the_same_weights_batches_and_masks() {
    let data = toy(24, 3);
    let losses = |device: &Device, seed| {
        let run = run(&data, "epochs = 4\nbatch = 8\ndropout = 0.3", seed, 0, [20, 4, 0]);
        train(device, &data, &[run])[0].history.iter().map(|epoch| epoch.loss).collect::<Vec<_>>()
    };
    let (own, of_cpu, of_another_seed) =
        (losses(&device(), 1), losses(&Device::cpu(), 1), losses(&Device::cpu(), 2));
    assert_close(&own, &of_cpu, 0.01);
    assert!(own.iter().zip(of_another_seed).any(|(own, other)| (own - other).abs() > 0.05));
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let data = toy(200, 3);
    let runs = [1, 2].map(|seed| run(&data, "epochs = 2\nbatch = 128", seed, 0, [160, 20, 20]));
    let [one, five] = [1, 5].map(|threads| on_threads(threads, || train(&Device::cpu(), &data, &runs)));
    assert!(one == five);
}

#[test]
fn the_first_best_epoch_is_kept_and_patience_starts_after_the_warm_up() {
    // Labels that the points do not explain make the validation score wander.
    let data = labelled(toy_points(60, 2), 7);
    let settings =
        "epochs = 60\nwarmup = 8\npatience = 4\nties = 'first'\ncoordinates = 'robust'\ndecay = 1e-4";
    let runs: Vec<_> = (0..12).map(|seed| run(&data, settings, seed, 0, [30, 30, 0])).collect();
    let outcomes = train(&fast_device(), &data, &runs);
    for outcome in &outcomes {
        let scores: Vec<_> = outcome.history.iter().map(|epoch| epoch.validation_score.unwrap()).collect();
        let top = scores.iter().copied().fold(0.0, f64::max);
        let best = 1 + scores.iter().position(|&score| score == top).unwrap();
        assert_eq!((outcome.best_epoch, scores.len()), (Some(best), best.max(8) + 4));
    }
    let best: Vec<_> = outcomes.iter().map(|outcome| outcome.best_epoch.unwrap()).collect();
    assert!(best.iter().any(|&epoch| epoch < 4) && best.iter().any(|&epoch| epoch > 8), "{best:?}");
}

#[test]
fn the_default_recipe_settles_ties_by_the_validation_loss() {
    let data = toy(30, 2);
    let outcome = train(&fast_device(), &data, &[run(&data, "epochs = 30", 0, 0, [26, 4, 0])]).remove(0);
    let perfect = |epoch: &&Epoch| epoch.validation_score == Some(1.0);
    let losses: Vec<_> =
        outcome.history.iter().filter(perfect).map(|epoch| epoch.validation_loss.unwrap()).collect();
    let kept = outcome.history[outcome.best_epoch.unwrap() - 1].validation_loss.unwrap();
    assert!(kept < losses[0] && losses.iter().all(|&loss| kept <= loss), "{kept} of {losses:?}");
}

#[test]
fn the_model_has_the_weights_of_the_best_epoch() {
    let data = labelled(toy_points(20, 2), 3);
    let config = tiny("epochs = 8\nties = 'first'\nvalidation = 0.3\nbatch = 8");
    let fitted = Trainer::new(device()).fit(&data, &config).unwrap();
    let held_out = data.subset(fitted.split.validation()).unwrap();
    let predictions = fitted.model.predict(&held_out).unwrap();
    let rows = predictions.probabilities().iter().zip(held_out.labels().unwrap().codes());
    let loss =
        rows.map(|(row, &label)| -f64::from(row[label as usize]).ln()).sum::<f64>() / held_out.len() as f64;

    let (history, best) = (&fitted.outcomes[0].history, fitted.outcomes[0].best_epoch.unwrap());
    let distance = |epoch: usize| (history[epoch - 1].validation_loss.unwrap() - loss).abs();
    assert!(distance(best) < 1e-3 && distance(history.len()) > 0.01, "{loss} at epoch {best} of {history:?}");
}

#[test]
fn without_validation_rows_the_last_epoch_is_kept() {
    let fitted =
        Trainer::new(device()).fit(&toy(8, 2), &tiny("epochs = 3\npatience = 1\nvalidation = 0")).unwrap();
    assert_eq!((fitted.split.train().len(), fitted.outcomes[0].best_epoch), (8, Some(3)));
    assert_eq!(fitted.validation_score(), None);
}

#[test]
fn each_setting_of_a_run_takes_effect() {
    let data = toy(16, 2);
    let changes =
        ["", "dropout = 0.4", "decay = 1", "clip = 1e-9", "smoothing = 0.5", "batch = 4", "warmup = 2"];
    let mut runs =
        changes.map(|change| run(&data, &format!("epochs = 2\n{change}"), 0, 0, [16, 0, 0])).to_vec();
    runs.extend([runs[0].clone(), runs[0].clone()]);
    runs[7].settings.rate *= 2.0;
    runs[8].settings.frequency_scale *= 2.0;
    let outcomes = train(&fast_device(), &data, &runs);
    for (number, outcome) in outcomes.iter().enumerate().skip(1) {
        assert!(outcome.weights != outcomes[0].weights, "run {number}");
    }
}

#[test]
fn nothing_that_is_fitted_sees_the_test_rows() {
    let mut points = toy_points(20, 2);
    let plain = labelled(points.clone(), 2);
    points[16..]
        .iter_mut()
        .for_each(|diagram| diagram.extend([(0, -1.0, 2.0), (1, 0.5, 0.5), (1, 0.0, 1.5)]));
    let labels = (0..20).map(|row| if row < 16 { row % 2 } else { 1 - row % 2 });
    let altered = Diagrams::from_diagrams(points).unwrap().with_labels(labels).unwrap();

    let [a, b] = [plain, altered]
        .map(|data| train(&device(), &data, &[run(&data, "epochs = 3", 0, 0, [12, 4, 4])]).remove(0));
    assert!(
        (&a.history, a.best_epoch, &a.preparation, &a.weights)
            == (&b.history, b.best_epoch, &b.preparation, &b.weights)
    );
    assert!(a.test_predictions != b.test_predictions);
}

#[test]
fn the_default_recipe_does_not_depend_on_units_and_the_papers_does() {
    let probabilities = |recipe: &str, unit: f64, origin: f64| {
        let moved = |(channel, birth, death): (u16, f64, f64)| {
            (channel, origin + unit * birth, origin + unit * death)
        };
        let data =
            labelled(toy_points(16, 2).into_iter().map(|d| d.into_iter().map(moved).collect()).collect(), 2);
        let model = fit(&fast_device(), &data, &format!("recipe = '{recipe}'\nepochs = 5\nvalidation = 0"));
        model.predict(&data).unwrap().probabilities().values().to_vec()
    };
    let plain = probabilities("default", 1.0, 0.0);
    // In f32 the last of these would be one value throughout.
    for (unit, origin) in [(1e-40, 0.0), (1e60, 0.0), (1.0, 1e8)] {
        assert_close(&probabilities("default", unit, origin), &plain, rounding(&fast_device()));
    }
    let [near, far] = [1.0, 1e3].map(|unit| probabilities("paper", unit, 0.0));
    assert!(near.iter().zip(far).any(|(near, far)| (near - far).abs() > 0.05));
}

#[test]
fn progress_follows_every_step_and_can_cancel() {
    let (data, mut seen) = (toy(12, 2), Vec::new());
    let runs = ["epochs = 1\nbatch = 6", "epochs = 2\nbatch = 6"]
        .map(|settings| run(&data, settings, 0, 0, [12, 0, 0]));
    let trainer = Trainer::new(device());
    let watching = trainer.on_progress(|status| {
        seen.push((status.epoch, status.finished_runs, status.runs, (6.0 * status.fraction).round()));
        ControlFlow::Continue(())
    });
    { watching }.train(&data, &runs).unwrap();
    assert_eq!(seen, [(1, 0, 2, 2.0), (1, 0, 2, 4.0), (2, 1, 2, 5.0), (2, 1, 2, 6.0)]);

    let device = device().with_max_memory(1 << 26);
    let cancelled = Trainer::new(device.clone()).on_progress(|_| ControlFlow::Break(())).train(&data, &runs);
    assert_refused(cancelled, ErrorKind::Cancelled, "cancelled");
    assert_eq!(device.available_memory().unwrap(), 1 << 26);
}

#[test]
fn the_time_left_is_told_once_the_speed_is_known() {
    let (data, mut times) = (toy(12, 2), None);
    let runs = [run(&data, "epochs = 1000000\nwarmup = 500000", 0, 0, [8, 4, 0])];
    let mut trainer = Trainer::new(Device::cpu()).on_progress(|status| {
        times = status.least_time_left.zip(status.time_left);
        if times.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert_refused(trainer.train(&data, &runs), ErrorKind::Cancelled, "cancelled");
    drop(trainer);
    let (least, most) = times.unwrap();
    assert!(!least.is_zero() && least < most);
}

#[test]
fn a_split_must_be_disjoint_and_within_the_data() {
    assert_refused(Split::new(vec![0, 1], vec![2], vec![1]), ErrorKind::Input, "row 1 twice");
    assert_refused(Split::new(vec![], vec![2], vec![1]), ErrorKind::Input, "no training rows");
    let data = toy(4, 2);
    let mut run = run(&data, "", 0, 0, [4, 0, 0]);
    run.split = Arc::new(Split::new(vec![0, 1], vec![], vec![4]).unwrap());
    assert_refused(Trainer::new(Device::cpu()).train(&data, &[run]), ErrorKind::Input, "row 4");
}
