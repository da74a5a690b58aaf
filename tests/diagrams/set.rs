use ppe::Diagrams;
use ppe::diagram::Categories;

use crate::support::{assert_refused, points_of};

fn three() -> Diagrams {
    Diagrams::from_diagrams([vec![(0, 0.0, 1.0), (1, 2.0, f64::INFINITY)], vec![], vec![(1, 5.0, 4.0)]])
        .unwrap()
}

#[test]
fn empty_diagrams_keep_their_rows() {
    let diagrams = three();
    assert_eq!(diagrams.offsets(), [0, 2, 2, 3]);
    assert_eq!(points_of(&diagrams, 2), [(1, 5.0, 4.0)]);
    assert_eq!(diagrams.id(2), "2");
}

#[test]
fn a_bad_point_is_named_and_changes_nothing() {
    let mut diagrams = three();
    assert_refused(diagrams.push([(0, 0.0, 1.0), (0, 0.0, f64::NAN)]), "diagram 3, point 1");
    assert_refused(diagrams.push([(0, f64::NEG_INFINITY, 1.0)]), "the birth is -inf");
    assert_eq!(diagrams, three());
}

#[test]
fn columns_must_fit_the_diagrams() {
    assert_refused(three().with_labels([0, 1]), "`labels` has 2 entries for 3 diagrams");
    assert_refused(three().with_ids(["a"]), "`ids` has 1 entries");
    assert_refused(three().with_channel_names(["H0"]), "channel 1 is in use");
    assert_refused(three().with_channel_names(["H", "H"]), "two channels are named \"H\"");
    assert_refused(three().with_labels([0, 1, 0]).unwrap().push([]), "has labels");
    assert_refused(
        three().with_channel_names(["a", "b"]).unwrap().push([(2, 0.0, 1.0)]),
        "channel 2 is in use",
    );
}

#[test]
fn classes_sort_as_numbers_only_if_all_are() {
    let numbers = Categories::new([10, -1, 2, 10]);
    assert_eq!(numbers.names(), ["-1", "2", "10"]);
    assert_eq!(numbers.codes(), [2, 0, 1, 2]);
    assert_eq!(Categories::new(["2", "b", "10"]).names(), ["10", "2", "b"]);
    assert_eq!(Categories::new(["7", "007"]).names(), ["007", "7"]);
}

#[test]
fn a_subset_keeps_ids_and_class_codes() {
    let whole = three().with_labels(["a", "b", "c"]).unwrap().with_ids(["x", "y", "z"]).unwrap();
    let part = whole.subset(&[2, 0]).unwrap();
    assert_eq!(part.diagram(0), whole.diagram(2));
    assert_eq!(part.diagram(1), whole.diagram(0));
    assert_eq!(part.labels().unwrap().codes(), [2, 0]);
    assert_eq!(part.ids().unwrap(), ["z", "x"]);
    assert_refused(whole.subset(&[3]), "no diagram 3 in a set of 3");
}

#[test]
fn room_that_cannot_be_had_is_only_a_hint() {
    for (diagrams, points) in [(usize::MAX, 1), (1, usize::MAX)] {
        let mut set = Diagrams::with_capacity(diagrams, points);
        set.push([(1, 0.4, 0.9)]).unwrap();
        assert_eq!(set.points(), [[0.4, 0.9]]);
    }
}
