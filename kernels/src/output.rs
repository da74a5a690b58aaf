//! Output files: checked before the work, and never left half written.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Starts the name of a file that is being written.
pub const TEMPORARY_PREFIX: &str = ".ppe-";

/// Fails now if [`write()`] could not create `path` later. Leaves nothing behind.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path();
/// ppe_kernels::output::check(&folder.join("classes.csv"))?;
/// assert!(ppe_kernels::output::check(&folder.join("missing/classes.csv")).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn check(path: &Path) -> Result<()> {
    match destination(path)? {
        Destination::File(file) => temporary_beside(&file).map(drop).map_err(|cause| unwritable(path, cause)),
        Destination::Stream => Ok(()),
    }
}

/// Fails if writing `path` would replace the file `input`.
///
/// ```
/// assert!(ppe_kernels::output::check_differs("./Cargo.toml".as_ref(), "Cargo.toml".as_ref()).is_err());
/// ```
pub fn check_differs(path: &Path, input: &Path) -> Result<()> {
    match (fs::canonicalize(path), fs::canonicalize(input)) {
        (Ok(written), Ok(read)) if written == read => {
            Err(Error::input(format!("{} is both input and output", path.display()))
                .help("choose another output file"))
        }
        _ => Ok(()),
    }
}

/// Lets `contents` write a temporary file, then renames it to `path`.
///
/// If anything fails, an earlier file at `path` stays as it was. A link is followed, and a pipe or
/// device such as `/dev/stdout` is written in place.
///
/// ```
/// use std::io::Write;
///
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path();
/// ppe_kernels::output::write(&folder.join("note.txt"), |out| writeln!(out, "all or nothing"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write(path: &Path, contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 18, file);
        contents(&mut writer)?;
        writer.flush()
    };
    let written = match destination(path)? {
        Destination::Stream => File::create(path).and_then(|stream| fill(&stream)),
        Destination::File(file) => temporary_beside(&file).and_then(|temporary| {
            fill(temporary.as_file())?;
            if let Ok(earlier) = fs::metadata(&file) {
                temporary.as_file().set_permissions(earlier.permissions())?;
            }
            temporary.as_file().sync_all()?;
            temporary.persist(&file).map(drop).map_err(|failure| failure.error)
        }),
    };
    written.map_err(|cause| unwritable(path, cause))
}

enum Destination {
    File(PathBuf),
    /// Renaming onto a pipe or a device would replace it.
    Stream,
}

fn destination(path: &Path) -> Result<Destination> {
    let not_a_file = || Error::io("write", path, "it names a folder").help("give the name of a file");
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(not_a_file()),
        Ok(found) if !found.is_file() => Ok(Destination::Stream),
        Ok(found) if found.permissions().readonly() => Err(unwritable(path, "the file is read-only")),
        Ok(_) => fs::canonicalize(path).map(Destination::File).map_err(|cause| unwritable(path, cause)),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(unwritable(path, cause)),
        Err(_) if path.file_name().is_none() || path.to_string_lossy().ends_with(std::path::is_separator) => {
            Err(not_a_file())
        }
        Err(_) => Ok(Destination::File(path.to_owned())),
    }
}

fn temporary_beside(file: &Path) -> io::Result<NamedTempFile> {
    // The crate's own constructors would make a file that only its owner can read.
    tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(file.parent().unwrap_or(file), |name| File::create_new(name))
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::io("write", path, cause).help("choose a file in a folder that exists, is writable and has room")
}
