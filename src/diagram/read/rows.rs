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
/// A batch of rows ends at either. It then stays in cache, and is still worth waking a thread for.
const BATCH_ROWS: usize = 1 << 12;
const BATCH_BYTES: u64 = 1 << 18;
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
    pub fn for_each_row(
        &self,
        separator: u8,
        skip: usize,
        mut visit: impl FnMut(&ByteRecord) -> Result<()> + Send,
    ) -> Result<()> {
        self.for_each_in_batches(separator, skip, |rows, at| visit(&rows[at]))
    }

    /// As [`Self::for_each_row`], with the batch that holds the row and its place in that. Meanwhile
    /// another thread splits the next batch.
    #[inline]
    pub fn for_each_in_batches(
        &self,
        separator: u8,
        skip: usize,
        mut visit: impl FnMut(&[ByteRecord], usize) -> Result<()> + Send,
    ) -> Result<()> {
        let mut reader = RowReader::new(self.bytes()?, separator);
        (0..skip).try_for_each(|_| reader.next(&mut ByteRecord::new()).map(drop))?;
        let mut visit_all = |batch: &RowBatch| {
            let rows = &batch.rows[..batch.len];
            (0..rows.len()).try_for_each(|at| {
                visit(rows, at).or_else(|error| {
                    let start = rows[at].position().map_or(0, csv::Position::byte);
                    Err(error.at(format_args!("line {}", self.line_at(start)?)))
                })
            })
        };
        let (mut batch, mut next, mut is_own) = (RowBatch::default(), RowBatch::default(), true);
        batch.fill(&mut reader);
        if batch.end.is_none() {
            // The scope moves the loop into the pool, whose threads then stay awake.
            rayon::scope(|_| {
                while batch.end.is_none() {
                    // The thread that has split a batch also visits it, since it is in that thread's cache.
                    match is_own {
                        true => rayon::join(|| visit_all(&batch), || next.fill(&mut reader)).0?,
                        false => rayon::join(|| next.fill(&mut reader), || visit_all(&batch)).1?,
                    }
                    std::mem::swap(&mut batch, &mut next);
                    is_own = !is_own;
                }
                Ok::<_, Error>(())
            })?;
        }
        visit_all(&batch).and(batch.end.unwrap_or(Ok(())))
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
    let mut row = ByteRecord::new();
    while counted < HEAD_ROWS && rows.next(&mut row).unwrap_or(false) {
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

#[derive(Default)]
struct RowBatch {
    /// Those past `len` only keep their memory.
    rows: Vec<ByteRecord>,
    len: usize,
    /// Present if the file ends, or fails, after these rows.
    end: Option<Result<()>>,
}

impl RowBatch {
    fn fill(&mut self, reader: &mut RowReader<impl Read>) {
        let last_byte = reader.csv.position().byte() + BATCH_BYTES;
        self.len = 0;
        while self.end.is_none() && self.len < BATCH_ROWS && reader.csv.position().byte() < last_byte {
            if self.len == self.rows.len() {
                self.rows.push(ByteRecord::with_capacity(64, 8));
            }
            match reader.next(&mut self.rows[self.len]) {
                Ok(true) => self.len += 1,
                end => self.end = Some(end.map(drop)),
            }
        }
    }
}

struct RowReader<R> {
    csv: csv::Reader<Feed<R>>,
    /// Room for a row without the empty cells that a run of blanks leaves.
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
        Self { csv, squeezed: (separator == BLANKS).then(ByteRecord::new) }
    }

    /// Reads the next row that holds anything but blanks and rules, with its position, if there is one.
    #[inline]
    fn next(&mut self, row: &mut ByteRecord) -> Result<bool> {
        loop {
            self.csv.get_mut().in_row = 0;
            if !self.csv.read_byte_record(row).map_err(unreadable)? {
                return Ok(false);
            }
            let bytes = row.as_slice();
            let is_rule = || {
                bytes.iter().all(|byte| b"-=:+ ".contains(byte))
                    && row.iter().all(|cell| cell.is_empty() || cell.len() > 2)
            };
            if bytes.iter().all(u8::is_ascii_whitespace) || is_rule() {
                continue;
            }
            if let Some(squeezed) = &mut self.squeezed {
                squeezed.clear();
                squeezed.extend(row.iter().filter(|cell| !cell.is_empty()));
                squeezed.set_position(row.position().cloned());
                std::mem::swap(squeezed, row);
            }
            return Ok(true);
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
