//! The text files of a graph data set, in a folder or a zip archive, read line by line.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use crate::diagram::archive::{Archive, MAX_UNPACKED_BYTES, damaged};
use crate::{Error, Result};

/// Reaches `ROOT/NAME/split/KIND/`, the deepest place to which PyTorch Geometric or OGB unpacks.
const FOLDER_DEPTH: usize = 3;
const MAX_LINE_BYTES: usize = 1 << 20;
const READ_BYTES: u64 = 1 << 16;
pub(super) const SAME_SET: &str = "check that the files are whole and come from the same data set";

pub(super) struct GraphFiles {
    source: Source,
    /// Sorted, and without hidden files.
    names: Vec<String>,
}

enum Source {
    Folder(PathBuf),
    Zip(Archive),
}

impl GraphFiles {
    /// If `path` is neither a folder nor an archive, the error gives `help`.
    pub fn open(path: &Path, help: &str) -> Result<Self> {
        let (mut names, source) = if path.is_dir() {
            let names = names_in(path, FOLDER_DEPTH).map_err(|cause| Error::io("list", path, cause))?;
            (names, Source::Folder(path.to_owned()))
        } else {
            let archive = Archive::open(path, "a zip archive", help)?;
            (archive.names(), Source::Zip(archive))
        };
        // macOS adds a `._FILE` of metadata for each file; editors keep copies in hidden folders.
        let hidden = |part: &str| part.starts_with('.') && !matches!(part, "." | "..");
        names.retain(|name| !name.split(['/', '\\']).any(hidden));
        names.sort_unstable();
        Ok(Self { source, names })
    }

    /// The paths of the files, from the folder or the archive's root.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Visits each line, without its end. A file called `*.gz` is unpacked on the way.
    pub fn for_each_line(&mut self, name: &str, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut file = self.reader(name).map_err(|error| error.at(name))?.take(MAX_UNPACKED_BYTES + 1);
        let (mut text, mut number, mut after_return) = (Vec::new(), 0, false);
        loop {
            let read =
                (&mut file).take(READ_BYTES).read_to_end(&mut text).map_err(|e| damaged(e).at(name))?;
            if read == 0 && !text.is_empty() {
                text.push(b'\n');
            }
            let mut start = if number == 0 && text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
            while let Some(length) = text[start..].iter().position(|byte| matches!(byte, b'\n' | b'\r')) {
                let (line, end) = (&text[start..start + length], text[start + length]);
                if !(after_return && length == 0 && end == b'\n') {
                    number += 1;
                    visit(line).map_err(|error| error.at(format!("{name}, line {number}")))?;
                }
                (start, after_return) = (start + length + 1, end == b'\r');
            }
            text.drain(..start);
            if text.len() > MAX_LINE_BYTES {
                return Err(Error::input(format!("{name}, line {}: it is over 1 MiB long", number + 1))
                    .help("check that this is a text file with one entry to a line"));
            }
            if file.limit() == 0 {
                return Err(Error::input(format!("{name} is over {} GiB long", MAX_UNPACKED_BYTES >> 30))
                    .help("split the data into several sets"));
            }
            if read == 0 {
                return Ok(());
            }
        }
    }

    /// Visits each line of `N` whole numbers, skipping empty lines. Says whether there was any text.
    pub fn for_each_row<const N: usize>(
        &mut self,
        name: &str,
        mut visit: impl FnMut([i64; N]) -> Result<()>,
    ) -> Result<bool> {
        let mut has_text = false;
        self.for_each_line(name, |line| {
            has_text = has_text || !line.trim_ascii().is_empty();
            let mut fields = fields(line).peekable();
            if fields.peek().is_none() {
                return Ok(());
            }
            let row = [(); N].map(|()| fields.next().and_then(whole_number));
            if !row.contains(&None) && fields.next().is_none() {
                return visit(row.map(Option::unwrap_or_default));
            }
            let shown: String = String::from_utf8_lossy(line).trim_end().chars().take(60).collect();
            let wanted = if N == 1 { "one whole number" } else { "two whole numbers with a comma between" };
            Err(Error::input(format!("{shown:?} is not {wanted}"))
                .help("this file must hold numbers only, as ASCII or UTF-8, with no header"))
        })?;
        Ok(has_text)
    }

    fn reader(&mut self, name: &str) -> Result<Box<dyn Read + '_>> {
        let stored: Box<dyn Read> = match &mut self.source {
            Source::Folder(root) => {
                let path = root.join(name);
                Box::new(File::open(&path).map_err(|cause| Error::io("read", &path, cause))?)
            }
            Source::Zip(archive) => Box::new(archive.member(name)?.1),
        };
        Ok(if name.ends_with(".gz") { Box::new(MultiGzDecoder::new(stored)) } else { stored })
    }
}

/// What `folder` holds, down to `depth` folders below it, as relative paths.
fn names_in(folder: &Path, depth: usize) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Listing fails for files and for folders that we may not open; neither holds the data.
        if let Some(Ok(inner)) = depth.checked_sub(1).map(|depth| names_in(&entry.path(), depth)) {
            names.extend(inner.iter().map(|inner| format!("{name}/{inner}")));
        }
        names.push(name);
    }
    Ok(names)
}

/// Also takes `1.0` and `1.000e+00`, which is how `np.savetxt` writes integers.
#[inline]
pub(super) fn whole_number(field: &[u8]) -> Option<i64> {
    if (1..=18).contains(&field.len()) && field.iter().all(u8::is_ascii_digit) {
        return Some(field.iter().fold(0, |number, digit| 10 * number + i64::from(digit - b'0')));
    }
    let text = str::from_utf8(field).ok()?;
    let float = || text.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
    text.parse().ok().or_else(|| float().map(|number| number as i64))
}

pub(super) fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| matches!(byte, b',' | b';' | b'"' | b' ' | b'\t')).filter(|field| !field.is_empty())
}
