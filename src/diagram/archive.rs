//! Zip archives, read within a size limit.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use zip::ZipArchive;

use crate::{Error, Result};

/// The most that one member may unpack to.
const MAX_MEMBER_BYTES: u64 = 16 << 30;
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
        Ok(Self { zip, file_bytes: found.len() })
    }

    pub fn names(&self) -> Vec<String> {
        self.zip.file_names().filter_map(|name| Some(name.ok()?.into_owned())).collect()
    }

    /// A member's unpacked size and bytes. Its checksum is verified on reading past its end.
    pub fn member(&mut self, name: &str) -> Result<(u64, impl BufRead + use<'_>)> {
        let member = self.zip.by_name(name).map_err(damaged)?;
        let size = member.size();
        if size > self.file_bytes.saturating_mul(MAX_COMPRESSION) {
            return Err(damaged(format!("{size} bytes cannot come from a file of {}", self.file_bytes)));
        }
        if size > MAX_MEMBER_BYTES {
            let limit = MAX_MEMBER_BYTES >> 30;
            return Err(Error::input(format!("it unpacks to {size} bytes, and the limit is {limit} GiB"))
                .help("split the data into several files"));
        }
        Ok((size, BufReader::with_capacity(1 << 16, std::io::Read::take(member, size + 1))))
    }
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
