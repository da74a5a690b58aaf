//! The other encoders and bodies, and learned frequencies, wherever the model is used.

use std::ops::Range;

use ppe::bench::Case;
use ppe::model::{Explainer, Network};
use ppe::study::{Folds, Search};
use ppe::{Config, CrossValidation, Device, Diagrams, ErrorKind, Model, Trainer};

use crate::program::{Folder, fast_device_name};
use crate::support::{
    Point, assert_close, assert_refused, fast_device, fit, labelled, measured, on_threads, rounding, run,
    toy, toy_points, train,
};

const BODIES: [&str; 6] = ["transformer", "deepsets", "query", "mean", "sum", "mean-sum"];
const ENCODERS: [&str; 4] =
    ["encoder = 'fourier'", "frequency_rate = 10", "encoder = 'mlp'", "encoder = 'raw'"];

fn every_choice() -> impl Iterator<Item = String> {
    BODIES
        .into_iter()
        .flat_map(|body| ENCODERS.map(|encoder| format!("body = '{body}'\n{encoder}\nlayers = 1")))
}

fn long_diagram(places: Range<usize>) -> Vec<Point> {
    places.map(|place| ((place % 2) as u16, 0.1, 0.2 + (place * 37 % 101) as f64 / 150.0)).collect()
}

#[test]
fn each_learns_and_is_saved_loaded_and_explained() {
    let diagram = |row: usize| vec![(0, 0.0, 0.1 + row as f64 / 480.0), (0, 0.1, [0.3, 0.9][row % 2])];
    let (data, device) = (labelled((0..48).map(diagram).collect(), 2), fast_device());
    for choice in every_choice() {
        let model =
            fit(&device, &data, &format!("{choice}\nepochs = 30\nvalidation = 0\ndropout = 0\nrate = 0.01"));
        let predictions = model.predict(&data).unwrap();
        let right = (0..data.len()).filter(|&row| predictions.class(row) == (row % 2).to_string()).count();
        assert!(right >= 46, "{choice}: {right} of 48");

        let loaded = Model::from_bytes(&model.to_bytes().unwrap(), device.clone()).unwrap();
        assert_eq!(loaded.network().architecture(), model.network().architecture());
        assert!(loaded.encode(&data).unwrap() == model.encode(&data).unwrap(), "{choice}");

        let explanations = Explainer::new().rows([2, 3]).run(&loaded, &data).unwrap();
        for one in explanations.each() {
            let sum: f64 = one.points.iter().map(|point| point.score).sum();
            assert!((one.baseline + sum - one.value).abs() < 1e-6 && sum != 0.0, "{choice}");
        }
    }
}

#[test]
fn pooled_bodies_know_which_channel_a_point_is_in() {
    // Both classes have the same points and counts, and a crowd in a third channel hides them.
    let diagram = |row: usize| {
        let deaths = [1.0, 2.0].map(|death| death + row as f64 / 480.0);
        [vec![(0, 0.0, deaths[row % 2]), (1, 0.0, deaths[1 - row % 2])], vec![(2, 0.0, 0.5); 20]].concat()
    };
    let (data, device) = (labelled((0..48).map(diagram).collect(), 2), fast_device());
    let swapped =
        Diagrams::from_diagrams([[(0, 0.0, 1.0), (1, 0.0, 2.0)], [(0, 0.0, 2.0), (1, 0.0, 1.0)]]).unwrap();
    for choice in every_choice().filter(|choice| choice.contains("mean") || choice.contains("sum")) {
        let choice = format!("{choice}\ncoordinates = 'raw'\nvalidation = 0\ndropout = 0\nrate = 0.01");
        let model = fit(&device, &data, &format!("{choice}\nepochs = 40"));
        assert_eq!(model.predict(&data).unwrap().accuracy(&data), Some(1.0), "{choice}");
        for together in ["recipe = 'paper'", "channel_embedding = false"] {
            let vectors =
                fit(&device, &data, &format!("{choice}\nepochs = 1\n{together}")).encode(&swapped).unwrap();
            assert_close(vectors.row(0), vectors.row(1), rounding(&device));
        }
    }
}

