//! The model file: safetensors, with one metadata key of JSON. See `docs/formats.md`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::{Description, Model, Ridge, Seen, Tensor};
use crate::{Device, Diagrams, Error, ErrorKind, Result, output};

const FORMAT_VERSION: u64 = 2;
/// Stands in the place of the checksum while that is computed.
const BLANK_CHECKSUM: &str = "00000000000000000000000000000000";
/// The only key, because safetensors writes several in a random order.
const METADATA_KEY: &str = "ppe";
/// The header's length is a u64.
const LENGTH_BYTES: usize = 8;
/// That, and the brace that opens the header.
const OPENING_BYTES: usize = LENGTH_BYTES + 1;
/// The limit of safetensors itself.
const MAX_HEADER_BYTES: u32 = 100_000_000;
const REPLACE: &str = "use an undamaged copy of the model, or train it again";

#[derive(Serialize)]
struct Metadata<'a> {
    format_version: u64,
    checksum: &'a str,
    #[serde(flatten)]
    description: &'a Description,
}

#[derive(Deserialize)]
struct Version {
    format_version: u64,
    /// Version 1 has none.
    checksum: Option<String>,
}

impl Model {
    /// Reads a model file onto `device`, whichever device it was trained on.
    pub fn load(path: impl AsRef<Path>, device: Device) -> Result<Self> {
        let path = path.as_ref();
        let unreadable =
            |cause| Error::io("read", path, cause).help("give a model file that `ppe train` wrote");
        let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
        let read = |bytes: &mut Vec<u8>, most: u64| (&file).take(most).read_to_end(bytes).map_err(unreadable);
        let placed = |error: Error| error.at(path.display());
        // A foreign or damaged file may be huge, so each part is checked before the next is read.
        read(&mut bytes, OPENING_BYTES as u64)?;
        let header_end = header_end(&bytes).map_err(placed)?;
        read(&mut bytes, header_end.saturating_sub(OPENING_BYTES) as u64)?;
        let most =
            metadata(&bytes).and_then(|(text, _)| most_weight_bytes(&description(&text)?)).map_err(placed)?;
        if read(&mut bytes, most + 1)? as u64 > most {
            return Err(placed(damaged("it is longer than its header allows")));
        }
        Self::from_bytes(&bytes, device)
            .map_err(|error| if error.kind() == ErrorKind::Input { error.at(path.display()) } else { error })
    }

    /// As [`Self::load`], from the contents of a model file.
    pub fn from_bytes(bytes: &[u8], device: Device) -> Result<Self> {
        let (text, version) = metadata(bytes)?;
        let mut tensors = SafeTensors::deserialize(bytes).map_err(damaged)?.tensors();
        check_contents(&text, version, &tensors)?;
        let mut description = description(&text)?;
        let outputs = description.outputs().len();
        if let Some(ridge) = &mut description.ridge {
            ridge.read_tensors(&tensors, outputs).map_err(|error| error.help(REPLACE))?;
            tensors.retain(|(name, _)| !Ridge::TENSORS.contains(&name.as_str()));
        }
        let seen = tensors.extract_if(.., |(name, _)| name == Seen::TENSOR).next();
        let seen = seen.map(|(_, view)| Seen(bytemuck::pod_collect_to_vec(view.data())));
        if seen.as_ref().is_some_and(|seen| !seen.suits(description.members.len())) {
            return Err(damaged("its record of the training diagrams is not sound"));
        }
        let members = flat_members(&tensors, &description).map_err(|error| error.help(REPLACE))?;
        let model = Self { seen, ..Self::new(description, &members, &device)? };
        // This checks the coordinate maps now, not at the first call.
        model.prepare(&Diagrams::new())?;
        Ok(model)
    }

    /// Writes the model file. The same model always gives the same bytes.
    ///
    /// ```
    /// use ppe::{Device, Model};
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
    /// let copy = Model::from_bytes(&model.to_bytes()?, Device::cpu())?;
    /// copy.save(folder.join("copy.safetensors"))?;
    /// assert_eq!(std::fs::read(folder.join("copy.safetensors"))?, model.to_bytes()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        output::write(path.as_ref(), |out| out.write_all(&bytes))
    }

    /// The contents of the model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut tensors = Vec::new();
        for member in 0..self.members() {
            for (name, Tensor { shape, values }) in
                self.network.tensors(&self.weights.get()?.read(member)?)?
            {
                let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
                tensors.push((format!("members.{member}.{name}"), shape, bytes));
            }
        }
        let serialise = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
            let mut views = Vec::new();
            for (name, shape, bytes) in &tensors {
                views.push((name.clone(), TensorView::new(Dtype::F32, shape.clone(), bytes)?));
            }
            let description = &self.description;
            for (name, dtype, shape, bytes) in description.ridge.iter().flat_map(Ridge::tensors) {
                views.push((name.into(), TensorView::new(dtype, shape, bytes)?));
            }
            if let Some(Seen(entries)) = &self.seen {
                let view = TensorView::new(Dtype::U64, vec![entries.len()], bytemuck::cast_slice(entries))?;
                views.push((Seen::TENSOR.into(), view));
            }
            let text = |checksum: &str| {
                serde_json::to_string(&Metadata { format_version: FORMAT_VERSION, checksum, description })
            };
            let text = text(&checksum(&text(BLANK_CHECKSUM)?, &views))?;
            Ok(safetensors::serialize(views, Some(HashMap::from([(METADATA_KEY.to_owned(), text)])))?)
        };
        serialise().map_err(|cause| Error::input(format!("cannot store the model: {cause}")))
    }
}

