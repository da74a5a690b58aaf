//! Folders of sample files, each with an `expected.json` that gives every file's right reading.

use std::path::Path;

use ppe::Diagrams;
use ppe::diagram::Reader;
use serde_json::Value;

use crate::support::{Point, fixtures};

#[test]
fn files_from_numpy_pandas_and_json() {
    check_folder(&fixtures());
}

#[test]
#[ignore = "needs PPE_FORMATS, a folder of sample files with their expected.json"]
fn a_folder_of_samples() {
    check_folder(Path::new(&std::env::var_os("PPE_FORMATS").expect("PPE_FORMATS is not set")));
}

fn check_folder(folder: &Path) {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let files = expected["files"].as_object().unwrap();
    let faults: Vec<_> = files
        .iter()
        .filter_map(|(name, entry)| Some(format!("{name}: {}", check(folder, name, entry).err()?)))
        .collect();
    println!("{} of {} entries are as expected", files.len() - faults.len(), files.len());
    assert!(!files.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

fn check(folder: &Path, name: &str, entry: &Value) -> Result<(), String> {
    match (Reader::new().read(&[folder.join(name)]), entry["diagrams"].as_array()) {
        (Ok(reading), Some(diagrams)) => compare(&reading.diagrams, diagrams, entry["dims_in_file"] != false),
        (Ok(_), None) => Err("it was not refused".into()),
        (Err(error), Some(_)) => Err(error.to_string()),
        (Err(error), None) => {
            // The file's name must be there, and must not stand in for the cause.
            let message = error.to_string();
            let cause = message.replace(folder.join(name).to_str().unwrap(), "").to_lowercase();
            let has_one = |words: &Value| {
                words
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|word| cause.contains(&word.as_str().unwrap().to_lowercase()))
            };
            let is_clear =
                message.contains(name) && entry["must_name"].as_array().unwrap().iter().all(has_one);
            if is_clear { Ok(()) } else { Err(format!("{message:?} lacks one of {}", entry["must_name"])) }
        }
    }
}

fn compare(read: &Diagrams, expected: &[Value], has_dims: bool) -> Result<(), String> {
    if read.len() != expected.len() {
        return Err(format!("{} diagrams, not {}", read.len(), expected.len()));
    }
    for (row, diagram) in expected.iter().enumerate() {
        let tags = [("label", read.labels()), ("group", read.groups()), ("split", read.splits())];
        let tags = tags.map(|(key, column)| (key, column.map(|column| column.get(row))));
        for (key, value) in tags.into_iter().chain([("id", read.ids().map(|ids| ids[row].as_str()))]) {
            if value != diagram[key].as_str() {
                return Err(format!("diagram {row} has the {key} {value:?}, not {}", diagram[key]));
            }
        }
        let number =
            |value: &Value| value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap());
        let point = |point: &Value| (number(&point[0]) as u16, number(&point[1]), number(&point[2]));
        let wanted = sorted(diagram["points"].as_array().unwrap().iter().map(point));
        // Points on the diagonal are not listed. Of the samples, only single diagrams have any.
        let listed = read.diagram(row).iter().filter(|point| point.1 != point.2 || read.len() > 1);
        let found = sorted(listed.map(|(dim, birth, death)| (if has_dims { dim } else { 0 }, birth, death)));
        let close = |a: f64, b: f64| a == b || (b.is_finite() && (a - b).abs() <= 1e-6 * b.abs());
        if found.len() != wanted.len()
            || !found.iter().zip(&wanted).all(|(a, b)| a.0 == b.0 && close(a.1, b.1) && close(a.2, b.2))
        {
            return Err(format!("diagram {row} is {found:?}, not {wanted:?}"));
        }
    }
    Ok(())
}

fn sorted(points: impl Iterator<Item = Point>) -> Vec<Point> {
    let mut points: Vec<_> = points.collect();
    points.sort_by(|a, b| a.partial_cmp(b).unwrap());
    points
}