#[test]
fn each_body_meets_the_covariates_in_a_regression() {
    let (data, unseen) = (measured(256, 1), measured(64, 2));
    for body in &BODIES[1..] {
        let model = fit(
            &fast_device(),
            &data,
            &format!("body = '{body}'\nfeed_forward = 50\nepochs = 60\nrate = 0.01"),
        );
        let predictions = model.predict(&unseen).unwrap();
        let effects = || (0..unseen.len()).map(|row| unseen.targets().unwrap().row(row)[1]);
        let squares = |guess: &dyn Fn(usize) -> f64| {
            effects().enumerate().map(|(row, effect)| (effect - guess(row)).powi(2)).sum::<f64>()
        };
        // No sum of a function of the diagram and one of the covariate explains any of this target.
        let unexplained = squares(&|row| predictions.values().row(row)[1].into()) / squares(&|_| 5000.0);
        assert!(unexplained < 0.6, "{body}: {unexplained}");
    }
}

#[test]
fn a_run_gives_the_same_bits_alone_in_a_group_and_on_any_threads() {
    let mut points = toy_points(12, 2);
    (points[0], points[3], points[4]) = (long_diagram(0..2500), Vec::new(), long_diagram(0..513));
    let (data, device) = (labelled(points, 2), fast_device());
    for choice in every_choice() {
        let runs = [1, 2].map(|seed| {
            run(&data, &format!("{choice}\nepochs = 2\nbatch = 8"), seed, seed as usize - 1, [8, 2, 2])
        });
        let together = on_threads(3, || train(&device, &data, &runs));
        assert!(together[0].weights.is_some() && together[0] != together[1], "{choice}");
        for (threads, run, outcome) in [(4, &runs[0], &together[0]), (1, &runs[1], &together[1])] {
            assert!(
                on_threads(threads, || train(&device, &data, std::slice::from_ref(run)))[0] == *outcome,
                "{choice}"
            );
        }
    }
}

#[test]
fn an_encoding_depends_on_neither_the_batch_nor_the_order_of_the_points() {
    let (data, device) = (toy(12, 2), fast_device());
    let reversed = long_diagram(0..1500).into_iter().rev().collect();
    let all =
        Diagrams::from_diagrams([long_diagram(0..7), Vec::new(), long_diagram(0..1500), reversed]).unwrap();
    for choice in every_choice() {
        let model = fit(&device, &data, &format!("{choice}\nepochs = 1"));
        let (together, alone) =
            (model.encode(&all).unwrap(), model.encode(&all.subset(&[2]).unwrap()).unwrap());
        assert!(together.row(2) == alone.row(0) && together.row(0) != together.row(1), "{choice}");
        assert_close(together.row(2), together.row(3), rounding(&device));
    }
}

#[test]
fn a_diagram_that_several_threads_prepare_loses_no_point() {
    let (device, parts) = (fast_device(), [0..7, 0..40_000, 0..0, 0..16_385, 0..9].map(long_diagram));
    let all = Diagrams::from_diagrams(parts).unwrap();
    for cap in ["", "max_points = 9000"] {
        let model = fit(&device, &toy(12, 2), &format!("body = 'mean-sum'\nepochs = 1\n{cap}"));
        let together = on_threads(4, || model.encode(&all).unwrap());
        // A workspace stays on the calling thread.
        let mut workspace = model.workspace(all.len(), all.points().len()).unwrap();
        assert!(together == *workspace.encode(&all).unwrap(), "{cap}");
    }
}

#[test]
fn frequencies_move_only_if_they_are_learned_and_padding_never_does() {
    let data = toy(16, 2);
    for body in BODIES {
        let runs = [0, 1, 0].map(|rate| {
            run(
                &data,
                &format!(
                    "body = '{body}'\nfrequencies = 7\nfeed_forward = 50\nepochs = 2\nfrequency_rate = {rate}"
                ),
                1,
                0,
                [16, 0, 0],
            )
        });
        let mut runs = runs.to_vec();
        runs[2].settings.rate = 0.0;
        let network = Network::new(&runs[0].settings.architecture, 3, 2).unwrap();
        let frequencies = train(&fast_device(), &data, &runs).into_iter().map(|outcome| {
            let flat = outcome.weights.unwrap();
            let mut tensors = network.tensors(&flat).unwrap();
            assert!(network.flat_weights(&tensors).unwrap() == flat, "{body}");
            tensors.remove("frequencies").unwrap()
        });
        let [fixed, learned, drawn] = frequencies.collect::<Vec<_>>().try_into().unwrap();
        assert!(fixed == drawn && learned.values.iter().zip(&drawn.values).all(|(a, b)| a != b), "{body}");
    }
}

