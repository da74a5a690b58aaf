//! What a job keeps of its runs so as not to train them again: in memory, and in its checkpoint folder.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rayon::prelude::*;

use super::folder::{Access, Folder};
use super::identity::{Job, Key, KeyBasis, kind_of};
use super::record::{Position, Record};
use super::{Checkpoints, LARGE_FOLDER_BYTES, Notice, format_1};
use crate::ops::RunState;
use crate::sync::lock;
use crate::train::{Run, host_memory};
use crate::{Device, Error, Result, flag, message};

/// A group's state must be quick to write, or saving it would take longer than the interval.
const MAX_SAVED_GROUP_BYTES: usize = 2 << 30;

pub(in crate::train) struct RunStore {
    basis: KeyBasis,
    saves: Option<(Checkpoints, Arc<Folder>)>,
    kept: Mutex<Kept>,
    /// The memory for the states of paused runs. One that finds no room there or in a folder is
    /// trained again when it is needed, which gives the same bits.
    room: usize,
    has_failed: AtomicBool,
    /// The bytes of each unfinished run in the folder, until the listener has heard that they are many.
    saved_states: Mutex<Option<HashMap<Key, usize>>>,
}

struct Kept {
    records: HashMap<Key, Record>,
    /// Records wait for the next save, so that a short job writes nothing.
    unsaved: BTreeSet<Key>,
    state_bytes: usize,
    flushed: Instant,
}

impl Kept {
    fn insert(&mut self, key: Key, record: Record) {
        self.state_bytes += record.state_bytes();
        self.state_bytes -= self.records.insert(key, record).map_or(0, |old| old.state_bytes());
    }

    fn drop_state(&mut self, key: Key) {
        if let Some(record) = self.records.get(&key) {
            self.insert(key, record.without_state());
        }
    }
}

impl RunStore {
    pub fn open(
        checkpoints: Option<&Checkpoints>,
        job: Job,
        device: &Device,
        access: Access,
    ) -> Result<Self> {
        // Hashing the data takes time, and keys that are never saved do without it.
        let basis =
            KeyBasis { device: kind_of(device), data: checkpoints.map_or(0, |_| job.data.fingerprint()) };
        let folder = checkpoints.map(|checkpoints| checkpoints.claim(&basis, job, access)).transpose()?;
        let kept = Kept {
            records: HashMap::new(),
            unsaved: BTreeSet::new(),
            state_bytes: 0,
            flushed: Instant::now(),
        };
        Ok(Self {
            basis,
            saves: checkpoints.cloned().zip(folder),
            kept: Mutex::new(kept),
            room: host_memory(device)? / 4,
            has_failed: false.into(),
            saved_states: Mutex::new(Some(HashMap::new())),
        })
    }

    pub fn key(&self, run: &Run) -> Key {
        self.basis.key(run)
    }

    pub fn folder(&self) -> Option<&Folder> {
        self.saves.as_ref().map(|(_, folder)| &**folder)
    }

    /// The most runs in a group, if each has a state of this size.
    pub fn group_limit(&self, state_bytes: usize) -> usize {
        self.folder().map_or(usize::MAX, |_| (MAX_SAVED_GROUP_BYTES / state_bytes).max(1))
    }

    /// When all that had been recorded was last saved.
    pub fn flushed(&self) -> Instant {
        lock(&self.kept).flushed
    }

    pub fn is_due(&self, saved: Instant) -> bool {
        self.saves.as_ref().is_some_and(|(checkpoints, _)| saved.elapsed() >= checkpoints.interval)
    }

