//! What one training knows of its runs, in memory and in its checkpoint folder.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rayon::prelude::*;

use super::folder::FileLock;
use super::{Access, Checkpoints, Folder, Key, Notice, Position, Record, RunKeys};
use crate::ops::RunState;
use crate::sync::lock;
use crate::train::Run;
use crate::{Error, Result, flag, message};

/// A group's state must be quick to write, or saving it would take longer than the interval.
const MAX_SAVED_GROUP_BYTES: usize = 2 << 30;

pub(in crate::train) struct RunStore {
    store: Option<(Checkpoints, Arc<Folder>)>,
    book: Mutex<Records>,
    /// The memory for the states of paused runs. One that finds no room there or in a folder is
    /// trained again when it is needed, which gives the same bits.
    room: usize,
    has_failed: AtomicBool,
}

struct Records {
    records: HashMap<Key, Record>,
    /// Records wait for the next save, so that a short job writes nothing.
    unsaved: Vec<Key>,
    state_bytes: usize,
    flushed: Instant,
}

impl Records {
    fn drop_state(&mut self, key: Key) {
        if let Some(record) = self.records.get_mut(&key) {
            self.state_bytes -= record.state_bytes();
            record.drop_state();
        }
    }
}

impl RunStore {
    /// `job` holds every run that the training may ask for, and what for.
    pub fn open(
        checkpoints: Option<&Checkpoints>,
        keys: &RunKeys,
        job: (&[Run], &str),
        room: usize,
        is_shared: bool,
    ) -> Result<Self> {
        let access = if is_shared { Access::Shared } else { Access::Sole };
        let claim = |checkpoints: &Checkpoints| {
            Ok::<_, Error>((checkpoints.clone(), checkpoints.claim(keys.job(job), access)?))
        };
        let book =
            Records { records: HashMap::new(), unsaved: Vec::new(), state_bytes: 0, flushed: Instant::now() };
        Ok(Self {
            store: checkpoints.map(claim).transpose()?,
            book: Mutex::new(book),
            room,
            has_failed: false.into(),
        })
    }

    /// The most runs in a group, if each has a state of this size.
    pub fn group_limit(&self, state_bytes: usize) -> usize {
        if self.store.is_some() { (MAX_SAVED_GROUP_BYTES / state_bytes).max(1) } else { usize::MAX }
    }

    /// When all that had been recorded was last saved.
    pub fn flushed(&self) -> Instant {
        lock(&self.book).flushed
    }

    pub fn is_due(&self, saved: Instant) -> bool {
        self.store.as_ref().is_some_and(|(checkpoints, _)| saved.elapsed() >= checkpoints.interval)
    }

    pub fn can_save(&self) -> bool {
        self.store.is_some()
    }

    /// Learns what the folder has of these runs. Their states stay there until they are resumed.
    pub fn load(&self, keys: &[Key]) {
        let Some((checkpoints, folder)) = &self.store else { return };
        keys.par_iter().filter(|key| !lock(&self.book).records.contains_key(key)).for_each(
            |&key| match folder.read(key) {
                Ok(None) => {}
                Ok(Some(mut record)) => {
                    checkpoints.resumed.fetch_add(1, Relaxed);
                    record.drop_state();
                    lock(&self.book).records.insert(key, record);
                }
                Err(error) => (checkpoints.listener)(&Notice::Damaged(error)),
            },
        );
    }

    /// Learns what other shards have made of the runs that had not reached their pauses.
    pub fn reload(&self, goals: &[(Key, usize)]) {
        for &(key, pause) in goals {
            let mut book = lock(&self.book);
            if book.records.get(&key).is_some_and(|known| !known.has_reached(pause)) {
                book.drop_state(key);
                book.records.remove(&key);
            }
        }
        self.load(&goals.iter().map(|&(key, _)| key).collect::<Vec<_>>());
    }

