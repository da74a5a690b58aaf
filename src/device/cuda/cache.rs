//! Compiled kernels on disk. A missing, read-only, shared or damaged cache costs only time.
//!
//! An entry is a cubin followed by a checksum of that cubin and its key.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

/// In every file name, so that versions of this program can share a folder.
const FORMAT_VERSION: u32 = 1;

pub(in crate::device) struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    pub(in crate::device) fn from_environment() -> Self {
        let chosen = env::var_os("PPE_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Self { folder: chosen.or_else(|| Some(dirs::cache_dir()?.join("ppe"))) }
    }

    pub(super) fn read(&self, key: u128) -> Option<Vec<u8>> {
        let entry = fs::read(entry_path(self.folder.as_ref()?, key)).ok()?;
        let (cubin, stored) = entry.split_last_chunk()?;
        (*stored == checksum(key, cubin)).then(|| cubin.to_vec())
    }

    pub(super) fn write(&self, key: u128, cubin: &[u8]) {
        if let Some(folder) = &self.folder {
            // The kernel is compiled again next time; `ppe doctor` reports why.
            let _ = write_entry(folder, key, cubin);
        }
    }
}

fn write_entry(folder: &Path, key: u128, cubin: &[u8]) -> io::Result<()> {
    let mut file = temporary_file(folder)?;
    file.write_all(cubin)?;
    file.write_all(&checksum(key, cubin))?;
    file.persist(entry_path(folder, key))?;
    Ok(())
}

fn temporary_file(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    fs::create_dir_all(folder)?;
    // An ordinary file, not a private one, so that the umask decides who shares the cache.
    tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))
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
