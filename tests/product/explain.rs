//! Each point's contribution, on data whose class is decided by planted points.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use ppe::diagram::{Omission, Variables};
use ppe::model::{Explainer, Explanation};
use ppe::{Device, Diagrams, ErrorKind, Model};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{FIXTURE, Point, assert_refused, device, fast_device, fit, rounding, toy, toy_points};

/// `planted` long-lived points, then short-lived ones in both channels up to `size`.
fn diagram(planted: usize, size: usize, seed: usize) -> Vec<Point> {
    let mut random = Pcg64Mcg::seed_from_u64(seed as u64);
    let mut point = |place: usize| {
        let (birth, lifetime) = (random.random_range(0.0..80.0), random.random_range(1.0..15.0));
        if place < planted {
            (1, 10.0 + birth / 4.0, 80.0 + lifetime)
        } else {
            (place as u16 % 2, birth, birth + lifetime)
        }
    };
    (0..size).map(&mut point).collect()
}

/// Two members, trained on diagrams of `size` points.
fn trained(size: usize, rows: usize, epochs: usize) -> Vec<u8> {
    let data =
        Diagrams::from_diagrams((0..rows).map(|row| diagram(row % 2 * (1 + row % 3), size, row))).unwrap();
    let data = data.with_labels((0..rows).map(|row| ["noise", "planted"][row % 2])).unwrap();
    fit(&Device::cpu(), &data, &format!("epochs = {epochs}\nmembers = 2\nbatch = 8")).to_bytes().unwrap()
}

fn model() -> Model {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| trained(30, 160, 25));
    Model::from_bytes(&BYTES, fast_device()).unwrap()
}

fn explain(explainer: &Explainer, model: &Model, points: &[Point]) -> Explanation {
    explainer.run(model, &Diagrams::single(points.iter().copied()).unwrap()).unwrap().each()[0].clone()
}

#[cfg(feature = "plot")]
#[test]
fn the_plot_has_the_channels_that_decide_each_diagram() {
    // Class 0 has a long bar in channel 9, and class 1 in channel 10. All else is alike.
    let diagram =
        |row: u16| (0..11).map(move |channel| (channel, 0.0, if channel == 9 + row % 2 { 5.0 } else { 1.0 }));
    let diagram = |row: u16| diagram(row).filter(move |point| point.0 != 10 - row % 2);
    let data = Diagrams::from_diagrams((0..16).map(diagram))
        .unwrap()
        .with_labels((0..16).map(|row| row % 2))
        .unwrap();
    let (model, folder) =
        (fit(&Device::cpu(), &data, "epochs = 20\nlayers = 1"), tempfile::tempdir().unwrap());
    let path = folder.path().join("points.svg");
    // A diagram without points is called one class, so only the other's bar has much to add.
    let explanations = Explainer::new().rows([0, 1]).run(&model, &data).unwrap();
    explanations.plot(&path).unwrap();
    let svg = std::fs::read_to_string(path).unwrap();
    let panels: Vec<_> = svg.lines().filter_map(|line| line.strip_prefix("channel ")).collect();
    assert_eq!((panels.len(), svg.matches("that are not drawn add").count()), (16, 2));
    for (one, panels) in explanations.each().iter().zip(panels.chunks(8)) {
        let mut channels = Vec::from_iter(data.diagram(one.row).channels.iter().zip(scores(one)));
        channels.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        assert_eq!(panels, Vec::from_iter(channels[..8].iter().map(|own| own.0.to_string())));
    }
    assert!(panels[0] == "9" || panels[8] == "10", "{panels:?}");
}

fn scores(one: &Explanation) -> Vec<f64> {
    one.points.iter().map(|point| point.score).collect()
}

#[track_caller]
fn assert_first(one: &Explanation, planted: usize) {
    let (own, others) = one.points.split_at(planted);
    let last = own.iter().map(|point| point.rank.unwrap()).max().unwrap();
    assert!(one.output == "planted" && others.iter().all(|point| point.rank.unwrap() > last), "{one:?}");
    assert!((one.baseline + scores(one).iter().sum::<f64>() - one.value).abs() < 1e-9);
}

#[test]
fn planted_points_rank_first_even_if_any_one_of_them_would_do() {
    let model = model();
    for planted in [1, 2, 3, 6] {
        let points = diagram(planted, 30, 1000 + planted);
        assert_first(&explain(&Explainer::new(), &model, &points), planted);
        let probability = |skipped: usize| {
            let rest = Diagrams::single(points[skipped..].iter().copied()).unwrap();
            model.predict(&rest).unwrap().probabilities().row(0)[1]
        };
        assert!(probability(planted) < 0.3 && probability(planted - 1) > 0.7);
    }
}

