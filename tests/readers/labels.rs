//! A file of labels, joined by id.

use ppe::diagram::{Reader, Reading};

use crate::support::*;

const TABLE: &str = "id,birth,death\n007,0,1\n7,0,2\n";

fn join(data: impl AsRef<[u8]>, labels: impl AsRef<[u8]>) -> ppe::Result<Reading> {
    read_with(&Reader::new().labels(folder(&[("labels", labels)]).path().join("labels")), data)
}

#[test]
fn labels_join_by_id_in_any_order_and_dialect() {
    let files = [
        "id,label\n7,b c\n007,a\n",
        "\u{feff}My labels\r\n\r\nClass;Sample ID\r\na;007\r\nb c;7\r\n",
        "7\tb c\n007\ta\n7\tb c\n",
        "specimen,diagnosis\n7,b c\n007,a\n",
        ",id,label,age\n0,7,b c,40\n1,007,a,50\n",
        "# id label\n007 a\n7 \"b c\"\n",
        r#"{"7": "b c", "007": "a"}"#,
        r#"[{"id": 7, "label": "b c"}, {"id": "007", "label": "a"}]"#,
    ];
    for file in files {
        let diagrams = join(TABLE, file).unwrap_or_else(|error| panic!("{file:?}: {error}")).diagrams;
        assert_eq!(values(diagrams.labels()), ["a", "b c"], "{file:?}");
    }
    let diagrams = join(TABLE, "id,group,split\n7,p,test\n007,q,train").unwrap().diagrams;
    assert_eq!([values(diagrams.groups()), values(diagrams.splits())], [["q", "p"], ["train", "test"]]);
}

#[test]
fn a_batch_without_ids_takes_labels_in_order() {
    let batch = npy("2, 1, 2", &[0.0, 1.0, 0.0, 2.0]);
    let savetxt = "1.000000000000000000e+00\n0.000000000000000000e+00\n";
    for labels in [
        b"1\n0\n",
        b"label\n1\n0".as_slice(),
        savetxt.as_bytes(),
        b"[1, 0]",
        b",y\n0,1\n1,0",
        b",0\n1,0\n0,1",
        &npy("2,", &[1.0, 0.0]),
    ] {
        assert_eq!(values(join(&batch, labels).unwrap().diagrams.labels()), ["1", "0"]);
    }
    assert_refused(join(&batch, "1\n0\n1\n"), &["3 labels for 2 diagrams"]);
    assert_refused(join(TABLE, "a\nb\n"), &["no id column"]);
}

#[test]
fn an_id_with_no_partner_is_named() {
    assert_refused(join(TABLE, "id,label\n7,a\n"), &["labels: ", "no row for the diagram(s) \"007\""]);
    assert_refused(join(TABLE, "id,label\n7,a\n007,a\n8,b\n"), &["no diagram for its id(s) \"8\""]);
    assert_refused(join(TABLE, "8,a\n7,a\n007,b\n"), &["\"8\""]);
    assert_refused(join(TABLE, "id,label\n7,a\n007,a\n7,b\n"), &["\"7\": it has two labels"]);
    assert_refused(join(TABLE, "id,label\n7,a\n007,\n"), &["\"007\" has no label"]);
}

#[test]
fn files_are_found_by_their_names_and_the_labels_are_no_diagram() {
    let folder = folder(&[
        ("a.txt", "0 1.5"),
        ("b.txt", "0 2.5"),
        ("labels.csv", "file,label\ndata/b.txt,x\na.txt,y\n"),
    ]);
    let reading = Reader::new().labels(folder.path().join("labels.csv")).read(&[folder.path()]).unwrap();
    assert_eq!(values(reading.diagrams.labels()), ["y", "x"]);
}

#[test]
fn the_row_numbers_of_r_are_no_ids() {
    let reading =
        join(npy("2, 1, 2", &[0.0, 1.0, 0.0, 2.0]), "\"\",\"x\"\n\"1\",\"a\"\n\"2\",\"b\"\n").unwrap();
    assert_eq!(values(reading.diagrams.labels()), ["a", "b"]);
}

#[test]
fn a_spare_column_beside_groups_does_not_replace_the_labels() {
    let diagrams =
        join("id,label,birth,death\na,x,0,1\nb,y,0,2\n", "id,group,age\na,p,40\nb,q,50\n").unwrap().diagrams;
    assert_eq!([values(diagrams.labels()), values(diagrams.groups())], [["x", "y"], ["p", "q"]]);
}
