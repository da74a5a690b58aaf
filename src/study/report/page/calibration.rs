//! Whether the predictions are as sure as they should be.

use super::note_omitted;
use crate::diagram::plot::{COLOURS, GREY};
use crate::study::report::Report;
use crate::study::report::chart::{Chart, DrawResult, Style, Unit};
use crate::study::report::evaluation::{Evaluation, Prediction};
use crate::study::report::html::Html;
use crate::task::{Task, mean};

/// There are up to this many bins, of at least as many answers each.
const BINS: usize = 15;
const MOST_TARGETS: usize = 4;

pub(super) fn section(html: &mut Html, report: &Report, tested: &Evaluation) -> DrawResult {
    html.element("h2", "Calibration");
    let (names, percent) = (&tested.outputs, Unit::Percent);
    let of_classes = |class: fn([usize; 2]) -> usize| {
        let pair = |one: &Prediction| {
            one.cell().map(|cell| [f64::from(class(cell) == cell[0]), one.values[class(cell)].into()])
        };
        Vec::from_iter(tested.predictions.iter().filter_map(pair))
    };
    match report.task {
        Task::Regression => {
            for (target, name) in names.iter().enumerate().take(MOST_TARGETS) {
                let caption = format!("The predictions of {name}, against its values.");
                binned(
                    html,
                    ["mean prediction", "mean target"],
                    Unit::Number,
                    tested.pairs(target),
                    &caption,
                )?;
            }
            note_omitted(html, MOST_TARGETS, names.len(), "targets");
        }
        Task::Multilabel => {
            let pairs = (0..names.len()).flat_map(|label| tested.pairs(label)).collect();
            binned(
                html,
                ["probability", "share that are 1"],
                percent,
                pairs,
                "The probabilities of all labels, against how often they are 1.",
            )?;
        }
        _ if names.len() == 2 => {
            let caption =
                format!("The probability of class {}, against how often it is the label.", names[1]);
            binned(html, ["probability", "share of the class"], percent, of_classes(|_| 1), &caption)?;
        }
        _ => {
            let caption = "The probability of the predicted class, against how often it is right.";
            binned(html, ["probability", "share right"], percent, of_classes(|cell| cell[1]), caption)?;
        }
    }
    let Some(scores) = report.scores.as_ref().filter(|own| !own.coverage.is_empty()) else { return Ok(()) };
    let what = if report.task == Task::Regression { "intervals" } else { "sets" };
    let caption = format!(
        "How often the conformal {what} of each level hold a test row's answer. The dots should not lie under the line."
    );
    against_diagonal(
        html,
        ["level", "covered"],
        percent,
        scores.coverage.iter().map(|own| [own.level, own.covered]).collect(),
        &caption,
    )
}

/// `pairs` are of an answer and its prediction.
fn binned(
    html: &mut Html,
    titles: [&str; 2],
    unit: Unit,
    mut pairs: Vec<[f64; 2]>,
    caption: &str,
) -> DrawResult {
    pairs.sort_by(|a, b| a[1].total_cmp(&b[1]));
    let (count, bins) = (pairs.len(), (pairs.len() / BINS).clamp(1, BINS));
    // A bin never parts equal predictions, or their order would make a pattern.
    let end = |bin: usize| {
        pairs.get(bin * count / bins).map_or(count, |own| pairs.partition_point(|other| other[1] < own[1]))
    };
    let dot = |bin: usize| {
        let [answer, prediction] =
            [0, 1].map(|side| mean(pairs[end(bin)..end(bin + 1)].iter().map(|own| own[side])));
        Some([prediction?, answer?])
    };
    let caption = format!("{caption} Each dot is the mean of about {} like predictions.", count / bins);
    against_diagonal(html, titles, unit, (0..bins).filter_map(dot).collect(), &caption)
}

fn against_diagonal(
    html: &mut Html,
    titles: [&str; 2],
    unit: Unit,
    dots: Vec<[f64; 2]>,
    caption: &str,
) -> DrawResult {
    let ends = [f64::min, f64::max].map(|pick| dots.as_flattened().iter().copied().reduce(pick));
    let [Some(least), Some(most)] = ends else { return Ok(()) };
    let mut chart = Chart::new((titles[0], unit), (titles[1], unit));
    chart.add(Style::Dashes, GREY, Some("calibrated"), [[least; 2], [most; 2]]);
    chart.add(Style::Dots, COLOURS[0], Some("model"), dots);
    html.figure(&chart.svg()?, caption);
    Ok(())
}
