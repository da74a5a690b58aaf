//! A search's trials.

use serde_json::Value;

use super::record::setting;
use super::{note_omitted, unit_of};
use crate::diagram::plot::{COLOURS, GREY};
use crate::study::report::SearchSummary;
use crate::study::report::chart::{Chart, DrawResult, Style, Unit};
use crate::study::report::html::{Cell, Html};
use crate::study::{Selection, Stage, Trial};
use crate::task::Metric;

const MOST_TRIALS: usize = 100;

pub(super) fn section(html: &mut Html, search: &SearchSummary, metric: Metric) -> DrawResult {
    html.element("h2", "Trials");
    let selection = match search.selection {
        Selection::Nested => {
            "Each fold chose its trial on its own validation rows, so its test rows had no say."
        }
        Selection::Pooled => {
            "The validation rows of all folds chose one trial. They include every fold's test rows, so the \
             test scores may flatter."
        }
    };
    let chosen = search.chosen;
    html.element(
        "p",
        format_args!("{selection} All folds together chose trial {chosen}. The scores here are validation scores, and the best of many flatters."),
    );
    let stage = |(number, stage): (usize, &Stage)| {
        let epochs = format!("{:.0}%", 100.0 * stage.epoch_share);
        vec![
            Cell::number(number + 1),
            Cell::number(stage.trials),
            Cell::number(epochs),
            Cell::number(stage.seeds),
        ]
    };
    let mut chart = Chart::new(("trial", Unit::Count), (metric.title(), unit_of(metric)));
    let dots = |wanted: &dyn Fn(&Trial) -> bool| {
        let own = search.trials.iter().filter(|trial| wanted(trial));
        own.filter_map(|trial| Some([trial.number as f64, trial.standing.validation?])).collect::<Vec<_>>()
    };
    let finished = |trial: &Trial| trial.standing.stage + 1 == search.stages.len();
    chart.add(Style::Dots, GREY, Some("stopped early"), dots(&|trial| !finished(trial)));
    chart.add(
        Style::Dots,
        COLOURS[0],
        Some("last stage"),
        dots(&|trial| finished(trial) && trial.number != chosen),
    );
    chart.add(Style::Dots, COLOURS[1], Some("chosen"), dots(&|trial| trial.number == chosen));
    if !chart.is_empty() {
        html.figure(&chart.svg()?, "Each trial's validation score in the last stage that it reached.");
    }
    html.raw("<figure>\n");
    html.table(["Stage", "Trials", "Epochs", "Seeds"], search.stages.iter().enumerate().map(stage));
    html.raw("</figure>\n");

    let row = |trial: &&Trial| {
        let folds = search.fold_choices.iter().filter(|&&own| own == trial.number).count();
        let cells = [
            Cell::number(trial.number).shaded(if trial.number == chosen { 0.5 } else { 0.0 }),
            Cell::number(trial.standing.stage + 1),
            Cell::number(metric.show(trial.standing.validation)),
            Cell::number(folds),
        ];
        let value = |key| Cell::number(setting(trial.values.get(key).unwrap_or(&Value::Null)));
        cells.into_iter().chain(search.space.keys().map(value)).collect()
    };
    let headings = ["Trial", "Stage", "Validation", "Folds tested"].into_iter().chain(search.space.keys());
    html.table(headings, Trial::ranked(&search.trials, chosen, metric).iter().take(MOST_TRIALS).map(row));
    note_omitted(html, MOST_TRIALS, search.trials.len(), "trials");
    html.element("h3", "The chosen configuration, for ppe train --config");
    html.element("pre", search.config.trim_end());
    Ok(())
}
