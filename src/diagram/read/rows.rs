//! A text file, decoded, and split into rows and cells.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use csv::ByteRecord;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, ErrorKind, Result};

/// How much of a file is looked at to find its separator and header.
const HEAD_BYTES: u64 = 1 << 18;
const HEAD_ROWS: usize = 100;
const MAX_ROW_BYTES: usize = 16 << 20;
/// Stands for any run of spaces and tabs.
pub(super) const BLANKS: u8 = b' ';
/// In order of preference: a file with semicolons may also hold commas, and any file blanks.
pub(super) const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', BLANKS];

pub(super) struct TextFile<'a> {
    path: &'a Path,
    encoding: Option<&'static Encoding>,
    /// The first whole lines.
    pub head: String,
}

impl<'a> TextFile<'a> {
    pub fn open(path: &'a Path, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut file = Self { path, encoding, head: String::new() };
        let mut head = Vec::new();
        file.bytes()?.take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
        if head.len() as u64 == HEAD_BYTES {
            head.truncate(head.iter().rposition(|byte| b"\r\n".contains(byte)).unwrap_or(head.len()));
        }
        file.head = String::from_utf8_lossy(&head).into_owned();
        Ok(file)
    }

    /// The whole file, as UTF-8 if it was decoded, and without a byte-order mark.
    pub fn bytes(&self) -> Result<impl Read + use<>> {
        let file = File::open(self.path).map_err(unreadable)?;
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(self.encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file))
    }

    /// The first rows that are not blank, with trimmed cells.
    pub fn head_rows(&self, separator: u8) -> Vec<Vec<String>> {
        split(&self.head, separator)
    }

    /// Visits each row that is not blank, after the first `skip`. An error gets the row's line.
    #[inline]
    pub fn for_each_row(
        &self,
        separator: u8,
        skip: usize,
        mut visit: impl FnMut(&ByteRecord) -> Result<()>,
    ) -> Result<()> {
        let (mut rows, mut skip) = (RowReader::new(self.bytes()?, separator), skip);
        while let Some((start, row)) = rows.next()? {
            if skip > 0 {
                skip -= 1;
            } else if let Err(error) = visit(row) {
                return Err(error.at(format_args!("line {}", self.line_at(start)?)));
            }
        }
        Ok(())
    }

    /// The CSV reader's own count leaves out blank lines before a row, and lines that end in CR.
    fn line_at(&self, start: u64) -> Result<u64> {
        let (mut line, mut before) = (1, 0);
        for (offset, byte) in (0..).zip(BufReader::new(self.bytes()?).bytes()) {
            let byte = byte.map_err(unreadable)?;
            if offset >= start && !b"\r\n".contains(&byte) {
                break;
            }
            line += u64::from(byte == b'\r' || (byte == b'\n' && before != b'\r'));
            before = byte;
        }
        Ok(line)
    }
}

/// The first rows of `text` that are not blank. Comments are kept, and do not count.
pub(super) fn split(text: &str, separator: u8) -> Vec<Vec<String>> {
    let (mut rows, mut found, mut counted) = (RowReader::new(text.as_bytes(), separator), Vec::new(), 0);
    while let Ok(Some((_, row))) = rows.next()
        && counted < HEAD_ROWS
    {
        counted += usize::from(!is_comment(&row[0]));
        found.push(row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect());
    }
    found
}

/// Whether a row that starts with `cell` is a comment.
#[inline]
pub(super) fn is_comment(cell: &[u8]) -> bool {
    match cell.trim_ascii() {
        // A spreadsheet's errors, such as #DIV/0!, stand in rows of data.
        b"#N/A" | [b'#', b'A'..=b'Z', .., b'!' | b'?'] => false,
        cell => matches!(cell, [b'#' | b'%', ..] | [b'/', b'/', ..]),
    }
}

pub(super) fn separator_name(separator: u8) -> &'static str {
    match separator {
        b'\t' => "tabs",
        b';' => "semicolons",
        b'|' => "bars",
        b',' => "commas",
        _ => "spaces",
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read it: {cause}"))
}

struct RowReader<R> {
    csv: csv::Reader<Feed<R>>,
    raw: ByteRecord,
    /// `raw` without the empty cells that a run of blanks leaves.
    squeezed: Option<ByteRecord>,
}

impl<R: Read> RowReader<R> {
    fn new(bytes: R, separator: u8) -> Self {
        let csv = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(1 << 16)
            .from_reader(Feed { bytes, tabs_are_spaces: separator == BLANKS, in_row: 0 });
        Self { csv, raw: ByteRecord::new(), squeezed: (separator == BLANKS).then(ByteRecord::new) }
    }

    /// The next row that holds anything but blanks and rules, and the offset at which it starts.
    #[inline]
    fn next(&mut self) -> Result<Option<(u64, &ByteRecord)>> {
        loop {
            let start = self.csv.position().byte();
            self.csv.get_mut().in_row = 0;
            if !self.csv.read_byte_record(&mut self.raw).map_err(unreadable)? {
                return Ok(None);
            }
            let bytes = self.raw.as_slice();
            let is_rule = || {
                bytes.iter().all(|byte| b"-=:+ ".contains(byte))
                    && self.raw.iter().all(|cell| cell.is_empty() || cell.len() > 2)
            };
            if bytes.iter().all(u8::is_ascii_whitespace) || is_rule() {
                continue;
            }
            let Some(squeezed) = &mut self.squeezed else { return Ok(Some((start, &self.raw))) };
            squeezed.clear();
            squeezed.extend(self.raw.iter().filter(|cell| !cell.is_empty()));
            return Ok(Some((start, squeezed)));
        }
    }
}

/// What the CSV reader reads from.
struct Feed<R> {
    bytes: R,
    tabs_are_spaces: bool,
    /// The bytes fetched since the row began.
    in_row: usize,
}

impl<R: Read> Read for Feed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.in_row > MAX_ROW_BYTES {
            let limit = MAX_ROW_BYTES >> 20;
            return Err(io::Error::other(format!(
                "a row is longer than the limit of {limit} MiB; a quote may be left open"
            )));
        }
        let count = self.bytes.read(buffer)?;
        self.in_row += count;
        if self.tabs_are_spaces {
            buffer[..count].iter_mut().filter(|byte| **byte == b'\t').for_each(|byte| *byte = b' ');
        }
        Ok(count)
    }
}