#[test]
fn copies_of_a_planted_point_share_its_score() {
    let mut points = diagram(1, 30, 1000);
    points.splice(..0, [points[0]; 4]);
    let one = explain(&Explainer::new(), &model(), &points);
    assert_first(&one, 5);
    assert!(one.points[..5].iter().all(|point| *point == one.points[0] && point.shared == 5));
}

#[test]
fn planted_points_are_found_among_more_points_than_evaluations() {
    let one = explain(&Explainer::new().evaluations(256), &model(), &diagram(12, 400, 1000));
    let mut ranks: Vec<_> = one.points[..12].iter().map(|point| point.rank.unwrap()).collect();
    ranks.sort_unstable();
    assert!(ranks[0] == 1 && ranks[11] <= 16, "{ranks:?}");
    assert!(one.points.iter().any(|point| point.shared > 20));
}

#[test]
fn a_regression_is_explained_in_its_units_and_covariates_stay_in_the_baseline() {
    let data = |rows: std::ops::Range<usize>| {
        let (planted, age) = (|row: usize| (row % 2) as f64, |row: usize| (row / 2 % 2) as f64);
        let targets =
            rows.clone().flat_map(|row| [1.0 + age(row), 1000.0 + 500.0 * age(row) - 200.0 * planted(row)]);
        let data = Diagrams::from_diagrams(rows.clone().map(|row| diagram(row % 2, 12, row))).unwrap();
        let data = data.with_targets(Variables::new(["stage", "mass"], targets.collect()).unwrap()).unwrap();
        data.with_covariates(Variables::new(["age"], rows.map(age).collect()).unwrap()).unwrap()
    };
    let (model, new) =
        (fit(&Device::cpu(), &data(0..200), "epochs = 30\nbatch = 8\nmembers = 2"), data(1000..1004));
    let all = Explainer::new().output("mass").rows([1, 3]).run(&model, &new).unwrap();
    for one in all.each() {
        assert!(one.points[0].rank == Some(1) && (-300.0..-100.0).contains(&one.points[0].score), "{one:?}");
        assert!((one.value - f64::from(model.predict(&new).unwrap().values().row(one.row)[1])).abs() < 0.1);
    }
    assert!(all.each()[1].baseline - all.each()[0].baseline > 300.0);
    assert_eq!(Explainer::new().run(&model, &new).unwrap().each()[0].output, "stage");
}

#[test]
fn scores_follow_their_points_and_the_seed() {
    let (model, points) = (model(), diagram(2, 50, 1000));
    let explainer = Explainer::new().output("planted");
    let first = scores(&explain(&explainer, &model, &points));
    let reversed: Vec<_> = points.iter().rev().copied().collect();
    let close = |a: &[f64], b: &[f64]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 0.02);
    let mut backwards = scores(&explain(&explainer, &model, &reversed));
    backwards.reverse();
    assert!(close(&first, &backwards));
    assert_eq!(first, scores(&explain(&explainer, &model, &points)));
    assert_ne!(first, scores(&explain(&explainer.clone().seed(1), &model, &points)));

    let among = Diagrams::from_diagrams([diagram(0, 9, 1), Vec::new(), points.clone()]).unwrap();
    let all = explainer.run(&model, &among).unwrap();
    assert!(close(&first, &scores(&all.each()[2])) && all.each()[1].points.is_empty());
    let opposite: Vec<_> =
        scores(&explain(&explainer.output("noise"), &model, &points)).iter().map(|s| -s).collect();
    assert!(close(&first, &opposite));
}

#[test]
fn the_device_under_test_agrees_with_the_cpu() {
    let (data, explainer) = (toy(3, 3), Explainer::new().rows([2, 0]));
    let [own, cpu] = [device(), Device::cpu()].map(|device| Model::load(FIXTURE, device).unwrap());
    let predictions = cpu.predict(&data).unwrap();
    let [own, cpu] = [&own, &cpu].map(|model| explainer.run(model, &data).unwrap());
    for ((own, cpu), row) in own.each().iter().zip(cpu.each()).zip([2, 0]) {
        assert_eq!((own.row, own.output.as_str()), (row, predictions.class(row)));
        let most = predictions.probabilities().row(row).iter().copied().fold(0.0, f32::max);
        assert!((cpu.value - f64::from(most)).abs() < 1e-5);
        let tolerance = f64::from(rounding(&device()));
        assert!(scores(own).iter().zip(scores(cpu)).all(|(own, cpu)| (own - cpu).abs() <= tolerance));
    }
}

