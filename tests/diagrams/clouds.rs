use std::fs;
use std::path::Path;

use ppe::Diagrams;
use ppe::diagram::{Categories, Orbits, Reader, alpha_persistence};
use serde_json::json;

use crate::support::{
    assert_matches_fixture, assert_refused, damaged_copies, fixture, points_of, read_bytes,
};

/// The first has points with x = y, which are padding in a batch of diagrams but not here.
const CLOUDS: [&[[f64; 2]]; 2] =
    [&[[0.0, 0.0], [2.5, 0.0], [2.5, 2.5], [0.0, 2.5]], &[[1.0, 0.5], [-3.0, 1.25], [0.5, 4.0]]];

fn diagrams(reader: &Reader, path: impl AsRef<Path>) -> ppe::Result<Diagrams> {
    reader.read_clouds(&[path])?.diagrams(|| ())
}

fn from_text(text: &str, columns: &str) -> ppe::Result<Diagrams> {
    let columns = if columns.is_empty() { Default::default() } else { columns.parse()? };
    let reader = Reader::new().columns(columns);
    read_bytes(text.as_bytes(), |path| diagrams(&reader, path))
}

fn lines(cloud: usize, line: impl Fn(f64, f64) -> String) -> String {
    CLOUDS[cloud].iter().map(|&[x, y]| line(x, y) + "\n").collect()
}

#[track_caller]
fn assert_clouds(diagrams: &Diagrams, clouds: &[&[[f64; 2]]]) {
    let found: Vec<_> = (0..diagrams.len()).map(|row| points_of(diagrams, row)).collect();
    assert_eq!(found, clouds.iter().map(|cloud| alpha_persistence(cloud).unwrap()).collect::<Vec<_>>());
}

#[test]
fn numpy_files_of_each_layout_equal_gudhi() {
    for name in ["named", "xy", "packed", "flat"] {
        let ours = diagrams(&Reader::new(), fixture(&format!("planar_{name}.npz"))).unwrap();
        assert_matches_fixture(&ours, "planar_diagrams.npz");
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("labels.txt"), "ring\nblob\nring\n").unwrap();
    let reader = Reader::new().labels(folder.path().join("labels.txt"));
    let ours = diagrams(&reader, fixture("planar.npy")).unwrap();
    assert_matches_fixture(&ours, "planar_diagrams.npz");
    // A model of orbits takes these too.
    let orbits = Orbits::new(1, 3, 0).unwrap().diagrams(|| ()).unwrap();
    assert_eq!((ours.origin(), ours.channel_names()), (orbits.origin(), orbits.channel_names()));
}

#[test]
fn one_cloud_reads_alike_however_its_text_was_saved() {
    let plain = lines(0, |x, y| format!("{x},{y}"));
    let indexed: String = plain.lines().enumerate().map(|(row, line)| format!("{row},{line}\n")).collect();
    for (text, columns) in [
        (plain.clone(), ""),
        (lines(0, |x, y| format!("{x:.18e} {y:.18e}")), ""),
        (lines(0, |x, y| format!("{x},{y},")), ""),
        (format!("\u{feff}A square\r\n\r\nX;Y\r\n{}", plain.replace(',', ";").replace('.', ",")), ""),
        (format!("# x y\n{}", plain.replace(',', "\t")), ""),
        (format!("y,weight,x\n{}", lines(0, |x, y| format!("{y},7,{x}"))), ""),
        (format!(",0,1\n{indexed}"), ""),
        (format!(",x,y\n{indexed}"), ""),
        (format!("lon,lat\n{plain}"), "x=lon,y=lat"),
        (lines(0, |x, y| format!("{x} {y} 0.3")), "x,y,_"),
        (format!("x,y,z\n{}", lines(0, |x, y| format!("{x},{y},0"))), "_=z"),
        (json!(CLOUDS[0]).to_string(), ""),
        (json!(CLOUDS[0].iter().map(|[x, y]| json!({ "x": x, "y": y })).collect::<Vec<_>>()).to_string(), ""),
    ] {
        assert_clouds(
            &from_text(&text, columns).unwrap_or_else(|error| panic!("{text}: {error}")),
            &CLOUDS[..1],
        );
    }
}

