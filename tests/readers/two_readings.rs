//! Input that could mean two things, and options that would have no effect.

use ppe::Diagrams;
use ppe::diagram::{Parts, Reader};

use crate::support::*;

fn parts(parts: Parts) -> Reader {
    Reader::new().parts(parts)
}

#[test]
fn a_few_arrays_are_refused_in_any_order_unless_their_births_decide() {
    let (open, closed, components) = ("[[0.1, Infinity]]", "[[0.2, 0.6], [0.3, 0.7]]", "[[0, 0.5]]");
    for arrays in [[open, closed], [closed, open], [closed, components]] {
        let file = format!("[{}]", arrays.join(","));
        assert_refused(read(&file), &["--parts diagrams", "--parts channels"]);
        let counts = [Parts::Diagrams, Parts::Channels]
            .map(|own| read_with(&parts(own), &file).unwrap().diagrams.len());
        assert_eq!(counts, [2, 1]);
    }
    let count = |arrays: &[&str]| read(format!("[{}]", arrays.join(","))).unwrap().diagrams.len();
    assert_eq!([count(&[components, closed]), count(&[components; 2]), count(&[closed; 5])], [1, 2, 5]);
    assert_eq!(read(format!(r#"{{"dgms": [{open}, {closed}]}}"#)).unwrap().diagrams.channels(), [0, 1, 1]);
}

#[test]
fn a_few_keys_may_be_samples_or_filtrations() {
    let file = r#"{"rips": [[0, 1]], "alpha": [[0, 2]]}"#;
    assert_refused(read(file), &["2 keys", "--parts"]);
    assert_eq!(
        read_with(&parts(Parts::Channels), file).unwrap().diagrams.channel_names().unwrap(),
        ["alpha", "rips"]
    );
    let files = ["a.json", "b.json"].map(|name| (name, r#"{"at0": [[0, 1]], "at90": [[0, 2]]}"#));
    assert_refused(read_all(&Reader::new(), &files), &["which every file has", "--parts"]);
    assert_eq!(read_all(&parts(Parts::Channels), &files).unwrap().diagrams.ids().unwrap(), ["a", "b"]);
}

#[test]
fn whole_deaths_are_not_taken_for_dimensions() {
    let rows = [0.0, 0.0, 2.0, 0.0, 0.0, 3.0, 1.0, 1.0, 3.0];
    for file in [npy("3, 3", &rows), npy("2, 3, 3", &rows.repeat(2)), "0 0.5 1\n0 0.25 2\n0 0.5 2\n".into()] {
        assert_refused(read(&file), &["--columns dim,birth,death", "--columns birth,death,dim"]);
        assert_eq!(read_with(&columns("dim,birth,death"), &file).unwrap().diagrams.channels()[0], 0);
    }
}

#[test]
fn two_rows_may_be_births_above_deaths() {
    for file in [
        npy("2, 3", &[0.0, 0.1, 0.2, 1.0, 0.5, 0.7]),
        "0 0 0.5\n1 2 0.9\n".into(),
        "0.0 0.1 0.2\n1.0 0.5 0.7\n".into(),
    ] {
        assert_refused(read(&file), &["shape (2, 3)", "transpose"]);
        assert_eq!(read_with(&columns("dim,birth,death"), &file).unwrap().diagrams.channels(), [0, 1]);
    }
    assert_eq!(read("0 0.1 0.2\n1 0.5 0.7\n").unwrap().diagrams.channels(), [0, 1]);
}

#[test]
fn a_point_may_separate_thousands() {
    for file in ["birth;death\n1.250;2.000\n", "birth\tdeath\n1.250\t2.000\n800\t950\n"] {
        assert_refused(read(file), &["1.250", "--decimal-point"]);
        assert_eq!(
            read_with(&Reader::new().decimal_point(true), file).unwrap().diagrams.points()[0],
            [1.25, 2.0]
        );
    }
    for file in ["birth;death\n0.250;2.000\n", "birth,death\n1.250,2.000\n"] {
        assert_eq!(read(file).unwrap().diagrams.points()[0][1], 2.0);
    }
}

#[test]
fn an_id_may_start_with_a_hash() {
    for (file, ids) in
        [("#1,0,1\n#1,0,2\nb,0,3\n", ["#1", "b"]), ("# a remark\n#1 0 1\n%2 0 2\n", ["#1", "%2"])]
    {
        assert_eq!(read_with(&columns("id,birth,death"), file).unwrap().diagrams.ids().unwrap(), ids);
    }
    assert_refused(read("#1,0,1\n#2,0,2\n"), &["\"#1\"", "--columns id,"]);
    let labels = folder(&[("labels", "#1,x\nb,y\n")]);
    let reading =
        read_with(&Reader::new().labels(labels.path().join("labels")), "id,birth,death\n#1,0,1\nb,0,2\n");
    assert_eq!(values(reading.unwrap().diagrams.labels()), ["x", "y"]);
}

#[test]
fn text_that_looks_the_same_is_the_same() {
    let table =
        "id,label,birth,death\nS 1,a b,0,1\nS\u{a0}1,a b,0,2\n\u{200b}S\u{202f}1\u{a0},a\u{a0}b,0,3\n";
    assert_eq!(read(table).unwrap().diagrams.ids().unwrap(), ["S 1"]);
    let set = Diagrams::from_diagrams([[], []]).unwrap().with_ids(["a b", "a\u{a0}b"]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    set.save_csv(folder.path().join("set.csv")).unwrap();
    assert_eq!(Reader::new().read(&[folder.path().join("set.csv")]).unwrap().diagrams, set);
}

#[test]
fn ids_that_never_repeat_may_number_the_points() {
    let table =
        format!("bar_id,birth,death\n{}", (0..8).map(|row| format!("{row},0,{row}.5\n")).collect::<String>());
    assert_refused(read(&table), &["--columns _=bar_id", "--columns id=bar_id"]);
    assert_eq!(read_with(&columns("_=bar_id"), &table).unwrap().diagrams.len(), 1);
    let (set, folder) =
        (read_with(&columns("id=bar_id"), &table).unwrap().diagrams, tempfile::tempdir().unwrap());
    set.save_csv(folder.path().join("set.csv")).unwrap();
    assert_eq!((set.len(), Reader::new().read(&[folder.path().join("set.csv")]).unwrap().diagrams), (8, set));
}

#[test]
fn a_first_row_of_0_and_1_above_integers_may_be_a_header() {
    let file = "0,1\n3,5\n4,9\n2,7\n1,8\n";
    assert_refused(read(file), &["pandas", "--columns birth,death"]);
    assert_eq!(read_with(&columns("birth,death"), file).unwrap().diagrams.points().len(), 5);
}

#[test]
fn an_option_with_nothing_to_act_on_is_refused() {
    let (table, array) = (b"birth,death\n0,1\n".to_vec(), npy("1, 2", &[0.0, 1.0]));
    let folder = tempfile::tempdir().unwrap();
    Diagrams::single([(0, 0.0, 1.0)]).unwrap().save(folder.path().join("own.npz")).unwrap();
    let own = std::fs::read(folder.path().join("own.npz")).unwrap();
    let cases = [
        (parts(Parts::Channels), &table, "--parts does not apply"),
        (columns("death,birth,dim"), &b"[[0, [0, 1]]]".to_vec(), "--columns does not apply"),
        (columns("birth,death"), &own, "--columns does not apply"),
        (columns("label=kind"), &array, "no column \"kind\""),
        (Reader::new().essential(-1.0), &own, "--essential does not apply"),
        (Reader::new().decimal_comma(true), &array, "--decimal-comma does not apply"),
        (Reader::new().encoding("latin1").unwrap(), &array, "--encoding does not apply"),
    ];
    for (reader, file, fault) in cases {
        assert_refused(read_with(&reader, file), &[fault]);
        assert_eq!(read_with(&reader.allow_unused_options(true), file).unwrap().diagrams.len(), 1);
    }
    assert_refused(
        read_all(&parts(Parts::Channels), &[("a/x.txt", "0 1.5"), ("b/y.txt", "0 1.5")]),
        &["--parts does not"],
    );
}

#[test]
fn a_markdown_fence_is_no_part_of_a_format() {
    assert!(read("```json\n[[0, 1]]\n```\n").is_err() && read("```\n0 1.5\n```\n").is_err());
}

#[test]
fn a_lifetime_is_not_taken_for_a_death_or_a_dimension() {
    for file in ["0 0.4 0.4\n0 0.5 0.5\n0 0.7 0.7\n0 0.8 0.8\n", "10 14 4\n20 25 5\n12 13 1\n11 13 2\n"] {
        assert_refused(read(file), &["lifetimes", "--columns birth,death,_"]);
    }
}

#[test]
fn a_dimension_may_be_spelled_in_many_ways_in_a_name() {
    for name in ["left_#d.txt", "left_#dim.txt", "left-d#.txt", "leftH#.txt", "leftDim#.txt"] {
        let files = [(name.replace('#', "0"), "0 1.5"), (name.replace('#', "1"), "0.5 1.5")];
        let diagrams = read_all(&Reader::new(), &files).unwrap().diagrams;
        assert_eq!(diagrams.ids().unwrap(), ["left"], "{name}");
        assert_eq!(diagrams.channels(), [0, 1]);
    }
}
