//! Zip archives, read within a size limit.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use zip::ZipArchive;

use crate::{Error, Result};

/// The most that one member, or all the arrays of a .npz, may unpack to.
pub(super) const MAX_UNPACKED_BYTES: u64 = 16 << 30;
/// Deflate cannot shrink anything by more than this factor.
const MAX_COMPRESSION: u64 = 1032;

pub(super) struct Archive {
    zip: ZipArchive<BufReader<File>>,
    file_bytes: u64,
}

impl Archive {
    /// Opens `path`. If it is no archive, the error says that it is not `expected`, and gives `help`.
    pub fn open(path: &Path, expected: &str, help: &str) -> Result<Self> {
        let unreadable = |cause| Error::io("read", path, cause);
        let file = File::open(path).map_err(unreadable)?;
        let found = file.metadata().map_err(unreadable)?;
        if found.is_dir() {
            return Err(Error::io("read", path, "it is a folder").help(help));
        }
        let zip = ZipArchive::new(BufReader::new(file)).map_err(|_| {
            Error::input(format!("not {expected}, or cut short")).at(path.display()).help(help)
        })?;
        check_names(&zip, path).map_err(|cause| damaged(cause).at(path.display()))?;
        Ok(Self { zip, file_bytes: found.len() })
    }

    pub fn names(&self) -> Vec<String> {
        self.zip.file_names().filter_map(|name| Some(name.ok()?.into_owned())).collect()
    }

    /// Fails if all the members together are over the limit. Unpacks nothing.
    pub fn check_total_size(&self) -> Result<()> {
        let sizes = (0..self.zip.len()).filter_map(|index| Some(self.zip.by_index_data(index).ok()?.size()));
        check_unpacked(sizes.fold(0, u64::saturating_add))
    }

    /// A member's unpacked size and bytes. Its checksum is verified on reading past its end.
    pub fn member(&mut self, name: &str) -> Result<(u64, impl BufRead + use<'_>)> {
        let member = self.zip.by_name(name).map_err(damaged)?;
        let size = member.size();
        if size > self.file_bytes.saturating_mul(MAX_COMPRESSION) {
            return Err(damaged(format!("{size} bytes cannot come from a file of {}", self.file_bytes)));
        }
        check_unpacked(size)?;
        Ok((size, BufReader::with_capacity(1 << 16, member.take(size + 1))))
    }
}

fn check_unpacked(size: u64) -> Result<()> {
    if size <= MAX_UNPACKED_BYTES {
        return Ok(());
    }
    let limit = MAX_UNPACKED_BYTES >> 30;
    Err(Error::input(format!("it unpacks to {size} bytes, and the limit is {limit} GiB"))
        .help("split the data into several files"))
}

/// No checksum covers a member's name, and a damaged one would pass for an absent optional member.
/// But each name is stored twice: in the index, and in the header before the member's data.
fn check_names(zip: &ZipArchive<BufReader<File>>, path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    for index in 0..zip.len() {
        let entry = zip.by_index_data(index)?;
        // The header ends with the name's length and one more field; the name follows it.
        let mut header = [0; 30];
        file.seek(SeekFrom::Start(entry.header_start()))?;
        file.read_exact(&mut header)?;
        let mut name = vec![0; u16::from_le_bytes([header[26], header[27]]).into()];
        file.read_exact(&mut name)?;
        // A name that is not ASCII may be stored in two encodings.
        if name != entry.name_raw() && (name.is_ascii() || entry.name_raw().is_ascii()) {
            return Err(io::Error::other(format!("member {index} has two names")));
        }
    }
    Ok(())
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    // A parser's report may run over several lines.
    let cause = cause.to_string();
    Error::input(format!(
        "it is damaged or in an unsupported form ({})",
        cause.lines().next().unwrap_or_default()
    ))
    .help("copy or make the file again")
}
