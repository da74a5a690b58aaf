use std::{fs, io};

use ppe::{Diagrams, ErrorKind};
use rand::Rng;

use crate::support::{assert_refused, damaged_copies, fixture, read_bytes, rng, zip_of};

/// What every `numpy_*.npz` fixture holds.
fn plain() -> Diagrams {
    let points = vec![[0.0, 1.5], [0.0, f64::INFINITY], [2.0, 2.0], [4.0, 0.25]];
    let diagrams = Diagrams::from_packed(points, vec![0, 0, 1, 1], vec![0, 3, 3, 4]).unwrap();
    diagrams.with_labels([10, -1, 2]).unwrap().with_ids(["007", "bé", "=1+1"]).unwrap()
}

fn full() -> Diagrams {
    let diagrams =
        plain().with_groups(["007", "7", "7"]).unwrap().with_splits(["train", "", "test"]).unwrap();
    diagrams.with_channel_names(["H0", "H1"]).unwrap().with_origin("an example")
}

fn saved(diagrams: &Diagrams) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.npz");
    diagrams.save(&path).unwrap();
    fs::read(path).unwrap()
}

fn npy(element: &str, shape: &str, values: &[f64]) -> Vec<u8> {
    let header = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': {shape}, }}\n");
    let mut bytes =
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    bytes
}

fn list(values: &[f64]) -> Vec<u8> {
    npy("<f8", &format!("({},)", values.len()), values)
}

/// Loads two diagrams of one point each, with one array replaced or added.
fn load_with(name: &str, array: &[u8]) -> ppe::Result<Diagrams> {
    let (points, channels) = (npy("<f8", "(2, 2)", &[0.0, 1.0, 2.0, 3.0]), list(&[0.0, 1.0]));
    let (offsets, name) = (list(&[0.0, 1.0, 2.0]), format!("{name}.npy"));
    let members = [("points.npy", &points[..]), ("channels.npy", &channels), ("offsets.npy", &offsets)];
    let members = members.into_iter().filter(|member| member.0 != name).chain([(name.as_str(), array)]);
    read_bytes(&zip_of(members), Diagrams::load)
}

#[test]
fn numpy_files_of_any_type_and_layout_read_alike() {
    for name in ["plain", "big_endian", "floats", "narrow", "fortran"] {
        assert_eq!(Diagrams::load(fixture(&format!("numpy_{name}.npz"))).unwrap(), plain(), "{name}");
    }
}

#[test]
fn version_1_still_opens() {
    assert_eq!(Diagrams::load(fixture("version_1.npz")).unwrap(), full());
}

#[test]
fn only_version_2_has_weights_and_only_weights_make_it() {
    let weighted = full().with_weights([0.0, 0.5, 2.0]).unwrap();
    assert_eq!(Diagrams::load(fixture("version_2.npz")).unwrap(), weighted);
    for (diagrams, version) in [(full(), 1i64), (weighted, 2)] {
        let mut archive = zip::ZipArchive::new(io::Cursor::new(saved(&diagrams))).unwrap();
        let mut array = Vec::new();
        io::copy(&mut archive.by_name("format_version.npy").unwrap(), &mut array).unwrap();
        assert!(array.ends_with(&version.to_le_bytes()));
    }
    assert_eq!(load_with("sample_weight", &list(&[f64::NAN, 1.0])).unwrap().weights(), None);
}

#[cfg(feature = "readers")]
#[test]
fn in_version_1_an_array_of_weights_is_spare_until_it_is_chosen() {
    let (points, channels) = (npy("<f8", "(2, 2)", &[0.0, 1.0, 2.0, 3.0]), list(&[0.0, 1.0]));
    let (version, offsets) = (list(&[1.0]), list(&[0.0, 1.0, 2.0]));
    let read = |weights: [f64; 2], columns: Option<&str>| {
        let bytes = zip_of([
            ("format_version.npy", &version[..]),
            ("points.npy", &points),
            ("channels.npy", &channels),
            ("offsets.npy", &offsets),
            ("sample_weight.npy", &list(&weights)),
        ]);
        let reader =
            ppe::diagram::Reader::new().columns(columns.map(|own| own.parse().unwrap()).unwrap_or_default());
        read_bytes(&bytes, |path| Ok(reader.read(&[path])?.diagrams)).unwrap()
    };
    for columns in [None, Some("_=sample_weight")] {
        assert_eq!(read([f64::NAN, 1.0], columns).weights(), None);
    }
    assert_eq!(read([3.0, 1.0], Some("weight=sample_weight")).weights(), Some(&[3.0, 1.0][..]));
}

#[cfg(feature = "readers")]
#[test]
fn an_optional_array_can_be_left_out_by_its_name() {
    let read = |columns: &str| {
        let reader = ppe::diagram::Reader::new().columns(columns.parse().unwrap());
        reader.read(&[fixture("version_2.npz")]).map(|own| own.diagrams)
    };
    assert_eq!(read("_=sample_weight").unwrap(), full());
    let bare = read("_=groups,_=splits").unwrap();
    assert!(bare.groups().is_none() && bare.splits().is_none() && bare.weights().is_some());
    assert_refused(read("_=points"), "no array `points`");
}

