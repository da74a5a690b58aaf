//! The model file: the stored ones of each version, new ones, and damaged ones.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use ppe::{Device, Diagrams, ErrorKind, Model};
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::support::{FIXTURE, assert_close, assert_refused, device, fit, rounding, toy};

/// A model that pools its channels apart.
const VERSION_2: &str = "tests/fixtures/model.v2.safetensors";
/// A model that pools them together.
const POOLED_VERSION_1: &str = "tests/fixtures/mean-sum.v1.safetensors";

#[track_caller]
fn assert_stored(model: &Model, stored: [f32; 6]) {
    let diagrams = [vec![(0, 0.0, f64::INFINITY), (0, 0.0, 0.3), (1, 0.11, 0.5)], vec![]];
    let predictions = model.predict(&Diagrams::from_diagrams(diagrams).unwrap()).unwrap();
    assert_close(predictions.probabilities().values(), &stored, rounding(model.device()));
}

/// The fixture of version 1, which has no checksum, with its metadata and its tensors changed.
fn edited(edit: impl FnOnce(&mut Value, &mut BTreeMap<String, (Vec<usize>, Vec<u8>)>)) -> Vec<u8> {
    let bytes = fs::read(FIXTURE).unwrap();
    let header = SafeTensors::read_metadata(&bytes).unwrap().1;
    let mut metadata = serde_json::from_str(&header.metadata().as_ref().unwrap()["ppe"]).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let mut tensors = tensors.map(|(name, view)| (name, (view.shape().into(), view.data().into()))).collect();
    edit(&mut metadata, &mut tensors);
    let views = tensors.iter().map(|(name, (shape, data))| {
        (name, TensorView::new(safetensors::Dtype::F32, shape.clone(), data).unwrap())
    });
    let metadata = (!metadata.is_null()).then(|| HashMap::from([("ppe".into(), metadata.to_string())]));
    safetensors::serialize(views, metadata).unwrap()
}

#[track_caller]
fn assert_damaged(bytes: &[u8], words: &str) {
    let error = assert_refused(Model::from_bytes(bytes, Device::cpu()), ErrorKind::Input, words);
    assert!(error.to_string().contains("\nhelp: "), "{error}");
}

#[test]
fn the_stored_model_of_version_1_gives_its_stored_probabilities() {
    let model = Model::load(FIXTURE, device()).unwrap();
    assert_eq!((model.classes(), model.members()), (&["0", "1", "2"].map(String::from)[..], 2));
    assert_eq!(model.channels().names(), ["0", "0 (essential)", "1"]);
    // From PyTorch, reading the file as docs/formats.md describes it.
    let stored = [0.16407, 0.83257, 0.00335, 0.01870, 0.48582, 0.49548];
    assert_stored(&model, stored);

    let again = model.to_bytes().unwrap();
    assert_stored(&Model::from_bytes(&again, device()).unwrap(), stored);
    let tensors = |bytes: &[u8]| bytes[8 + SafeTensors::read_metadata(bytes).unwrap().0..].to_vec();
    assert!(tensors(&again) == tensors(&fs::read(FIXTURE).unwrap()));
}

#[test]
fn a_pooled_model_of_version_1_predicts_as_in_its_release() {
    assert_stored(
        &Model::load(POOLED_VERSION_1, device()).unwrap(),
        [0.71644, 0.01278, 0.27078, 0.10252, 0.79684, 0.10064],
    );
}

#[test]
fn the_stored_model_of_version_2_gives_its_stored_probabilities() {
    let model = Model::load(VERSION_2, device()).unwrap();
    // From NumPy, reading the file as docs/formats.md describes it.
    assert_stored(&model, [0.26155, 0.72894, 0.00951, 0.12760, 0.61387, 0.25853]);
    assert!(model.to_bytes().unwrap() == fs::read(VERSION_2).unwrap());
}

#[test]
fn any_changed_byte_of_the_header_or_the_weights_is_refused() {
    let bytes = fs::read(VERSION_2).unwrap();
    let header_end = 8 + SafeTensors::read_metadata(&bytes).unwrap().0;
    for place in (0..header_end).chain((header_end..bytes.len()).step_by(101)) {
        let mut changed = bytes.clone();
        changed[place] ^= 3;
        assert!(Model::from_bytes(&changed, Device::cpu()).is_err(), "byte {place}");
    }
    let unsummed = edited(|metadata, _| metadata["format_version"] = json!(2));
    assert_damaged(&unsummed, "checksum does not match");
}

