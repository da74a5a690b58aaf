use std::fs;
use std::path::{Path, PathBuf};

use ppe::Diagrams;
use ppe::diagram::{Categories, Reader, Reading};
use tempfile::TempDir;

pub type Point = (u16, f64, f64);
pub const INF: f64 = f64::INFINITY;

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/readers")
}

pub fn folder(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

/// Reads `bytes` from a file called `data`.
pub fn read_with(reader: &Reader, bytes: impl AsRef<[u8]>) -> ppe::Result<Reading> {
    reader.read(&[folder(&[("data", bytes)]).path().join("data")])
}

pub fn read(bytes: impl AsRef<[u8]>) -> ppe::Result<Reading> {
    read_with(&Reader::new(), bytes)
}

pub fn columns(list: &str) -> Reader {
    Reader::new().columns(list.parse().unwrap())
}

pub fn points(diagrams: &Diagrams) -> Vec<Vec<Point>> {
    diagrams.iter().map(|diagram| diagram.iter().collect()).collect()
}

pub fn values(column: Option<&Categories>) -> Vec<&str> {
    column.map(|column| column.iter().collect()).unwrap_or_default()
}

#[track_caller]
pub fn assert_refused(result: ppe::Result<Reading>, words: &[&str]) {
    let message = result.expect_err(words[0]).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "not all of {words:?} are in {message:?}");
}

#[track_caller]
pub fn assert_noted(reading: &Reading, words: &str) {
    assert!(reading.notes.iter().any(|note| note.contains(words)), "{words:?} is not in {:?}", reading.notes);
}

/// A .npy file of f64 with the given shape, whatever the number of `values`.
pub fn npy(shape: &str, values: &[f64]) -> Vec<u8> {
    let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape}), }}\n");
    let start = [b"\x93NUMPY\x01\x00".as_slice(), &(header.len() as u16).to_le_bytes(), header.as_bytes()];
    start.concat().into_iter().chain(values.iter().flat_map(|value| value.to_le_bytes())).collect()
}

pub fn npz(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Reads a folder of `files`.
pub fn read_all(reader: &Reader, files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> ppe::Result<Reading> {
    let files: Vec<_> = files.iter().map(|(name, bytes)| (name.as_ref(), bytes)).collect();
    reader.read(&[folder(&files).path()])
}