#[test]
fn the_options_reach_the_model_file_cv_search_and_bench() {
    let (folder, device) = (Folder::new(), fast_device_name());
    let shared = format!("toy.npz --device {device} --epochs 1 --members 1");
    folder.run(&format!("train {shared} -o new --encoder mlp --body mean-sum --channel-embedding off"));
    let model = Model::load(folder.path("new"), Device::cpu()).unwrap();
    let shape = model.network().architecture();
    assert_eq!(format!("{} {} {}", shape.encoder, shape.body, shape.channel_embedding), "mlp mean-sum false");

    let cv = folder
        .run(&format!("cv {shared} --folds 2 --seeds 1 --body query --frequency-rate 10 --json"))
        .json();
    assert!(cv["settings"]["body"] == "query" && cv["settings"]["frequency_rate"] == 10.0, "{cv}");
    let search = folder
        .run(&format!("search {shared} --folds 2 --seeds 1 --trials 3 --encoder raw --body sum --json"))
        .json();
    let varied: Vec<_> = search["space"].as_object().unwrap().keys().collect();
    assert_eq!(varied, ["decay", "dropout", "rate", "width"]);

    let case = "train:32x2x1+learned+deepsets:4:1";
    let bench =
        folder.run(&format!("bench toy.npz --device {device} --case {case} --seconds 0 --json")).json();
    assert_eq!(bench["cases"][0]["case"], case);
}

#[test]
fn choices_that_make_no_sense_are_refused() {
    let settings = |text: &str| text.parse::<Config>().and_then(|config| config.settings(&toy(8, 2)));
    assert_refused(
        settings("encoder = 'raw'\nfrequency_rate = 1"),
        ErrorKind::Input,
        "raw has no frequencies",
    );
    assert_refused(settings("frequency_rate = -1"), ErrorKind::Input, "`frequency_rate` is -1");
    assert_refused(settings("body = 'max'"), ErrorKind::Input, "mean-sum");
    assert_refused(settings("body = 'query'\nheads = 7"), ErrorKind::Input, "7 heads do not divide");
    assert!(settings("body = 'mean_sum'\nheads = 7").is_ok());
    for (case, words) in [
        ("train:base+max", "\"max\" is not an option"),
        ("train:base+raw+learned", "no frequencies"),
        ("embed:base+mlp", "plain Transformer"),
    ] {
        assert_refused(case.parse::<Case>(), ErrorKind::Input, words);
    }
}

#[test]
fn a_setting_that_nothing_reads_is_mentioned() {
    let (data, mut trainer) = (toy(24, 2), Trainer::new(fast_device()));
    let config =
        |text: &str| format!("width = 32\nepochs = 1\nmembers = 1\n{text}").parse::<Config>().unwrap();
    let unread = |warnings: Vec<ppe::Message>| {
        let own = warnings.iter().filter(|warning| warning.contains("has no effect"));
        own.map(|warning| warning.split('`').nth(1).unwrap()).collect::<Vec<_>>().join(" ")
    };
    for (text, keys) in [
        ("body = 'sum'\nlayers = 4\nheads = 2", "layers heads"),
        ("body = 'query'\nlayers = 4\nheads = 2", "layers"),
        ("body = 'sum'\nlayers = 1", ""),
        ("encoder = 'raw'\nfrequencies = 8\nfrequency_scale = 1.0", "frequencies frequency_scale"),
        ("encoder = 'raw'\nsummary = 8\nfrequency_scale = 1.0", ""),
        ("method = 'persformer'\nlayers = 2", ""),
    ] {
        assert_eq!(unread(trainer.fit(&data, &config(text)).unwrap().warnings), keys, "{text}");
    }
    let pooled = config("body = 'sum'\nlayers = 4");
    let scores = CrossValidation::new(2, 1).run(&mut trainer, &data, &pooled).unwrap();
    assert_eq!(unread(scores.warnings), "layers");

    let mut search = Search::default();
    (search.folds, search.seeds) = (Folds::random(2), 1);
    for (bodies, keys) in [("'sum', 'mean'", "layers"), ("'sum', 'transformer'", "")] {
        search.space = Some(format!("body = [{bodies}]\nlayers = [1, 2]").parse().unwrap());
        let findings = search.run(&mut trainer, &data, &config("")).unwrap();
        assert_eq!(unread(findings.scores.warnings), keys, "{bodies}");
    }
}
