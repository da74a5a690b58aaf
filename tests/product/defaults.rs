//! What training does with awkward diagrams, and that prediction does the same: through the program.

use std::fs::File;

use ppe::diagram::{Graph, HeatFiltration, Preparation};
use ppe::{Diagrams, Model};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use crate::program::{Folder, Printed, fast_device_name};
use crate::support::{FIXTURE, Point, assert_close, fast_device, labelled, on_threads, rounding, toy_points};

const INF: f64 = f64::INFINITY;

/// Trains `m.safetensors` on `data`.
#[track_caller]
fn train(folder: &Folder, data: &Diagrams, options: &str) -> Printed {
    data.save(folder.path("train.npz")).unwrap();
    let device = fast_device_name();
    folder.run(&format!("train train.npz -o m.safetensors --config tiny.toml --device {device} {options}"))
}

/// The arguments with which `m.safetensors` predicts `data`.
fn predicting(folder: &Folder, data: &Diagrams) -> String {
    data.save(folder.path("new.npz")).unwrap();
    format!("predict m.safetensors new.npz --device {}", fast_device_name())
}

#[track_caller]
fn predict(folder: &Folder, data: &Diagrams) -> Printed {
    folder.run(&predicting(folder, data))
}

fn rows(printed: &Printed) -> impl Iterator<Item = Vec<&str>> {
    printed.out.lines().skip(1).map(|line| line.split(',').collect())
}

fn probabilities(printed: &Printed) -> Vec<f32> {
    rows(printed).flat_map(|row| row.into_iter().skip(2)).map(|field| field.parse().unwrap()).collect()
}

/// Whether each diagram has its row, with its own label as the prediction.
fn is_right(printed: &Printed, data: &Diagrams) -> bool {
    rows(printed).map(|row| row[1]).eq(data.labels().unwrap().iter())
}

fn moved(points: &[Vec<Point>], scale: f64, shift: f64) -> Vec<Vec<Point>> {
    let moved = |&(channel, birth, death): &Point| (channel, birth * scale + shift, death * scale + shift);
    points.iter().map(|points| points.iter().map(moved).collect()).collect()
}

fn unlabelled(points: Vec<Vec<Point>>) -> Diagrams {
    Diagrams::from_diagrams(points).unwrap()
}

/// Twenty pairs of diagrams, each equal but for an essential H1 bar.
fn twins() -> Diagrams {
    let with_loop = |points: &Vec<Point>| [&points[..], &[(1, 0.3, INF)]].concat();
    labelled(
        toy_points(20, 1).into_iter().flat_map(|points| [points.clone(), with_loop(&points)]).collect(),
        2,
    )
}

#[test]
fn an_essential_h1_bar_alone_tells_two_classes_apart_even_under_a_cap() {
    let (folder, data) = (Folder::new(), twins());
    for cap in ["", "--max-points 1"] {
        train(&folder, &data, &format!("--epochs 30 {cap}"));
        let printed = predict(&folder, &data);
        assert!(is_right(&printed, &data) && printed.err.is_empty(), "{cap}: {}{}", printed.out, printed.err);
    }
}

#[test]
fn the_papers_recipe_says_how_many_essential_points_it_drops() {
    let (folder, data) = (Folder::new(), twins());
    let trained = train(&folder, &data, "--epochs 2 --recipe paper");
    let options =
        format!("--config tiny.toml --epochs 1 --folds 2 --seeds 1 --device {}", fast_device_name());
    let validated = folder.run(&format!("cv train.npz --recipe paper {options}"));
    for err in [trained.err, validated.err] {
        assert!(err.contains("warning: 60 points with an infinite death are left out"), "{err}");
    }
    let printed = predict(&folder, &data);
    assert!(printed.err.contains("infinite death are left out, as training used none (60 here)"));
    for pair in probabilities(&printed).chunks(4) {
        assert_close(&pair[..2], &pair[2..], rounding(&fast_device()));
    }
    assert!(!train(&folder, &data, "--epochs 1").err.contains("infinite"));
}

#[test]
fn empty_constant_and_reversed_diagrams_train_and_keep_their_rows() {
    let cases: [[Vec<Point>; 2]; 6] = [
        [vec![], vec![(0, 0.0, 1.0)]],
        [vec![], vec![(0, 5.0, 5.0)]],
        [vec![], vec![(2, 0.0, INF)]],
        [vec![(0, 3.0, 4.0), (1, 7.0, 7.0)], vec![(0, 3.0, 5.0), (1, 7.0, 7.0)]],
        [vec![(0, 1.0, 2.0)], vec![(0, 2.0, 1.0)]],
        [vec![(0, 1.0, -INF)], vec![(0, 2.0, -INF)]],
    ];
    let folder = Folder::new();
    for case in cases {
        let data = labelled(case.iter().cycle().take(20).cloned().collect(), 2);
        train(&folder, &data, "--epochs 30");
        let printed = predict(&folder, &data);
        assert!(
            is_right(&printed, &data) && printed.err.is_empty(),
            "{case:?}: {}{}",
            printed.out,
            printed.err
        );
    }
}

