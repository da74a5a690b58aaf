//! Which rows on the diagonal are padding.

use ppe::diagram::Reader;

use crate::support::*;

/// Two diagrams of three points, as one array and as lists.
fn sizes(rows: [[f64; 2]; 6]) -> ppe::Result<[usize; 2]> {
    let stacked = read(npy("2, 3, 2", rows.as_flattened()))?.diagrams;
    let lists = serde_json::json!({"X": [rows[..3], rows[3..]], "ids": [0, 1]}).to_string();
    assert_eq!(points(&read(lists).unwrap().diagrams), points(&stacked));
    Ok([0, 1].map(|row| stacked.diagram(row).len()))
}

#[test]
fn one_filler_is_dropped_and_other_diagonal_rows_stay() {
    let (bar, zero) = ([0.25, 0.5], [0.0; 2]);
    assert_eq!(sizes([bar, bar, bar, bar, bar, zero]).unwrap(), [3, 2]);
    assert_eq!(sizes([bar, bar, bar, bar, [7.0; 2], [7.0; 2]]).unwrap(), [3, 1]);
    assert_eq!(sizes([bar, bar, [0.5; 2], [0.75; 2], zero, zero]).unwrap(), [3, 1]);
    assert_eq!(sizes([bar, bar, bar, bar, bar, [7.0; 2]]).unwrap(), [3, 3]);
    assert_eq!(sizes([bar, [0.1; 2], [0.2; 2], bar, [0.3; 2], [0.4; 2]]).unwrap(), [3, 3]);
    assert_eq!(sizes([[1.0; 2], bar, bar, [1.0; 2], bar, bar]).unwrap(), [3, 3]);
    let beside_nan = read(npy("2, 2, 2", &[0.25, 0.5, 0.0, 0.0, 0.0, 0.0, f64::NAN, f64::NAN])).unwrap();
    assert_eq!((beside_nan.diagrams.offsets(), beside_nan.padding), (&[0, 2, 3][..], 1));
}

#[test]
fn a_filler_for_each_diagram_is_refused_until_the_user_says() {
    let file = npy("2, 3, 2", &[0.25, 0.5, 3.0, 3.0, 3.0, 3.0, 0.25, 0.5, 4.0, 4.0, 4.0, 4.0]);
    assert_refused(read(&file), &["--diagonal drop", "--diagonal keep"]);
    let count = |keep| read_with(&Reader::new().keep_diagonal(keep), &file).unwrap().diagrams.points().len();
    assert_eq!([count(false), count(true)], [2, 6]);
    assert_eq!(
        read_with(&Reader::new().keep_diagonal(false), "1.5 1.5\n0 2.5").unwrap().diagrams.points(),
        [[0.0, 2.5]]
    );
}

#[test]
fn a_last_column_of_dimensions_does_not_make_points_padding() {
    let rows = [
        [0.1, 0.5, 0.0],
        [0.2, 0.2, 0.0],
        [0.3, 0.3, 0.0],
        [0.1, 0.5, 0.0],
        [0.4, 0.4, 0.0],
        [0.6, 0.6, 0.0],
    ];
    assert_eq!(read(npy("2, 3, 3", rows.as_flattened())).unwrap().diagrams.points().len(), 6);
}

#[test]
fn a_filler_may_come_first_but_a_lone_zero_is_a_point() {
    let (bar, zero) = ([0.25, 0.5], [0.0; 2]);
    assert_eq!(sizes([zero, zero, bar, zero, bar, bar]).unwrap(), [1, 2]);
    assert_eq!(sizes([bar, zero, bar, zero, bar, bar]).unwrap(), [3, 3]);
}

#[test]
fn one_array_loses_its_filler_in_a_list_as_in_a_stack() {
    let rows = [[0.25, 0.5], [7.0; 2], [7.0; 2]];
    let list = serde_json::json!({"X": [rows], "ids": [0]}).to_string();
    for file in [npy("1, 3, 2", rows.as_flattened()), list.into()] {
        assert_eq!(read(file).unwrap().diagrams.points(), [[0.25, 0.5]]);
    }
}
