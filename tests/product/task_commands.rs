//! Tasks and folds through the program.

use serde_json::json;

use crate::multilabel::assays;
use crate::program::{Folder, fast_device_name};
use crate::support::{measured, toy};

fn quickly(command: &str) -> String {
    format!("{command} --config tiny.toml --epochs 2 --device {}", fast_device_name())
}

fn table(folder: &Folder, name: &str) -> Vec<Vec<String>> {
    let text = String::from_utf8(folder.read(name)).unwrap();
    text.lines().map(|line| line.split(',').map(str::to_owned).collect()).collect()
}

#[test]
fn a_regression_is_trained_from_a_table_and_predicted() {
    let folder = Folder::new();
    measured(24, 0).save_csv(folder.path("data.csv")).unwrap();
    let trained = folder.run(&quickly("train data.csv -o new --metric mae --json")).json();
    let described = ["task", "metric", "targets", "covariates"].map(|key| &trained[key]);
    assert_eq!(json!(described), json!(["regression", "mae", ["life", "effect"], ["dose", "site"]]));

    let summary = folder.run("predict new data.csv -o out.csv --json").json();
    let rows = table(&folder, "out.csv");
    assert_eq!((rows[0].join(","), rows.len()), ("id,prediction_life,prediction_effect".into(), 25));
    let values = rows[1..].iter().flat_map(|row| &row[1..]).map(|cell| cell.parse::<f64>().unwrap());
    let error: f64 =
        values.zip(measured(24, 0).targets().unwrap().values()).map(|(a, b)| (a - b).abs()).sum();
    assert!((summary["metrics"]["mae"].as_f64().unwrap() / (error / 48.0) - 1.0).abs() < 1e-4);
    folder.refuses("predict new toy.npz", "needs the covariates");

    let blind = folder.run(&quickly("train data.csv -o new --ignore-covariates --json")).json();
    assert_eq!(blind["covariates"], json!([]));
}

#[test]
fn cv_writes_out_of_fold_predictions_and_shows_the_baseline() {
    let folder = Folder::new();
    let ids = (0..24).map(|row| format!("={row}"));
    let data = toy(24, 2).with_ids(ids).unwrap().with_groups((0..24).map(|row| row / 6)).unwrap();
    data.save(folder.path("groups.npz")).unwrap();
    let options = "--seeds 1 --task binary --class-weights balanced --predictions out.csv";
    let scores = folder.run(&quickly(&format!("cv groups.npz {options} --json"))).json();
    let described =
        [&scores["scheme"], &scores["metric"], &scores["baseline"], &scores["settings"]["class_weights"]];
    assert_eq!(json!(described), json!(["grouped", "roc_auc", 0.5, "balanced"]));
    let rows = table(&folder, "out.csv");
    assert_eq!((rows[0].join(","), rows[1][0].as_str()), ("id,fold,label,prediction,p_0,p_1".into(), "'=0"));
    let right = rows[1..].iter().filter(|row| row[2] == row[3]).count();
    assert_eq!(scores["metrics"]["accuracy"]["pooled"].as_f64(), Some(right as f64 / 24.0));
    assert!(rows[1..].chunks(6).all(|group| group.iter().all(|row| row[1] == group[0][1])));

    let printed = folder.run(&quickly("cv groups.npz --seeds 1 --folds 2 --scheme stratified"));
    assert!(printed.out.contains("majority") && printed.err.contains("share one of the data's `groups`"));
    let printed =
        folder.run(&quickly("cv toy.npz --seeds 1 --folds 2 --task regression --predictions out.csv"));
    assert!(printed.out.contains("test RMSE: "), "{}", printed.out);
    assert_eq!(table(&folder, "out.csv")[0], ["id", "fold", "target", "prediction"]);
    folder.refuses("cv toy.npz --predictions toy.npz", "toy.npz");
    folder.refuses("cv toy.npz --scheme given", "given folds need `splits`");
}

#[test]
fn several_labels_are_read_from_a_table_and_go_through_every_command() {
    let (folder, data) = (Folder::new(), assays(40, 1));
    ppe::Diagrams::from_diagrams(data.iter().map(|own| own.iter()))
        .unwrap()
        .save(folder.path("data.npz"))
        .unwrap();
    let line = |row: usize| {
        let cell =
            |value: &f64| if value.is_nan() { ["", "NA"][row % 2] } else { ["0.0", "TRUE"][*value as usize] };
        format!(
            "{row},{},{}\n",
            Vec::from_iter(data.targets().unwrap().row(row).iter().map(cell)).join(","),
            1 + row % 2
        )
    };
    let text = format!("id,long,late,rare,sample_weight\n{}", String::from_iter((0..40).map(line)));
    std::fs::write(folder.path("assays.csv"), &text).unwrap();
    for copy in ["copy.csv", "copy.npz"] {
        folder.run(&format!("convert data.npz --labels assays.csv -o {copy}"));
        let read = ppe::diagram::Reader::new().read(&[folder.path(copy)]).unwrap().diagrams;
        assert_eq!((read.targets(), read.weights()), (data.targets(), Some(&[1.0, 2.0].repeat(20)[..])));
    }

    let printed =
        folder.run(&quickly("cv copy.csv --seeds 1 --folds 2 --predictions out.csv --report report"));
    assert!(printed.err.contains("values are missing") && printed.out.contains("\nrare "), "{}", printed.out);
    let rows = table(&folder, "out.csv");
    assert_eq!(rows[0].join(","), "id,fold,label_long,label_late,label_rare,p_long,p_late,p_rare");
    let are_gaps = rows[1..].iter().flat_map(|row| &row[2..5]).map(String::is_empty);
    assert!(are_gaps.eq(data.targets().unwrap().values().iter().map(|own| own.is_nan())));
    assert!(String::from_utf8(folder.read("report/report.html")).unwrap().contains(">rare</td>"));
    assert_eq!(
        folder.run(&quickly("train copy.npz -o new --report report --json")).json()["task"],
        "multilabel"
    );
    assert!(folder.run("predict new copy.npz -o out.csv").out.contains("; ROC-AUC "));
    assert_eq!(table(&folder, "out.csv")[0], ["id", "p_long", "p_late", "p_rare"]);

    std::fs::write(folder.path("assays.csv"), text.replace(",2\n", ",-2\n").replace("sample_weight", "w"))
        .unwrap();
    folder
        .refuses("inspect data.npz --labels assays.csv --label-columns weight=w", "the sample weight is -2");
    folder.refuses("inspect data.npz --labels assays.csv", "call each a target");
}

