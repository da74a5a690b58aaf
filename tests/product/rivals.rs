//! xPerT and Persformer, through everything that PPE goes through. `tests/ops/pytorch.rs` checks
//! their arithmetic.

use std::sync::Arc;

use ppe::model::{Explainer, Network};
use ppe::rivals::{Method, Persformer, Rival, Xpert};
use ppe::study::{Folds, Search, Space};
use ppe::train::{Checkpoints, Run, Split};
use ppe::{Config, Device, Diagrams, ErrorKind, Model, Trainer};

use crate::checkpoints::counting;
use crate::support::{
    assert_close, assert_refused, device, fast_device, labelled, measured, on_threads, rounding, toy,
    toy_points, train,
};
use crate::workspace::allocations;

const XPERT: &str =
    "method = 'xpert'\nwidth = 32\nheads = 2\nlayers = 2\nfeed_forward = 32\ngrid = 12\npatch = 3\n";
const PERSFORMER: &str = "method = 'persformer'\nheads = 2\nlayers = 1\npooling = 'attention_sum'\n";

fn config(shape: &str, settings: &str) -> Config {
    format!("{shape}{settings}").parse().unwrap()
}

fn run(data: &Diagrams, config: &Config, seed: u64) -> Run {
    let split = Split::new((6..data.len()).collect(), (0..3).collect(), (3..6).collect()).unwrap();
    let mut run = Run::new(config.settings(data).unwrap(), Arc::new(split), seed);
    run.keep_weights = true;
    run
}

fn fit(data: &Diagrams, config: &Config) -> Model {
    Trainer::new(fast_device()).fit(data, config).unwrap().model
}

#[test]
fn each_has_its_authors_defaults_under_either_recipe() {
    let orbits = Rival::Xpert(Xpert::for_orbits());
    let defaults = [
        ("method = 'xpert'", Rival::Xpert(Xpert::default()), [192, 8, 5, 768], 0.5, 1e-3),
        ("method = 'xpert'\norbit = true", orbits, [192, 8, 5, 768], 0.0, 1e-4),
        ("method = 'persformer'", Rival::Persformer(Persformer::default()), [32, 4, 2, 32], 0.1, 1e-3),
    ];
    for recipe in ["recipe = 'default'\n", "recipe = 'paper'\n"] {
        let of_ppe = config(recipe, "").settings(&toy(9, 3)).unwrap();
        for (method, rival, sizes, dropout, rate) in defaults {
            let own = config(recipe, method).settings(&toy(9, 3)).unwrap();
            let shape = own.architecture;
            assert_eq!([shape.width, shape.heads, shape.layers, shape.hidden_width()], sizes);
            assert_eq!((shape.rival, own.dropout, own.rate, own.members), (Some(rival), dropout, rate, 1));
            assert_eq!(
                (own.coordinates, own.epochs, own.batch),
                (of_ppe.coordinates, of_ppe.epochs, of_ppe.batch)
            );
        }
    }
}

#[test]
fn settings_that_a_method_lacks_or_cannot_take_are_refused() {
    let refusals = [
        ("method = 'xpert'\nfrequencies = 8", "the method xpert has no setting `frequencies`"),
        (
            "method = 'persformer'\nfrequency_scale = 2",
            "the method persformer has no setting `frequency_scale`",
        ),
        ("method = 'xpert'\nbody = 'mean'", "the method xpert has no setting `body`"),
        ("method = 'persformer'\ngrid = 40", "the method persformer has no setting `grid`"),
        ("head_dropout = 0.1", "the method ppe has no setting `head_dropout`"),
        ("method = 'xpert'\npatch = 4", "a patch of 4 cells does not divide the grid of 50"),
        ("method = 'xpert'\npatch = 0", "a patch of 0 cells"),
        ("method = 'xpert'\ngrid = 0", "`grid` is 0"),
        ("method = 'xpert'\ngrid = 1000000", "`grid` is 1000000"),
        ("method = 'xpert'\ndrop_path = 1", "`drop_path` is 1"),
        ("method = 'persformer'\nhead_dropout = nan", "`head_dropout` is NaN"),
        ("method = 'xpert'\nfeed_forward = 64\nfeed_forward_ratio = 2", "both `feed_forward` and"),
        ("method = 'xpert'\norbit = true\nhead_dropout = 0.1", "a linear head"),
    ];
    for (text, words) in refusals {
        assert_refused(config(text, "").settings(&toy(9, 3)), ErrorKind::Input, words);
    }
    let reference = ppe::study::Method::parse("ppe", &config("method = 'xpert'", "")).unwrap();
    assert_eq!(reference.config.method, Some(Method::Ppe));
    let one_channel = labelled(vec![vec![(0, 0.0, 1.0)]; 8], 2);
    let fitted = Trainer::new(Device::cpu()).fit(&one_channel, &config(XPERT, "orbit = true"));
    assert_refused(fitted, ErrorKind::Input, "needs two channels");
}

