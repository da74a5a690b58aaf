//! Training that starts from a trained model.

use std::time::Duration;

use ppe::diagram::Variables;
use ppe::train::{Checkpoints, Executor, Fitted};
use ppe::{Config, Device, Diagrams, ErrorKind, Model, Result, Trainer};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{
    FIXTURE, assert_close, assert_refused, fast_device, labelled, measured, rounding, toy, toy_points,
};

fn config(settings: &str) -> Config {
    settings.parse().unwrap()
}

fn afresh(data: &Diagrams, settings: &str) -> Model {
    let model = Trainer::new(fast_device()).fit(data, &config(settings)).unwrap().model;
    Model::from_bytes(&model.to_bytes().unwrap(), Device::cpu()).unwrap()
}

fn from(model: &Model, data: &Diagrams, settings: &str) -> Result<Fitted> {
    Trainer::new(fast_device()).fit_from(model, data, &config(settings))
}

fn warns(fitted: &Fitted, words: &str) -> bool {
    fitted.warnings.iter().any(|warning| warning.contains(words))
}

/// Random diagrams, whose labels can only be learnt by heart.
fn noise(count: usize) -> Diagrams {
    let mut random = Pcg64Mcg::seed_from_u64(5);
    let mut point = || (0, random.random::<f64>(), 1.0 + random.random::<f64>());
    labelled((0..count).map(|_| vec![point(), point(), point()]).collect(), 2)
}

#[test]
fn every_method_starts_with_the_encodings_of_its_model() {
    let first = measured(40, 1);
    // Other rows, so that fitted maps and scales would differ; and a new covariate before the known ones.
    let second = measured(20, 2).with_labels((0..20).map(|row| row % 3)).unwrap();
    let covariates =
        (0..20).flat_map(|row| [row as f64, 7.0, second.covariates().unwrap().row(row)[0] / 2.0 + 90.0]);
    let covariates = Variables::new(["new", "site", "dose"], covariates.collect()).unwrap();
    let second = second.with_covariates(covariates).unwrap();
    for shape in [
        "",
        "body = 'mean-sum'\nmax_points = 1",
        "recipe = 'paper'\nwidth = 32\nlayers = 1\nfrequencies = 16",
        "method = 'xpert'\nwidth = 32\nlayers = 1\norbit = true",
        "method = 'persformer'\npooling = 'attention_sum'",
    ] {
        let start = afresh(&first, &format!("epochs = 3\n{shape}"));
        let model = from(&start, &second, "epochs = 1\nrate = 0\ntask = 'classes'").unwrap().model;
        assert_eq!((model.classes().len(), model.targets().len(), model.covariates().len()), (3, 0, 3));
        let [before, after] = [&start, &model].map(|own| own.encode(&second).unwrap());
        assert_close(before.values(), after.values(), rounding(model.device()));
    }
}

#[test]
fn new_classes_are_learnt_in_the_channels_of_the_model() {
    let start = afresh(&toy(30, 2), "epochs = 5");
    let mut points = toy_points(60, 3);
    points.iter_mut().for_each(|own| own.retain(|point| point.0 == 1));
    let data = labelled(points, 3);
    let fitted = from(&start, &data, "epochs = 30\nwidth = 32\nencoder = 'fourier'\nridge = false").unwrap();
    assert!(fitted.validation_score().unwrap() > 0.9, "{:?}", fitted.validation_score());
    assert_eq!(fitted.model.channels(), start.channels());
    assert!(warns(&fitted, "without the channel \"0\" cannot be recognised"), "{:?}", fitted.warnings);
    assert_eq!(fitted.model.training()["started_from"]["classes"], serde_json::json!(["0", "1"]));
    assert_eq!(fitted.model.predict(&data).unwrap().class(2), "2");
}

#[test]
fn what_the_model_learnt_by_heart_does_not_raise_the_score() {
    let (data, long, short) = (noise(90), "epochs = 60", "epochs = 15\nseed = 1");
    let network_score = |fitted: &Fitted| fitted.validation_alone.unwrap()[0].unwrap();
    let unrecorded = from(&afresh(&data, "epochs = 60\nridge = false"), &data, short).unwrap();
    assert!(
        network_score(&unrecorded) > 0.7 && warns(&unrecorded, "has no record"),
        "{}",
        network_score(&unrecorded)
    );
    assert!(warns(&from(&unrecorded.model, &data, "epochs = 1").unwrap(), "has no record"));

    // In another order, and through a second model that saw only some of them.
    let start = afresh(&data, long);
    let between = from(&start, &data.subset(&Vec::from_iter(0..30)).unwrap(), "epochs = 1").unwrap().model;
    for start in [&start, &between] {
        let fitted = from(start, &data.subset(&Vec::from_iter((0..90).rev())).unwrap(), short).unwrap();
        assert!(network_score(&fitted) < 0.65 && fitted.warnings.is_empty(), "{:?}", fitted.warnings);
    }

    let grouped =
        from(&start, &data.clone().with_groups((0..90).map(|row| row / 15)).unwrap(), "epochs = 1").unwrap();
    assert!(grouped.validation_score().is_none() && warns(&grouped, "90 of the 90 training diagrams"));
    let new = noise(190).subset(&Vec::from_iter(90..190)).unwrap();
    let doubts = grouped
        .model
        .predict(&new)
        .unwrap()
        .values()
        .values()
        .iter()
        .map(|own| (own - 0.5).abs())
        .sum::<f32>();
    assert!(doubts / 200.0 < 0.1, "the mean confidence on noise is {}", 0.5 + doubts / 200.0);
    let parts = (0..100).map(|row| if row < 80 { "train" } else { "test" });
    let tested = from(&start, &noise(100).with_splits(parts).unwrap(), "epochs = 1").unwrap();
    assert!(warns(&tested, "10 of the 20 test diagrams"), "{:?}", tested.warnings);
}