#[test]
fn points_that_the_model_does_not_see_are_marked_and_change_nothing() {
    let model = fit(&Device::cpu(), &toy(24, 3), "epochs = 2\nmax_points = 2");
    let seen = [(0, 0.0, 0.9), (0, 0.0, 0.5), (1, 0.1, 0.6), (0, 0.0, f64::INFINITY)];
    let unseen = [(1, 0.3, f64::INFINITY), (1, 0.2, 0.2), (0, 0.0, 0.1), seen[1]];
    let all = explain(&Explainer::new(), &model, &[seen, unseen].concat());
    let reasons: Vec<_> =
        all.points[4..].iter().map(|point| (point.dropped.unwrap(), point.score, point.rank)).collect();
    let wanted = [Omission::Essential, Omission::Diagonal, Omission::Capped, Omission::Capped];
    assert_eq!(reasons, wanted.map(|reason| (reason, 0.0, None)));
    assert_eq!(all.points[..4], explain(&Explainer::new(), &model, &seen).points);
}

#[test]
fn wrong_requests_and_cancelling() {
    let (model, data) = (Model::load(FIXTURE, Device::cpu()).unwrap(), toy(3, 3));
    let refuses =
        |explainer: Explainer, words| assert_refused(explainer.run(&model, &data), ErrorKind::Input, words);
    refuses(Explainer::new().output("dog"), "no output \"dog\"");
    refuses(Explainer::new().rows([3]), "no diagram 3");
    refuses(Explainer::new().evaluations(1), "in 1 evaluations");
    let foreign = Diagrams::single([(7, 0.0, 1.0)]).unwrap();
    assert_refused(Explainer::new().run(&model, &foreign), ErrorKind::Input, "never saw channel");
    let stopped = Explainer::new().run_with_progress(&model, &data, |_| ControlFlow::Break(()));
    assert_refused(stopped, ErrorKind::Cancelled, "cancelled");

    let (many, mut fractions) = (Diagrams::from_diagrams(toy_points(400, 3)).unwrap(), Vec::new());
    let record = |fraction| {
        fractions.push(fraction);
        ControlFlow::Continue(())
    };
    assert_eq!(Explainer::new().run_with_progress(&model, &many, record).unwrap().each().len(), 400);
    assert!(fractions.is_sorted() && (fractions.last().unwrap() - 1.0).abs() < 1e-9);
}

#[test]
#[cfg(feature = "cli")]
fn the_table_and_the_picture_speak_in_the_users_terms() {
    let folder = crate::program::Folder::new();
    let run = |arguments: &str| folder.run(&format!("explain planted new.npz {arguments} --device cpu"));
    model().save(folder.path("planted")).unwrap();
    let mut points = diagram(1, 12, 1000);
    points.rotate_right(3);
    points.push((1, 0.1, f64::INFINITY));
    let data = Diagrams::from_diagrams([diagram(0, 5, 1), points.clone()]).unwrap().with_ids(["a", "=<b>"]);
    data.unwrap().with_channel_names(["parts", "loops"]).unwrap().save(folder.path("new.npz")).unwrap();

    let summary = run("--id =<b> -o out.csv --plot out.svg --json").json();
    assert_eq!(
        [&summary["points"], &summary["dropped"], &summary["explanations"][0]["first_point"]],
        [13, 1, 3]
    );
    let table = String::from_utf8(folder.read("out.csv")).unwrap();
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(
        lines[0].join(","),
        "id,point,channel,birth,death,score,rank,shared,dropped,output,value,baseline"
    );
    for (place, (cells, (channel, birth, death))) in lines[1..].iter().zip(points).enumerate() {
        assert_eq!(cells[..3], ["'=<b>", &place.to_string(), ["parts", "loops"][usize::from(channel)]]);
        assert_eq!([cells[3], cells[4]].map(|cell| cell.parse::<f64>().unwrap()), [birth, death]);
    }
    assert_eq!((lines.len(), lines[4][6]), (14, "1"));
    assert_eq!(lines[13][5..10], ["0.0", "", "", "essential", "planted"]);
    assert_eq!(run("").out.lines().count(), 19);
    let picture = String::from_utf8(folder.read("out.svg")).unwrap();
    assert!(picture.contains("Diagram =&lt;b&gt;") && picture.matches("<circle").count() == 12);
    assert!(picture.lines().any(|line| line.contains("r=\"7\"") && line.contains("#D52814")));

    for (arguments, words) in [
        ("--id 99", "no diagram has the id \"99\""),
        ("--class dog", "no output \"dog\""),
        ("--plot out.png", "plots are SVG files"),
        ("--plot same.svg -o ./same.svg", "both the table and the plot"),
        ("--plot nowhere/out.svg", "cannot write"),
    ] {
        folder.refuses(&format!("explain model.safetensors toy.npz {arguments}"), words);
    }
}
