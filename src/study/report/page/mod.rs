//! The report's page, from top to bottom.

mod calibration;
mod curves;
mod folds;
mod methods;
mod mistakes;
mod outputs;
mod record;
mod trials;

use super::chart::{DrawResult, Unit};
use super::evaluation::EvaluatedRows;
use super::html::Html;
use super::{Report, StudyKind};
use crate::task::{Metric, Task};

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<style>\n",
    include_str!("style.css"),
    "</style>\n",
);
const MOST_WARNINGS: usize = 20;

pub(super) fn page(report: &Report) -> DrawResult<String> {
    let work = match report.kind {
        StudyKind::Train => "Training",
        StudyKind::Cv => "Cross-validation",
        StudyKind::Search => "Search",
        StudyKind::Compare => "Comparison",
    };
    let title = report.data.name.as_ref().map_or_else(|| work.into(), |name| format!("{work} on {name}"));
    let mut html = Html::default();
    html.raw(HEAD);
    html.element("title", &title);
    html.raw("</head>\n<body>\n");
    html.element("h1", &title);
    html.facts("headline", headline(report));
    for warning in report.warnings.iter().take(MOST_WARNINGS) {
        html.element("p class=\"warning\"", format_args!("Warning: {warning}"));
    }
    note_omitted(&mut html, MOST_WARNINGS, report.warnings.len(), "warnings");
    report.scores.iter().try_for_each(|scores| folds::section(&mut html, scores))?;
    report.search.iter().try_for_each(|search| trials::section(&mut html, search, report.metric))?;
    report.comparison.iter().try_for_each(|comparison| methods::section(&mut html, comparison))?;
    if let Some(tested) = &report.tested {
        mistakes::section(&mut html, report, tested)?;
        calibration::section(&mut html, report, tested)?;
        curves::section(&mut html, report)?;
    }
    record::data(&mut html, report);
    record::repeat(&mut html, &report.repeat);
    html.raw("</body>\n</html>\n");
    Ok(html.finish())
}

fn headline(report: &Report) -> Vec<(String, String)> {
    let (metric, title) = (report.metric, report.metric.title());
    let mut facts = Vec::new();
    if let Some(scores) = &report.scores {
        facts.push((format!("Test {title}"), metric.show(scores.mean)));
        facts.extend(scores.std.map(|std| ("Deviation over folds".into(), metric.show(std))));
        facts.push((baseline_name(report.task).into(), metric.show(scores.baseline)));
    } else if let Some(tested) = &report.tested {
        let rows = match tested.rows {
            EvaluatedRows::OutOfFold | EvaluatedRows::Test => "Test",
            EvaluatedRows::Validation => "Validation",
            EvaluatedRows::HeldOut => "Held-out",
            EvaluatedRows::Training => "Training",
        };
        facts.push((format!("{rows} {title}"), metric.show(tested.metrics[&metric])));
    }
    facts.push(("Diagrams".into(), report.data.summary.diagrams.to_string()));
    facts.push(match (&report.search, &report.comparison) {
        (Some(search), _) => ("Trials".into(), search.trials.len().to_string()),
        (_, Some(comparison)) => ("Methods".into(), comparison.methods.len().to_string()),
        _ => ("Runs".into(), report.runs.len().to_string()),
    });
    facts.extend(report.repeat.seconds.map(|seconds| ("Time".into(), format!("{seconds:.1} s"))));
    facts
}

fn baseline_name(task: Task) -> &'static str {
    if task == Task::Regression { "Constant guess" } else { "Majority class" }
}

fn unit_of(metric: Metric) -> Unit<'static> {
    if metric.suits(Task::Regression) { Unit::Number } else { Unit::Percent }
}

fn note_omitted(html: &mut Html, most: usize, all: usize, what: &str) {
    if all > most {
        html.element(
            "p class=\"note\"",
            format_args!("These are {most} of {all} {what}; report.json has them all."),
        );
    }
}

/// To four significant digits.
fn rounded(value: f64) -> String {
    rounded_like(value, value)
}

/// To the place of `fine`'s fourth significant digit, and to at least four of its own.
fn rounded_like(value: f64, fine: f64) -> String {
    let place = |number: f64| number.abs().log10().floor();
    let decimals = 3 + ((place(value) - place(fine)) as usize).min(13);
    let short = format!("{value:.decimals$e}");
    short.parse::<f64>().map_or(short, |value| format!("{value:?}").trim_end_matches(".0").into())
}