#[test]
fn a_stored_model_knows_its_start_and_what_both_have_learnt() {
    // Trained on the first 12 of these diagrams, from a model of the first 20.
    let data = labelled((0..40).map(|row| vec![(0, 0.0, f64::from(1 + row))]).collect(), 2);
    let start = Model::load("tests/fixtures/started.v2.safetensors", Device::cpu()).unwrap();
    assert_eq!(start.training()["started_from"]["classes"], serde_json::json!(["0", "1"]));
    let parts = (0..40).map(|row| if (15..25).contains(&row) { "test" } else { "train" });
    let tested = from(&start, &data.with_splits(parts).unwrap(), "epochs = 1").unwrap();
    assert!(warns(&tested, "5 of the 10 test diagrams"), "{:?}", tested.warnings);
}

#[test]
fn what_cannot_be_kept_is_refused() {
    let named = |names: [&str; 2]| toy(12, 2).with_channel_names(names).unwrap();
    let (data, refuses) =
        (named(["H0", "H1"]), |result, words| drop(assert_refused(result, ErrorKind::Input, words)));
    let start = afresh(&data, "epochs = 1");
    refuses(from(&start, &named(["H0", "H2"]), ""), "channel(s) [\"H2\"], which the starting model lacks");
    let wider =
        Diagrams::from_diagrams((1..40).map(|row| [(0, 0.0, f64::from(row)), (1, 0.0, 1.0)])).unwrap();
    let wider = wider.with_labels((1..40).map(|row| row % 2)).unwrap();
    let unnamed = Diagrams::from_diagrams((1..40).map(|row| [(0, 0.0, f64::from(row))])).unwrap();
    let of_two = afresh(&wider.with_channel_names(["height H0", "grey H0"]).unwrap(), "epochs = 1");
    refuses(
        from(&of_two, &unnamed.with_labels((1..40).map(|row| row % 2)).unwrap(), ""),
        "1 channel(s) without names",
    );
    refuses(from(&start, &data, "width = 64"), "`width` is 64, but the starting model has 32");
    refuses(from(&start, &data, "max_points = 4"), "`max_points` is 4");
    refuses(from(&start, &data, "method = 'ridge'"), "`method` is \"ridge\"");
    refuses(from(&start, &data, "grid = 40"), "has no setting `grid`");
    refuses(from(&afresh(&data, "method = 'ridge'"), &data, ""), "no network to keep");
}

struct InPlace(Vec<Vec<u8>>);

impl Executor for InPlace {
    fn workers(&self) -> usize {
        1
    }

    fn submit(&mut self, parcel: Vec<u8>) -> Result<()> {
        Trainer::new(fast_device()).train_parcel(&parcel).map(|answer| self.0.push(answer))
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.0.pop())
    }
}

#[test]
fn checkpoints_and_workers_know_the_start() {
    let (data, config, folder) = (toy(24, 3), config("epochs = 2"), tempfile::tempdir().unwrap());
    let [start, other] =
        [0, 1].map(|seed| afresh(&toy(12, 2), &format!("epochs = 1\nridge = false\nseed = {seed}")));
    let bytes =
        |mut trainer: Trainer| trainer.fit_from(&start, &data, &config).unwrap().model.to_bytes().unwrap();
    let saving = || Trainer::new(fast_device()).with_checkpoints(Checkpoints::at(folder.path()));
    let wanted = bytes(saving());
    assert!(
        wanted
            == bytes(saving().on_progress(|status| {
                assert!(status.ridge_heads.is_some(), "a finished run trains again");
                std::ops::ControlFlow::Continue(())
            }))
    );
    assert!(wanted == bytes(Trainer::new(fast_device()).with_executor(InPlace(Vec::new()))));
    assert_refused(saving().fit_from(&other, &data, &config), ErrorKind::Input, "another command");
    assert_refused(saving().fit(&data, &config), ErrorKind::Input, "another command");
}

#[cfg(feature = "cli")]
#[test]
fn the_command_starts_from_a_model_of_the_last_release() {
    let (folder, device) = (crate::program::Folder::new(), crate::program::fast_device_name());
    let train = format!("train toy.npz --from model.safetensors --epochs 2 --device {device} -o");
    assert!(folder.run(&format!("{train} new.safetensors")).err.contains("has no record"));
    let start = Model::load(FIXTURE, Device::cpu()).unwrap();
    let model = from(&start, &toy(24, 3), "epochs = 2").unwrap().model;
    assert!(folder.read("new.safetensors") == model.to_bytes().unwrap());
    folder.refuses(&format!("{train} model.safetensors"), "model.safetensors");
}