#[test]
fn predict_adds_intervals_or_sets_at_a_level_and_warns_of_a_strange_diagram() {
    let folder = Folder::new();
    let classes = toy(40, 2).with_labels((0..40).map(|row| ["a|b", "=c"][row / 3 % 2])).unwrap();
    for (data, header) in [
        (
            measured(40, 0),
            "id,prediction_life,prediction_effect,lower_life,upper_life,lower_effect,upper_effect,novelty",
        ),
        (assays(40, 1), "id,p_long,p_late,p_rare,set_long,set_late,set_rare,novelty"),
        (classes, "id,prediction,p_=c,p_a|b,set,novelty"),
    ] {
        data.save(folder.path("data.npz")).unwrap();
        folder.run("train data.npz -o new --method ridge --device cpu --report report");
        assert!(String::from_utf8(folder.read("report/report.html")).unwrap().contains("like predictions"));
        let summary = folder.run("predict new data.npz -o out.csv --level 0.95 --json --device cpu").json();
        // Two labels have under 19 of either answer.
        let sparse = if summary["task"] == "multilabel" { &["long", "late"][..] } else { &[] };
        let warning = |name| {
            format!(
                "{name:?} has too few held-out answers for a level of 0.95, so no value of it is ruled out"
            )
        };
        assert_eq!(summary["warnings"], json!(Vec::from_iter(sparse.iter().map(warning))));
        assert!(summary["coverage"].as_f64() > Some(0.9), "{summary}");
        assert_eq!(table(&folder, "out.csv")[0].join(","), header);
    }
    assert!(table(&folder, "out.csv").iter().any(|row| row[4] == "'=c|a\\|b"));
    let before = folder.read("out.csv");
    folder.refuses("predict new data.npz -o out.csv --level 95", "the level is 95");
    assert_eq!(folder.read("out.csv"), before);
    ppe::Diagrams::single([(0, 0.0, 0.5); 500]).unwrap().save(folder.path("strange.npz")).unwrap();
    assert!(
        folder.run("predict new strange.npz --device cpu").err.contains("unlike all of the training data")
    );
}

#[test]
fn train_leaves_the_test_split_out_unless_told() {
    let folder = Folder::new();
    toy(24, 3)
        .with_splits(["train", "train", "valid", "test"].repeat(6))
        .unwrap()
        .save(folder.path("split.npz"))
        .unwrap();
    assert!(
        folder
            .run(&quickly("train split.npz -o new"))
            .out
            .contains("on the 6 diagrams of the data's test split")
    );
    assert_eq!(
        folder.run(&quickly("train split.npz -o new --ignore-splits --json")).json()["test_diagrams"],
        0
    );
}

#[test]
fn train_says_if_its_held_out_rows_share_a_group_with_the_others() {
    let folder = Folder::new();
    for (held_out, size, words) in [
        ("test", 2, Some("6 test diagrams share one of the data's `groups`")),
        ("valid", 2, Some("6 validation diagrams share one of the data's `groups`")),
        ("test", 1, None),
    ] {
        let data = toy(24, 3).with_splits(["train", "train", "train", held_out].repeat(6)).unwrap();
        data.with_groups((0..24).map(|row| row / size)).unwrap().save(folder.path("split.npz")).unwrap();
        let printed = folder.run(&quickly("train split.npz -o new")).err;
        assert_eq!(printed.contains(words.unwrap_or("groups")), words.is_some(), "{printed}");
    }
}

#[test]
fn with_unequal_classes_the_closing_line_has_more_than_accuracy() {
    let folder = Folder::new();
    for (one_in, is_unequal) in [(5, true), (2, false)] {
        let data = toy(30, one_in).with_labels((0..30).map(|row| row % one_in == 0)).unwrap();
        let splits = (0..30).map(|row| if row < 20 { "train" } else { "test" });
        data.with_splits(splits).unwrap().save(folder.path("data.npz")).unwrap();
        for command in [
            quickly("train data.npz -o new"),
            "predict new data.npz -o out.csv".into(),
            quickly("cv data.npz --seeds 1 --folds 2"),
            quickly("cv data.npz --seeds 1 --folds 15"),
        ] {
            let printed = folder.run(&command).out;
            let last = printed.lines().last().unwrap();
            assert_eq!(
                ["; ROC-AUC ", ", balanced accuracy "].map(|words| last.contains(words)),
                [is_unequal; 2],
                "{last}"
            );
        }
        let table = folder.run(&quickly("compare data.npz --seeds 1 --methods ppe")).out;
        assert_eq!(table.contains("ROC-AUC  balanced accuracy"), is_unequal, "{table}");
    }
}
