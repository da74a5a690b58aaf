//! Runs on their way to a worker, and their records on the way back. Only one build reads them.

use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::identity::PROGRAM;
use super::record::Fallible;
use super::{Key, Record};
use crate::config::Settings;
use crate::diagram::{Categories, Variables};
use crate::train::compatible::distinct;
use crate::train::starting_model::Start;
use crate::train::{Run, Split};
use crate::{Diagrams, Error, Result};

const PARCEL: &str = "parcel";
const ANSWER: &str = "answer";

/// All that a worker needs, but the diagrams.
pub(in crate::train) struct WorkRequest {
    /// The kind of device that the job's other runs were trained on, once that is known.
    pub kind: Option<String>,
    /// Each run, the epoch after which it waits, and where it goes on from.
    pub runs: Vec<(Run, usize, Option<Record>)>,
}

pub(in crate::train) struct WorkResponse {
    /// The parcel's [`checksum`].
    pub parcel: u128,
    pub kind: String,
    /// One for each of the parcel's runs.
    pub records: Vec<Record>,
}

#[derive(Serialize, Deserialize)]
struct RequestHeader {
    kind: Option<String>,
    runs: Vec<RunHeader>,
    splits: Vec<[Vec<usize>; 4]>,
    labels: Option<(Vec<String>, Vec<u32>)>,
    /// The names of the targets, and of the covariates.
    variables: [Option<Vec<String>>; 2],
    ids: Option<Vec<String>>,
    channel_names: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct RunHeader {
    /// As TOML, since JSON has no infinity.
    settings: String,
    split: usize,
    seed: u64,
    keep_weights: bool,
    pause: usize,
    /// Without its weights, which follow the run's record.
    start: Option<Start>,
}

impl WorkRequest {
    pub fn to_bytes(&self, data: &Diagrams) -> Result<Vec<u8>> {
        self.write(data).map_err(|cause| Error::input(format!("cannot pack runs for a worker: {cause}")))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<(Self, Diagrams)> {
        Self::read(bytes).map_err(|cause| unreadable(PARCEL, &cause))
    }

    fn write(&self, data: &Diagrams) -> Fallible<Vec<u8>> {
        let (splits, places) = distinct(self.runs.iter().map(|(run, ..)| &run.split));
        let (mut runs, mut records) = (Vec::new(), Vec::new());
        // No `..` here: a new field of a run must travel too.
        for ((Run { settings, split: _, seed, keep_weights, start }, pause, record), place) in
            self.runs.iter().zip(places)
        {
            let text = toml::to_string(settings)?;
            if toml::from_str::<Settings>(&text)? != *settings {
                return Err("their settings would arrive changed".into());
            }
            let (seed, keep_weights, pause) = (*seed, *keep_weights, *pause);
            records.push(record.as_ref().map_or(Ok(Vec::new()), |record| record.to_bytes(Key(0)))?);
            records.push(start.as_ref().map_or_else(Vec::new, |own| cast_slice(&own.weights).into()));
            let start = start.as_deref().cloned();
            runs.push(RunHeader { settings: text, split: place, seed, keep_weights, pause, start });
        }
        let variables = [data.targets(), data.covariates()];
        let header = RequestHeader {
            kind: self.kind.clone(),
            runs,
            splits: splits
                .iter()
                .map(|own| [own.train(), own.validation(), own.test(), own.held_out()].map(Vec::from))
                .collect(),
            labels: data.labels().map(|labels| (labels.names().into(), labels.codes().into())),
            variables: variables.map(|own| Some(own?.names().into())),
            ids: data.ids().map(Vec::from),
            channel_names: data.channel_names().map(Vec::from),
        };
        let mut parts =
            vec![cast_slice(data.points()), cast_slice(data.channels()), cast_slice(data.offsets())];
        parts.extend(variables.map(|own| cast_slice(own.map_or(&[][..], Variables::values))));
        parts.push(cast_slice(data.weights().unwrap_or_default()));
        parts.extend(records.iter().map(Vec::as_slice));
        seal(PARCEL, &header, &parts)
    }

    fn read(bytes: &[u8]) -> Fallible<(Self, Diagrams)> {
        let (header, parts) = unseal::<RequestHeader>(PARCEL, bytes)?;
        let ([points, channels, offsets, targets, covariates, weights], records) =
            parts.split_first_chunk().ok_or("it has no diagrams")?;
        let mut data = Diagrams::from_packed(
            pod_collect_to_vec(points),
            pod_collect_to_vec(channels),
            pod_collect_to_vec(offsets),
        )?;
        if let Some((names, codes)) = header.labels {
            data = data.with_classes(Categories::from_codes(names, codes).ok_or("a class has no name")?)?;
        }
        let [target_names, covariate_names] = header.variables;
        if let Some(names) = target_names {
            data = data.with_targets(Variables::new(names, pod_collect_to_vec(targets))?)?;
        }
        if let Some(names) = covariate_names {
            data = data.with_covariates(Variables::new(names, pod_collect_to_vec(covariates))?)?;
        }
        if !weights.is_empty() {
            data = data.with_weights(pod_collect_to_vec(weights))?;
        }
        data = header.ids.into_iter().try_fold(data, Diagrams::with_ids)?;
        data = header.channel_names.into_iter().try_fold(data, Diagrams::with_channel_names)?;

        let split = |[train, validation, test, held_out]: [Vec<_>; 4]| {
            Split::new([train, held_out.clone()].concat(), validation, test)
                .map(|own| Arc::new(own.leaving_out(held_out)))
        };
        let splits = header.splits.into_iter().map(split).collect::<Result<Vec<_>>>()?;
        let run = |(own, [record, weights]): (RunHeader, &[&[u8]; 2])| {
            let split = Arc::clone(splits.get(own.split).ok_or("a run has no rows")?);
            let (settings, seed, keep_weights) = (toml::from_str(&own.settings)?, own.seed, own.keep_weights);
            let record = (!record.is_empty()).then(|| Record::from_bytes(record, Key(0))).transpose()?;
            let start =
                own.start.map(|start| Arc::new(Start { weights: pod_collect_to_vec(weights), ..start }));
            Ok((Run { settings, split, seed, keep_weights, start }, own.pause, record))
        };
        let runs = header.runs.into_iter().zip(records.as_chunks().0).map(run).collect::<Fallible<_>>()?;
        Ok((Self { kind: header.kind, runs }, data))
    }
}

impl WorkResponse {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let records = self.records.iter().map(|record| record.to_bytes(Key(self.parcel)));
        let sealed = records.collect::<Fallible<Vec<_>>>().and_then(|records| {
            seal(ANSWER, &(self.parcel, &self.kind), &records.iter().map(Vec::as_slice).collect::<Vec<_>>())
        });
        sealed.map_err(|cause| Error::input(format!("cannot pack a worker's answer: {cause}")))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = |((parcel, kind), parts): (_, Vec<&[u8]>)| {
            let records = parts.iter().map(|record| Record::from_bytes(record, Key(parcel)));
            Ok(Self { parcel, kind, records: records.collect::<Fallible<_>>()? })
        };
        unseal(ANSWER, bytes).and_then(read).map_err(|cause| unreadable(ANSWER, &cause))
    }
}

/// The hash with which a parcel or an answer ends.
pub(in crate::train) fn checksum(sealed: &[u8]) -> u128 {
    sealed.last_chunk().copied().map_or(0, u128::from_le_bytes)
}

/// A line that names the contents and the build, each part after its length, and a checksum.
fn seal(contents: &str, header: &impl Serialize, parts: &[&[u8]]) -> Fallible<Vec<u8>> {
    let mut bytes = format!("ppe {contents} {}\n", *PROGRAM).into_bytes();
    for part in [&serde_json::to_vec(header)?[..]].iter().chain(parts) {
        bytes.extend((part.len() as u64).to_le_bytes());
        bytes.extend_from_slice(part);
    }
    bytes.extend(xxh3_128(&bytes).to_le_bytes());
    Ok(bytes)
}

fn unseal<'a, H: DeserializeOwned>(contents: &str, bytes: &'a [u8]) -> Fallible<(H, Vec<&'a [u8]>)> {
    let damaged = "it is damaged or cut short";
    let body = &bytes[..bytes.len().saturating_sub(size_of::<u128>())];
    let rest = body.strip_prefix(format!("ppe {contents} ").as_bytes()).ok_or("it is something else")?;
    let (maker, mut rest) = rest.split_at(rest.iter().position(|&byte| byte == b'\n').ok_or(damaged)? + 1);
    if xxh3_128(body) != checksum(bytes) {
        return Err(damaged.into());
    }
    let maker = String::from_utf8_lossy(maker.trim_ascii_end());
    if maker != *PROGRAM {
        return Err(format!("it is from ppe {maker}, and this is {}", *PROGRAM).into());
    }
    let mut parts = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk() {
        let (part, after) = after.split_at_checked(u64::from_le_bytes(*length).try_into()?).ok_or(damaged)?;
        parts.push(part);
        rest = after;
    }
    let (header, parts) = parts.split_first().ok_or(damaged)?;
    Ok((serde_json::from_slice(header)?, parts.into()))
}

fn unreadable(contents: &str, cause: &impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the {contents}: {cause}"))
        .help("pass the bytes on unchanged, and install one version of ppe on every machine")
}