#[test]
fn saving_loses_nothing() {
    let random = (0..20).map(|seed| {
        let mut rng = rng(seed);
        let mut diagrams = Diagrams::new();
        for _ in 0..seed {
            let size = rng.random_range(0..5);
            diagrams
                .push((0..size).map(|_| (rng.random::<u16>() >> (seed % 16), rng.random(), rng.random())))
                .unwrap();
        }
        diagrams.with_labels((0..seed).map(|_| rng.random::<i64>())).unwrap()
    });
    for diagrams in random.chain([full(), Diagrams::single([]).unwrap()]) {
        let bytes = saved(&diagrams);
        let loaded = read_bytes(&bytes, Diagrams::load).unwrap();
        assert_eq!(loaded, diagrams);
        assert_eq!(saved(&loaded), bytes);
    }
}

#[test]
fn missing_and_foreign_files_are_named() {
    let missing = Diagrams::load("nowhere.npz").unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::Io);
    assert!(missing.to_string().starts_with("cannot read nowhere.npz"));
    assert_refused(Diagrams::load(fixture("")), "it is a folder");
    assert_refused(Diagrams::load(fixture("clouds.json")), "clouds.json: not a .npz file");
    assert_refused(Diagrams::load(fixture("matrix.npy")), "matrix.npy: not a .npz file");
    assert_refused(Diagrams::load(fixture("graphs.zip")), "graphs.zip: there is no array `offsets`");
    assert_refused(Diagrams::load(fixture("numpy_pickled.npz")), "array `labels`: it holds pickled");
}

#[test]
fn inconsistent_arrays_are_explained() {
    assert_eq!(load_with("notes", b"not read").unwrap().len(), 2);
    for (name, array, expected) in [
        ("format_version", list(&[3.0]), "format version is [3]"),
        ("points", npy("<f8", "(2, 2)", &[0.0, 1.0, 2.0, f64::NAN]), "data: diagram 1, point 0"),
        ("points", npy("<f8", "(2, 3)", &[0.0; 6]), "array `points`: its shape is [2, 3]"),
        ("points", npy("<f8", "(1000000000000, 2)", &[0.0; 4]), "does not match 32 bytes"),
        ("points", npy("<c8", "(2, 2)", &[0.0; 4]), "its type is <c8"),
        ("points", npy("<U2", "(2, 2)", &[0.0; 4]), "must be a number"),
        ("points", b"birth,death".to_vec(), "array `points`: it is damaged"),
        ("channels", list(&[0.0]), "`channels` has 1 entries for 2 points"),
        ("channels", list(&[0.0, -1.0]), "entry 1 (counting from 0) is -1"),
        ("channels", list(&[0.5, 1.0]), "is 0.5"),
        ("channels", list(&[65536.0, 1.0]), "from 0 to 65535"),
        ("offsets", list(&[]), "`offsets` is empty"),
        ("offsets", list(&[1.0, 2.0]), "starts at 1"),
        ("offsets", list(&[0.0, 3.0, 2.0]), "falls from 3 to 2 at diagram 1"),
        ("offsets", list(&[0.0, 1.0]), "ends at 1, but there are 2 points"),
        ("labels", list(&[1.0, f64::NAN]), "array `labels`: entry 1 (counting from 0) is NaN"),
        ("labels", npy("<f8", "(2, 2)", &[0.0; 4]), "must have one dimension"),
        ("groups", list(&[1.0]), "`groups` has 1 entries for 2 diagrams"),
    ] {
        assert_refused(load_with(name, &array), expected);
    }
}

#[test]
fn damage_is_refused_or_harmless() {
    for (bytes, expected) in
        [(saved(&full()), full()), (fs::read(fixture("numpy_fortran.npz")).unwrap(), plain())]
    {
        for (seed, copy) in damaged_copies(&bytes, 1000).enumerate() {
            match read_bytes(&copy, Diagrams::load) {
                Ok(loaded) => assert_eq!(loaded, expected, "seed {seed}"),
                Err(error) => assert!(error.to_string().lines().count() <= 2, "seed {seed}: {error}"),
            }
        }
    }
}

#[test]
fn a_matrix_reads_as_numpy_writes_it() {
    let read = |path: &std::path::Path| {
        let file = npyz::NpyFile::new(fs::File::open(path).unwrap()).unwrap();
        (file.dtype(), file.order(), file.shape().to_vec(), file.into_vec::<f32>().unwrap())
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("matrix.npy");
    ppe::diagram::write_matrix(&path, &[0.0, 0.5, 1.0, 1.5, 2.0, 2.5], 3).unwrap();
    assert_eq!(read(&path), read(&fixture("matrix.npy")));
    assert_refused(ppe::diagram::write_matrix(&path, &[0.0; 5], 3), "5 values do not make rows of 3");
}
