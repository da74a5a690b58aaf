//! `ppe inspect` and `ppe convert`, and DATA in the other commands.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const FILES: [(&str, &str); 4] = [
    ("data/line/a.pers", "0 0 0.5\n0 0 inf\n"),
    ("data/line/b.pers", ""),
    ("data/<ring>/a.pers", "0 0 0.25\n1 0.5 1.5\n1 2 2\n"),
    ("data/<ring>/b.pers", "0 0 0.75\n1 3 1\n"),
];

/// Standard output and standard error, or on failure the latter.
fn ppe(folder: &Path, arguments: &str) -> Result<(String, String), String> {
    let output = Command::new(env!("CARGO_BIN_EXE_ppe"))
        .current_dir(folder)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok((out, err)) } else { Err(err) }
}

#[test]
fn inspect_counts_and_draws() {
    let folder = folder(&FILES);
    let report: Value =
        serde_json::from_str(&ppe(folder.path(), "inspect data --json --plot plot.svg").unwrap().0).unwrap();
    let counts = ["diagrams", "empty_diagrams", "points", "essential_points", "dropped_points"]
        .map(|key| report[key].clone());
    assert_eq!(counts, [4, 1, 7, 1, 0]);
    assert_eq!(
        report["classes"],
        json!([{"name": "<ring>", "diagrams": 2}, {"name": "line", "diagrams": 2}])
    );
    let loops = json!({"channel": 1, "name": "H1", "points": 3, "essential": 0, "on_diagonal": 1, "under_diagonal": 1, "births": [0.5, 3.0], "deaths": [1.0, 2.0]});
    assert_eq!(report["channels"][1], loops);
    let svg = fs::read_to_string(folder.path().join("plot.svg")).unwrap();
    assert_eq!((svg.matches("<circle").count(), svg.matches("<polygon").count()), (6, 1));
    assert!(svg.contains("class &lt;ring&gt;, H1"));
    assert!(ppe(folder.path(), "inspect data").unwrap().0.contains("the folders give the labels"));
    assert!(ppe(folder.path(), "inspect data --plot plot.png").unwrap_err().contains(".svg"));
}

#[test]
fn any_finite_values_can_be_drawn() {
    for table in
        ["", "1 1", "0 inf", "-1e308 1e308", "1e-320 2e-320", "1000000.001 1000000.002", "1e300 1e300"]
    {
        let folder = folder(&[("data", table)]);
        ppe(folder.path(), "inspect data --plot plot.svg").unwrap();
        assert!(!fs::read_to_string(folder.path().join("plot.svg")).unwrap().contains("NaN"), "{table}");
    }
}

#[test]
fn convert_loses_nothing_and_replaces_no_input() {
    let folder = folder(&[FILES.as_slice(), &[("data/line/c.csv", "birth,death\n0,1")]].concat());
    for step in ["data -o a.npz", "a.npz -o b.csv", "b.csv -o c.npz"] {
        ppe(folder.path(), &format!("convert {step}")).unwrap();
    }
    assert_eq!(
        fs::read(folder.path().join("a.npz")).unwrap(),
        fs::read(folder.path().join("c.npz")).unwrap()
    );
    assert!(
        ppe(folder.path(), "convert data -o data/line/c.csv").unwrap_err().contains("both input and output")
    );
    assert!(ppe(folder.path(), "convert data -o out.xlsx").unwrap_err().contains(".npz or .csv"));
}

#[test]
fn every_command_reads_the_same_way_and_ids_reach_the_predictions() {
    let rows = |row: fn(usize) -> String| (0..12).rev().map(row).collect::<String>();
    let (table, labels) = (rows(|id| format!("s{id};0;{id},5\n")), rows(|id| format!("s{id},{}\n", id % 2)));
    let folder = folder(&[("table", table), ("labels", labels)]);
    let small = "--epochs 1 --width 32 --layers 1";
    let commands = [
        format!("train -o model {small}"),
        format!("cv --folds 2 --seeds 1 {small}"),
        "bench --rows --case train:small:4".into(),
        "encode model -o out.npy".into(),
        "predict model -o out.csv".into(),
    ];
    for command in commands {
        let (_, notes) = ppe(
            folder.path(),
            &format!("{command} table --columns id,birth,death --labels labels --device cpu"),
        )
        .unwrap();
        assert!(notes.contains("read: a table separated by semicolons"), "{command}: {notes}");
    }
    let predictions = fs::read_to_string(folder.path().join("out.csv")).unwrap();
    let ids: String = predictions.lines().skip(1).map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(ids, rows(|id| format!("s{id}")));
}

#[test]
fn a_model_of_two_dimensions_refuses_bare_pairs() {
    let folder = folder(&[FILES.as_slice(), &[("bare.txt", "0.5 1.5"), ("loops.txt", "1 0.5 1.5")]].concat());
    ppe(folder.path(), "train data -o model --epochs 1 --members 1 --device cpu").unwrap();
    assert!(ppe(folder.path(), "predict model bare.txt").unwrap_err().contains("several channels"));
    ppe(folder.path(), "predict model loops.txt --channels 0,1 --diagonal drop").unwrap();
}
