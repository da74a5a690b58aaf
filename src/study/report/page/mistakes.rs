//! Where the predictions go wrong: the confusion matrix, or the residuals.

use std::cmp::Reverse;

use super::{note_omitted, outputs, rounded_like};
use crate::diagram::plot::{COLOURS, GREY};
use crate::study::report::Report;
use crate::study::report::chart::{Chart, DrawResult, MOST_DOTS, Style, Unit};
use crate::study::report::evaluation::{EvaluatedRows, Evaluation};
use crate::study::report::html::{Cell, Html};
use crate::task::{Metric, Task};

/// With more classes, a list of the commonest confusions takes the matrix's place.
const MOST_CLASSES: usize = 30;
const MOST_TARGETS: usize = 8;
const WORST: usize = 10;

pub(super) fn section(html: &mut Html, report: &Report, tested: &Evaluation) -> DrawResult {
    let heading = match report.task {
        Task::Regression => "Residuals",
        Task::Multilabel => "Predictions",
        _ => "Confusion matrix",
    };
    // A study has given each label's scores already.
    if report.task == Task::Multilabel && report.scores.is_some() {
        return Ok(());
    }
    html.element("h2", heading);
    let rows = match tested.rows {
        EvaluatedRows::OutOfFold => "test diagrams, each by the mean of the models that never saw it",
        EvaluatedRows::Test => "diagrams of the data's test split",
        EvaluatedRows::Validation => {
            "validation diagrams. They chose the epoch, so new data will score worse"
        }
        EvaluatedRows::HeldOut => "training diagrams, each by the parts of the model that left it out",
        EvaluatedRows::Training => {
            "training diagrams, as none were held out. For an honest score, use ppe cv"
        }
    };
    html.element("p", format_args!("These are the predictions for the {} {rows}.", tested.predictions.len()));
    if report.scores.is_none() {
        let scores = tested.metrics.iter().map(|(metric, &score)| Cell::number(metric.show(score)));
        html.table(tested.metrics.keys().map(|metric| metric.title()), [scores.collect()]);
        outputs::section(html, &tested.per_output);
    }
    if report.task == Task::Multilabel {
        return Ok(());
    }
    if report.task == Task::Regression {
        (0..tested.outputs.len().min(MOST_TARGETS)).try_for_each(|target| residuals(html, tested, target))?;
        note_omitted(html, MOST_TARGETS, tested.outputs.len(), "targets");
        return Ok(());
    }
    if tested.outputs.len() <= MOST_CLASSES {
        matrix(html, tested);
    } else {
        commonest_confusions(html, tested);
    }
    if let Some(curve) = tested.roc_curve() {
        let mut chart =
            Chart::new(("false positive rate", Unit::Percent), ("true positive rate", Unit::Percent));
        chart.add(Style::Line, COLOURS[0], Some("model"), curve);
        chart.add(Style::Dashes, GREY, Some("chance"), [[0.0; 2], [1.0; 2]]);
        let (class, area) = (&tested.outputs[1], Metric::RocAuc.show(tested.metrics[&Metric::RocAuc]));
        html.figure(
            &chart.svg()?,
            format_args!("The ROC curve of class {class}. The area under it is {area}."),
        );
    }
    surest_mistakes(html, tested);
    Ok(())
}

fn matrix(html: &mut Html, tested: &Evaluation) {
    let (names, classes) = (&tested.outputs, tested.outputs.len());
    let mut counts = vec![vec![0; classes]; classes];
    tested.confusion.iter().for_each(|own| counts[own.cell[0]][own.cell[1]] = own.diagrams);
    let share = |part: usize, whole: usize| (whole > 0).then(|| part as f64 / whole as f64);
    let percent = |part, whole| Cell::number(Metric::Accuracy.show(share(part, whole)));
    let row = |(class, own): (usize, &Vec<usize>)| {
        let (labelled, predicted) = (own.iter().sum(), counts.iter().map(|row| row[class]).sum());
        let cells =
            own.iter().map(|&count| Cell::number(count).shaded(share(count, labelled).unwrap_or(0.0)));
        let rates = [percent(own[class], labelled), percent(own[class], predicted)];
        [Cell::name(&names[class])].into_iter().chain(cells).chain(rates).collect()
    };
    let headings = ["Label ↓ Prediction →"].into_iter().chain(names.iter().map(String::as_str));
    html.table(headings.chain(["Recall", "Precision"]), counts.iter().enumerate().map(row));
}