#[test]
fn xperts_first_weights_are_small_and_its_deeper_outputs_smaller() {
    let architecture = config("method = 'xpert'", "").settings(&toy(9, 3)).unwrap().architecture;
    let network = Network::new(&architecture, 2, 3).unwrap();
    let tensors = network.tensors(&network.initial_weights(0, 1.0)).unwrap();
    let deviations = [
        ("patch.weight", 0.02),
        ("layers.0.query.weight", 0.02),
        ("layers.1.out.weight", 0.01),
        ("layers.4.down.weight", 0.02 / 10_f32.sqrt()),
        ("layers.2.up.bias", 0.0),
        ("layers.3.norm2.weight", 1.0),
    ];
    for (name, wanted) in deviations {
        let values = &tensors[name].values;
        let found = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
        assert!((found - wanted).abs() <= 0.05 * wanted, "{name}: {found}");
    }
}

#[test]
fn each_learns_and_its_file_gives_the_same_predictions() {
    // xPerT scales each diagram to its own ranges, so a point of a fixed size gives them a measure.
    let points = toy_points(48, 2).into_iter().map(|points| [points, vec![(1, 1.0, 2.0)]].concat());
    let data = &labelled(points.collect(), 2);
    for shape in [XPERT, &format!("{XPERT}orbit = true\n"), PERSFORMER] {
        let model = fit(
            data,
            &config(shape, "epochs = 200\nrate = 5e-3\ndropout = 0.1\nmembers = 2\ncalibrate = false"),
        );
        let predictions = model.predict(data).unwrap();
        let right = (0..data.len()).filter(|&row| predictions.class(row) == (row % 2).to_string()).count();
        assert!(right >= 42, "{shape}: {right} of 48");

        let reloaded = Model::from_bytes(&model.to_bytes().unwrap(), fast_device()).unwrap();
        assert!(reloaded.predict(data).unwrap() == predictions);
        assert_eq!(reloaded.encode(data).unwrap().row(0).len(), 64);
    }
}

#[test]
fn a_diagrams_encoding_depends_on_neither_its_company_nor_its_order() {
    // Enough points for several threads to make tokens.
    let mut points = toy_points(9000, 2);
    points[1].clear();
    let all = labelled(points.clone(), 2);
    for shape in [XPERT, PERSFORMER] {
        let model = fit(&toy(12, 2), &config(shape, "epochs = 2"));
        let together = on_threads(16, || model.encode(&all).unwrap());
        for row in [0, 1, 4, 8999] {
            let reversed = Diagrams::single(points[row].iter().rev().copied()).unwrap();
            assert_close(
                model.encode(&reversed).unwrap().row(0),
                together.row(row),
                rounding(&fast_device()),
            );
        }
        assert_ne!(together.row(0), together.row(1));

        let (mut workspace, few) = (model.workspace(5, 63).unwrap(), all.subset(&[0, 1, 2, 3, 4]).unwrap());
        assert_close(workspace.encode(&few).unwrap().row(4), together.row(4), rounding(&fast_device()));
        assert_eq!(allocations(|| assert!(workspace.encode(&few).is_ok())), 0, "{shape}");
    }
}

#[test]
fn a_run_gives_the_same_bits_alone_in_a_group_on_any_threads_and_after_a_stop() {
    let data = toy(46, 2);
    for shape in [XPERT, PERSFORMER] {
        let runs = [(1, "batch = 20"), (2, "batch = 40\ndropout = 0.3\ncoordinates = 'raw'")]
            .map(|(seed, own)| run(&data, &config(shape, &format!("epochs = 2\n{own}")), seed));
        let together = on_threads(3, || train(&device(), &data, &runs));
        assert!(together.iter().all(|outcome| outcome.weights.is_some()));
        for (run, outcome) in runs.iter().zip(&together) {
            assert!(on_threads(1, || train(&device(), &data, std::slice::from_ref(run)))[0] == *outcome);
        }

        let folder = tempfile::tempdir().unwrap();
        let attempt = |limit| {
            let (trainer, mut steps) =
                (Trainer::new(device()).with_checkpoints(Checkpoints::at(folder.path())), 0);
            let outcomes = counting(trainer, &mut steps, limit).train(&data, &runs);
            (outcomes, steps)
        };
        assert_refused(attempt(3).0, ErrorKind::Cancelled, "cancelled");
        let (resumed, steps) = attempt(usize::MAX);
        assert!(resumed.unwrap() == together && steps == 1, "{steps}");
    }
}

#[test]
fn each_dropout_rate_acts_on_its_own() {
    let data = toy(20, 2);
    for (shape, keys) in [
        (XPERT, &["dropout", "attention_dropout", "drop_path", "head_dropout"][..]),
        (PERSFORMER, &["dropout", "head_dropout"]),
    ] {
        let loss = |chosen: &str, rate: f64| {
            let rates =
                keys.iter().map(|&key| format!("{key} = {}\n", if key == chosen { rate } else { 0.0 }));
            let config = config(shape, &format!("{}epochs = 3", rates.collect::<String>()));
            train(&fast_device(), &data, &[run(&data, &config, 0)])[0].history[2].loss.to_bits()
        };
        for key in keys {
            let [none, some, more] = [0.0, 0.3, 0.6].map(|rate| loss(key, rate));
            assert!(none != some && some != more, "{shape}: {key}");
        }
    }
}

