//! Opens a file of any format, told by its contents.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tempfile::NamedTempFile;

use super::columns::Role;
use super::node::Node;
use super::options::{Met, ReadLog, Reader};
use super::rows::{TextFile, unreadable};
use super::{foreign, json, numpy, ripser};
use crate::diagram::archive::{Archive, MAX_UNPACKED_BYTES};
use crate::{Diagrams, Error, Result};

/// What a file holds, opened far enough to tell.
pub(super) enum Contents<'a> {
    /// ppe's own file, and its other arrays that have a value for each diagram.
    Native(Box<Diagrams>, Vec<(Box<str>, Node<'static>)>),
    Tree(Node<'static>),
    Text(TextFile<'a>),
}

/// The ending in lower case, without that of gzip.
pub(super) fn ending(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').map(|(_, ending)| ending.into()).unwrap_or_default()
}

/// Hands the contents of `path` to `take`, with a log that has their format. Every error names the file.
pub(super) fn open<T>(
    path: &Path,
    reader: &Reader,
    take: impl FnOnce(Contents, ReadLog) -> Result<T>,
) -> Result<T> {
    let copy = plain_copy(path).map_err(|cause| Error::io("read", path, cause))?;
    let mut log = ReadLog::default();
    let contents = contents(path, copy.as_ref().map_or(path, NamedTempFile::path), reader, &mut log);
    contents.and_then(|contents| take(contents, log)).map_err(|error| error.at(path.display()))
}

/// `source` has the plain bytes of `path`.
fn contents<'a>(path: &Path, source: &'a Path, reader: &Reader, log: &mut ReadLog) -> Result<Contents<'a>> {
    let mut bytes = BufReader::new(File::open(source).map_err(unreadable)?);
    let (size, ending) = (source.metadata().map_err(unreadable)?.len(), ending(path));
    let start = bytes.fill_buf().map_err(unreadable)?;
    if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
        let mut archive = Archive::open(source, "a .npz file", "copy or make the file again")?;
        let mut members = archive.names();
        // Clouds may be packed with offsets too, but have no channels.
        let native_only = if reader.columns.of_clouds { "channels.npy" } else { "offsets.npy" };
        if members.iter().any(|name| name == native_only || name == "format_version.npy") {
            members.retain(|member| {
                let name = member.trim_end_matches(".npy");
                let is_left_out = reader.columns.given(name) == Some(Role::Skip);
                if is_left_out {
                    log.see(&reader.columns, name);
                }
                !is_left_out
            });
            let diagrams = Diagrams::from_archive(members.clone(), archive)?;
            let others = numpy::beside_native(source, &members, &diagrams, reader, log)?;
            return Ok(Contents::Native(diagrams.into(), others));
        }
        if !members.iter().any(|name| name.ends_with(".npy")) {
            return Err(foreign::archive(path, &members));
        }
        log.note("NumPy arrays");
        return numpy::npz(&mut archive, path, reader).map(Contents::Tree);
    }
    if start.starts_with(b"\x93NUMPY") {
        log.note("a NumPy array");
        return numpy::npy(size, bytes, reader, &format!("np.load({path:?}, allow_pickle=True)"))
            .map(Contents::Tree);
    }
    foreign::check(path, &ending, start)?;
    if ["npy", "npz"].contains(&&*ending) {
        return Err(Error::input("it is not a NumPy file, or is cut short")
            .help("copy or make it again; if it is text, give it another ending"));
    }
    let file = TextFile::open(source, reader.encoding)?;
    log.meet(Met::Text);
    // An empty table is an empty diagram, but empty JSON is a failed write, and so is gzip with no header.
    let lacks_gzip = source == path && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz"));
    if file.head.trim().is_empty() && (ending == "json" || lacks_gzip) {
        return Err(Error::input("the file is empty").help("copy or make it again"));
    }
    if file.head.contains('\0') {
        return Err(foreign::binary());
    }
    if json::is_json(&file.head) && !ripser::is_output(&file.head) {
        log.note("JSON");
        return json::parse(&file, size).map(Contents::Tree);
    }
    Ok(Contents::Text(file))
}

/// The bytes of a pipe, or of gzip data, as a plain file: some formats take two passes.
fn plain_copy(path: &Path) -> io::Result<Option<NamedTempFile>> {
    let mut source = BufReader::new(File::open(path)?);
    let source: Box<dyn Read> = match source.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(source)),
        _ if path.is_file() => return Ok(None),
        _ => Box::new(source),
    };
    let mut copy = NamedTempFile::new()?;
    if io::copy(&mut source.take(MAX_UNPACKED_BYTES + 1), &mut copy)? > MAX_UNPACKED_BYTES {
        return Err(io::Error::other(format!(
            "it unpacks to more than the limit of {} GiB",
            MAX_UNPACKED_BYTES >> 30
        )));
    }
    Ok(Some(copy))
}