fn commonest_confusions(html: &mut Html, tested: &Evaluation) {
    let mut wrong: Vec<_> = tested.confusion.iter().filter(|own| own.cell[0] != own.cell[1]).collect();
    wrong.sort_by_key(|own| Reverse(own.diagrams));
    let rows = wrong.iter().take(MOST_CLASSES);
    let rows =
        rows.map(|own| vec![Cell::name(&own.label), Cell::name(&own.prediction), Cell::number(own.diagrams)]);
    html.table(["Label", "Mistaken for", "Diagrams"], rows);
    note_omitted(html, MOST_CLASSES, wrong.len(), "kinds of mistake");
}

fn surest_mistakes(html: &mut Html, tested: &Evaluation) {
    let cells = tested.predictions.iter().filter_map(|one| Some((one, one.cell()?)));
    let mut wrong: Vec<_> = cells.filter(|(_, [label, prediction])| label != prediction).collect();
    wrong.sort_by(|(a, [_, of_a]), (b, [_, of_b])| b.values[*of_b].total_cmp(&a.values[*of_a]));
    let rows = wrong.iter().take(WORST).map(|(one, cell)| {
        let [label, prediction] = cell.map(|class| Cell::name(&tested.outputs[class]));
        vec![Cell::name(&one.id), label, prediction, Cell::number(format_args!("{:.3}", one.values[cell[1]]))]
    });
    if !wrong.is_empty() {
        html.raw("<figure>\n");
        html.table(["Id", "Label", "Prediction", "Probability"], rows);
        html.element("figcaption", format_args!("The surest of {} mistake(s).", wrong.len()));
        html.raw("</figure>\n");
    }
}

fn residuals(html: &mut Html, tested: &Evaluation, target: usize) -> DrawResult {
    html.element("h3", format_args!("Target: {}", tested.outputs[target]));
    let pairs = tested.pairs(target);
    let ends = |side: usize| {
        let values = || pairs.iter().map(|pair| pair[side]);
        [values().fold(f64::INFINITY, f64::min), values().fold(f64::NEG_INFINITY, f64::max)]
    };
    let mut chart = Chart::new(("target", Unit::Number), ("prediction", Unit::Number));
    chart.add(Style::Dashes, GREY, Some("no error"), ends(0).map(|end| [end, end]));
    chart.add(Style::Specks, COLOURS[0], None, pairs.iter().copied());
    html.figure(&chart.svg()?, format_args!("{} of {} diagrams.", pairs.len().min(MOST_DOTS), pairs.len()));
    let mut chart = Chart::new(("prediction", Unit::Number), ("residual", Unit::Number));
    chart.add(Style::Dashes, GREY, Some("no error"), ends(1).map(|end| [end, 0.0]));
    chart.add(Style::Specks, COLOURS[0], None, pairs.iter().map(|&[truth, own]| [own, truth - own]));
    html.figure(&chart.svg()?, "A residual is the target less the prediction.");

    let mut worst: Vec<_> =
        tested.predictions.iter().filter_map(|one| Some((one, one.pair(target)?))).collect();
    worst.sort_by(|(_, a), (_, b)| (b[0] - b[1]).abs().total_cmp(&(a[0] - a[1]).abs()));
    let rows = worst.iter().take(WORST).map(|&(one, [truth, own])| {
        let cells = [truth, own, truth - own].map(|value| Cell::number(rounded_like(value, truth - own)));
        [Cell::name(&one.id)].into_iter().chain(cells).collect()
    });
    html.table(["Largest residuals: id", "Target", "Prediction", "Residual"], rows);
    Ok(())
}