#[test]
fn a_long_table_a_list_and_a_folder_per_class_keep_ids_and_labels() {
    let table = |cloud, start| lines(cloud, |x, y| format!("{start},{x},{y}"));
    let long =
        from_text(&format!("id,label,x,y\n{}{}", table(0, "007,square"), table(1, "7,other")), "").unwrap();
    let listed = json!({ "clouds": CLOUDS, "ids": ["007", "7"], "labels": ["square", "other"] });
    assert_eq!(from_text(&listed.to_string(), "").unwrap(), long);
    assert_clouds(&long, &CLOUDS);
    assert_eq!(long.ids().unwrap(), ["007", "7"]);
    assert_eq!(long.labels(), Some(&Categories::new(["square", "other"])));
    assert_clouds(&from_text(&json!(CLOUDS).to_string(), "").unwrap(), &CLOUDS);

    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("a/1.txt", lines(0, |x, y| format!("{x} {y}"))),
        ("b/1.json", json!(CLOUDS[1]).to_string()),
        ("b/2.txt", String::new()),
    ];
    for (name, text) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
    }
    let by_class = diagrams(&Reader::new(), &folder).unwrap();
    assert_clouds(&by_class, &[CLOUDS[0], CLOUDS[1], &[]]);
    assert_eq!(by_class.ids().unwrap(), ["a/1", "b/1", "b/2"]);
    assert_eq!(by_class.labels(), Some(&Categories::new(["a", "b", "b"])));
}

#[test]
fn y_beside_whole_clouds_is_their_label() {
    let [first, second] = CLOUDS;
    for file in [
        json!({ "X": CLOUDS, "y": [1, 0] }),
        json!({ "points": CLOUDS, "y": [1, 0] }),
        json!({ "X_train": [first], "y_train": [1], "X_test": [second], "y_test": [0] }),
    ] {
        let diagrams = from_text(&file.to_string(), "").unwrap();
        let label_of = |size| {
            diagrams.iter().zip(diagrams.labels().unwrap().iter()).find(|(diagram, _)| diagram.len() == size)
        };
        let sizes = CLOUDS.map(|cloud| alpha_persistence(cloud).unwrap().len());
        assert_eq!(sizes.map(|size| label_of(size).unwrap().1), ["1", "0"], "{file}");
    }
}

#[test]
fn clouds_in_space_are_refused_with_the_gudhi_lines() {
    for text in [
        "0.5 1.5 2.5\n1 2 3.5\n",
        "0 1 2\n1 2 3\n",
        "X,Y,Z\n1,2,3\n",
        "[[[0, 1, 2], [1, 2, 0]]]",
        r#"[{"x": 1, "y": 2, "z": 3}]"#,
    ] {
        assert_refused(from_text(text, ""), "planar clouds only\nhelp: compute it with GUDHI");
    }
}

#[test]
fn bad_clouds_are_refused_in_their_own_words() {
    for (text, expected) in [
        ("x,y\n1,2\n3,birth\n", "line 3: the y \"birth\" is not a number"),
        ("x,y\n1,2\n3,\n", "line 3: the y is missing"),
        ("id,x,y\na,1,2\na,3,inf\n", "cloud a: point 1"),
        ("lon,lat\n1,2\n", "--columns x=NAME,y=NAME"),
        ("[[[1, 2, 3, 4, 5], [1, 2, 3, 4, 5]]]", "5 coordinate(s), not 2"),
        (
            r#"{"points": [[0, 1], [2, 3]], "offsets": [0, 3]}"#,
            "`offsets` does not rise from 0 to the 2 points",
        ),
        ("", "there are no points"),
    ] {
        assert_refused(from_text(text, ""), expected);
    }
    assert_refused(diagrams(&Reader::new(), fixture("orbits.npz")), "ppe's own data file");
}

#[test]
fn padding_with_zeros_is_refused() {
    let text = "[[[1, 2], [3, 1], [0, 0], [0, 0]], [[0, 0], [1, 2], [3, 1], [4, 4]]]";
    assert_refused(from_text(text, ""), "a cloud ends in rows of zeros");
}

#[test]
fn damaged_files_never_panic() {
    let table = format!("id,x,y\n{}", lines(1, |x, y| format!("a,{x},{y}"))).into_bytes();
    let packed = json!({ "points": CLOUDS.concat(), "offsets": [0, 4, 7], "labels": [1, 0], "class_names": ["a", "b"] });
    for bytes in [fs::read(fixture("planar.npy")).unwrap(), table, packed.to_string().into_bytes()] {
        let read = |copy: Vec<u8>| read_bytes(&copy, |path| diagrams(&Reader::new(), path));
        let accepted: Vec<_> = damaged_copies(&bytes, 400).filter_map(|copy| read(copy).ok()).collect();
        assert!(accepted.len() < 400 && read(bytes).is_ok());
        assert!(accepted.iter().flat_map(Diagrams::points).flatten().all(|value| value.is_finite()));
    }
}
