//! A diagram's output depends on that diagram alone.

use std::thread;

use ppe::ops::Precision;
use ppe::{Device, Diagrams, ErrorKind, Model};

use crate::support::{
    FIXTURE, Point, assert_close, assert_refused, device, fast_device, fit, labelled, on_threads, rounding,
    toy, toy_points,
};

fn model(device: Device) -> Model {
    Model::load(FIXTURE, device).unwrap()
}

fn encode(model: &Model, diagrams: &[Vec<Point>]) -> Vec<f32> {
    model.encode(&Diagrams::from_diagrams(diagrams.to_vec()).unwrap()).unwrap().into_values()
}

#[test]
fn neither_the_batch_nor_the_order_of_the_points_matters() {
    let (model, mut diagrams) = (model(device()), toy_points(5, 3));
    diagrams.insert(2, Vec::new());
    diagrams.insert(1, toy_points(30, 3).concat());
    let together = encode(&model, &diagrams);
    for (diagram, wanted) in diagrams.iter().zip(together.chunks(model.encoding_width())) {
        let reversed = diagram.iter().rev().copied().collect();
        assert_close(&encode(&model, &[reversed]), wanted, rounding(model.device()));
    }
    let rows: Vec<_> = together.chunks(model.encoding_width()).collect();
    assert!(rows[0].iter().zip(rows[2]).any(|(a, b)| (a - b).abs() > 0.5));
}

#[test]
fn bf16_on_the_cpu_is_as_near_as_a_gpu_must_be() {
    let mut diagrams = toy_points(5, 3);
    diagrams.extend([Vec::new(), toy_points(30, 3).concat()]);
    let results = |device: Device| {
        let (model, data) = (model(device), Diagrams::from_diagrams(diagrams.clone()).unwrap());
        [encode(&model, &diagrams), model.predict(&data).unwrap().values().clone().into_values()]
    };
    let wanted = results(Device::cpu());
    for device in [Device::cpu().with_modelled_bf16(), Device::cpu().with_precision(Precision::Half)] {
        for (found, wanted) in results(device.clone()).iter().zip(&wanted) {
            assert_close(found, wanted, rounding(&device));
            assert_eq!(found != wanted, device.precision() == Precision::Half);
        }
    }
}

#[test]
fn no_diagrams_give_no_rows() {
    let model = model(device());
    assert_eq!(model.encode(&Diagrams::new()).unwrap().rows(), 0);
    assert_eq!(model.predict(&Diagrams::new()).unwrap().probabilities().rows(), 0);
}

#[test]
fn a_call_whose_tiles_are_cut_has_the_bits_of_one_on_a_single_thread() {
    let model = fit(&Device::cpu(), &toy(8, 2), "recipe = 'paper'\nepochs = 1\nwidth = 256\nlayers = 2");
    for sizes in [&[0][..], &[11], &[30], &[63], &[5, 0, 20, 9], &[64], &[100, 40]] {
        let diagram =
            |&size: &u32| Vec::from_iter((0..size).map(|at| (at as u16 % 2, 0.01 * f64::from(at), 1.0)));
        let diagrams = Diagrams::from_diagrams(sizes.iter().map(diagram)).unwrap();
        let encode = || model.encode(&diagrams).unwrap();
        let wanted = on_threads(1, encode);
        assert_eq!([encode(), on_threads(7, encode)], [wanted.clone(), wanted], "{sizes:?}");
    }
}

#[test]
fn many_chunks_on_any_number_of_threads_give_each_row_its_own_output() {
    let (model, distinct) = (model(fast_device()), toy_points(7, 3));
    let wanted = encode(&model, &distinct).repeat(5000);
    let many: Vec<_> = distinct.iter().cycle().take(35_000).cloned().collect();
    for threads in [1, 20] {
        assert_close(&on_threads(threads, || encode(&model, &many)), &wanted, rounding(model.device()));
    }
}

#[test]
fn little_memory_makes_smaller_chunks_and_too_little_is_an_error() {
    let (roomy, diagrams) = (device(), toy_points(150, 3));
    let roomy_model = model(roomy.clone());
    let weights = roomy.peak_memory();
    let wanted = on_threads(1, || encode(&roomy_model, &diagrams));
    let tight = device().with_max_memory(weights.midpoint(roomy.peak_memory()));
    assert_close(&on_threads(1, || encode(&model(tight), &diagrams)), &wanted, rounding(&roomy));

    let starved = model(device().with_max_memory(weights + 1000)).encode(&toy(150, 3));
    assert_refused(starved, ErrorKind::OutOfMemory, "raise --max-memory");
}

#[test]
fn later_calls_reuse_the_first_ones_memory() {
    let device = device().with_max_memory(1 << 26);
    let (model, diagrams) = (model(device.clone()), toy_points(2, 3));
    let (unused, first) = (device.available_memory().unwrap(), encode(&model, &diagrams));
    let (held, peak) = (device.available_memory().unwrap(), device.peak_memory());
    assert!(encode(&model, &diagrams) == first && held < unused);
    assert_eq!((device.available_memory().unwrap(), device.peak_memory()), (held, peak));
}

