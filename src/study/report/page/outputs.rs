//! The scores of each of several labels or targets.

use super::note_omitted;
use crate::study::OutputScores;
use crate::study::report::html::{Cell, Html};

const MOST_OUTPUTS: usize = 50;

pub(super) fn section(html: &mut Html, outputs: &[OutputScores]) {
    let Some(first) = outputs.first() else { return };
    html.element("h3", "Each output, on the rows in which it was measured");
    let rows = outputs.iter().take(MOST_OUTPUTS).map(|own| {
        let scores = own.metrics.iter().map(|(metric, &score)| Cell::number(metric.show(score)));
        [Cell::name(&own.name), Cell::number(own.measured)].into_iter().chain(scores).collect()
    });
    html.table(["Output", "Measured"].into_iter().chain(first.metrics.keys().map(|own| own.title())), rows);
    note_omitted(html, MOST_OUTPUTS, outputs.len(), "outputs");
}
