//! Saved work, from which an interrupted training goes on to the same result.

mod exchange;
mod folder;
mod format_1;
mod identity;
mod record;
mod store;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fmt};

pub(super) use exchange::{WorkRequest, WorkResponse, checksum};
pub(super) use folder::{Access, Folder};
pub(crate) use identity::Job;
pub(super) use identity::{Key, kind_of};
use identity::{KeyBasis, earlier_release};
pub(super) use record::{Position, Record};
pub(super) use store::RunStore;

use crate::device::cache_folder;
use crate::sync::lock;
use crate::{Error, Message, Result, flag, message};

/// Leaves time for the step that is under way and for the writing, within a minute.
const INTERVAL: Duration = Duration::from_secs(40);
const LARGE_FOLDER_BYTES: usize = 200_000_000;

/// Where a [`Trainer`](super::Trainer) saves its runs, and finds them again. Clones share the folder,
/// which stays locked against other processes until the last of them is dropped.
///
/// ```
/// use ppe::train::Checkpoints;
/// use ppe::{Config, Device, Diagrams, Trainer};
///
/// let data = Diagrams::from_diagrams((0..8).map(|row| [(0, 0.0, f64::from(1 + row % 2))]))?
///     .with_labels((0..8).map(|row| row % 2))?;
/// let config: Config = "width = 32\nlayers = 1\nepochs = 2".parse()?;
/// # let scratch = tempfile::tempdir().unwrap();
/// # let folder = scratch.path();
/// let checkpoints = Checkpoints::at(folder).on_notice(|notice| eprintln!("{notice}"));
/// let fitted = Trainer::new(Device::cpu()).with_checkpoints(checkpoints).fit(&data, &config)?;
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone)]
pub struct Checkpoints {
    place: Location,
    interval: Duration,
    listener: Arc<dyn Fn(&Notice) + Send + Sync>,
    folder: Arc<Mutex<Option<Arc<Folder>>>>,
    /// The runs that have been read from it.
    resumed: Arc<AtomicUsize>,
}

#[derive(Clone, Debug)]
enum Location {
    At(PathBuf),
    Under(PathBuf),
}

/// What a user should hear about checkpoints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// This folder holds earlier work, which will be used.
    Resuming(PathBuf),
    /// This folder was written by the earlier release of this version. Its finished runs are used, and the
    /// others are trained again.
    EarlierRelease(PathBuf, String),
    /// The unfinished runs in this folder have passed 200 MB.
    Large(PathBuf),
    /// The first failure to write. Training goes on, and what was saved before stays as it was.
    NotSaved(Error),
    /// A saved run cannot be read, so it is trained again.
    Damaged(Error),
}

impl Checkpoints {
    /// In `folder`, which is made if need be, and keeps the finished runs. It belongs to the first
    /// job that uses it: other data, other settings, another kind of device or another build are refused.
    /// Of an earlier release's folder, the finished runs are used.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self::new(Location::At(folder.into()))
    }

    /// In a folder of the job's own under `parent`, which is not made until there is something to
    /// save. Call [`Self::discard`] once the result is safe. Folders there that have been left for
    /// two weeks are removed.
    pub fn under(parent: impl Into<PathBuf>) -> Self {
        Self::new(Location::Under(parent.into()))
    }

    /// [`Self::under`] the folder `PPE_CHECKPOINT_DIR`, or else `checkpoints` in the user's cache.
    /// Absent if there is neither.
    pub fn automatic() -> Option<Self> {
        let chosen = env::var_os("PPE_CHECKPOINT_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        chosen.or_else(|| Some(cache_folder()?.join("checkpoints"))).map(Self::under)
    }

    fn new(place: Location) -> Self {
        Self {
            place,
            interval: INTERVAL,
            listener: Arc::new(|_| ()),
            folder: Arc::default(),
            resumed: Arc::default(),
        }
    }

    /// Saves after the first step that ends this long after the last save. The default is 40 seconds.
    #[must_use]
    pub fn every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Tells `listener`, on any thread, of each [`Notice`].
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&Notice) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    /// The folder, once this job has work saved in it.
    pub fn saved_in(&self) -> Option<PathBuf> {
        lock(&self.folder).as_ref().filter(|folder| folder.has_runs()).map(|folder| folder.path().to_owned())
    }

    /// Removes the saved work, and its folder if nothing else is in it.
    pub fn discard(&self) -> Result<()> {
        lock(&self.folder).take().map_or(Ok(()), |folder| folder.remove())
    }

    pub(super) fn resumed_runs(&self) -> usize {
        self.resumed.load(Relaxed)
    }

    /// The folder of the first job. Later jobs may share it, since a run's key covers all of that run.
    fn claim(&self, basis: &KeyBasis, job: Job, access: Access) -> Result<Arc<Folder>> {
        let mut claimed = lock(&self.folder);
        if let Some(folder) = &*claimed {
            return Ok(Arc::clone(folder));
        }
        let folder = match &self.place {
            Location::At(path) => Folder::named(path, basis, job, access)?,
            Location::Under(parent) => Folder::automatic(parent, basis.label(job), access)?,
        };
        let path = folder.path().to_owned();
        if let Some(version) = earlier_release(&folder.label().program) {
            (self.listener)(&Notice::EarlierRelease(path, version.into()));
        } else if folder.has_runs() && access == Access::Sole {
            (self.listener)(&Notice::Resuming(path));
        }
        Ok(Arc::clone(claimed.insert(Arc::new(folder))))
    }
}

impl fmt::Debug for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Checkpoints");
        fields.field("place", &self.place).field("interval", &self.interval).finish_non_exhaustive()
    }
}

impl From<&Notice> for Message {
    fn from(notice: &Notice) -> Self {
        match notice {
            Notice::Resuming(folder) => format!("resuming from {}", folder.display()).into(),
            Notice::EarlierRelease(folder, version) => {
                let folder = folder.display();
                message!(
                    "resuming from {folder}, which ppe {version} wrote: its finished runs are used, and the others train again"
                )
            }
            Notice::Large(folder) => message!(
                "unfinished runs take over 200 MB in {} until they end; {} chooses another folder",
                folder.display().to_string(),
                flag("checkpoint")
            ),
            Notice::NotSaved(error) => {
                message!("warning: training goes on without a new checkpoint: {}", error)
            }
            Notice::Damaged(error) => message!("warning: a saved run is trained again: {}", error),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Message::from(self))
    }
}
