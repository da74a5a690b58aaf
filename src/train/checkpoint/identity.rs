//! What names a run and a job: hashes of everything that their results depend on.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::device::cuda::SOURCE_HASH;
use crate::train::Run;
use crate::{Device, Diagrams};

pub(super) const FORMAT_VERSION: u64 = 2;

/// The version, and a hash of all the sources of both crates. Builds with one name give the same bits.
pub(super) static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let sources = format!("{} {SOURCE_HASH:x}", env!("PPE_SOURCE_HASH"));
    format!("{}+{:016x}", env!("CARGO_PKG_VERSION"), xxh3_64(sources.as_bytes()))
});

/// The version in the name of a `program`, if it is before this one's.
pub(super) fn earlier_release(program: &str) -> Option<&str> {
    let numbers = |version: &str| version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let version = program.split('+').next()?;
    let [other, own]: [Vec<u64>; 2] = [version, env!("CARGO_PKG_VERSION")].map(numbers);
    (other < own).then_some(version)
}

/// Runs with equal keys have equal outcomes, in one build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::train) struct Key(pub(super) u128);

impl Key {
    /// It depends on the JSON alone, and not on the order of an object's keys, on those whose value
    /// is null or false, or on how a library prints a float.
    pub fn of(value: &Value) -> Self {
        Self(xxh3_128(canonical(value).as_bytes()))
    }
}

fn canonical(value: &Value) -> String {
    match value {
        Value::Object(entries) => {
            let present: BTreeMap<_, _> =
                entries.iter().filter(|&(_, value)| !value.is_null() && value != false).collect();
            let entries = present.into_iter().map(|(key, value)| format!("{key}:{}", canonical(value)));
            format!("{{{}}}", Vec::from_iter(entries).join(","))
        }
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(canonical)).join(",")),
        Value::Number(number) if number.is_f64() => format!("{:#x}", number.as_f64().map_or(0, f64::to_bits)),
        plain => plain.to_string(),
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// The contents of a folder's `job.json`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Label {
    pub format_version: u64,
    pub program: String,
    pub device: String,
    pub data: String,
    pub runs: String,
}

impl Label {
    /// Completes "the folder is a checkpoint ...", unless it is of use to the job whose label is `wanted`.
    pub fn difference(&self, wanted: &Self) -> Option<String> {
        let release = earlier_release(&self.program).map(|version| format!("of ppe {version} "));
        let difference = if release.is_none() && self.program != wanted.program {
            format!("by another build of ppe, {}", self.program)
        } else if self.data != wanted.data {
            "for other data".into()
        } else if self.runs != wanted.runs {
            "by another command, or with other settings".into()
        } else if self.device != wanted.device {
            format!("on {}, whose results differ from {}", self.device, wanted.device)
        } else {
            return None;
        };
        Some(format!("{}made {difference}", release.unwrap_or_default()))
    }
}

/// Devices of one kind give the same bits.
pub(in crate::train) fn kind_of(device: &Device) -> String {
    device.gpu().map_or_else(|| "cpu".into(), |gpu| format!("cuda {}", gpu.capability()))
}

/// All that one call asks of a trainer.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub data: &'a Diagrams,
    /// Those that it starts with.
    pub runs: &'a [Run],
    /// The words that tell apart two jobs with the same first runs.
    pub purpose: &'a [String],
}

/// What all of a job's runs have in common. Their keys leave out the program, so that a later release
/// finds them.
pub(super) struct KeyBasis {
    pub device: String,
    /// The data's fingerprint.
    pub data: u128,
}

impl KeyBasis {
    pub fn key(&self, run: &Run) -> Key {
        Key::of(&json!({ "device": self.device, "data": Key(self.data).to_string(), "run": described(run) }))
    }

    pub fn label(&self, job: Job) -> Label {
        // Hashed without the data and the device, so that a refusal can say which part differs.
        let runs: Vec<_> = job.runs.iter().map(|run| Key::of(&described(run)).to_string()).collect();
        Label {
            format_version: FORMAT_VERSION,
            program: PROGRAM.clone(),
            device: self.device.clone(),
            data: Key(self.data).to_string(),
            runs: Key::of(&json!({ "runs": runs, "purpose": job.purpose })).to_string(),
        }
    }
}

// No `..` here: a new field of a run must be hashed too.
fn described(Run { settings, split, seed, keep_weights, start }: &Run) -> Value {
    let hash = |rows: &[usize]| {
        let bytes: Vec<u8> = rows.iter().flat_map(|&row| (row as u64).to_le_bytes()).collect();
        Key(xxh3_128(&bytes)).to_string()
    };
    let rows = [split.train(), split.validation(), split.test()].map(hash);
    let held_out = Some(split.held_out()).filter(|rows| !rows.is_empty()).map(hash);
    let start = start
        .as_deref()
        .map(|own| json!([own, Key(xxh3_128(bytemuck::cast_slice(&own.weights))).to_string()]));
    json!({
        "settings": settings, "rows": rows, "held_out": held_out, "seed": seed, "keep_weights": keep_weights, "start": start,
    })
}