#[test]
fn named_channels_are_scaled_apart_and_matched_by_name() {
    // The class is in a channel that is a million times smaller than the other.
    let points = |large: u16, small: u16| {
        let point =
            |(channel, b, d): Point| if channel == 0 { (large, b * 1e6, d * 1e6) } else { (small, b, d) };
        labelled(toy_points(40, 2).into_iter().map(|all| all.into_iter().map(point).collect()).collect(), 2)
    };
    let (folder, data) = (Folder::new(), points(0, 1).with_channel_names(["height", "degree"]).unwrap());
    train(&folder, &data, "--epochs 40");
    let printed = predict(&folder, &data);
    assert!(is_right(&printed, &data), "{}", printed.out);
    let swapped = predict(&folder, &points(1, 0).with_channel_names(["degree", "height"]).unwrap());
    assert_eq!((swapped.out, swapped.err), (printed.out, String::new()));

    let renamed = points(0, 1).with_channel_names(["height", "curvature"]).unwrap();
    folder.refuses(
        &predicting(&folder, &renamed),
        "never saw channel \"curvature\"; its channels are [\"height\"",
    );
    let partial = unlabelled(vec![vec![(0, 0.1, 0.5)]]).with_channel_names(["degree"]).unwrap();
    assert!(predict(&folder, &partial).err.contains("no channel \"height\""));
}

#[test]
fn diagrams_made_with_other_settings_are_refused_with_both() {
    let folder = Folder::new();
    folder.write("graphs.zip", std::fs::read("tests/fixtures/diagrams/graphs.zip").unwrap());
    let made = |options: &str| {
        folder.run(&format!("diagrams {options} -o made.npz"));
        Diagrams::load(folder.path("made.npz")).unwrap()
    };
    let orbits = "orbit --per-class 2 --points 20";
    for (training, alike, other) in [
        ("graphs graphs.zip --times 1,10", "graphs graphs.zip --times 10,1", "graphs graphs.zip --times 1"),
        (orbits, &format!("{orbits} --seed 1"), &format!("{orbits} --noise 0.1")),
    ] {
        let [training, alike, other] = [training, alike, other].map(made);
        train(&folder, &training, "--epochs 1");
        assert_eq!(rows(&predict(&folder, &alike)).count(), alike.len());
        let arguments = predicting(&folder, &other);
        for origin in [&training, &other].map(|data| format!("{:?}", data.origin().unwrap())) {
            folder.refuses(&arguments, &origin);
            folder.refuses(&format!("{} -o out.npy", arguments.replace("predict", "encode")), &origin);
            assert!(folder.run(&format!("{arguments} --ignore-origin")).err.contains(&origin));
        }
    }
}

#[test]
fn a_model_without_node_labels_says_how_to_leave_them_out() {
    let folder = Folder::new();
    let graphs = [&[[0, 1], [1, 2]][..], &[[0, 1], [1, 2], [0, 2]]]
        .map(|edges| Graph::new(3, edges.iter().copied()).unwrap().with_node_labels([0, 1, 1]).unwrap());
    let [plain, with_labels] = [HeatFiltration::default().without_node_labels(), HeatFiltration::default()]
        .map(|filtration| filtration.diagrams(&graphs, || ()).unwrap().with_labels([0, 1]).unwrap());
    train(&folder, &plain, "--epochs 1");
    folder.refuses(&predicting(&folder, &with_labels), "--no-node-labels");
}

#[test]
fn units_and_origin_change_no_prediction_and_one_wild_value_flattens_nothing() {
    let (folder, points) = (Folder::new(), toy_points(40, 2));
    let outcome = |points: Vec<Vec<Point>>, options| {
        let data = labelled(points, 2);
        train(&folder, &data, options);
        let printed = predict(&folder, &data);
        assert!(printed.err.is_empty(), "{}", printed.err);
        (is_right(&printed, &data), probabilities(&printed))
    };
    let wanted = outcome(points.clone(), "--epochs 3").1;
    for (scale, shift) in [(1e-6, 0.0), (1e6, 0.0), (1.0, 1e6)] {
        assert_close(
            &outcome(moved(&points, scale, shift), "--epochs 3").1,
            &wanted,
            rounding(&fast_device()),
        );
    }
    let mut wild = points;
    wild[7].push((1, 0.1, 1e12));
    assert!(outcome(wild, "--epochs 40").0);
}

