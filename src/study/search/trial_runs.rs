//! Trains the trials stage by stage, for the rankings to judge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Ranking, Stage, TrialConfig};
use crate::Result;
use crate::study::Partition;
use crate::study::cross_validation::model_seed;
use crate::train::{Need, Run, Scheduler};

/// The runs that may be needed to judge the trials: the first member of each model.
pub(super) struct TrialRuns {
    /// Trial after trial, fold after fold, one for each seed.
    pub runs: Vec<Run>,
    folds: usize,
    seeds: usize,
}

impl TrialRuns {
    pub fn new(candidates: &[TrialConfig], partition: &Partition, seeds: usize, seed: u64) -> Self {
        let folds = partition.splits.len();
        let runs = candidates.iter().flat_map(|&TrialConfig { settings, .. }| {
            (0..folds).flat_map(move |fold| {
                let run = move |model| {
                    Run::new(
                        settings.of_member(0),
                        Arc::clone(&partition.splits[fold]),
                        model_seed(seed, fold, model).numbered(0).0,
                    )
                };
                (0..seeds).map(run)
            })
        });
        Self { runs: runs.collect(), folds, seeds }
    }

    fn runs_of(&self, (trial, fold): (usize, usize), seeds: usize) -> &[Run] {
        &self.runs[(trial * self.folds + fold) * self.seeds..][..seeds]
    }

    /// Leaves one trial in each ranking. `final_runs` more on each fold will follow. Returns
    /// `false` if the scheduler is a shard that has to leave the rest to others.
    pub fn hold(
        &self,
        scheduler: &mut Scheduler,
        rankings: &mut [Ranking],
        stages: &[Stage],
        final_runs: usize,
    ) -> Result<bool> {
        let entries =
            |rankings: &[Ranking]| rankings.iter().flat_map(Ranking::entries).collect::<BTreeSet<_>>();
        let count = stages.len() + usize::from(final_runs > 0);
        for (number, stage) in stages.iter().enumerate() {
            let later = later_work(&stages[number..], rankings.len() > 1) + final_runs as f64;
            scheduler.announce(
                (number + 1, count),
                &self.runs,
                later / (stages[0].trials * self.seeds) as f64,
            );

            let entered = entries(rankings);
            let runs = entered.iter().flat_map(|&entry| self.runs_of(entry, stage.seeds));
            let goals: Vec<_> = runs.map(|run| (run, stage.epochs_of(run.settings.epochs))).collect();
            let need = match stages.len() - number {
                2.. => Need::Urgent,
                _ if final_runs > 0 => Need::Patient,
                _ => Need::None,
            };
            if !scheduler.share(&goals, need)? {
                return Ok(false);
            }
            let curves = scheduler.advance(&goals)?;
            let curves: BTreeMap<_, _> = entered.iter().copied().zip(curves.chunks(stage.seeds)).collect();
            let survivors = stages.get(number + 1).map_or(1, |next| next.trials);
            for ranking in &mut *rankings {
                ranking.judge((number, survivors), self.runs[0].settings.metric, |entry| curves[&entry]);
            }
            let beaten = &entered - &entries(rankings);
            beaten
                .into_iter()
                .flat_map(|entry| self.runs_of(entry, stage.seeds))
                .for_each(|run| scheduler.retire(run));
        }
        scheduler.announce((count, count), &[], 0.0);
        Ok(true)
    }
}

/// The whole runs on each fold that the stages after the first come to.
fn later_work(stages: &[Stage], is_nested: bool) -> f64 {
    // A fold's own survivors are only partly those of all folds.
    let overlap = if is_nested { 1.5 } else { 1.0 };
    let runs = |stage: &Stage| stage.epoch_share * stage.seeds as f64;
    stages.windows(2).map(|pair| overlap * pair[1].trials as f64 * (runs(&pair[1]) - runs(&pair[0]))).sum()
}
