use std::fmt::Debug;
use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use ppe::Diagrams;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

pub type Point = (u16, f64, f64);

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/diagrams").join(name)
}

pub fn rng(seed: u64) -> Pcg64 {
    Pcg64::seed_from_u64(seed)
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: ppe::Result<T>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "{expected:?} is not in {message:?}");
}

/// Equal as multisets, leaving out points whose lifetime is under `shortest`.
#[track_caller]
pub fn assert_same_points(name: &str, ours: &[Point], reference: &[Point], shortest: f64) {
    let ordered = |points: &[Point]| {
        let mut points: Vec<_> =
            points.iter().copied().filter(|(_, b, d)| (d - b).abs() >= shortest).collect();
        // Sorting by birth, then death, would let rounding shuffle points whose births are equal.
        let key = |point: &Point| point.1 + std::f64::consts::PI * point.2;
        points.sort_by(|a, b| a.0.cmp(&b.0).then(key(a).total_cmp(&key(b))));
        points
    };
    let (ours, reference) = (ordered(ours), ordered(reference));
    assert_eq!(ours.len(), reference.len(), "{name}: {ours:?} against {reference:?}");
    for (a, b) in ours.iter().zip(&reference) {
        assert!(
            a.0 == b.0 && (a.1 - b.1).abs() < 1e-9 && (a.2 - b.2).abs() < 1e-9,
            "{name}: {a:?} against {b:?}"
        );
    }
}

pub fn points_of(diagrams: &Diagrams, row: usize) -> Vec<Point> {
    diagrams.diagram(row).iter().collect()
}

#[track_caller]
pub fn assert_matches_fixture(ours: &Diagrams, name: &str) {
    let reference = Diagrams::load(fixture(name)).unwrap();
    assert_eq!((ours.labels(), ours.splits()), (reference.labels(), reference.splits()));
    for row in 0..reference.len() {
        assert_same_points(
            &format!("{name}, row {row}"),
            &points_of(ours, row),
            &points_of(&reference, row),
            0.0,
        );
    }
}

pub fn zip_of<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Reads `bytes` from a file called `data`.
pub fn read_bytes<T>(bytes: &[u8], read: impl Fn(PathBuf) -> ppe::Result<T>) -> ppe::Result<T> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    fs::write(&path, bytes).unwrap();
    read(path)
}

/// Copies of `bytes`, each cut short or with up to three bytes changed.
pub fn damaged_copies(bytes: &[u8], count: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|seed| {
        let (mut rng, mut copy) = (rng(seed), bytes.to_vec());
        for _ in 0..seed % 4 {
            copy[rng.random_range(0..bytes.len())] = rng.random();
        }
        if seed % 4 == 0 {
            copy.truncate(rng.random_range(0..bytes.len()));
        }
        copy
    })
}
