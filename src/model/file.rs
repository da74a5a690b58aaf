//! The model file: safetensors, with one metadata key of JSON. See `docs/model-file.md`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{Description, Model, Tensor};
use crate::{Device, Diagrams, Error, ErrorKind, Result, output};

const FORMAT_VERSION: u64 = 1;
/// The only key, because safetensors writes several in a random order.
const METADATA_KEY: &str = "ppe";
/// The header's length as a u64, and the brace that opens it.
const OPENING_BYTES: usize = 9;

#[derive(Serialize)]
struct Metadata<'a> {
    format_version: u64,
    #[serde(flatten)]
    description: &'a Description,
}

#[derive(Deserialize)]
struct Version {
    format_version: u64,
}

impl Model {
    /// Reads a model file onto `device`, whichever device it was trained on.
    pub fn load(path: impl AsRef<Path>, device: Device) -> Result<Self> {
        let path = path.as_ref();
        let unreadable =
            |cause| Error::io("read", path, cause).help("give a model file that `ppe train` wrote");
        let (mut file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
        // A foreign file may be huge, so its opening is checked before the rest is read.
        (&mut file).take(OPENING_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        check_opening(&bytes).map_err(|error| error.at(path.display()))?;
        file.read_to_end(&mut bytes).map_err(unreadable)?;
        Self::from_bytes(&bytes, device)
            .map_err(|error| if error.kind() == ErrorKind::Input { error.at(path.display()) } else { error })
    }

    /// As [`Self::load`], from the contents of a model file.
    pub fn from_bytes(bytes: &[u8], device: Device) -> Result<Self> {
        check_opening(bytes)?;
        let description = description(bytes)?;
        let members = flat_members(bytes, &description)
            .map_err(|error| error.help("use an undamaged copy of the model, or train it again"))?;
        let model = Self::new(description, &members, &device)?;
        // This checks the coordinate maps now, not at the first call.
        model.prepare(&Diagrams::new())?;
        Ok(model)
    }

    /// Writes the model file. The same model always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        output::write(path.as_ref(), |out| out.write_all(&bytes))
    }

    /// The contents of the model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut tensors = Vec::new();
        for member in 0..self.members() {
            for (name, Tensor { shape, values }) in self.network.tensors(&self.weights.read(member)?)? {
                let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
                tensors.push((format!("members.{member}.{name}"), shape, bytes));
            }
        }
        let serialise = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
            let metadata = Metadata { format_version: FORMAT_VERSION, description: &self.description };
            let metadata = HashMap::from([(METADATA_KEY.to_owned(), serde_json::to_string(&metadata)?)]);
            let mut views = Vec::new();
            for (name, shape, bytes) in &tensors {
                views.push((name, TensorView::new(Dtype::F32, shape.clone(), bytes)?));
            }
            Ok(safetensors::serialize(views, Some(metadata))?)
        };
        serialise().map_err(|cause| Error::input(format!("cannot store the model: {cause}")))
    }
}

fn check_opening(bytes: &[u8]) -> Result<()> {
    match bytes.get(4..OPENING_BYTES) {
        Some([0, 0, 0, 0, b'{']) => Ok(()),
        _ => Err(foreign("it is not a safetensors file")),
    }
}

fn foreign(reason: &str) -> Error {
    Error::input(format!("not a ppe model: {reason}")).help("give a model file that `ppe train` wrote")
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the model is cut short or damaged: {cause}"))
        .help("use an undamaged copy of the model, or train it again")
}

fn description(bytes: &[u8]) -> Result<Description> {
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let text = header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
    let text = text.ok_or_else(|| foreign("it is a safetensors file of another program"))?;
    let Version { format_version } = serde_json::from_str(text).map_err(damaged)?;
    if format_version != FORMAT_VERSION {
        return Err(Error::input(format!(
            "the model has format version {format_version}, but this ppe reads version {FORMAT_VERSION}"
        ))
        .help("update ppe"));
    }
    serde_json::from_str(text).map_err(damaged)
}

/// Each member's flat weights. No size in the header is trusted until a tensor bears it out.
fn flat_members(bytes: &[u8], description: &Description) -> Result<Vec<Vec<f32>>> {
    let network = description.network()?;
    let mut members = vec![BTreeMap::new(); description.members.len()];
    if members.is_empty() {
        return Err(Error::input("the model has no members"));
    }
    let file = SafeTensors::deserialize(bytes).map_err(damaged)?;
    for (full_name, view) in file.iter() {
        let (member, name) = full_name
            .strip_prefix("members.")
            .and_then(|rest| rest.split_once('.'))
            .and_then(|(member, name)| Some((members.get_mut(member.parse::<usize>().ok()?)?, name)))
            .ok_or_else(|| Error::input(format!("the tensor {full_name:?} belongs to no member")))?;
        if view.dtype() != Dtype::F32 {
            return Err(Error::input(format!("the tensor {full_name:?} is {}, not F32", view.dtype())));
        }
        let values: Vec<f32> = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(Error::input(format!("the tensor {full_name:?} holds {value}")));
        }
        member.insert(name.to_owned(), Tensor { shape: view.shape().into(), values });
    }
    let flatten =
        |(member, tensors)| network.flat_weights(&tensors).map_err(|e| e.at(format!("member {member}")));
    members.into_iter().enumerate().map(flatten).collect()
}