#[test]
fn a_file_whose_second_half_is_zeros_is_refused_in_either_version() {
    for (path, words) in [(VERSION_2, "checksum does not match"), (FIXTURE, "is all zeros")] {
        let mut bytes = fs::read(path).unwrap();
        let half = bytes.len() / 2;
        bytes[half..].fill(0);
        assert_damaged(&bytes, words);
    }
}

#[test]
fn the_same_training_gives_the_same_file_and_it_loads_on_either_device() {
    let (data, folder) = (toy(12, 3), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.safetensors");
    let [model, again, other] =
        [5, 5, 6].map(|seed| fit(&device(), &data, &format!("epochs = 2\nseed = {seed}")));
    model.save(&path).unwrap();
    let bytes = fs::read(&path).unwrap();
    assert!(again.to_bytes().unwrap() == bytes && other.to_bytes().unwrap() != bytes);
    let header = SafeTensors::read_metadata(&bytes).unwrap().1;
    assert_eq!(header.metadata().as_ref().unwrap().keys().collect::<Vec<_>>(), ["ppe"]);

    let wanted = model.predict(&data).unwrap();
    assert_eq!(Model::load(&path, device()).unwrap().predict(&data).unwrap(), wanted);
    let on_cpu = Model::load(&path, Device::cpu()).unwrap();
    let probabilities = on_cpu.predict(&data).unwrap().probabilities().clone();
    assert_close(probabilities.values(), wanted.probabilities().values(), rounding(model.device()));
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let bytes = fs::read(FIXTURE).unwrap();
    (0..9).for_each(|length| assert_damaged(&bytes[..length], "not a ppe model"));
    for length in (9..bytes.len()).step_by(997).chain([bytes.len() - 1]) {
        assert_damaged(&bytes[..length], "cut short");
    }
}

#[test]
fn foreign_and_newer_files_are_told_apart() {
    assert_damaged(b"PK\x03\x04 a zip archive", "not a safetensors file");
    assert_damaged(&edited(|metadata, _| *metadata = Value::Null), "of another program");
    assert_damaged(&edited(|metadata, _| *metadata = json!({ "format_version": 3 })), "format version 3");
}

#[test]
fn no_size_in_the_header_is_trusted() {
    let mut long_header = fs::read(FIXTURE).unwrap();
    long_header[..4].fill(0xff);
    assert_damaged(&long_header, "damaged");
    for (pointer, value, words) in [
        ("/architecture/width", json!(64), "its shape must be"),
        ("/architecture/heads", json!(0), "0 heads"),
        ("/architecture/layers", json!(1000), "is missing"),
        ("/architecture/layers", json!(1), "has no tensor"),
        ("/architecture/frequencies", json!(u64::MAX), "number of frequencies"),
        ("/architecture/feed_forward", json!(100_000), "its shape must be"),
        ("/classes", json!([]), "number of outputs is 0"),
        ("/classes", json!(["a", "b"]), "its shape must be"),
        ("/channels", json!([]), "number of channels is 0"),
        ("/members", json!([]), "no members"),
        ("/members/1/preparation/maps", json!([null]), "coordinate maps"),
        ("/members/0/preparation/maps/0/unit", json!(0.0), "coordinate maps"),
    ] {
        assert_damaged(&edited(|metadata, _| *metadata.pointer_mut(pointer).unwrap() = value), words);
    }
}

#[test]
fn damaged_tensors_are_named() {
    let nan = edited(|_, tensors| tensors.get_mut("members.1.cls").unwrap().1.fill(0xff));
    assert_damaged(&nan, "\"members.1.cls\" holds NaN");
    let missing = edited(|_, tensors| drop(tensors.remove("members.1.head.bias")));
    assert_damaged(&missing, "member 1: the tensor \"head.bias\" is missing");
    let extra = edited(|_, tensors| drop(tensors.insert("members.2.cls".into(), (vec![1], vec![0; 4]))));
    assert_damaged(&extra, "belongs to no member");
}

#[test]
fn weights_that_overflow_give_an_error_and_no_nan() {
    let huge = edited(|_, tensors| {
        for name in ["members.0.norm.bias", "members.0.head.weight"] {
            let data = &mut tensors.get_mut(name).unwrap().1;
            *data = 1e30_f32.to_le_bytes().repeat(data.len() / 4);
        }
    });
    let model = Model::from_bytes(&huge, device()).unwrap();
    assert_refused(
        model.predict(&toy(2, 2)),
        ErrorKind::Diverged,
        "diagram 0: the model's output is not finite",
    );
}
