//! A training's progress as one line.

use std::fmt;

use indicatif::HumanDuration;

use super::Status;

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((solved, all)) = self.ridge_heads {
            return write!(f, "solving the ridge head, {solved}/{all} done");
        }
        let parts = [
            self.stage
                .filter(|&(_, stages)| stages > 1)
                .map(|(stage, stages)| format!("stage {stage}/{stages}")),
            (self.runs > 1).then(|| format!("{}/{} runs done", self.finished_runs, self.runs)),
            Some(match self.epoch {
                0 => "waiting for other shards".into(),
                epoch => format!("epoch {epoch}"),
            }),
            self.validation_score.map(|score| format!("validation {}", self.metric.show(score))),
            self.time_left.map(|time| format!("at most {} left", HumanDuration(time))),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