#[test]
fn input_far_from_the_training_range_gets_a_warning_under_either_recipe() {
    let (folder, mut points) = (Folder::new(), toy_points(140, 2));
    let new = points.split_off(100);
    let mut one_far = new.clone();
    one_far[17].push((1, 0.1, 25.0));
    points[3].push((0, 0.0, 1e12));
    for recipe in ["default", "paper"] {
        train(&folder, &labelled(points.clone(), 2), &format!("--epochs 1 --recipe {recipe}"));
        let warning = |points| predict(&folder, &unlabelled(points)).err;
        for near in [points.clone(), new.clone(), moved(&new, 1.3, 0.0), new[..1].to_vec(), vec![vec![]]] {
            assert!(!warning(near).contains("training range"));
        }
        // Channel 0 alone has a wild value in training.
        let large_h0 = vec![vec![(0, 0.0, 900.0), (0, 0.0, 800.0)]];
        for (far, words) in [
            (moved(&new, 1e3, 0.0), "far outside the training range"),
            (moved(&new, 1.0, -50.0), "far outside the training range"),
            (moved(&new, 1e-3, 0.0), "far smaller than the training range"),
            (large_h0, "channel \"0\" has values from 0.0 to 900.0, and had from 0.0 to 0.9"),
            (one_far.clone(), "first in diagram 17: channel \"1\""),
        ] {
            let warning = warning(far);
            assert!(warning.contains(words), "{recipe}: {warning}");
        }
    }
}

#[test]
fn the_cap_is_stored_and_ignores_the_order_of_the_points() {
    let (folder, points) = (Folder::new(), toy_points(20, 2));
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let mut cluttered = || {
        let short_lived = (1..30).map(|step| (0, 0.0, f64::from(step) * 1e-3));
        let all = |points: &Vec<Point>| points.iter().copied().chain(short_lived.clone()).collect::<Vec<_>>();
        let mut diagrams: Vec<_> = points.iter().map(all).collect();
        diagrams.iter_mut().for_each(|points| points.shuffle(&mut random));
        labelled(diagrams, 2)
    };
    let model = |data: &Diagrams| {
        let err = train(&folder, data, "--epochs 2 --max-points 6").err;
        assert!(err.contains("520 of 680 points are left out"), "{err}");
        folder.read("m.safetensors")
    };
    assert!(model(&cluttered()) == model(&cluttered()));
    assert_eq!(predict(&folder, &cluttered()).out, predict(&folder, &cluttered()).out);

    let with = |deaths: std::ops::Range<u8>| {
        unlabelled(vec![deaths.map(|d| (0, 0.0, f64::from(d) / 10.0)).collect()])
    };
    let [nine, six, five] = [1, 4, 5].map(|first| predict(&folder, &with(first..10)).out);
    assert!(nine == six && six != five);
    train(&folder, &cluttered(), "--epochs 1");
    assert!(predict(&folder, &with(1..10)).out != predict(&folder, &with(4..10)).out);
    folder.refuses("train toy.npz -o m.safetensors --max-points 0", "`max_points` is 0");
}

#[test]
fn a_diagram_past_the_limit_is_refused_unless_a_cap_cuts_it() {
    let (folder, mut points) = (Folder::new(), toy_points(8, 2));
    points[2] = (0..=Preparation::MAX_POINTS).map(|step| (0, 0.0, 1.0 / (1 + step) as f64)).collect();
    let data = labelled(points, 2);
    train(&folder, &data, "--epochs 1 --max-points 10 --max-memory 20MB");
    assert_eq!(rows(&folder.run(&format!("{} --max-memory 20MB", predicting(&folder, &data)))).count(), 8);
    // With so little memory, any later check would meet another error first.
    for command in ["train new.npz -o x", "cv new.npz --folds 2", "encode model.safetensors new.npz -o x"] {
        let words =
            "diagram 2 gives the model 262145 points, and the limit is 262144\nhelp: train with --max-points";
        folder.refuses(&format!("{command} --max-memory 1MB"), words);
    }
}

#[test]
fn device_memory_does_not_grow_with_the_number_of_diagrams() {
    let peak = |count: usize| {
        let device = fast_device();
        let model = Model::load(FIXTURE, device.clone()).unwrap();
        let data = unlabelled(toy_points(5, 3).into_iter().cycle().take(count).collect());
        let rows = on_threads(2, || {
            [model.encode(&data).unwrap().rows(), model.predict(&data).unwrap().probabilities().rows()]
        });
        assert_eq!(rows, [count; 2]);
        device.peak_memory()
    };
    let few = if fast_device().is_cuda() { 100_000 } else { 3000 };
    let (small, large) = (peak(few), peak(10 * few));
    assert!(large <= small + small / 20, "{small} bytes grew to {large}");
}

#[test]
fn a_model_file_is_read_no_further_than_its_header_allows() {
    let folder = Folder::new();
    let path = folder.path("model.safetensors");
    let refusal = |opening: &[u8]| {
        folder.write("model.safetensors", opening);
        // The file is sparse, and reading it whole would exhaust the memory.
        File::options().write(true).open(&path).unwrap().set_len(1 << 38).unwrap();
        Model::load(&path, ppe::Device::cpu()).unwrap_err().to_string()
    };
    assert!(refusal(&folder.read("model.safetensors")).contains("longer than its header allows"));
    assert!(refusal(b"\xff\xff\xff\xff\0\0\0\0{").contains("header of 4294967295 bytes"));
}