    /// A run's record for another machine, with its state if that fits in what is left of `room`.
    pub fn export(&self, key: Key, room: &mut usize) -> Option<Record> {
        let mut record = self.look(key, |record| record.cloned())?;
        if let Record::Unfinished(position, state @ None) = &mut record {
            *state = self.resume(key).filter(|(saved, _)| saved == position).map(|(_, state)| state);
        }
        match room.checked_sub(record.state_bytes()) {
            Some(left) => *room = left,
            None => record.drop_state(),
        }
        Some(record)
    }

    pub fn look<T>(&self, key: Key, at: impl FnOnce(Option<&Record>) -> T) -> T {
        at(lock(&self.book).records.get(&key))
    }

    /// Where a run can go on from, if not from its start.
    pub fn resume(&self, key: Key) -> Option<(Position, Arc<RunState>)> {
        let resumable = |record: &Record| match record {
            Record::Unfinished(position, Some(state)) => Some((position.clone(), Arc::clone(state))),
            _ => None,
        };
        let saved = || resumable(&self.store.as_ref()?.1.read(key).ok()??);
        self.look(key, |record| resumable(record?)).or_else(saved)
    }

    /// Takes a run that has finished or paused.
    pub fn record(&self, key: Key, mut record: Record) {
        let mut book = lock(&self.book);
        book.drop_state(key);
        if book.state_bytes + record.state_bytes() > self.room {
            drop(book);
            self.save(key, &record);
            record.drop_state();
            book = lock(&self.book);
        } else {
            book.unsaved.push(key);
        }
        book.state_bytes += record.state_bytes();
        book.records.insert(key, record);
    }

    /// Keeps only the scores of a paused run that will not go on.
    pub fn retire(&self, key: Key) {
        let mut book = lock(&self.book);
        if let Some(Record::Unfinished(..)) = book.records.get(&key) {
            book.drop_state(key);
            book.unsaved.push(key);
        }
    }

    /// Writes a run now, and says whether it could.
    pub fn save(&self, key: Key, record: &Record) -> bool {
        let Some((checkpoints, folder)) = &self.store else { return false };
        let Err(error) = folder.write(key, record) else { return true };
        if !self.has_failed.swap(true, Relaxed) {
            let help =
                message!("free some space there, or give {} another folder next time", flag("checkpoint"));
            (checkpoints.listener)(&Notice::NotSaved(error.help(help)));
        }
        false
    }

    /// Writes the records that wait. Those that fail wait for the next time.
    pub fn flush(&self) {
        let mut keys = std::mem::take(&mut lock(&self.book).unsaved);
        keys.sort_unstable_by_key(|key| key.0);
        keys.dedup();
        keys.into_par_iter().for_each(|key| {
            let is_saved =
                self.look(key, |record| record.cloned()).is_none_or(|record| self.save(key, &record));
            let mut book = lock(&self.book);
            if is_saved { book.drop_state(key) } else { book.unsaved.push(key) }
        });
        lock(&self.book).flushed = Instant::now();
    }

    /// Writes the records that wait, for other shards to find.
    pub fn publish(&self) -> Result<()> {
        self.flush();
        match (&self.store, lock(&self.book).unsaved.len()) {
            (Some((_, folder)), count @ 1..) => {
                Err(Error::io("write", folder.path(), format!("{count} of this shard's runs were not saved"))
                    .help("free some space there, and run the shard again"))
            }
            _ => Ok(()),
        }
    }

    /// The shards' lock of this name, unless another has it.
    pub fn try_hold(&self, name: &str) -> Result<Option<FileLock>> {
        let unshared = || Error::input("a shard has no folder to share").help("give the trainer checkpoints");
        self.store.as_ref().ok_or_else(unshared)?.1.try_hold(name)
    }

    pub fn was_held(&self, name: &str) -> bool {
        self.store.as_ref().is_some_and(|(_, folder)| folder.was_held(name))
    }

    /// Completes the folder, unless it is an automatic one that the job was too short to need.
    pub fn close(&self) {
        if self.store.as_ref().is_some_and(|(_, folder)| folder.is_open()) {
            self.flush();
        }
    }
}
