//! The learning curves.

use plotters::style::RGBColor;

use super::unit_of;
use crate::diagram::plot::COLOURS;
use crate::study::report::chart::{Chart, DrawResult, Style, Unit};
use crate::study::report::html::Html;
use crate::study::report::{Curve, Report};
use crate::train::Epoch;

const MOST_RUNS: usize = 25;

type Measure = fn(&Epoch) -> Option<f64>;

pub(super) fn section(html: &mut Html, report: &Report) -> DrawResult {
    let (runs, metric) = (&report.runs[..], report.metric);
    if runs.is_empty() {
        return Ok(());
    }
    html.element("h2", "Learning curves");
    let mut kept: Vec<_> = runs.iter().filter_map(|run| run.best_epoch).collect();
    kept.sort_unstable();
    let mut text = match kept[..] {
        [first, .., last] if first < last => {
            format!("The runs kept the weights of epochs {first} to {last}.")
        }
        [only, ..] => format!("The weights of epoch {only} were kept."),
        [] => String::new(),
    };
    if let diverged @ 1.. = runs.iter().filter(|run| run.diverged).count() {
        text += &format!(" {diverged} of {} runs diverged.", runs.len());
    }
    if runs.len() > 1 {
        let (shown, all) = (runs.len().min(MOST_RUNS), runs.len());
        let part = if shown < all { format!("{shown} of ") } else { String::new() };
        let end_together = runs.iter().all(|run| run.history.len() == runs[0].history.len());
        let until = if end_together { "" } else { ", while half of them last" };
        text += &format!(" Faint lines are {part}the {all} runs. A bold line is their median{until}.");
    }
    html.element("p", text);

    let mut losses = Chart::new(("epoch", Unit::Count), ("loss", Unit::Number));
    draw(&mut losses, runs, COLOURS[0], "training", |epoch| Some(f64::from(epoch.loss)));
    draw(&mut losses, runs, COLOURS[1], "validation", |epoch| epoch.validation_loss);
    let caption = match runs.iter().flat_map(|run| &run.history).any(|epoch| epoch.validation_loss.is_some())
    {
        true => {
            "The training loss is measured with any dropout and label smoothing, so it may lie above the validation loss."
        }
        false => {
            "The training loss, with any dropout and label smoothing. No rows were scored after each epoch."
        }
    };
    html.figure(&losses.svg()?, caption);

    let mut scores = Chart::new(("epoch", Unit::Count), (metric.title(), unit_of(metric)));
    draw(&mut scores, runs, COLOURS[1], "validation", |epoch| epoch.validation_score);
    let chosen = |run: &Curve| {
        let best = run.best_epoch?;
        Some([best as f64, run.history.get(best.checked_sub(1)?)?.validation_score?])
    };
    let mark = if runs.len() > MOST_RUNS { Style::Specks } else { Style::Dots };
    scores.add(mark, COLOURS[2], Some("kept epoch"), runs.iter().filter_map(chosen));
    if !scores.is_empty() {
        html.figure(&scores.svg()?, "A score that chose the epoch is better than new data will give.");
    }
    Ok(())
}

fn draw(chart: &mut Chart, runs: &[Curve], colour: RGBColor, label: &'static str, measure: Measure) {
    let shown = if runs.len() > 1 { runs.len().min(MOST_RUNS) } else { 0 };
    for run in (0..shown).map(|place| &runs[place * runs.len() / shown]) {
        let points = run
            .history
            .iter()
            .zip(1..)
            .filter_map(|(epoch, number)| Some([f64::from(number), measure(epoch)?]));
        chart.add(Style::Faint, colour, None, points);
    }
    let median = |epoch: usize| {
        let going: Vec<_> = runs.iter().filter_map(|run| run.history.get(epoch)).collect();
        let mut values: Vec<_> = going.iter().copied().filter_map(measure).collect();
        values.sort_unstable_by(f64::total_cmp);
        let (low, high) = (values.get(values.len().checked_sub(1)? / 2)?, values[values.len() / 2]);
        (2 * going.len() >= runs.len()).then_some([(epoch + 1) as f64, (low + high) / 2.0])
    };
    let epochs = runs.iter().map(|run| run.history.len()).max().unwrap_or(0);
    chart.add(Style::Line, colour, Some(label), (0..epochs).filter_map(median));
}
