//! Each run's first weights: drawn from its seed, with the summary fitted to its training rows.

use rayon::prelude::*;

use super::compatible::{CompatibleRuns, MappedRun};
use crate::Result;
use crate::model::Moments;
use crate::ops::{Batch, Set, Step, Weights};
use crate::seed::Seed;
use crate::tape::Tape;

/// The summary is fitted on at most this many training rows, from all along the data.
const FITTED_ROWS: usize = 1024;

/// `set` gives a run's set for a row of the data, among the points of `batch`.
pub(super) fn write_first_weights(
    compatible: &CompatibleRuns,
    jobs: &[MappedRun],
    weights: &Weights,
    batch: &mut Batch,
    set: impl Fn(usize, usize) -> Set,
) -> Result<()> {
    let network = &compatible.network;
    jobs.par_iter().enumerate().try_for_each(|(index, MappedRun { run, .. })| {
        let seed = Seed(run.seed).named("weights").0;
        let mut first = network.initial_weights(seed, run.settings.frequency_scale as f32);
        network.spread_frequencies(&mut first, run.settings.frequency_octaves);
        weights.write(index, &first)
    })?;
    let Some(summary) = network.summary() else { return Ok(()) };

    let mut tape = Tape::inference(network.parameters());
    let raw = tape.apply(summary.op).and_then(|raw| tape.output(raw))?;
    let mut program = tape.compile(weights)?;
    program.reserve(&compatible.training_extent(jobs))?;
    // A run takes a batch at a time, so this needs less memory than its training will.
    let rows = |run: usize, pass: usize| {
        let (all, batch) = (jobs[run].run.split.train(), jobs[run].run.settings.batch);
        let fitted = all.len().min(FITTED_ROWS);
        // An even stride would meet only one class if the classes take turns.
        let row = move |place: usize| all[place * all.len() / fitted + place % (all.len() / fitted)];
        (pass * batch..fitted.min((pass + 1) * batch)).map(row)
    };
    let mut moments = vec![Moments::new(raw.cols()); jobs.len()];
    for pass in (0..).take_while(|&pass| (0..jobs.len()).any(|run| rows(run, pass).len() > 0)) {
        batch.clear();
        for run in (0..jobs.len()).filter(|&run| rows(run, pass).len() > 0) {
            batch.push_run(run, Step::default(), rows(run, pass).map(|row| set(run, row)));
        }
        program.load(batch)?;
        program.run()?;
        let values = program.read(raw)?;
        let mut summaries = values.chunks_exact(raw.cols());
        for (run, moments) in moments.iter_mut().enumerate() {
            summaries.by_ref().take(rows(run, pass).len()).for_each(|summary| moments.add(summary));
        }
    }
    moments.par_iter().enumerate().try_for_each(|(run, moments)| {
        let mut first = weights.read(run)?;
        summary.standardise(&mut first, moments);
        weights.write(run, &first)
    })
}
