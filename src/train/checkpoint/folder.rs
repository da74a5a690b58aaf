//! One job's folder: `job.json`, a lock, and a file for each run.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use super::format_1;
use super::identity::{FORMAT_VERSION, Job, Key, KeyBasis, Label, PROGRAM, earlier_release};
use super::record::Record;
use crate::output::{self, TEMPORARY_PREFIX};
use crate::sync::lock;
use crate::{Error, ErrorKind, Message, Result, flag, message};

const JOB: &str = "job.json";
const LOCK: &str = "job.lock";
/// Ends the names of the locks by which shards share out the work.
const SHARD_SUFFIX: &str = ".shard.lock";
const RUN_SUFFIX: &str = ".run.safetensors";
const ABANDONED_AFTER: Duration = Duration::from_secs(14 * 24 * 3600);

fn elsewhere() -> Message {
    message!("give {} a new or empty folder", flag("checkpoint"))
}

/// Whether other processes may use a folder at the same time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::train) enum Access {
    Sole,
    Shared,
}

pub(in crate::train) struct Folder {
    path: PathBuf,
    access: Access,
    /// That of the job and the program that made it.
    label: Label,
    /// Present once the folder is open. The system releases it however the process ends.
    held: Mutex<Option<FileLock>>,
}

impl Folder {
    /// Opens a folder that the user has named, unless it is someone else's. That one is left untouched.
    pub(super) fn named(path: &Path, basis: &KeyBasis, job: Job, access: Access) -> Result<Self> {
        create(path)?;
        // Before the lock, so that a foreign folder gets no file, and after, as it may just have been taken.
        saved_label(path, basis, job)?;
        let held = take_lock(path, access)?;
        let label = match saved_label(path, basis, job)? {
            Some(label) => label,
            None => write_label(path, basis.label(job))?,
        };
        Ok(Self { path: path.into(), access, label, held: Mutex::new(Some(held)) })
    }

    /// The job's own folder under `parent`. Its name is the hash of its label, so `job.json` is never read.
    /// Unless it is there already or is shared, it is not opened before there is something to save.
    pub(super) fn automatic(parent: &Path, label: Label, access: Access) -> Result<Self> {
        let path = parent.join(Key::of(&json!(label)).to_string());
        let folder = Self { path, access, label, held: Mutex::default() };
        if access == Access::Shared {
            folder.open()?;
        } else if folder.path.exists() {
            // Training goes on even if the folder is of no use, and the first save says so.
            folder.open().or_else(|error| if error.kind() == ErrorKind::Io { Ok(()) } else { Err(error) })?;
        }
        remove_abandoned(parent);
        Ok(folder)
    }

    fn open(&self) -> Result<()> {
        let mut held = lock(&self.held);
        if held.is_none() {
            create(&self.path)?;
            let file = take_lock(&self.path, self.access)?;
            write_label(&self.path, self.label.clone())?;
            *held = Some(file);
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn label(&self) -> &Label {
        &self.label
    }

    pub fn is_open(&self) -> bool {
        lock(&self.held).is_some()
    }

    pub fn is_shared(&self) -> bool {
        self.access == Access::Shared
    }

    pub fn has_runs(&self) -> bool {
        self.is_open()
            && names(&self.path).is_ok_and(|names| names.iter().any(|name| name.ends_with(RUN_SUFFIX)))
    }

    pub fn read(&self, key: Key) -> Result<Option<Record>> {
        if !self.is_open() {
            return Ok(None);
        }
        let path = self.run_path(key);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|cause| Error::io("read", &path, cause))?,
        };
        let record = Record::from_bytes(&bytes, key).map_err(|cause| Error::io("read", &path, cause))?;
        // Going on from another build's state would give what neither of them gives.
        let (maker, is_finished) = (Record::maker(&bytes), matches!(record, Record::Finished(_)));
        Ok((maker == *PROGRAM || (is_finished && earlier_release(&maker).is_some())).then_some(record))
    }

    /// If this fails, the run's earlier file stays.
    pub fn write(&self, key: Key, record: &Record) -> Result<()> {
        self.open()?;
        output::write(&self.run_path(key), |out| {
            out.write_all(&record.to_bytes(key).map_err(io::Error::other)?)
        })
    }

    /// The shards' lock of this name, unless another process has it.
    pub fn try_hold(&self, name: &str) -> Result<Option<FileLock>> {
        try_lock(&self.path.join(format!("{name}{SHARD_SUFFIX}")), Access::Sole)
    }

    pub fn was_held(&self, name: &str) -> bool {
        self.path.join(format!("{name}{SHARD_SUFFIX}")).exists()
    }

    pub fn remove(&self) -> Result<()> {
        lock(&self.held).take().map_or(Ok(()), |_held| remove_folder(&self.path))
    }