#[test]
fn one_model_serves_many_threads() {
    fn shareable<T: Send + Sync>(value: T) -> T {
        value
    }
    let (model, diagrams) = (&shareable(model(device())), toy_points(4, 3));
    let wanted: Vec<_> = diagrams.chunks(1).map(|diagram| encode(model, diagram)).collect();
    thread::scope(|scope| {
        for (diagram, wanted) in diagrams.chunks(1).zip(&wanted) {
            scope.spawn(move || (0..3).for_each(|_| assert!(encode(model, diagram) == *wanted)));
        }
    });
}

#[test]
fn an_ensemble_starts_with_the_single_model() {
    let data = toy(12, 2);
    let [single, pair] =
        [1, 2].map(|members| fit(&device(), &data, &format!("epochs = 2\nmembers = {members}")));
    let [alone, beside] = [&single, &pair].map(|model| model.encode(&data).unwrap());
    assert_eq!((alone.columns(), beside.columns()), (32, 64));
    for (alone, beside) in alone.iter().zip(beside.iter()) {
        assert_close(alone, &beside[..32], rounding(single.device()));
        assert!(beside[..32] != beside[32..]);
    }
}

#[test]
fn points_on_the_diagonal_are_data_only_if_training_had_some() {
    let (plain, mut points) = (toy_points(1, 2), toy_points(12, 2));
    let padded = [[&plain[0][..], &[(0, 0.5, 0.5); 3]].concat()];
    let without = model(device());
    assert!(encode(&without, &padded) == encode(&without, &plain));
    let warnings = without.warnings(&Diagrams::from_diagrams(padded.clone()).unwrap()).unwrap();
    assert_eq!(warnings, ["points with birth = death are left out, as training used none (3 here)"]);
    let many = Diagrams::from_diagrams(vec![padded[0].clone(); 30_000]).unwrap();
    assert!(many.points().len() > 1 << 17 && without.warnings(&many).unwrap()[0].ends_with("(90000 here)"));

    points[5].push((0, 0.2, 0.2));
    let with = fit(&device(), &labelled(points, 2), "epochs = 1");
    assert!(encode(&with, &padded) != encode(&with, &plain));
}

#[test]
fn an_essential_point_counts_unless_the_recipe_is_the_papers() {
    let (data, with) = (toy(12, 2), toy_points(1, 2));
    let without = [with[0][1..].to_vec()];
    for (recipe, counts) in [("default", true), ("paper", false)] {
        let model = fit(&fast_device(), &data, &format!("recipe = '{recipe}'\nepochs = 1"));
        assert_eq!(encode(&model, &with) != encode(&model, &without), counts);
        assert_eq!(model.channels().names().contains(&"0 (essential)".into()), counts);
    }
}

#[test]
fn an_unseen_dimension_is_dropped_and_counted_unless_there_is_nothing_else() {
    let model = model(device());
    let rare = Diagrams::from_diagrams([vec![(0, 0.0, 1.0), (2, 0.0, 1.0)], vec![(2, 0.0, 1.0)]]).unwrap();
    let without = Diagrams::from_diagrams([vec![(0, 0.0, 1.0)], vec![]]).unwrap();
    assert_eq!(model.predict(&rare).unwrap(), model.predict(&without).unwrap());
    let warning =
        "points with a finite death in the channel(s) [\"2\"] are left out, as training used none (2 here)";
    assert_eq!(model.warnings(&rare).unwrap(), [warning]);
    let explanations = ppe::model::Explainer::new().rows([1]).run(&model, &rare).unwrap();
    assert_eq!(explanations.each()[0].points[0].dropped, Some(ppe::diagram::Omission::Unseen));

    let foreign = Diagrams::from_diagrams([vec![], vec![(2, 0.0, 1.0)]]).unwrap();
    assert_refused(model.predict(&foreign), ErrorKind::Input, "never saw channel \"2\"");
    assert_eq!(model.predict(&toy(3, 3)).unwrap().accuracy(&toy(3, 3)), Some(1.0));
}

#[test]
fn a_model_accepts_every_diagram_that_it_was_fitted_on() {
    // Each diagram has a channel of its own, so some channels are only in the validation rows.
    let data = labelled((0..10).map(|row| vec![(row, 0.0, 1.0)]).collect(), 2);
    assert_eq!(fit(&Device::cpu(), &data, "epochs = 1").warnings(&data).unwrap(), [""; 0]);
}

#[test]
fn extreme_coordinates_give_finite_outputs() {
    let extreme = [vec![(0, -f64::MAX, f64::MAX), (1, 1e-320, 1e300)]];
    let raw = fit(&device(), &toy(8, 2), "epochs = 1\ncoordinates = 'raw'");
    for model in [raw, model(device())] {
        assert!(encode(&model, &extreme).iter().all(|value| value.is_finite()));
    }
}

#[test]
fn diagrams_of_another_origin_are_refused() {
    let both = "the model was trained on \"toy diagrams\", but these diagrams are \"squared radii\"";
    assert_refused(
        model(Device::cpu()).encode(&toy(3, 3).with_origin("squared radii")),
        ErrorKind::Input,
        both,
    );
}
