//! The report's page and its JSON.

use std::collections::BTreeSet;
use std::fs;

use ppe::diagram::Variables;
use ppe::study::Report;
use ppe::{Config, CrossValidation, Device, Diagrams, ErrorKind, Trainer};
use serde_json::Value;

use crate::program::{Folder, fast_device_name};
use crate::support::{assert_refused, tiny, tiny_toml, toy, toy_points};

const QUICK: &str = "--config tiny.toml --epochs 4";
const SEARCH: &str = "search toy.npz --trials 4 --space space.toml --folds 2 --seeds 1";

/// What the command printed as JSON, the report's JSON, and its page.
fn report(folder: &Folder, command: &str) -> (Value, Value, String) {
    let printed =
        folder.run(&format!("{command} {QUICK} --report new/study --json --device {}", fast_device_name()));
    let page = String::from_utf8(folder.read("new/study/report.html")).unwrap();
    let own = page.replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    for outside in ["://", "<script", "<link", "<img", "src=", "href=", "url(", "@import", "NaN"] {
        assert!(!own.contains(outside), "{outside}");
    }
    (printed.json(), serde_json::from_slice(&folder.read("new/study/report.json")).unwrap(), page)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn a_cross_validation_is_reported_as_it_was_printed_and_can_be_repeated() {
    let folder = Folder::new();
    let (printed, json, page) = report(&folder, "cv toy.npz --folds 3 --seeds 2 --seed 5");
    assert_eq!((&json["scores"]["mean"], &json["scores"]["folds"]), (&printed["mean"], &printed["folds"]));
    assert!(page.contains(&format!("<dd>{:.1}%</dd>", 100.0 * printed["mean"].as_f64().unwrap())));
    assert_eq!(page.matches("<svg").count(), 4);
    let members = printed["settings"]["members"].as_u64().unwrap() as usize;
    assert_eq!(list(&json["runs"]).len(), 6 * members);
    assert!(list(&json["runs"]).iter().all(|run| list(&run["history"]).len() == 4));

    let predictions = list(&json["tested"]["predictions"]);
    assert!(
        predictions
            .iter()
            .enumerate()
            .all(|(row, one)| one["label"].as_str() == Some(&(row % 3).to_string()))
    );
    let counted = |cell: &Value| {
        let own = predictions
            .iter()
            .filter(|one| one["label"] == cell["label"] && one["prediction"] == cell["prediction"]);
        assert_eq!(own.count(), cell["diagrams"]);
        cell["diagrams"].as_u64().unwrap()
    };
    assert_eq!(list(&json["tested"]["confusion"]).iter().map(counted).sum::<u64>(), 24);

    let config = json["repeat"]["config"].as_str().unwrap();
    assert_eq!(config.parse::<Config>().unwrap(), tiny("epochs = 4\nseed = 5"));
    let words: Vec<_> = list(&json["repeat"]["command"]).iter().map(|word| word.as_str().unwrap()).collect();
    folder.run(&words[1..].join(" "));
    let again: Value = serde_json::from_slice(&folder.read("new/study/report.json")).unwrap();
    assert!(["scores", "runs", "tested", "data"].iter().all(|key| again[key] == json[key]));
}

#[test]
fn the_page_speaks_only_of_curves_that_it_has() {
    let page = |settings: &str| {
        let (data, config) = (toy(24, 3), settings.parse::<Config>().unwrap());
        let fitted = Trainer::new(Device::cpu()).fit(&data, &config).unwrap();
        Report::of_training(&fitted, &data, &config).unwrap().html().unwrap()
    };
    let pages = ["epochs = 2\nvalidation = 0.2", "epochs = 2", "method = 'ridge'"].map(page);
    assert_eq!(pages.each_ref().map(|page| page.contains("validation loss")), [true, false, false]);
    assert_eq!(pages.map(|page| page.contains("Learning curves")), [true, true, false]);
}

#[test]
fn ids_and_names_stay_text() {
    let (folder, names) = (Folder::new(), ["</td><b>&amp;", "007"]);
    // Equal diagrams leave mistakes to list.
    let data = Diagrams::from_diagrams([[(0, 0.0, 1.0)]; 8]).unwrap().with_labels(names.repeat(4)).unwrap();
    let data = data.with_ids((0..8).map(|row| format!("<i>{row}"))).unwrap().with_origin("<u>");
    let data = data.with_splits(["<s>", "<s>", "1", "1"].repeat(2)).unwrap().with_channel_names(["<q>"]);
    data.unwrap().save(folder.path("<em>.npz")).unwrap();
    let (_, json, page) = report(&folder, "cv <em>.npz --seeds 1");
    for tag in ["<b>", "<i>", "<u>", "<s>", "<q>", "<em>"] {
        assert!(
            !page.contains(tag) && page.contains(&tag.replace('<', "&lt;").replace('>', "&gt;")),
            "{tag}"
        );
    }
    assert!(page.contains("&amp;amp;") && page.contains(">007<") && page.contains("'&lt;em&gt;.npz'"));
    assert!(page.contains("ROC curve") && json["tested"]["predictions"][1]["label"] == "007");
}

#[test]
fn a_training_says_which_rows_it_is_judged_on() {
    let folder = Folder::new();
    let splits = ["train", "train", "valid", "test"].repeat(6);
    toy(24, 3).with_splits(splits).unwrap().save(folder.path("split.npz")).unwrap();
    let (printed, json, page) = report(&folder, "train split.npz -o new.safetensors");
    assert_eq!(
        (&json["tested"]["rows"], &json["tested"]["metrics"]["accuracy"]),
        (&"test".into(), &printed["test"])
    );
    assert!(page.contains("Test accuracy") && json["tested"]["predictions"][1]["id"] == "7");
    assert_eq!(json["runs"][0]["history"].as_array().unwrap().len(), 4);
    for (share, rows) in [(0.25, "validation"), (0.0, "training")] {
        folder.write("tiny.toml", tiny_toml(&format!("validation = {share:?}")));
        let (_, json, page) = report(&folder, "train toy.npz -o new.safetensors");
        assert!(
            json["tested"]["rows"] == rows
                && page.contains(&format!("{rows} diagrams"))
                && !page.contains("Test accuracy")
        );
    }
}

#[test]
fn a_regression_shows_residuals_for_each_target() {
    let values = (0..24).flat_map(|row| [f64::from(row % 3), 1e5 + f64::from(row)]);
    let targets = Variables::new(["stage", "mass"], values.collect()).unwrap();
    let data = Diagrams::from_diagrams(toy_points(24, 3)).unwrap().with_targets(targets).unwrap();
    let config = tiny("epochs = 4");
    let scores = CrossValidation::new(2, 1).run(&mut Trainer::new(Device::cpu()), &data, &config).unwrap();
    assert_refused(
        Report::of_cross_validation(&scores, &toy(5, 2), &config),
        ErrorKind::Input,
        "of 24 diagrams",
    );
    let report = Report::of_cross_validation(&scores, &data, &config).unwrap();
    let (json, page) = (serde_json::to_value(&report).unwrap(), report.html().unwrap());
    assert_eq!(json["tested"]["predictions"][5]["targets"], serde_json::json!([2.0, 1e5 + 5.0]));
    assert!(
        page.contains("Target: mass")
            && !page.contains("Confusion")
            && page.matches("A residual is").count() == 2
    );
    // Four digits would show every mass as the same number.
    let shown = (1..24).filter(|row| page.contains(&format!(">{}</td>", 100_000 + row)));
    assert!(shown.count() >= 5);
}

/// The path of every key, but for those that settings and spaces choose.
fn keys(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    found.insert(path.into());
    match value {
        _ if ["settings", "space", "values"].iter().any(|open| path.ends_with(open)) => {}
        Value::Object(object) => {
            object.iter().for_each(|(key, own)| keys(own, &format!("{path}.{key}"), found))
        }
        Value::Array(list) => list.iter().for_each(|own| keys(own, path, found)),
        _ => {}
    }
}

#[test]
fn a_search_lists_its_trials_and_keeps_every_key_of_version_1() {
    let folder = Folder::new();
    folder.write("space.toml", "dropout = [0.0, 0.1, 0.2, 0.3]");
    let (printed, json, page) = report(&folder, SEARCH);
    assert_eq!((&json["search"]["trials"], &json["scores"]["mean"]), (&printed["trials"], &printed["mean"]));
    assert_eq!(json["search"]["config"].as_str().unwrap().as_bytes(), folder.read("ppe-search.toml"));
    assert!(page.contains(&format!("chose trial {}.", printed["chosen"])) && page.contains(">dropout</th>"));

    let stored: Value = serde_json::from_slice(&fs::read("tests/fixtures/report.v1.json").unwrap()).unwrap();
    let [mut promised, mut written] = [BTreeSet::new(), BTreeSet::new()];
    keys(&stored, "", &mut promised);
    keys(&json, "", &mut written);
    assert_eq!(
        (promised.difference(&written).next(), &stored["format_version"]),
        (None, &json["format_version"])
    );
}

#[test]
fn an_unwritable_report_is_refused_before_the_work() {
    let folder = Folder::new();
    for command in ["train missing.npz -o out", "cv missing.npz", "search missing.npz"] {
        folder.refuses(&format!("{command} --report toy.npz"), "it is not a folder");
        folder.refuses(&format!("{command} --report toy.npz/study"), "cannot write");
        folder.refuses(&format!("{command} --report new/study/"), "missing.npz");
    }
    folder.refuses("train toy.npz -o study --report study", "the report needs study");
    folder.write("report.json", "[[[0, 1]], [[0, 2]]]");
    folder.refuses("cv report.json --report .", "both input and output");
}
