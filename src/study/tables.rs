//! The tables of a cross-validation and of a search, as text.

use std::fmt;

use super::{Findings, Scores, Summary, Trial};
use crate::task::{Metric, Task};
use crate::text_table::aligned;

/// Each fold, then each metric, then the closing line.
impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |name: &str, [a, b, c]: [String; 3]| format!("{name:<18}{a:>11}{b:>11}{c:>11}\n");
        let blind = if self.task == Task::Regression { "constant" } else { "majority" };
        let (show, truth) = (|score| self.metric.show(score), self.out_of_fold.truth());
        let mut table =
            line(&format!("fold ({})", self.scheme), ["validation", "test", blind].map(Into::into));
        for fold in &self.folds {
            let name = fold.name.escape_debug().to_string();
            table += &line(&name, [fold.validation, fold.score, fold.baseline].map(show));
        }
        table += &line("mean", [self.validation, self.mean, self.baseline].map(show));
        for (name, own) in [("network alone", &self.network_alone), ("ridge head alone", &self.ridge_alone)] {
            table.extend(
                own.iter().map(|own| line(name, [own.validation, own.mean, self.baseline].map(show))),
            );
        }
        table += "\n";
        table += &line("metric", ["test", "pooled", blind].map(Into::into));
        for (metric, own) in &self.metrics {
            table +=
                &line(metric.title(), [own.mean, own.pooled, own.baseline].map(|score| metric.show(score)));
        }
        if let (Task::Classes | Task::Binary, [_, positive]) = (self.task, truth.names()) {
            table += &format!("F1 is that of the class {positive:?}\n");
        }
        if !self.coverage.is_empty() {
            let each =
                self.coverage.iter().map(|own| format!("{:.1}% at {}", 100.0 * own.covered, own.level));
            let what = if self.task == Task::Regression { "intervals" } else { "sets" };
            table += &format!("conformal {what} hold {}\n", Vec::from_iter(each).join(", "));
        }
        if !self.per_output.is_empty() {
            let headings =
                ["output", "measured"].into_iter().chain(self.metrics.keys().map(|own| own.title()));
            let rows = self.per_output.iter().map(|own| {
                let scores = own.metrics.iter().map(|(metric, &score)| metric.show(score));
                [own.name.escape_debug().to_string(), own.measured.to_string()]
                    .into_iter()
                    .chain(scores)
                    .collect()
            });
            table += &format!(
                "\n{}\n",
                aligned(&Vec::from_iter([headings.map(Into::into).collect()].into_iter().chain(rows)), 1)
            );
        }
        write!(f, "{table}\ntest {}: {}", self.metric.title(), show(self.mean))?;
        if self.std.is_some() {
            write!(f, ", deviation {} over folds", show(self.std).trim_end_matches('%'))?;
        }
        // A fold that lacks a class has no ROC-AUC, and its balanced accuracy overlooks that class.
        let are_whole =
            self.folds.iter().all(|fold| matches!(fold.metrics.get(&Metric::RocAuc), Some(Some(_))));
        let score = |own: Summary| if are_whole { own.mean } else { own.pooled };
        f.write_str(&self.metric.companions(truth.codes(), |other| score(self.metrics[&other])))
    }
}

/// The trials from the best down, each fold's choice, then the scores.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = self.scores.metric;
        let header = ["trial", "stage", "validation"].into_iter().chain(self.space.keys());
        let mut rows = vec![header.map(str::to_owned).collect()];
        for Trial { number, values, standing, .. } in Trial::ranked(&self.trials, self.chosen, metric) {
            let stage = format!("{}/{}", standing.stage + 1, self.stages.len());
            let values =
                values.values().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            rows.push(
                [number.to_string(), stage, metric.show(standing.validation)]
                    .into_iter()
                    .chain(values)
                    .collect(),
            );
        }
        writeln!(f, "{}", aligned(&rows, 0))?;
        let choices: Vec<_> = self.fold_choices.iter().map(usize::to_string).collect();
        write!(f, "\ntrial tested on each fold: {}\n\n{}", choices.join(" "), self.scores)
    }
}
