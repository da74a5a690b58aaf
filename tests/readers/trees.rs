//! NumPy and JSON files, beyond the stored samples.

use ppe::diagram::{Parts, Reader};

use crate::support::*;

#[test]
fn the_reading_of_several_arrays_is_noted_and_can_be_chosen() {
    let file = npz(&[("arr_0", npy("1, 2", &[0.0, 1.0])), ("arr_1", npy("1, 2", &[2.0, 3.0]))]);
    let reading = read(&file).unwrap();
    assert_eq!(points(&reading.diagrams), [[(0, 0.0, 1.0), (1, 2.0, 3.0)]]);
    assert_noted(&reading, "--parts diagrams");
    let reading = read_with(&Reader::new().parts(Parts::Diagrams), &file).unwrap();
    assert_eq!(points(&reading.diagrams), [[(0, 0.0, 1.0)], [(0, 2.0, 3.0)]]);
}

#[test]
fn lists_under_keys_are_classes_or_filtrations_and_never_merged() {
    let (one, two) = ("[[0, [0, 1]]]", "[[1, [2, 3]]]");
    let diagrams = read(format!(r#"{{"ring": [{one}, {two}], "line": [{one}]}}"#)).unwrap().diagrams;
    assert_eq!(
        (values(diagrams.labels()), diagrams.offsets()),
        (vec!["ring", "ring", "line"], [0, 1, 2, 3].as_slice())
    );
    let alike = format!(r#"{{"a": [{one}, {one}], "b": [{two}, {two}]}}"#);
    assert_refused(read(&alike), &["--parts diagrams", "--parts channels"]);
    assert_eq!(
        read_with(&Reader::new().parts(Parts::Channels), &alike).unwrap().diagrams.channel_names().unwrap(),
        ["a H0", "b H1"]
    );
    let classes = read_with(&Reader::new().parts(Parts::Diagrams), &alike).unwrap().diagrams;
    assert_eq!(values(classes.labels()), ["a", "a", "b", "b"]);
    assert_refused(read(format!("[[{one}, {two}], [{one}]]")), &["list of 2 diagrams"]);
}

#[test]
fn an_object_of_labels_joins_by_key_and_a_cloud_beside_dimensions_must_be_dismissed() {
    let file = r#"{"diagrams": {"a": {"H1": [[1, 2]], "cloud": [[5, 6]]}, "b": []}, "labels": {"b": "y", "a": "x"}}"#;
    assert_refused(read(file), &["--columns _=cloud", "--parts channels"]);
    let reading = read_with(&columns("_=cloud"), file).unwrap();
    assert_eq!(points(&reading.diagrams), [vec![(1, 1.0, 2.0)], vec![]]);
    assert_eq!(values(reading.diagrams.labels()), ["x", "y"]);
    assert_noted(&read(r#"{"dgm": [[1, 2]], "cloud": [[5, 6]]}"#).unwrap(), "left out \"cloud\"");
}

#[test]
fn only_a_batch_has_padding() {
    let values = [0.0, 1.0, 7.0, 7.0, 3.0, 2.0, 7.0, 7.0];
    let batch = read(npy("2, 2, 2", &values)).unwrap();
    assert_eq!((points(&batch.diagrams), batch.padding), (vec![vec![(0, 0.0, 1.0)], vec![(0, 3.0, 2.0)]], 2));
    assert_eq!(read(npy("4, 2", &values)).unwrap().diagrams.points().len(), 4);
    assert_eq!(read("[[[0, [1, 1]]], [[0, [2, 2]]]]").unwrap().diagrams.points().len(), 2);
}

#[test]
fn a_batch_that_may_be_point_clouds_is_noted() {
    let circle: Vec<_> = (0..20).flat_map(|step| [f64::from(step).cos(), f64::from(step).sin()]).collect();
    assert_noted(&read(npy("2, 10, 2", &circle)).unwrap(), "`ppe diagrams clouds`");
    let bars: Vec<_> = (0..40).map(f64::from).collect();
    assert!(!read(npy("2, 10, 2", &bars)).unwrap().notes.concat().contains("clouds"));
}

#[test]
fn named_diagrams_of_a_sample_are_named_channels() {
    let samples = r#"[{"id": "a", "diagrams": {"rips": [[0, [0, 1]]], "alpha": {"H1": [[2, 3]]}}},
                      {"id": "b", "diagrams": {"alpha": {"H1": [[4, "inf"]]}, "rips": []}}]"#;
    let batches = npz(&[
        ("rips_H0", npy("2, 1, 2", &[0.0, 1.0, 0.0, 0.0])),
        ("alpha_H1", npy("2, 1, 2", &[2.0, 3.0, 4.0, INF])),
    ]);
    for file in [samples.as_bytes(), &batches] {
        let diagrams = read(file).unwrap().diagrams;
        assert_eq!(diagrams.channel_names().unwrap(), ["alpha H1", "rips H0"]);
        assert_eq!(points(&diagrams), [vec![(1, 0.0, 1.0), (0, 2.0, 3.0)], vec![(0, 4.0, INF)]]);
    }
}

#[test]
fn an_array_with_an_id_column_is_a_long_table() {
    let file = npy("3, 4", &[5.0, 1.0, 0.5, 1.5, 3.0, 0.0, 0.0, 2.5, 5.0, 0.0, 0.0, 3.5]);
    assert_refused(read(&file), &["--columns id,dim,birth,death"]);
    let diagrams = read_with(&columns("id,dim,birth,death"), &file).unwrap().diagrams;
    assert_eq!(diagrams.ids().unwrap(), ["5", "3"]);
    assert_eq!(diagrams.offsets(), [0, 2, 3]);
}

#[test]
fn a_null_death_is_essential_and_noted_but_nan_is_refused() {
    let reading = read("[[0, null], [1, Infinity], [2, -Infinity]]").unwrap();
    assert_eq!(points(&reading.diagrams), [[(0, 0.0, INF), (0, 1.0, INF), (0, 2.0, -INF)]]);
    assert_noted(&reading, "null death");
    assert_refused(read("[[0, 1], [0, NaN]]"), &["row 1", "missing"]);
}

#[test]
fn what_holds_no_diagrams_is_refused() {
    let cases = [
        (r#"{"epochs": 3}"#, "none of its keys"),
        ("[[0, 1], [0]]", "equal length"),
        ("[[0, 1], [0, ", "not valid JSON"),
        (r#"[{"birth": 0, "death": 1}, {"birth": 0}]"#, "record 1"),
        (r#"[{"id": "a", "dgms": []}, {"id": "a", "dgms": []}]"#, "two diagrams have the id \"a\""),
        ("PAR1....", "read_parquet"),
    ];
    for (file, cause) in cases {
        assert_refused(read(file), &[cause]);
    }
}

#[test]
fn other_keys_may_lie_beside_the_splits() {
    let reading = read(
        r#"{"X_train": [[[0, 1]], [[0, 2]]], "y_train": [0, 1], "X_test": [[[0, 3]]], "y_test": [1], "class_names": ["a", "b"]}"#,
    )
    .unwrap();
    assert_eq!(values(reading.diagrams.labels()), ["0", "1", "1"]);
    assert_eq!(values(reading.diagrams.splits()), ["train", "train", "test"]);
    assert_noted(&reading, "left out \"class_names\"");
}

#[test]
fn keys_that_look_like_numbers_or_splits_are_ids_in_their_own_order() {
    let ids = |file: &str| read(file).unwrap().diagrams.ids().unwrap().join(" ");
    assert_eq!(ids(r#"{"205": [[0, 1]], "101": [[0.5, 0.7]]}"#), "205 101");
    assert_eq!(
        ids(r#"{"train_1": [[0, 1]], "train_2": [[0.5, 1]], "test_1": [[0, 3]]}"#),
        "train_1 train_2 test_1"
    );
    let diagrams = read(r#"{"17": [[0, 1]], "3": [[0, 2]], "labels": ["a", "b"]}"#).unwrap().diagrams;
    assert_eq!(diagrams.ids().unwrap(), ["17", "3"]);
    assert_eq!(values(diagrams.labels()), ["a", "b"]);
    assert_eq!(
        points(&read(r#"{"1": [[0.5, 0.7]], "0": [[0, 1]]}"#).unwrap().diagrams),
        [[(1, 0.5, 0.7), (0, 0.0, 1.0)]]
    );
}