    /// How far `run` has got before, without its state. Another shard may since have taken it to `pause`.
    pub fn find(&self, key: Key, run: &Run, pause: usize) -> Option<Record> {
        let known = lock(&self.kept).records.get(&key).map(Record::without_state);
        let Some((checkpoints, folder)) = &self.saves else { return known };
        if known.as_ref().is_some_and(|known| known.has_reached(pause) || !folder.is_shared()) {
            return known;
        }
        let saved = match (folder.read(key), folder.label()) {
            (Ok(None), label) if label.format_version == 1 => {
                folder.read(format_1::key(&label.program, &self.basis, run))
            }
            (saved, _) => saved,
        };
        let saved = saved.map_err(|error| (checkpoints.listener)(&Notice::Damaged(error)));
        let record = saved.ok()??.without_state();
        checkpoints.resumed.fetch_add(1, Relaxed);
        lock(&self.kept).insert(key, record.clone());
        Some(record)
    }

    /// Where a run can go on from, if not from its start.
    pub fn resume(&self, key: Key) -> Option<(Position, Arc<RunState>)> {
        let resumable = |record: Option<&Record>| match record? {
            Record::Unfinished(position, state) => Some((position.clone(), state.clone()?)),
            Record::Finished(_) => None,
        };
        let in_memory = resumable(lock(&self.kept).records.get(&key));
        in_memory.or_else(|| resumable(self.folder()?.read(key).ok()?.as_ref()))
    }

    /// Takes a run that has finished or paused, and gives it back without its state.
    pub fn keep(&self, key: Key, record: Record) -> Record {
        let (mut kept, bare) = (lock(&self.kept), record.without_state());
        kept.insert(key, bare.clone());
        if kept.state_bytes + record.state_bytes() <= self.room {
            kept.insert(key, record);
            kept.unsaved.insert(key);
        } else {
            drop(kept);
            self.save(key, &record);
        }
        bare
    }

    /// Keeps only the scores of a paused run that will not go on.
    pub fn retire(&self, key: Key) {
        let mut kept = lock(&self.kept);
        if let Some(Record::Unfinished(..)) = kept.records.get(&key) {
            kept.drop_state(key);
            kept.unsaved.insert(key);
        }
    }

    /// Writes a run now, and says whether it could.
    pub fn save(&self, key: Key, record: &Record) -> bool {
        let Some((checkpoints, folder)) = &self.saves else { return false };
        let Err(error) = folder.write(key, record) else {
            let is_large = |sizes: &mut HashMap<Key, usize>| {
                sizes.insert(key, record.state_bytes());
                sizes.retain(|_, bytes| *bytes > 0);
                sizes.values().sum::<usize>() > LARGE_FOLDER_BYTES
            };
            if lock(&self.saved_states).take_if(is_large).is_some() {
                (checkpoints.listener)(&Notice::Large(folder.path().to_owned()));
            }
            return true;
        };
        if !self.has_failed.swap(true, Relaxed) {
            let help =
                message!("free some space there, or give {} another folder next time", flag("checkpoint"));
            (checkpoints.listener)(&Notice::NotSaved(error.help(help)));
        }
        false
    }

    /// Writes the records that wait. Those that fail wait for the next time.
    pub fn flush(&self) {
        let keys = std::mem::take(&mut lock(&self.kept).unsaved);
        keys.into_par_iter().for_each(|key| {
            let record = lock(&self.kept).records[&key].clone();
            if self.save(key, &record) {
                lock(&self.kept).drop_state(key);
            } else {
                lock(&self.kept).unsaved.insert(key);
            }
        });
        lock(&self.kept).flushed = Instant::now();
    }

    /// Writes the records that wait, for other shards to find.
    pub fn publish(&self) -> Result<()> {
        self.flush();
        match (self.folder(), lock(&self.kept).unsaved.len()) {
            (Some(folder), count @ 1..) => {
                Err(Error::io("write", folder.path(), format!("{count} of this shard's runs were not saved"))
                    .help("free some space there, and run the shard again"))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for RunStore {
    /// Completes the folder, unless it is an automatic one that the job was too short to need.
    fn drop(&mut self) {
        if self.folder().is_some_and(Folder::is_open) {
            self.flush();
        }
    }
}