#[test]
fn each_fits_a_regression_on_covariates_and_can_be_explained() {
    let data = measured(64, 0);
    for shape in [XPERT, PERSFORMER] {
        let model = fit(&data, &config(shape, "epochs = 3"));
        let mut other = data.covariates().unwrap().row(0).to_vec();
        other[0] += 30.0;
        let first = data.subset(&[0]).unwrap();
        let moved =
            first.clone().with_covariates(ppe::diagram::Variables::new(["dose", "site"], other).unwrap());
        assert!(model.predict(&first).unwrap() != model.predict(&moved.unwrap()).unwrap());

        let explanations = Explainer::new().run(&model, &first).unwrap();
        let one = &explanations.each()[0];
        let sum: f64 = one.points.iter().map(|point| point.score).sum();
        assert!(sum != 0.0 && (one.baseline + sum - one.value).abs() < 1e-6);
    }
}

#[test]
fn a_search_draws_from_the_methods_own_space() {
    let spaces = [
        ("method = 'xpert'", "decay dropout feed_forward_ratio grid head_dropout patch rate"),
        ("method = 'xpert'\norbit = true\nfeed_forward = 32", "decay dropout grid patch rate"),
        ("method = 'persformer'", "decay dropout feed_forward head_dropout pooling rate"),
    ];
    for (method, keys) in spaces {
        let mut search = Search::default();
        (search.trials, search.folds, search.seeds) = (3, Folds::random(2), 1);
        let config = config(method, "\nwidth = 32\nheads = 2\nlayers = 1\nepochs = 2");
        let findings = search.run(&mut Trainer::new(fast_device()), &toy(24, 2), &config).unwrap();
        assert_eq!(findings.space.keys().collect::<Vec<_>>().join(" "), keys);
        assert_eq!(findings.trials.len(), 3);
        assert!(findings.trials.iter().flat_map(|trial| trial.values.values()).all(|value| !value.is_null()));
        assert_eq!(findings.config.to_toml().unwrap().parse::<Config>().unwrap().method, config.method);
    }
    assert_refused("method = ['ppe', 'xpert']".parse::<Space>(), ErrorKind::Input, "the same in all trials");
}

#[test]
fn the_stored_models_give_what_they_gave() {
    let diagrams = Diagrams::single([(0, 0.0, 0.3), (0, 0.1, 0.8), (1, 0.1, 0.5)]).unwrap();
    for (method, wanted) in
        [(Method::Xpert, [0.304_167, 0.695_833]), (Method::Persformer, [0.456_254, 0.543_746])]
    {
        let model = Model::load(format!("tests/fixtures/{method}.v1.safetensors"), fast_device()).unwrap();
        assert_eq!(model.network().architecture().method(), method);
        assert_close(
            model.predict(&diagrams).unwrap().probabilities().row(0),
            &wanted,
            rounding(&fast_device()),
        );
    }
}

#[test]
fn xpert_reads_a_gpus_buffers_through_the_host() {
    crate::emulator::on_any_gpu(|| {
        let context = ppe::device::cuda::cudarc::driver::CudaContext::new(0).unwrap();
        let model = Model::load("tests/fixtures/xpert.v1.safetensors", Device::in_context(&context).unwrap())
            .unwrap();
        let (stream, data) = (context.new_stream().unwrap(), toy(5, 2));
        let (points, channels) =
            (stream.clone_htod(data.points()).unwrap(), stream.clone_htod(data.channels()).unwrap());
        let (offsets, wanted) = (stream.clone_htod(data.offsets()).unwrap(), model.encode(&data).unwrap());
        let (points, channels, offsets) = (points.as_view(), channels.as_view(), offsets.as_view());
        let input = ppe::model::GpuDiagrams { points, channels, offsets, covariates: None };
        let mut vectors = stream.alloc_zeros(wanted.values().len()).unwrap();
        model.gpu_workspace(&stream).unwrap().encode(&input, &mut vectors).unwrap();
        assert_eq!(stream.clone_dtoh(&vectors).unwrap(), wanted.values());
    });
}

#[cfg(feature = "cli")]
#[test]
fn the_commands_take_a_method() {
    let folder = crate::program::Folder::new();
    let device = crate::program::fast_device_name();
    for method in ["xpert", "persformer"] {
        let options = format!("--method {method} --width 32 --layers 1 --epochs 2 --device {device}");
        folder.run(&format!("train toy.npz -o own.safetensors {options}"));
        folder.run(&format!("predict own.safetensors toy.npz -o classes.csv --device {device}"));
        folder.run(&format!("encode own.safetensors toy.npz -o vectors.npy --device {device}"));
        let scores = folder.run(&format!("cv toy.npz --folds 2 --seeds 1 --json {options}")).json();
        assert_eq!(scores["settings"]["rival"]["method"], method);
    }
}
