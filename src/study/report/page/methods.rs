//! A comparison: its table, the differences, and each method's folds and settings.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::note_omitted;
use super::record::setting;
use crate::diagram::plot::{COLOURS, GREY};
use crate::study::report::chart::{Chart, DrawResult, Style, Unit};
use crate::study::report::html::{Cell, Html};
use crate::study::{Comparison, Entry};
use crate::task::{Metric, Task};

const MOST_FOLDS: usize = 50;

pub(super) fn section(html: &mut Html, comparison: &Comparison) -> DrawResult {
    let (methods, metric, table) = (&comparison.methods, comparison.metric, comparison.table());
    let row = |name: &str, cells: Vec<String>| {
        [Cell::name(name)].into_iter().chain(cells.iter().map(Cell::number)).collect()
    };
    html.element("h2", "Methods");
    html.table(&table[0], table[1..].iter().map(|cells| row(&cells[0], cells[1..].into())));
    html.element("p", comparison.legend());
    html.element(
        "p class=\"note\"",
        "The intervals and p-values are corrected for the overlap of the folds' training rows (Nadeau and Bengio, 2003), \
         but not for the number of methods.",
    );
    differences(html, comparison)?;

    html.element("h3", "Every metric");
    let metrics = Metric::all_for(comparison.task);
    let rows = methods.iter().map(|entry| {
        let scores =
            metrics.iter().map(|metric| metric.show(entry.metrics.get(metric).and_then(|own| own.mean)));
        row(&entry.name, scores.collect())
    });
    html.table(["method"].into_iter().chain(metrics.iter().map(|metric| metric.title())), rows);

    html.element("h3", "Each fold");
    let folds = &comparison.partition().names;
    let rows = methods.iter().map(|entry| {
        row(&entry.name, entry.folds.iter().take(MOST_FOLDS).map(|&score| metric.show(score)).collect())
    });
    html.table(["method"].into_iter().chain(folds.iter().map(String::as_str)), rows);
    note_omitted(html, MOST_FOLDS, folds.len(), "folds");

    html.element("h3", "What each method was");
    let base = json!(comparison.base.1);
    html.element(
        "p",
        "The library's methods list only what differs from the settings at the end of this page.",
    );
    html.table(
        ["method", "settings, and what its folds chose"],
        methods.iter().map(|entry| vec![Cell::name(&entry.name), Cell::name(described(entry, &base))]),
    );
    Ok(())
}

fn differences(html: &mut Html, comparison: &Comparison) -> DrawResult {
    let Some((first, others)) = comparison.methods.split_first() else { return Ok(()) };
    let (scale, unit) = if comparison.task == Task::Regression { (1.0, "") } else { (100.0, ", in points") };
    // Places count upwards, and the table's order runs down.
    let names: Vec<_> = others.iter().rev().map(|entry| entry.name.clone()).collect();
    let title = format!("difference{unit}");
    let mut chart = Chart::new((&title, Unit::Number), ("", Unit::Names(&names)));
    for (place, entry) in others.iter().rev().enumerate() {
        let (Some(difference), at) = (entry.difference, |value: f64| [scale * value, place as f64]) else {
            continue;
        };
        let is_first = chart.is_empty();
        let folds = entry.folds.iter().zip(&first.folds).filter_map(|(&own, &first)| Some(at(own? - first?)));
        chart.add(Style::Specks, GREY, is_first.then_some("one fold"), folds);
        chart.add(
            Style::Line,
            COLOURS[0],
            is_first.then_some("95% interval"),
            difference.interval.into_iter().flatten().map(at),
        );
        chart.add(Style::Dots, COLOURS[0], is_first.then_some("mean"), [at(difference.mean)]);
    }
    if !chart.is_empty() {
        chart.add(Style::Dashes, GREY, None, [[0.0, -0.4], [0.0, others.len() as f64 - 0.6]]);
        html.figure(
            &chart.svg()?,
            format_args!("Test {} less that of {}.", comparison.metric.title(), first.name),
        );
    }
    Ok(())
}

/// The settings of a method from outside, and one line for each distinct choice.
fn described(entry: &Entry, base: &Value) -> String {
    let line = |values: &Value, base: &Value| match values {
        Value::Object(values) => {
            let own = values.iter().filter(|&(key, value)| base[key] != *value);
            own.map(|(key, value)| format!("{key} = {}", setting(value))).collect::<Vec<_>>().join(", ")
        }
        other => setting(other),
    };
    if entry.choices.is_empty() {
        return line(&json!(entry.settings), base);
    }
    let distinct: BTreeSet<_> = entry.choices.iter().map(|values| line(values, &Value::Null)).collect();
    let chosen = distinct.into_iter().filter(|_| entry.trials > 1 || entry.parameters.is_none()).map(|own| {
        if entry.trials == 1 {
            own
        } else if own.is_empty() {
            "chosen: no change".into()
        } else {
            format!("chosen: {own}")
        }
    });
    Vec::from_iter(entry.parameters.iter().map(|own| line(own, &Value::Null)).chain(chosen)).join("\n")
}
