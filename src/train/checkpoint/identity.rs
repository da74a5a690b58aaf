//! What names a run and a job: hashes of everything that their results depend on.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::device::cuda::KERNEL_HASH;
use crate::train::{Run, Split};
use crate::{Device, Diagrams};

pub(super) const FORMAT_VERSION: u64 = 1;

/// Runs with equal keys have equal outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::train) struct Key(pub(super) u128);

impl Key {
    pub fn of(value: impl Hash) -> Self {
        let mut hash = Xxh3::new();
        value.hash(&mut hash);
        Self(hash.digest128())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// The contents of a folder's `job.json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Identity {
    pub format_version: u64,
    program: String,
    device: String,
    data: String,
    runs: String,
}

impl Identity {
    pub fn name(&self) -> String {
        Key::of(self).to_string()
    }

    /// Completes "the folder was made ...", unless `saved` is this job.
    pub fn difference(&self, saved: &Self) -> Option<String> {
        let differences = [
            (saved.program != self.program, format!("by another build of ppe, {}", saved.program)),
            (saved.data != self.data, "for other data".into()),
            (saved.runs != self.runs, "by another command, or with other settings".into()),
            (
                saved.device != self.device,
                format!("on {}, whose results differ from {}", saved.device, self.device),
            ),
        ];
        differences.into_iter().find_map(|(differs, words)| differs.then_some(words))
    }
}

/// Builds with one name give the same bits.
pub(super) fn program() -> String {
    format!("{}+{:08x}", env!("CARGO_PKG_VERSION"), KERNEL_HASH as u32)
}

/// Devices of one kind give the same bits.
pub(in crate::train) fn kind_of(device: &Device) -> String {
    device.gpu().map_or_else(|| "cpu".into(), |gpu| format!("cuda {}", gpu.capability()))
}

/// Gives the keys of runs on one data set and one kind of device.
pub(in crate::train) struct RunKeys {
    /// With no runs yet.
    job: Identity,
}

impl RunKeys {
    /// Without `data`, which takes time to hash, the keys are only good within one training.
    pub fn new(data: Option<&Diagrams>, device: &Device) -> Self {
        let job = Identity {
            format_version: FORMAT_VERSION,
            program: program(),
            device: kind_of(device),
            data: Key::of(data.map(Diagrams::fingerprint)).to_string(),
            runs: String::new(),
        };
        Self { job }
    }

    pub fn of<'a>(&self, runs: impl IntoIterator<Item = &'a Run>) -> Vec<Key> {
        let mut splits = HashMap::<*const Split, Key>::new();
        // No `..` here: a new field of a run must be hashed too.
        let key = |Run { settings, split, seed, keep_weights }: &Run| {
            let split = *splits.entry(Arc::as_ptr(split)).or_insert_with(|| Key::of(split));
            Key::of((&self.job, format!("{settings:?}"), split, seed, keep_weights))
        };
        runs.into_iter().map(key).collect()
    }

    pub(super) fn job(&self, (runs, purpose): (&[Run], &str)) -> Identity {
        // Hashed without the data and the device, so that a refusal can say which part differs.
        let runs = Key::of((Self { job: Identity::default() }.of(runs), purpose)).to_string();
        Identity { runs, ..self.job.clone() }
    }
}
