//! Several files, and folders.

use ppe::diagram::{Reader, Reading};

use crate::support::*;

fn read_folder(files: &[(&str, &str)]) -> ppe::Result<Reading> {
    Reader::new().read(&[folder(files).path()])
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
