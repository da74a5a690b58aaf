//! Several files, and folders.

use ppe::diagram::{Reader, Reading};

use crate::support::*;

fn read_folder(files: &[(&str, &str)]) -> ppe::Result<Reading> {
    read_all(&Reader::new(), files)
}

#[test]
fn folders_give_labels_and_splits() {
    let files = [
        ("train/ring/a.txt", "1 0.5 1.5"),
        ("train/line/a.json", "[[0, 2.5]]"),
        ("test/ring/noise_0.5", ""),
        ("README.md", "Rings and lines"),
        ("train/.DS_Store", "\0"),
    ];
    let diagrams = read_folder(&files).unwrap().diagrams;
    assert_eq!(diagrams.ids().unwrap(), ["test/ring/noise_0.5", "train/line/a", "train/ring/a"]);
    assert_eq!(values(diagrams.labels()), ["ring", "line", "ring"]);
    assert_eq!(values(diagrams.splits()), ["test", "train", "train"]);
    assert_eq!(points(&diagrams), [vec![], vec![(0, 0.0, 2.5)], vec![(1, 0.5, 1.5)]]);
}

#[test]
fn files_keep_the_order_given() {
    let folder =
        folder(&[("b.txt", "0 1.5"), ("a.txt", "0 2.5"), ("long.csv", "id,birth,death\nx,0,1\ny,0,2")]);
    let paths = ["b.txt", "long.csv", "a.txt"].map(|name| folder.path().join(name));
    let diagrams = Reader::new().read(&paths).unwrap().diagrams;
    assert_eq!(diagrams.ids().unwrap(), ["b", "x", "y", "a"]);
    assert_eq!(diagrams.labels(), None);
    assert_refused(Reader::new().read(&[&paths[0], &paths[0]]), &["b.txt is given twice"]);
}

#[test]
fn an_ambiguous_file_is_read_as_its_neighbours_are() {
    let diagrams = read_folder(&[("a.txt", "1 2 0"), ("b.txt", "0.5 2.5 1")]).unwrap().diagrams;
    assert_eq!(points(&diagrams), [[(0, 1.0, 2.0)], [(1, 0.5, 2.5)]]);
    assert_refused(
        read_folder(&[("a.txt", "1 2 0"), ("b.txt", "0.5 2.5 1"), ("c.txt", "1 0.5 2.5")]),
        &["a.txt", "--columns"],
    );
}

#[test]
fn a_file_for_each_dimension_makes_one_diagram() {
    for names in [["ring/a_H0.txt", "ring/a_H1.txt"], ["ring/a/dim0.txt", "ring/a/dim1.txt"]] {
        let diagrams = read_folder(&[(names[0], "0 1.5"), (names[1], "2 2.5")]).unwrap().diagrams;
        assert_eq!(diagrams.ids().unwrap(), ["ring/a"]);
        assert_eq!(points(&diagrams), [[(0, 0.0, 1.5), (1, 2.0, 2.5)]]);
    }
}

#[test]
fn channels_of_several_files_match_by_name() {
    let files =
        [("a.csv", "filtration,birth,death\nup,0,1"), ("b.csv", "filtration,birth,death\nup,0,2\ndown,3,2")];
    let diagrams = read_folder(&files).unwrap().diagrams;
    assert_eq!(diagrams.channel_names().unwrap(), ["up", "down"]);
    assert_eq!(diagrams.channels(), [0, 0, 1]);
    assert_refused(read_folder(&[files[0], ("c.txt", "0 1.5")]), &["a.csv has named channels", "c.txt"]);
}

#[test]
fn no_file_is_passed_over_in_silence() {
    assert_refused(read_folder(&[("ring/a.txt", "0 1.5"), ("stray.txt", "0 1.5")]), &["stray.txt in none"]);
    assert_refused(read_folder(&[("ring/a.txt", "0 1.5"), ("ring/b.txt", "0 1.5\n0 x")]), &["b.txt: line 2"]);
    assert_refused(read_folder(&[("plot.png", "")]), &["no data files"]);
    assert_noted(&read_folder(&[("a.txt", "0 1.5"), ("plot.png", "")]).unwrap(), "plot.png");
}

#[test]
fn folders_inside_a_class_may_give_the_dimensions() {
    let files = [("a/H0/x", "0 1.5"), ("a/H1/x", "1 2.5"), ("b/H0/x", "0 3.5"), ("b/H1/x", "")];
    let diagrams = read_folder(&files).unwrap().diagrams;
    assert_eq!(diagrams.ids().unwrap(), ["a/x", "b/x"]);
    assert_eq!(points(&diagrams), [vec![(0, 0.0, 1.5), (1, 1.0, 2.5)], vec![(0, 0.0, 3.5)]]);
}

#[test]
fn a_class_may_be_called_test_or_h0() {
    for [first, second] in [["control", "test"], ["H0", "H1"]] {
        let reading =
            read_folder(&[(&format!("{first}/x"), "0 1.5"), (&format!("{second}/x"), "0 2.5")]).unwrap();
        assert_eq!(values(reading.diagrams.labels()), [first, second]);
    }
}

#[test]
fn a_log_is_data_if_ripser_wrote_it() {
    let files = [("a.log", "persistence intervals in dim 0:\n [0,1)\n"), ("run.log", "started")];
    assert_eq!(read_folder(&files).unwrap().diagrams.ids().unwrap(), ["a"]);
}

#[test]
fn a_short_count_is_an_index_or_dimensions_as_in_the_other_files() {
    let (short, four) = ("0 0 1.5\n1 1 2.5\n", "0 0 1.5\n1 1 2.5\n2 1 2.5\n3 1 2.5\n");
    let channels = |files: &[(&str, &str)]| read_folder(files).unwrap().diagrams.channels().to_vec();
    assert_eq!(channels(&[("a", four), ("b", four), ("c", short)]), [0; 10]);
    assert_eq!(channels(&[("a", short), ("b", short), ("c", four)]), [0, 1, 0, 1, 0, 1, 2, 3]);
    assert_eq!(channels(&[("a.pers", four)]), [0, 1, 2, 3]);
}

#[test]
fn a_failed_write_is_no_empty_diagram() {
    for (name, text, fault) in [
        ("a.npy", "", "cut short"),
        ("a.NPZ", "0 1.5", "not a NumPy"),
        ("a.json", "\n", "empty"),
        ("a.json.gz", "", "empty"),
        ("a.csv.gz", "", "empty"),
    ] {
        assert_refused(read_folder(&[(name, text)]), &[name, fault]);
    }
}

#[test]
fn bare_points_beside_dimensions_must_be_born_at_zero() {
    assert_refused(
        read_folder(&[("a", "1 0.5 1.5"), ("b", "0.5 2.5")]),
        &["\"b\" has points with no dimension"],
    );
    assert_refused(read(r#"{"X": [[[[0, 1]], [[1, 2]]], [[1, 2]]], "y": [0, 1]}"#), &["diagram 1 (counting"]);
    assert_eq!(read_folder(&[("a", "1 0.5 1.5"), ("b", "0 2.5")]).unwrap().diagrams.channels(), [1, 0]);
}
