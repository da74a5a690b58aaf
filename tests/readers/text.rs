//! Text tables and Ripser's output.

use ppe::diagram::Reader;

use crate::support::*;

const CLEAN: [Point; 3] = [(0, 0.0, 0.5), (0, 0.0, INF), (1, 0.75, 1.25)];

#[test]
fn every_dialect_gives_the_clean_result() {
    let files = [
        "dim,birth,death\n0,0,0.5\n0,0,inf\n1,0.75,1.25\n",
        "\u{feff}DIM;Birth;DEATH\r\n0;0;0,5\r\n;;\r\n0;0;INF\r\n1;0,75;1,25",
        "sep=;\ndim;birth;death;\n0;0;0,5;\n0;0;∞;\n1;0,75;1,25;\n",
        "Birth and death times, run 3\n\nExported,2024-05-01\nDimension,Birth (nm),Death (nm)\n0,0,.5\n0,0,Infinity\n1,7.5e-1,1.25\n",
        "dim\tbirth\tdeath\r0\t0\t0,5\r0\t0\t1.79769e+308\r1\t0,75\t1,25\r",
        " dim , birth , death \n H0 , 0 , 0.5 \n   \n H0 , 0 , +Inf \n H1 , 0.75 , 1.25 \n",
        "| dim | birth | death |\n|---|---|---|\n| 0 | 0 | 0.5 |\n| 0 | 0 | inf |\n| 1 | 0.75 | 1.25 |\n",
        "\"dimension\" \"Death\" \"Birth\"\n\"1\" 0 0.5 0\n\"2\" 0 Inf 0\n\"3\" 1 1.25 0.75\n",
        "\"\",\"V1\",\"V2\",\"V3\"\n\"1\",0,0,0.5\n\"2\",0,0,Inf\n\"3\",1,0.75,1.25\n",
        "# birth death dim\n0 0.5 0.0e0\n0 3.40282e+38 0.0e0\n0.75 1.25 1.0e0\n",
        "# dimension, birth and death\n0 0 0.5\n# a remark\n0\t0  1.#INF # never dies\n  1 0.75 1.25 \n",
        "Persistence diagram\n0 0 0,5\n0 0 inf\n1 0,75 1,25\n",
        "2  0 0 0.5 \n2  0 0 inf \n2  1 0.75 1.25 \n",
        "0,0.5,0,\n0,2147483647,0,\n0.75,1.25,1,\n",
        "size,10,20\ndim,birth,death\n0,0,\"0,5\"\n0,0,inf\n1,0.75,1.25\n",
        ",0,1,2,\n0,0,0,0.5,\n1,0,0,inf,\n2,1,0.75,1.25,\n",
        "\"1\" 0 0 0.5\n\"2\" 0 0 Inf\n\"3\" 1 0.75 1.25\n",
        "[(0, (0.0, 0.5)), (0, (0.0, inf)), (1, (0.75, 1.25))]",
        "(0, (0.0, 0.5))\n(0, (0.0, inf))\n(1, (0.75, 1.25))\n",
        "0, 0, 0.5\n0, 0, inf\n1, 0.75, 1.25\n",
        "feature,birth,death\nH0,0,0.5\nH0,0,inf\nH1,0.75,1.25\n",
        "colour,hom_deg,birth,death\nred,0,0,0.5\n#ff0000,0,0,inf\n# a remark\n#00f,1,0.75,1.25\n",
        "0,0,0.5,1,2,0,3,4,0\n0,0,1.79769e+308,1,2,0,-1,-1,-1\n1,0.75,1.25,1,2,0,3,4,0\n",
        "value range: [0.5,2]\npersistence intervals in dim 0:\n [0,0.5)\n [0, )\npersistence intervals in dim 1:\n [0.75,1.25):  {[0,1], [1,2]}\npersistence intervals in dim 2:\n",
    ];
    for file in files {
        let reading = read(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        assert_eq!(points(&reading.diagrams), [CLEAN], "{file:?}");
    }
}

#[test]
fn points_on_and_under_the_diagonal_stay() {
    let reading = read("type,dim,birth,death\nOrd,0,1,1\nRel,1,2,−0.5\nExt,0,3,-Inf\n").unwrap();
    assert_eq!(points(&reading.diagrams), [[(0, 1.0, 1.0), (1, 2.0, -0.5), (0, 3.0, -INF)]]);
    assert_eq!(reading.diagrams.labels(), None);
    assert_noted(&reading, "left out \"type\"");
}

#[test]
fn components_alone_may_have_their_dimension_last() {
    assert_eq!(points(&read("0 0.5 0\n0 inf 0\n").unwrap().diagrams), [[(0, 0.0, 0.5), (0, 0.0, INF)]]);
}

#[test]
fn spellings_of_one_word_are_one_label() {
    let labels = |words: &[&str]| {
        let rows: String = words.iter().enumerate().map(|(id, word)| format!("{id},{word},0,1\n")).collect();
        values(read(format!("id,label,birth,death\n{rows}")).unwrap().diagrams.labels()).join(" ")
    };
    assert_eq!(labels(&["RING", "Ring", " Ring ", "caf\u{e9}", "cafe\u{301}"]), "Ring Ring Ring café café");
    assert_eq!(labels(&["Aa", "aa"]), "Aa aa");
    assert_eq!(labels(&["AaBb", "aabb", "AABB", "aB3x", "Ab3X"]), "AaBb aabb AABB aB3x Ab3X");
    assert_eq!(labels(&["1", "1.0", "1", "1.1", "1.10"]), "1 1 1 1.1 1.10");
    assert_eq!(read("id,birth,death\nabc,0,1\nABC,0,1\n").unwrap().diagrams.ids().unwrap(), ["abc", "ABC"]);
    assert_eq!(labels(&["'BAT'", "'bat'"]), "BAT bat");
}

#[test]
fn files_with_no_points_are_one_empty_diagram() {
    for file in ["", "\n\n", "# nothing\n", "dim,birth,death\n", "# birth death\n", ",0,1\n", "[]"] {
        assert_eq!(points(&read(file).unwrap().diagrams), [[]], "{file:?}");
    }
    assert!(read("id,birth,death\n").unwrap().diagrams.is_empty());
}

#[test]
fn a_long_table_keeps_ids_in_order_and_empty_diagrams() {
    let table = "id,label,patient,fold,birth,death\n#2,b,p,0,0,1\nnone,a,p,1,,\n01,a,q,1,0,2\nid,label,patient,fold,birth,death\n#2,,,,0,3\n";
    let diagrams = read(table).unwrap().diagrams;
    assert_eq!(diagrams.ids().unwrap(), ["#2", "none", "01"]);
    assert_eq!(points(&diagrams), [vec![(0, 0.0, 1.0), (0, 0.0, 3.0)], vec![], vec![(0, 0.0, 2.0)]]);
    assert_eq!(values(diagrams.labels()), ["b", "a", "a"]);
    assert_eq!(values(diagrams.groups()), ["p", "p", "q"]);
    assert_eq!(values(diagrams.splits()), ["0", "1", "1"]);
}

#[test]
fn filtrations_are_named_channels_whatever_the_order_of_rows() {
    let diagrams =
        read("id,filtration,dim,birth,death\na,rips,1,1,2\na,alpha,0,0,1\nb,rips,0,0,3\n").unwrap().diagrams;
    assert_eq!(diagrams.channel_names().unwrap(), ["alpha H0", "rips H0", "rips H1"]);
    assert_eq!(diagrams.channels(), [2, 0, 1]);
    let diagrams = read("channel,birth,death\nup,1,2\ndown,2,1\n").unwrap().diagrams;
    assert_eq!(diagrams.channel_names().unwrap(), ["down", "up"]);
}

#[test]
fn what_is_ambiguous_is_refused_and_an_option_settles_it() {
    let first = |reader: Reader, file: &[u8]| points(&read_with(&reader, file).unwrap().diagrams)[0][0];
    let cases: [(&[u8], &str, Reader, Point); 12] = [
        (
            b"0 5 0\n1 6 0\n2 7 1\n3 9 1\n",
            "--columns birth,death,dim",
            columns("birth,death,dim"),
            (0, 0.0, 5.0),
        ),
        (b",0,1\na,0.5,1\na,0,2\nb,0,3\n", "--columns id=", columns("id="), (0, 0.5, 1.0)),
        (b"birth,death,birth.1,death.1\n0,1,2,3\n", "_=birth.1", columns("_=birth.1"), (0, 0.0, 1.0)),
        (b"# dim 0\n0 1.5\n# dim 1\n1 2.5\n", "--columns birth,death", columns("birth,death"), (0, 0.0, 1.5)),
        (b"0 1 2\n1 2 2\n", "--columns birth,death,dim", columns("birth,death,dim"), (2, 0.0, 1.0)),
        (b"a,0,0.5,1\nb,0,0.5,2\n", "--columns id,", columns("id,dim,birth,death"), (0, 0.5, 1.0)),
        (b"from,until\n1,2\n", "--columns birth=NAME", columns("birth=from,death=until"), (0, 1.0, 2.0)),
        (b"birth,lifetime\n1,2\n", "\"lifetime\"", columns("birth,death"), (0, 1.0, 2.0)),
        (b"file,name,birth,death\na,b,1,2\n", "id=file", columns("id=file"), (0, 1.0, 2.0)),
        (
            b"birth\tdeath\n1,250\t2,500\n",
            "--decimal-comma",
            Reader::new().decimal_comma(true),
            (0, 1.25, 2.5),
        ),
        (b"birth,death\n1,\n", "--essential nan", Reader::new().essential(f64::NAN), (0, 1.0, INF)),
        (
            b"id,birth,death\ncaf\xe9,1,2\n",
            "--encoding",
            Reader::new().encoding("latin1").unwrap(),
            (0, 1.0, 2.0),
        ),
    ];
    for (file, advice, reader, point) in cases {
        assert_refused(read(file), &[advice]);
        assert_eq!(first(reader, file), point);
    }
    assert_refused(read("0 1.5\n0 -1\n"), &["--essential -1", "--essential inf"]);
    assert_eq!(first(Reader::new().essential(INF), b"0 -1\n"), (0, 0.0, -1.0));
    assert_eq!(first(Reader::new().essential(-1.0), b"0 -1\n"), (0, 0.0, INF));
}

#[test]
fn faults_are_named_with_their_line() {
    let cases: [(&str, &[&str]); 18] = [
        ("NA 0.5\n0.7 3.5\n", &["line 1", "birth is missing"]),
        ("id,label,birth,death\nx,A,0,1\nx,a,0,1\n", &["line 3", "two labels"]),
        ("0,0,1.5\n#DIV/0!,0,2.5\n", &["line 2", "#DIV/0!"]),
        ("# birth lifetime\n0 1.5\n", &["both a birth and a death"]),
        ("birth,death\r\n\r\n0,1\r\n\r\n0.2.5,1\r\n", &["data: line 5", "\"0.2.5\""]),
        ("birth,death\r0,1\r0,NaN\r", &["line 3", "missing"]),
        ("birth,death\n-inf,1\n", &["line 2", "birth is -inf"]),
        ("dim,birth,death\n0.5,0,1\n", &["line 2", "dimension \"0.5\""]),
        ("birth,death\n0,1\n0,5,1,5\n", &["line 3", "4 cell"]),
        ("0 0 1.5\n0 1.5\n", &["line 2", "missing"]),
        ("0.5 oops\n0 1.5\n", &["line 1", "\"oops\""]),
        ("birth;death\n0,5;1.500\n", &["both commas"]),
        ("id,label,birth,death\nx,a,0,1\nx,b,0,1\n", &["line 3", "\"x\": it has two labels"]),
        ("id,label,birth,death\nx,a,0,1\ny,NA,0,1\n", &["\"y\" has no label"]),
        ("who,label,birth,death\nx,a,0,1\ny,b,0,1\n", &["--columns id=NAME"]),
        ("x,y\n0.5,1\n", &["point cloud"]),
        ("Dear reader\n", &["no table"]),
        ("persistence intervals in dim 0:\n [0,0.5)\n [0,0.", &["line 3", "not an interval"]),
    ];
    for (file, words) in cases {
        assert_refused(read(file), words);
    }
    assert_refused(read_with(&columns("birth,death"), "0 0 1.5\n"), &["2 columns were named", "has 3"]);
    assert_refused(read_with(&columns("id=who"), "birth,death\n0,1\n"), &["no column \"who\""]);
}

#[test]
fn rows_of_nan_are_counted_as_dropped() {
    let reading = read("id,birth,death\na,0,1\na,NaN,NaN\nb,,\n").unwrap();
    assert_eq!((points(&reading.diagrams), reading.padding), (vec![vec![(0, 0.0, 1.0)], vec![]], 1));
}

#[test]
fn ids_may_come_round_in_any_order() {
    let rows: String = "abcabcacb".chars().zip(1..).map(|(id, death)| format!("{id},0,{death}\n")).collect();
    let deaths = [[1.0, 4.0, 7.0], [2.0, 5.0, 9.0], [3.0, 6.0, 8.0]];
    let diagrams = read(format!("id,birth,death\n{rows}")).unwrap().diagrams;
    assert_eq!(points(&diagrams), deaths.map(|deaths| deaths.map(|death| (0, 0.0, death))));
}
