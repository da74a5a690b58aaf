//! A comparison's table, for the terminal and the page.

use std::fmt;

use super::{Comparison, Entry};
use crate::task::{Metric, Task};
use crate::text_table::aligned;

impl Comparison {
    /// The headings, then a row for each method.
    pub(in crate::study) fn table(&self) -> Vec<Vec<String>> {
        let headings = [
            "method",
            self.metric.title(),
            "deviation",
            "difference",
            "95% interval",
            "p",
            "trials",
            "seconds",
        ];
        let others = || self.metric.companions_for(self.truth.codes());
        let row = |entry: &Entry| {
            let of_difference = [
                entry.difference.map(|own| self.signed(own.mean)),
                entry.difference.and_then(|own| Some(own.interval?.map(|end| self.signed(end)).join(" to "))),
                entry.difference.and_then(|own| own.p_value).map(|p| match p {
                    ..0.001 => "<0.001".into(),
                    _ => format!("{p:.3}"),
                }),
            ];
            let [difference, interval, p] = of_difference.map(|cell| cell.unwrap_or_else(|| "-".into()));
            let [score, std] = [entry.mean, entry.std].map(|score| self.metric.show(score));
            let mut cells = vec![
                entry.name.clone(),
                score,
                std,
                difference,
                interval,
                p,
                entry.trials.to_string(),
                format!("{:.1}", entry.seconds),
            ];
            cells
                .extend(others().map(|other| other.show(entry.metrics.get(&other).and_then(|own| own.mean))));
            cells
        };
        let headings = headings.into_iter().chain(others().map(Metric::title)).map(Into::into).collect();
        [headings].into_iter().chain(self.methods.iter().map(row)).collect()
    }

    /// What the table's columns mean.
    pub(in crate::study) fn legend(&self) -> String {
        let guess = if self.task == Task::Regression { "a constant guess" } else { "the majority class" };
        let (reference, baseline) =
            (self.methods.first().map_or("", |first| &first.name), self.metric.show(self.baseline));
        let side = if self.metric.merit(1.0) > 0.0 { "above" } else { "below" };
        format!(
            "Test scores on {} {} fold(s), where {guess} scores {baseline}.\n\
             A difference {side} zero beats {}; if its interval holds zero, these folds cannot tell the two apart.",
            self.folds.len(),
            self.scheme,
            reference.escape_debug(),
        )
    }

    fn signed(&self, difference: f64) -> String {
        let size = self.metric.show(difference.abs());
        format!("{}{}", if difference < 0.0 { '-' } else { '+' }, size.trim_end_matches('%'))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = self.table();
        rows.iter_mut().for_each(|row| row[0] = row[0].escape_debug().to_string());
        write!(f, "{}\n\n{}", aligned(&rows, 1), self.legend())
    }
}
