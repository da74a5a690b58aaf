//! Layouts of published collections, and the choice of channels.

use ppe::diagram::{Parts, Reader};

use crate::support::*;

/// Two samples, each with a file for dimensions 0 and 1.
fn by_dimension(name: &str, births: [&str; 2]) -> Vec<(String, String)> {
    let file = |sample, dim: usize| {
        (name.replace('@', sample).replace('#', &dim.to_string()), format!("{} 2.5\n", births[dim]))
    };
    vec![file("left", 0), file("left", 1), file("right", 0), file("right", 1)]
}

#[test]
fn the_dimension_may_lie_anywhere_in_a_path() {
    let expected = [[(0, 0.5, 2.5), (1, 1.5, 2.5)]; 2];
    let certain = ["dim#_@.txt", "@_H#_rips.txt", "dim#/@.txt", "@/dimension_#.txt"];
    for name in
        certain.into_iter().chain(["@_ph#.txt", "@_#.txt", "@/pd#.txt", "#_@.txt", "@/out_#.txt", "H#/@.txt"])
    {
        let files = by_dimension(name, ["0.5", "1.5"]);
        match read_all(&Reader::new(), &files) {
            reading if certain.contains(&name) => assert_eq!(points(&reading.unwrap().diagrams), expected),
            reading => assert_refused(reading, &["--parts diagrams", "--parts channels"]),
        }
        assert_eq!(
            points(&read_all(&Reader::new().parts(Parts::Channels), &files).unwrap().diagrams),
            expected,
            "{name}"
        );
        assert_eq!(read_all(&Reader::new().parts(Parts::Diagrams), &files).unwrap().diagrams.len(), 4);
    }
}

#[test]
fn births_at_zero_tell_dimensions_from_samples() {
    let count = |births| read_all(&Reader::new(), &by_dimension("@_#.txt", births)).unwrap().diagrams.len();
    assert_eq!([count(["0", "1.5"]), count(["0", "0"])], [2, 4]);
}

#[test]
fn numbered_samples_need_no_option() {
    for (name, numbers) in [
        ("@/s#.txt", 0..2),
        ("@/#.txt", 0..3),
        ("@_#.txt", 1..4),
        ("@/a_#.txt", 0..5),
        ("@/slice_#.txt", 0..2),
        ("@/H#.txt", 1..7),
    ] {
        let file =
            |sample, number: usize| (name.replace('@', sample).replace('#', &number.to_string()), "0.5 1.5");
        let files: Vec<_> =
            numbers.flat_map(|number| [file("left", number), file("right", number)]).collect();
        assert_eq!(read_all(&Reader::new(), &files).unwrap().diagrams.len(), files.len(), "{name}");
    }
}

#[test]
fn files_may_be_filtrations_or_tables_of_one_dimension() {
    for names in [["a_up", "a_down", "b_up", "b_down"], ["a/up", "a/down", "b/up", "b/down"]] {
        let diagrams =
            read_all(&Reader::new().parts(Parts::Channels), &names.map(|name| (name, "1 0.5 1.5")))
                .unwrap()
                .diagrams;
        assert_eq!(
            (diagrams.ids().unwrap().join(" "), diagrams.channel_names().unwrap().join(",")),
            ("a b".into(), "down H1,up H1".into())
        );
    }
    let tables = [("H0.csv", "id,dim,birth,death\na,0,0,1\nb,0,0,2"), ("H1.csv", "id,birth,death\nb,1,2")];
    assert_eq!(
        points(&read_all(&Reader::new(), &tables).unwrap().diagrams),
        [vec![(0, 0.0, 1.0)], vec![(0, 0.0, 2.0), (1, 1.0, 2.0)]]
    );
}

#[test]
fn perseus_needs_no_option() {
    let files = [("a_0.txt", "1 -1\n2 3\n"), ("a_1.txt", "4 6\n"), ("a_betti.txt", "\n1 1 0\n2 2 0\n")];
    assert_eq!(
        points(&read_all(&Reader::new(), &files).unwrap().diagrams),
        [[(0, 1.0, INF), (0, 2.0, 3.0), (1, 4.0, 6.0)]]
    );
}

#[test]
fn dipha_marks_essential_points_by_a_negative_dimension() {
    let (text, values) =
        ("-1 0.25 9\n1 0.5 0.75\n-2 0.5 9\n", [-1.0, 0.25, 9.0, 1.0, 0.5, 0.75, -2.0, 0.5, 9.0]);
    for file in [text.into(), format!("dim birth death\n{text}").into(), npy("3, 3", &values)] {
        assert_eq!(points(&read(file).unwrap().diagrams), [[(0, 0.25, INF), (1, 0.5, 0.75), (1, 0.5, INF)]]);
    }
    assert_refused(read("dim birth death\n-1 -1 -1\n"), &["dimension \"-1\""]);
}

#[test]
fn binary_files_are_named() {
    assert_refused(read([8_067_171_840_u64, 2, 0].map(u64::to_le_bytes).concat()), &["DIPHA", "np.fromfile"]);
    assert_refused(read("RDX3\nX\n\0\0\0\x03"), &[".rda", "write.csv"]);
    assert_refused(read_all(&Reader::new(), &[("a.RData", "BZh91AY")]), &["R's data file"]);
}

#[test]
fn only_the_chosen_channels_are_read() {
    let chosen = |channels: &[&str], file| read_with(&Reader::new().channels(channels), file);
    let dims = "id,dim,birth,death\na,0,0,1\na,1,2,3\nb,0,0,4\nb,2,5,6\n";
    assert_eq!(
        points(&chosen(&["1", "H2", "3"], dims).unwrap().diagrams),
        [[(1, 2.0, 3.0)], [(2, 5.0, 6.0)]]
    );
    let named = "filtration,dim,birth,death\nrips,0,0,1\nrips,1,2,3\nalpha,1,4,5\n";
    for (choice, names, deaths) in [
        ("rips", "rips H0,rips H1", vec![1.0, 3.0]),
        ("1", "alpha H1,rips H1", vec![3.0, 5.0]),
        ("rips H1", "rips H1", vec![3.0]),
    ] {
        let diagrams = chosen(&[choice], named).unwrap().diagrams;
        assert_eq!(diagrams.channel_names().unwrap().join(","), names);
        assert!(diagrams.points().iter().map(|point| point[1]).eq(deaths));
    }
    for (choice, file) in [("cech", named), ("5", dims), ("0", "0.5 1.5")] {
        assert_refused(chosen(&[choice], file), &["no channel", "--channels"]);
    }
}
