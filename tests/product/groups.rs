//! Runs in company: each gets the bits that it gets alone, whatever the memory allows.

use std::ops::ControlFlow;

use ppe::train::{Outcome, Run, Status};
use ppe::{Device, Diagrams, ErrorKind, Trainer};

use crate::support::{
    assert_refused, device, fast_device, labelled, on_threads, run, tiny, toy, toy_points, train,
};

/// With the size of each group in turn. The memory that the CPU takes depends on its threads.
fn train_watching(device: &Device, data: &Diagrams, runs: &[Run]) -> (Vec<Outcome>, Vec<usize>) {
    let mut sizes = Vec::new();
    let watch = |status: &Status| {
        sizes.push(status.group_runs);
        ControlFlow::Continue(())
    };
    let outcomes =
        on_threads(4, || Trainer::new(device.clone()).on_progress(watch).train(data, runs).unwrap());
    sizes.dedup();
    (outcomes, sizes)
}

#[test]
fn a_run_gives_the_same_bits_alone_and_in_any_group() {
    let data = toy(30, 3);
    let mut runs = [
        run(&data, "epochs = 3\nbatch = 8", 1, 0, [17, 5, 4]),
        run(&data, "epochs = 1\nbatch = 2\ndecay = 0.1\ndropout = 0.4", 2, 7, [5, 11, 9]),
        run(&data, "epochs = 2\ncoordinates = 'raw'", 3, 20, [24, 0, 3]),
    ];
    (runs[1].settings.rate, runs[2].settings.frequency_scale) = (1e-3, 3.0);
    let (together, sizes) = train_watching(&device(), &data, &runs);
    assert_eq!(sizes, [3]);
    for (run, outcome) in runs.iter().zip(&together) {
        assert!(outcome.weights.is_some() && outcome.test_predictions.is_some());
        assert!(train(&device(), &data, std::slice::from_ref(run))[0] == *outcome);
    }
    let pair = train(&device(), &data, &[runs[2].clone(), runs[0].clone()]);
    assert!(pair[0] == together[2] && pair[1] == together[0]);
}

#[test]
fn runs_of_different_shapes_come_back_in_their_order() {
    let data = toy(12, 2);
    let runs = ["", "feed_forward = 32", "dropout = 0", "decay = 0.1", "essential_points = 'drop'"]
        .map(|settings| run(&data, &format!("epochs = 2\n{settings}"), 0, 0, [8, 2, 2]));
    let (outcomes, sizes) = train_watching(&fast_device(), &data, &runs);
    assert_eq!(sizes, [2, 1]);
    for (run, outcome) in runs.into_iter().zip(outcomes) {
        assert!(train(&fast_device(), &data, &[run])[0] == outcome);
    }
}

#[test]
fn a_run_that_diverges_stops_alone() {
    let data = toy(16, 2);
    let mut runs = [1, 2, 3].map(|seed| run(&data, "epochs = 3\nbatch = 4", seed, 0, [8, 4, 4]));
    runs[1].settings.rate = 1e30;
    let outcomes = train(&device(), &data, &runs);
    let Outcome { diverged, best_epoch, history, weights, test_predictions, .. } = &outcomes[1];
    assert!(*diverged && best_epoch.is_none() && history.is_empty());
    assert!(weights.is_none() && test_predictions.is_none());

    let healthy = train(&device(), &data, &[runs[0].clone(), runs[2].clone()]);
    assert!(healthy[0] == outcomes[0] && healthy[1] == outcomes[2] && !healthy[0].diverged);
}

#[test]
fn a_run_that_diverges_late_keeps_its_best_epoch_with_a_warning() {
    // This decay multiplies the weights by about -3 in each step.
    let (data, config) = (toy(12, 2), tiny("epochs = 1000\npatience = 100\nwarmup = 0\ndecay = 1333"));
    let fitted = Trainer::new(device()).fit(&data, &config).unwrap();
    assert!(fitted.outcomes[0].diverged && fitted.outcomes[0].history.len() < 100);
    assert!(fitted.warnings[0].contains("keeps the weights of epoch"), "{:?}", fitted.warnings);
    assert!(
        fitted.model.predict(&data).unwrap().probabilities().values().iter().all(|value| value.is_finite())
    );
}

