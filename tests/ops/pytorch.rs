//! The network against PyTorch on the same weights. `tools/pytorch_fixtures.py` writes the fixtures;
//! `PPE_PYTORCH_FIXTURES` may name another folder of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use ppe::model::{Architecture, Network, Tensor};
use ppe::ops::{Point, Step};
use safetensors::SafeTensors;
use serde::Deserialize;

use crate::harness::{Errors, Matrix, device, excess_error};
use crate::network::Training;

#[derive(Deserialize)]
struct Settings {
    version: u32,
    architecture: Architecture,
    channels: usize,
    classes: usize,
    rate: f32,
    decay: f32,
    clip: f32,
    smoothing: f32,
    #[serde(default)]
    frequency_rate: f32,
}

fn read_fixture(path: &Path) -> (Training, BTreeMap<String, Tensor>) {
    let bytes = fs::read(path).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let Settings { version, architecture, channels, classes, rate, decay, clip, smoothing, frequency_rate } =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["settings"]).unwrap();
    assert_eq!(version, 1);
    let tensors: BTreeMap<String, Tensor> = SafeTensors::deserialize(&bytes)
        .unwrap()
        .iter()
        .map(|(name, view)| {
            let values = view.data().chunks(4).map(bytemuck::pod_read_unaligned).collect();
            (name.into(), Tensor { shape: view.shape().into(), values })
        })
        .collect();

    let network = Network::new(&architecture, channels, classes).unwrap().with_frequency_rate(frequency_rate);
    let weights = tensors
        .iter()
        .filter_map(|(name, tensor)| Some((name.strip_prefix("weight/")?.into(), tensor.clone())));
    let whole = |name: &str| tensors[name].values.iter().map(|&value| value as u32);
    let points = tensors["points"].values.chunks(2).zip(whole("channels"));
    let training = Training {
        weights: network.flat_weights(&weights.collect()).unwrap(),
        network,
        points: points.map(|(x, channel)| Point { birth: x[0], death: x[1], channel }).collect(),
        point_counts: whole("point_counts").map(|count| count as usize).collect(),
        labels: whole("labels").collect(),
        step: Step { rate, decay, clip, smoothing, ..Step::default() },
        steps: tensors["losses"].values.len() as u32,
    };
    (training, tensors)
}

#[test]
fn logits_gradients_and_ten_losses_equal_those_of_pytorch() {
    let folder = env::var_os("PPE_PYTORCH_FIXTURES").map_or("tests/fixtures/pytorch".into(), PathBuf::from);
    let paths: Vec<PathBuf> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} has no fixtures", folder.display());
    let mut faults = Vec::new();
    for path in paths {
        let (training, fixture) = read_fixture(&path);
        let found = training.run(&device()).unwrap();
        let wanted = fixture.keys().filter_map(|name| name.strip_prefix("autocast_error/"));
        assert_eq!(found.keys().collect::<Vec<_>>(), wanted.collect::<Vec<_>>());
        for (name, found) in &found {
            let autocast = &fixture[&format!("autocast_error/{name}")].values;
            let plain = Errors { largest: autocast[0].into(), root_mean_square: autocast[1].into() };
            let plain = if device().is_cuda() { plain } else { Errors::default() };
            let expected = Matrix::from_f32(found.cols, &fixture[name].values);
            let fault = excess_error(found, &expected, plain);
            faults.extend(fault.map(|fault| format!("{}: {name}: {fault}", path.display())));
        }
    }
    assert!(faults.is_empty(), "against PyTorch on {}:\n{}", device(), faults.join("\n"));
}
