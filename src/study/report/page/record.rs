//! The data, and how to repeat the work.

use serde_json::Value;

use super::{note_omitted, rounded};
use crate::study::report::html::{Cell, Html};
use crate::study::report::{Repeat, Report};

const MOST_ROWS: usize = 30;

pub(super) fn data(html: &mut Html, report: &Report) {
    let (data, summary) = (&report.data, &report.data.summary);
    let [fewest, median, most] = summary.sizes;
    html.element("h2", "Data");
    let facts = [
        ("Diagrams", Some(format!("{}, of which {} empty", summary.diagrams, summary.empty_diagrams))),
        (
            "Points",
            Some(format!("{}; from {fewest} to {most} in a diagram, median {median}", summary.points)),
        ),
        ("Groups", (!summary.groups.is_empty()).then(|| summary.groups.len().to_string())),
        ("Covariates", (!data.covariates.is_empty()).then(|| data.covariates.join(", "))),
        ("Sample weights", summary.weights.map(|ends| ends.map(rounded).join(" to "))),
        ("Made by", data.origin.clone()),
        ("Fingerprint", Some(data.fingerprint.clone())),
    ];
    html.facts("facts", facts.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let span =
        |ends: Option<[f64; 2]>| Cell::number(ends.map_or("-".into(), |ends| ends.map(rounded).join(" to ")));
    let channels = summary.channels.iter().take(MOST_ROWS).map(|own| {
        vec![
            Cell::name(&own.name),
            Cell::number(own.points),
            Cell::number(own.essential),
            span(own.births),
            span(own.deaths),
        ]
    });
    html.table(["Channel", "Points", "Essential", "Births", "Finite deaths"], channels);
    note_omitted(html, MOST_ROWS, summary.channels.len(), "channels");
    if report.task.has_classes() {
        let classes = summary.classes.iter().take(MOST_ROWS);
        html.table(
            ["Class", "Diagrams"],
            classes.map(|own| vec![Cell::name(&own.name), Cell::number(own.diagrams)]),
        );
        note_omitted(html, MOST_ROWS, summary.classes.len(), "classes");
    }
}

pub(super) fn repeat(html: &mut Html, repeat: &Repeat) {
    html.element("h2", "To repeat this");
    let device = repeat.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
    html.element(
        "p",
        format_args!(
            "This was ppe {}{device}. With that version, that kind of device and data of the same fingerprint, \
             the results are the same.",
            repeat.version
        ),
    );
    if let Some(words) = &repeat.command {
        html.element("pre", words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "));
    }
    html.element("h3", "The configuration, as a file for --config");
    html.element("pre", repeat.config.trim_end());
    html.element("h3", "Every setting");
    if let Ok(Value::Object(settings)) = serde_json::to_value(repeat.settings) {
        html.facts("settings", settings.iter().map(|(name, value)| (name, setting(value))));
    }
}

pub(super) fn setting(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().map(rounded).unwrap_or_default(),
        other => other.to_string(),
    }
}

/// As a POSIX shell needs it.
fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./:=,+@%".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