#[test]
fn what_does_not_fit_in_memory_waits_and_gets_the_same_result() {
    let (data, roomy) = (toy(20, 2), device());
    let runs: Vec<_> = (0..6).map(|seed| run(&data, "epochs = 2", seed, seed as usize, [12, 4, 4])).collect();
    let (together, sizes) = train_watching(&roomy, &data, &runs);
    assert_eq!(sizes, [6]);

    let tight = device().with_max_memory(roomy.peak_memory() * 7 / 10);
    let (in_turn, sizes) = train_watching(&tight, &data, &runs);
    assert!(in_turn == together && sizes[0] < 6, "{sizes:?}");
    let starved = Trainer::new(device().with_max_memory(100_000)).train(&data, &runs);
    assert_refused(starved, ErrorKind::OutOfMemory, "one run needs");
}

#[test]
fn a_group_that_runs_out_of_memory_starts_again_smaller() {
    // The runs are tested on the only large diagrams, which a random draw would rarely all take.
    let mut points = toy_points(4000, 2);
    points[20..84].iter_mut().for_each(|diagram| *diagram = diagram.repeat(40));
    let (data, roomy) = (labelled(points, 2), fast_device());
    let runs: Vec<_> =
        (0..4).map(|seed| run(&data, "epochs = 1\nbatch = 16", seed, 0, [16, 4, 64])).collect();
    let (together, _) = train_watching(&roomy, &data, &runs);
    let tight = fast_device().with_max_memory(roomy.peak_memory() * 3 / 4);
    let (retried, sizes) = train_watching(&tight, &data, &runs);
    assert!(retried == together && sizes == [4, 2], "{sizes:?}");
}

#[test]
fn near_the_memory_limit_a_run_is_refused_before_its_first_step_or_trains_to_its_end() {
    // In some batches of 60 epochs several of the large diagrams meet, and the test rows have them all.
    let mut points = toy_points(1000, 2);
    [3, 9, 20, 27, 40, 41, 42, 43].into_iter().for_each(|row| points[row] = points[row].repeat(60));
    let data = labelled(points, 2);
    for sizes in [[32, 0, 0], [32, 4, 12]] {
        let runs = [0, 1]
            .map(|seed| run(&data, "epochs = 60\npatience = 60\nbatch = 4\nlayers = 1", seed, 0, sizes));
        let attempt = |limit: usize, most_steps: usize| {
            let (device, mut steps) = (fast_device().with_max_memory(limit), 0);
            let trainer = crate::checkpoints::counting(Trainer::new(device.clone()), &mut steps, most_steps);
            let result = { trainer }.train(&data, &runs);
            (result, steps, device.peak_memory())
        };
        // The least limit under which it starts.
        let (mut refused, mut started) = (0, 1 << 28);
        while started - refused > 1 {
            let limit = usize::midpoint(refused, started);
            *if attempt(limit, 1).1 == 0 { &mut refused } else { &mut started } = limit;
        }
        assert_refused(attempt(refused, 1).0, ErrorKind::OutOfMemory, "one run needs");
        let (outcomes, _, peak) = attempt(started, usize::MAX);
        assert!(outcomes.unwrap() == train(&fast_device(), &data, &runs));
        assert!(peak > started / 10 * 9, "it asked for {started} bytes and took {peak}");
    }
}

#[test]
fn a_model_that_would_not_fit_is_refused_before_its_members_train_with_a_figure_that_suffices() {
    let (data, config) = (toy(8, 2), tiny("members = 40\nepochs = 1\nbatch = 1\nwidth = 128"));
    let attempt = |limit: usize| {
        let (trainer, mut steps) = (Trainer::new(fast_device().with_max_memory(limit)), 0);
        let result = crate::checkpoints::counting(trainer, &mut steps, usize::MAX).fit(&data, &config);
        (result, steps)
    };
    let (refusal, steps) = attempt(30 << 20);
    let error = assert_refused(refusal, ErrorKind::OutOfMemory, "a model of 40 members needs").to_string();
    let mebibytes: f64 = error.split_once(" MiB").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
    assert_eq!(
        (steps, attempt((mebibytes * f64::from(1 << 20)) as usize).0.unwrap().model.members()),
        (0, 40)
    );
}