/// From the opening of a file.
fn header_end(bytes: &[u8]) -> Result<usize> {
    let Some(&[a, b, c, d, 0, 0, 0, 0, b'{']) = bytes.get(..OPENING_BYTES) else {
        return Err(foreign("it is not a safetensors file"));
    };
    match u32::from_le_bytes([a, b, c, d]) {
        length @ ..=MAX_HEADER_BYTES => Ok(LENGTH_BYTES + length as usize),
        length => {
            Err(damaged(format!("it claims a header of {length} bytes, and the limit is {MAX_HEADER_BYTES}")))
        }
    }
}

/// A member's tensors are its flat weights without their padding.
fn most_weight_bytes(description: &Description) -> Result<u64> {
    let values = description.network().map_err(|error| error.help(REPLACE))?.parameters().len();
    let of_head = description.ridge.as_ref().map_or(0, |_| (Ridge::MAX_BYTES + Seen::MAX_BYTES) as u64);
    Ok(size_of::<f32>() as u64 * values as u64 * description.members.len() as u64 + of_head)
}

fn foreign(reason: &str) -> Error {
    Error::input(format!("not a ppe model: {reason}")).help("give a model file that `ppe train` wrote")
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the model is cut short or damaged: {cause}")).help(REPLACE)
}

/// The JSON in the header, if its version can be read.
fn metadata(bytes: &[u8]) -> Result<(String, Version)> {
    let header =
        bytes.get(LENGTH_BYTES..header_end(bytes)?).ok_or_else(|| damaged("it ends in its header"))?;
    let header: safetensors::tensor::Metadata = serde_json::from_slice(header).map_err(damaged)?;
    let text = header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
    let text = text.ok_or_else(|| foreign("it is a safetensors file of another program"))?;
    match serde_json::from_str(text).map_err(damaged)? {
        version @ Version { format_version: 1..=FORMAT_VERSION, .. } => Ok((text.clone(), version)),
        Version { format_version, .. } => Err(Error::input(format!(
            "the model has format version {format_version}, but this ppe reads versions 1 to {FORMAT_VERSION}"
        ))
        .help("update ppe")),
    }
}

fn description(metadata: &str) -> Result<Description> {
    serde_json::from_str(metadata).map_err(damaged)
}

/// Of the metadata with a blank checksum, then of each tensor's name and bytes, in the order of the names.
fn checksum(metadata: &str, tensors: &[(String, TensorView)]) -> String {
    let (mut hash, sorted) =
        (Xxh3::new(), BTreeMap::from_iter(tensors.iter().map(|(name, view)| (name, view.data()))));
    hash.update(metadata.as_bytes());
    for (name, data) in sorted {
        hash.update(name.as_bytes());
        hash.update(data);
    }
    format!("{:032x}", hash.digest128())
}

fn check_contents(metadata: &str, version: Version, tensors: &[(String, TensorView)]) -> Result<()> {
    match version.checksum {
        Some(stored) if stored == checksum(&metadata.replacen(&stored, BLANK_CHECKSUM, 1), tensors) => Ok(()),
        // No training takes all of these from their first values to zero, but a failed copy does.
        None if version.format_version == 1 => {
            let is_wiped = |(name, view): &&(String, TensorView)| {
                (name.ends_with("norm.weight") || name.ends_with("project.weight"))
                    && view.data().iter().all(|&byte| byte == 0)
            };
            tensors
                .iter()
                .find(is_wiped)
                .map_or(Ok(()), |(name, _)| Err(damaged(format!("{name} is all zeros"))))
        }
        _ => Err(damaged("its checksum does not match its contents")),
    }
}

/// Each member's flat weights. No size in the header is trusted until a tensor bears it out.
fn flat_members(tensors: &[(String, TensorView)], description: &Description) -> Result<Vec<Vec<f32>>> {
    let network = description.network()?;
    let mut members = vec![BTreeMap::new(); description.members.len()];
    for (full_name, view) in tensors {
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