    fn run_path(&self, key: Key) -> PathBuf {
        self.path.join(format!("{key}{RUN_SUFFIX}"))
    }
}

fn create(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause).help(elsewhere()))
}

fn write_label(folder: &Path, label: Label) -> Result<Label> {
    output::write(&folder.join(JOB), |out| writeln!(out, "{:#}", json!(label))).map(|()| label)
}

/// Absent if the folder is empty. An error if it holds anything but work on `job`.
fn saved_label(folder: &Path, basis: &KeyBasis, job: Job) -> Result<Option<Label>> {
    let refusal =
        |fault: &str, help: Message| Error::input(format!("{} {fault}", folder.display())).help(help);
    let foreign = || refusal("holds files that are not a checkpoint", elsewhere());
    // Listed first, since a shard may label the folder and fill it at any moment.
    let (names, file) = (names(folder)?, folder.join(JOB));
    let bytes = match fs::read(&file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let is_leftover = |name: &String| name == LOCK || name.starts_with(TEMPORARY_PREFIX);
            return if names.iter().all(is_leftover) { Ok(None) } else { Err(foreign()) };
        }
        bytes => bytes.map_err(|cause| Error::io("read", &file, cause).help(elsewhere()))?,
    };
    let damaged = |_| refusal("is not a checkpoint, or its job.json is damaged", elsewhere());
    let saved: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    let difference = match saved["format_version"].as_u64() {
        Some(newer) if newer > FORMAT_VERSION => {
            format!("made in format {newer}, and this ppe reads up to format {FORMAT_VERSION}")
        }
        _ => {
            let saved: Label = serde_json::from_value(saved).map_err(damaged)?;
            let wanted =
                if saved.format_version == 1 { format_1::label(basis, job) } else { basis.label(job) };
            let Some(difference) = saved.difference(&wanted) else { return Ok(Some(saved)) };
            difference
        }
    };
    let help = message!(
        "repeat the command that made it, give {} another folder, or delete it to start again",
        flag("checkpoint")
    );
    Err(refusal(&format!("is a checkpoint {difference}"), help))
}

/// Removes the jobs under `parent` that no process holds, and to which none has written for long.
fn remove_abandoned(parent: &Path) {
    let is_old = |path: &Path| {
        let age =
            fs::metadata(path).and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age > ABANDONED_AFTER)
    };
    for name in names(parent).unwrap_or_default() {
        let is_automatic = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let path = parent.join(name);
        if is_automatic && is_old(&path) && path.join(JOB).exists() {
            // Failing to tidy up is no reason not to train.
            let _ = take_lock(&path, Access::Sole).and_then(|_held| remove_folder(&path));
        }
    }
}

pub(in crate::train) struct FileLock(File);

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock.
        let _ = self.0.unlock();
    }
}

/// Whoever has the folder alone also clears away what dead processes have left.
fn take_lock(folder: &Path, access: Access) -> Result<FileLock> {
    let held = try_lock(&folder.join(LOCK), access)?.ok_or_else(|| {
        Error::input(format!("the checkpoint {} is in use by another process", folder.display()))
            .help(message!("wait for that process or stop it, or give {} another folder", flag("checkpoint")))
    })?;
    if access == Access::Sole {
        remove_files(folder, is_transient)?;
    }
    Ok(held)
}

fn try_lock(path: &Path, access: Access) -> Result<Option<FileLock>> {
    let unwritable = |cause| Error::io("lock", path, cause).help(elsewhere());
    // NFS shares a lock only on a file that is open for reading.
    let file = File::options().create(true).read(true).append(true).open(path).map_err(unwritable)?;
    match if access == Access::Shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(Some(FileLock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(unwritable(cause)),
    }
}

/// The label goes after the runs, so that a removal cut short leaves a valid folder.
fn remove_folder(folder: &Path) -> Result<()> {
    remove_files(folder, |name| name.ends_with(RUN_SUFFIX) || is_transient(name))?;
    remove_files(folder, |name| name == JOB || name == LOCK)?;
    if names(folder)?.is_empty() {
        fs::remove_dir(folder).map_err(|cause| Error::io("remove", folder, cause))?;
    }
    Ok(())
}

/// Whether a file means nothing once its process has ended.
fn is_transient(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX) || name.ends_with(SHARD_SUFFIX)
}

fn remove_files(folder: &Path, chosen: impl Fn(&str) -> bool) -> Result<()> {
    let mut paths = names(folder)?.into_iter().filter(|name| chosen(name)).map(|name| folder.join(name));
    paths.try_for_each(|path| fs::remove_file(&path).map_err(|cause| Error::io("remove", &path, cause)))
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let text = |name: OsString| name.to_string_lossy().into_owned();
    fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(text(entry?.file_name()))).collect())
        .map_err(|cause| Error::io("read", folder, cause))
}
