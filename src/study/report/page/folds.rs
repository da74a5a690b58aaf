//! The scores, overall and in each fold.

use super::{baseline_name, note_omitted, outputs, unit_of};
use crate::diagram::plot::{COLOURS, GREY};
use crate::study::report::chart::{Chart, DrawResult, Style, Unit};
use crate::study::report::html::{Cell, Html};
use crate::study::{FoldScore, Scheme, Scores};

const MOST_FOLDS: usize = 50;

pub(super) fn section(html: &mut Html, scores: &Scores) -> DrawResult {
    let (metric, baseline, folds) = (scores.metric, baseline_name(scores.task), &scores.folds);
    let seeds = folds.first().map_or(0, |fold| fold.seeds.len());
    let scheme = match scores.scheme {
        Scheme::Stratified => format!("{} stratified random folds", folds.len()),
        Scheme::Grouped => format!("{} random folds that keep each group whole", folds.len()),
        Scheme::Given => format!("The data's own {} folds", folds.len()),
        Scheme::Fixed => "The data's own split".into(),
    };
    html.element("h2", "Test scores");
    html.element(
        "p",
        format_args!(
            "{scheme}, with {seeds} model(s) on each. A pooled score takes all test rows together. \
             A dash is a score that the rows do not define."
        ),
    );
    let rows = scores.metrics.iter().map(|(metric, own)| {
        let cells =
            [own.mean, own.std, own.pooled, own.baseline].map(|score| Cell::number(metric.show(score)));
        [Cell::name(metric.title())].into_iter().chain(cells).collect()
    });
    html.table(["Metric", "Mean", "Deviation over folds", "Pooled", baseline], rows);
    outputs::section(html, &scores.per_output);

    html.element("h3", "Each fold");
    let names: Vec<_> = folds.iter().map(|fold| fold.name.clone()).collect();
    let mut chart = Chart::new(("fold", Unit::Names(&names)), (metric.title(), unit_of(metric)));
    let placed = || folds.iter().enumerate().map(|(place, fold)| (place as f64, fold));
    let of = |score: fn(&FoldScore) -> Option<f64>| {
        placed().filter_map(move |(at, fold)| Some([at, score(fold)?]))
    };
    let of_seeds = placed().flat_map(|(at, fold)| fold.seeds.iter().flatten().map(move |&score| [at, score]));
    let across = |score: f64| [[-0.3, score], [folds.len() as f64 - 0.7, score]];
    chart.add(Style::Dashes, COLOURS[0], Some("mean"), scores.mean.into_iter().flat_map(across));
    chart.add(Style::Specks, GREY, Some("baseline"), of(|fold| fold.baseline));
    chart.add(Style::Specks, COLOURS[0], Some("one seed"), of_seeds.filter(|_| seeds > 1));
    chart.add(Style::Dots, COLOURS[0], Some("fold"), of(|fold| fold.score));
    if folds.len() * seeds > 1 && !chart.is_empty() {
        html.figure(
            &chart.svg()?,
            format_args!("Test {}. The baseline is the {}.", metric.title(), baseline.to_lowercase()),
        );
    }
    let rows = folds.iter().take(MOST_FOLDS).map(|fold| {
        let cells =
            [fold.validation, fold.score, fold.baseline].map(|score| Cell::number(metric.show(score)));
        [Cell::name(&fold.name), Cell::number(fold.test_diagrams)].into_iter().chain(cells).collect()
    });
    if let (Some(network), Some(ridge)) = (&scores.network_alone, &scores.ridge_alone) {
        let [network, ridge] = [network, ridge].map(|own| metric.show(own.mean));
        html.element(
            "p",
            format_args!("The network alone scores {network}, and the ridge head alone {ridge}."),
        );
    }
    html.raw("<figure>\n");
    html.table(["Fold", "Test rows", "Validation", "Test", baseline], rows);
    html.raw("</figure>\n");
    note_omitted(html, MOST_FOLDS, folds.len(), "folds");
    Ok(())
}
