//! One job's folder: `job.json`, a lock, and a file for each run.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use super::identity::{FORMAT_VERSION, Identity};
use super::{Key, Record};
use crate::output::{self, TEMPORARY_PREFIX};
use crate::sync::lock;
use crate::{Error, Message, Result, flag, message};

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
pub(super) enum Access {
    Sole,
    Shared,
}

pub(super) struct Folder {
    path: PathBuf,
    access: Access,
    identity: Identity,
    /// Present once the folder is open. The system releases it however the process ends.
    held: Mutex<Option<FileLock>>,
}

impl Folder {
    pub fn new(path: PathBuf, identity: Identity, access: Access) -> Self {
        Self { path, access, identity, held: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_open(&self) -> bool {
        lock(&self.held).is_some()
    }

    /// Makes and locks the folder, unless it is someone else's.
    pub fn open(&self) -> Result<()> {
        let mut held = lock(&self.held);
        if held.is_some() {
            return Ok(());
        }
        fs::create_dir_all(&self.path)
            .map_err(|cause| Error::io("create", &self.path, cause).help(elsewhere()))?;
        // Before the lock, so that a foreign folder gets no file, and after, as it may just have been taken.
        self.is_labelled()?;
        let file = take_lock(&self.path, self.access)?;
        if !self.is_labelled()? {
            output::write(&self.path.join(JOB), |out| {
                serde_json::to_writer_pretty(&mut *out, &self.identity)?;
                writeln!(out)
            })?;
        }
        if self.access == Access::Sole {
            remove_files(&self.path, is_transient)?;
        }
        *held = Some(file);
        Ok(())
    }

    /// Whether it has this job's label. An error unless it has that, or is empty.
    fn is_labelled(&self) -> Result<bool> {
        let refusal =
            |fault: &str, help: Message| Error::input(format!("{} {fault}", self.path.display())).help(help);
        let foreign = || refusal("holds files that are not a checkpoint", elsewhere());
        // Listed first, since a shard may label the folder and fill it at any moment.
        let (names, label) = (names(&self.path)?, self.path.join(JOB));
        let bytes = match fs::read(&label) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let is_leftover = |name: &String| name == LOCK || name.starts_with(TEMPORARY_PREFIX);
                return if names.iter().all(is_leftover) { Ok(false) } else { Err(foreign()) };
            }
            Err(cause) => return Err(Error::io("read", &label, cause).help(elsewhere())),
        };
        let label: serde_json::Value = serde_json::from_slice(&bytes).map_err(|_| foreign())?;
        let difference = match label["format_version"].as_u64().ok_or_else(foreign)? {
            FORMAT_VERSION => {
                self.identity.difference(&serde_json::from_value(label).map_err(|_| foreign())?)
            }
            version => Some(format!("in format {version}, and this ppe reads format {FORMAT_VERSION}")),
        };
        let help = message!(
            "repeat the command that made it, give {} another folder, or delete it to start again",
            flag("checkpoint")
        );
        difference.map_or(Ok(true), |words| Err(refusal(&format!("is a checkpoint made {words}"), help)))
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
        match fs::read(&path) {
            Ok(bytes) => {
                Record::from_bytes(&bytes, key).map(Some).map_err(|cause| Error::io("read", &path, cause))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::io("read", &path, cause)),
        }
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

/// Removes the jobs under `parent` that no process holds, and to which none has written for long.
pub(super) fn remove_abandoned(parent: &Path) {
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

fn take_lock(folder: &Path, access: Access) -> Result<FileLock> {
    try_lock(&folder.join(LOCK), access)?.ok_or_else(|| {
        Error::input(format!("the checkpoint {} is in use by another process", folder.display()))
            .help(message!("wait for that process or stop it, or give {} another folder", flag("checkpoint")))
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_version_1_label_opens() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint.v1");
        let identity: Identity = serde_json::from_slice(&fs::read(path.join(JOB)).unwrap()).unwrap();
        assert!(Folder::new(path.clone(), identity, Access::Sole).is_labelled().unwrap());
        let error = Folder::new(path, Identity::default(), Access::Sole).is_labelled().unwrap_err();
        assert!(error.to_string().contains("by another build of ppe, 0.1.0+"), "{error}");
    }
}
