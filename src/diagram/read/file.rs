//! One file of any format, told by its contents.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tempfile::NamedTempFile;

use super::collector::Collector;
use super::columns::Role;
use super::node::Node;
use super::rows::{TextFile, unreadable};
use super::{Reader, Reading, cloud, foreign, json, nested, numpy, ripser, text};
use crate::diagram::archive::{Archive, MAX_UNPACKED_BYTES};
use crate::{Diagrams, Error, Result};

/// What a file holds, opened far enough to tell.
pub(super) enum Contents<'a> {
    Native(Box<Diagrams>),
    Tree(&'static str, Node),
    Text(TextFile<'a>),
}

/// `usual` settles the meaning of unnamed columns that could be read in two ways.
pub(super) fn read(path: &Path, reader: &Reader, usual: Option<&[Role]>) -> Result<Reading> {
    const GUDHI: [Role; 3] = [Role::Dim, Role::Birth, Role::Death];
    let usual = usual.or(path.extension().filter(|end| end.eq_ignore_ascii_case("pers")).map(|_| &GUDHI[..]));
    open(path, reader, |contents| {
        if reader.clouds {
            return cloud::read(contents, reader);
        }
        let mut into = Collector::new(reader);
        match contents {
            Contents::Native(diagrams) => return Ok(Reading::from(*diagrams)),
            Contents::Tree(format, root) => {
                into.note(format);
                nested::read(&root, reader, usual, &mut into)?;
            }
            Contents::Text(file) if ripser::is_output(&file.head) => ripser::read(&file, &mut into)?,
            Contents::Text(file) => text::read(&file, reader, usual, &mut into)?,
        }
        into.finish()
    })
}

/// Hands the contents of `path` to `take`. Every error names the file.
pub(super) fn open<T>(path: &Path, reader: &Reader, take: impl FnOnce(Contents) -> Result<T>) -> Result<T> {
    let copy = plain_copy(path).map_err(|cause| Error::io("read", path, cause))?;
    let source = copy.as_ref().map_or(path, NamedTempFile::path);
    let at = |error: Error| error.at(path.display());
    let mut start = Vec::new();
    File::open(source)
        .and_then(|file| file.take(8).read_to_end(&mut start))
        .map_err(unreadable)
        .map_err(at)?;

    let contents = if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
        zipped(Archive::open(source, "a .npz file", "copy or make the file again")?, path, reader)
    } else if start.starts_with(b"\x93NUMPY") {
        numpy::npy(source, reader).map(|root| Contents::Tree("a NumPy array", root))
    } else {
        foreign::check(path, &start).and_then(|()| textual(source, reader))
    };
    contents.and_then(take).map_err(at)
}

fn zipped(mut archive: Archive, path: &Path, reader: &Reader) -> Result<Contents<'static>> {
    let members = archive.names();
    // Clouds may be packed with offsets too, but have no channels.
    let native_only = if reader.clouds { "channels.npy" } else { "offsets.npy" };
    if members.iter().any(|name| name == native_only || name == "format_version.npy") {
        return Diagrams::from_archive(archive).map(|diagrams| Contents::Native(diagrams.into()));
    }
    if !members.iter().any(|name| name.ends_with(".npy")) {
        return Err(foreign::archive(path, &members));
    }
    numpy::npz(&mut archive, path, reader).map(|root| Contents::Tree("NumPy arrays", root))
}

fn textual<'a>(path: &'a Path, reader: &Reader) -> Result<Contents<'a>> {
    let ends = |endings: &[&str]| {
        path.extension().is_some_and(|end| endings.iter().any(|ending| end.eq_ignore_ascii_case(ending)))
    };
    let file = TextFile::open(path, reader.encoding)?;
    if ends(&["npy", "npz"]) {
        return Err(Error::input("it is not a NumPy file, or is cut short")
            .help("copy or make it again; if it is text, give it another ending"));
    }
    // An empty table is an empty diagram, but empty JSON is a failed write.
    if file.head.trim().is_empty() && ends(&["json"]) {
        return Err(Error::input("the file is empty").help("copy or make it again"));
    }
    if file.head.contains('\0') {
        return Err(foreign::binary());
    }
    if json::is_json(&file.head) && !ripser::is_output(&file.head) {
        return json::parse(&file).map(|root| Contents::Tree("JSON", root));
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
