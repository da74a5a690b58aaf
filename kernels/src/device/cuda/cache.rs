//! Compiled kernels on disk. A missing, read-only, shared or damaged cache costs only time.
//!
//! An entry is a cubin followed by a checksum of that cubin and its key.

use std::hash::Hash;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

use crate::{Error, Result, output};

/// In every file name, so that versions of this program can share a folder.
const FORMAT_VERSION: u32 = 1;

/// `PPE_CACHE_DIR`, or else `ppe` in the user's cache.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = env::var_os("PPE_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(dirs::cache_dir()?.join("ppe")))
}

pub(in crate::device) struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    pub(in crate::device) fn from_environment() -> Self {
        Self { folder: cache_folder() }
    }

    pub(super) fn within(&self, name: &str) -> Self {
        Self { folder: self.folder.as_ref().map(|folder| folder.join(name)) }
    }

    pub(super) fn clear(&self) {
        // A folder that stays costs nothing but a check that is not repeated.
        let _ = self.folder.as_ref().map(fs::remove_dir_all);
    }

    pub(super) fn read(&self, key: u128) -> Option<Vec<u8>> {
        let entry = fs::read(entry_path(self.folder.as_ref()?, key)).ok()?;
        let (cubin, stored) = entry.split_last_chunk()?;
        (*stored == checksum(key, cubin)).then(|| cubin.to_vec())
    }

    pub(super) fn write(&self, key: u128, cubin: &[u8]) {
        // After a failure the kernel is compiled again next time; `ppe doctor` says why.
        let _ = self.try_write(key, cubin);
    }

    pub(super) fn try_write(&self, key: u128, contents: &[u8]) -> Result<()> {
        let entry = [contents, &checksum(key, contents)].concat();
        output::write(&entry_path(self.create()?, key), |file| file.write_all(&entry))
    }

    /// The folder, if new entries can be written to it.
    pub(in crate::device) fn check(&self) -> Result<&Path> {
        self.create().and_then(|folder| output::check(&entry_path(folder, 0)).map(|()| folder)).map_err(
            |error| {
                error.help("kernels will be compiled at every start; set PPE_CACHE_DIR to a writable folder")
            },
        )
    }

    fn create(&self) -> Result<&Path> {
        let folder = self.folder.as_deref().ok_or_else(|| Error::device("this user has no cache folder"))?;
        fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
        Ok(folder)
    }
}

pub(super) fn key_of(value: impl Hash) -> u128 {
    let mut hash = Xxh3::new();
    value.hash(&mut hash);
    hash.digest128()
}

fn entry_path(folder: &Path, key: u128) -> PathBuf {
    folder.join(format!("{key:032x}.v{FORMAT_VERSION}.kernel"))
}

fn checksum(key: u128, cubin: &[u8]) -> [u8; 16] {
    let mut hash = Xxh3::new();
    hash.update(&key.to_le_bytes());
    hash.update(cubin);
    hash.digest128().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_version_1_entry_opens() {
        let cache = Cache { folder: Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")) };
        assert_eq!(cache.read(7).unwrap(), b"not really a cubin");
    }

    #[test]
    fn an_entry_that_is_changed_cut_or_misnamed_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()) };
        cache.write(1, b"cubin");
        assert_eq!(cache.read(1).unwrap(), b"cubin");

        let path = entry_path(folder.path(), 1);
        fs::copy(&path, entry_path(folder.path(), 2)).unwrap();
        assert_eq!(cache.read(2), None);
        let entry = fs::read(&path).unwrap();
        for at in 0..entry.len() {
            let mut changed = entry.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &entry[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.read(1), None);
            }
        }
    }
}
