//! Each run's first weights: a starting model's, or drawn from its seed with the summary fitted to its training rows.

use rayon::prelude::*;

use super::Run;
use crate::Result;
use crate::model::{GpuMoments, Moments, Network};
use crate::ops::{Batch, Extent, Set, Step, Weights};
use crate::seed::Seed;
use crate::tape::Tape;

/// The summary is fitted on at most this many training rows, from all along the data.
const FITTED_ROWS: usize = 1024;

/// `runs` come with their numbers in the group. `sets` gives a run's set for each row of the data, among the
/// points of `batch`, and `extent` is the room of a training step.
pub(super) fn write_first_weights<'a>(
    network: &Network,
    runs: &[(usize, &Run)],
    weights: &Weights,
    (batch, extent): (&mut Batch, &Extent),
    sets: impl Fn(usize) -> &'a [Set],
) -> Result<()> {
    runs.par_iter().try_for_each(|&(number, run)| {
        if let Some(start) = &run.start {
            return weights.write(number, &start.weights);
        }
        let seed = Seed(run.seed).named("weights").0;
        let mut first = network.initial_weights(seed, run.settings.frequency_scale as f32);
        network.spread_frequencies(&mut first, run.settings.frequency_octaves);
        weights.write(number, &first)
    })?;
    let are_drawn = runs.first().is_some_and(|(_, run)| run.start.is_none());
    let Some(summary) = network.summary().filter(|_| are_drawn) else { return Ok(()) };

    let mut tape = Tape::inference(network.parameters());
    let raw = tape.apply(summary.op).and_then(|raw| tape.output(raw))?;
    let mut program = tape.compile(weights)?;
    let on_gpu = || GpuMoments::new(weights.device(), runs.len(), raw.cols());
    let mut on_gpu = weights.device().is_cuda().then(on_gpu).transpose()?;
    on_gpu.iter().try_for_each(|own| program.move_to(&own.stream))?;
    program.reserve(extent)?;
    let mut moments = vec![Moments::new(raw.cols()); if on_gpu.is_some() { 0 } else { runs.len() }];
    for pass in (0..).take_while(|&pass| runs.iter().any(|(_, run)| fitted_rows(run, pass).len() > 0)) {
        batch.clear();
        for &(number, run) in runs.iter().filter(|(_, run)| fitted_rows(run, pass).len() > 0) {
            let sets = sets(number);
            batch.push_run(number, Step::default(), fitted_rows(run, pass).map(|row| sets[row]));
        }
        program.load(batch)?;
        program.run()?;
        if let Some(on_gpu) = &mut on_gpu {
            let rows = runs.iter().map(|(_, run)| fitted_rows(run, pass).len());
            // SAFETY: the op gives f32, and those are the batch's rows, as a program lays them out.
            unsafe { on_gpu.add(program.address(raw)?, rows) }?;
            continue;
        }
        let values = program.read(raw)?;
        let mut summaries = values.chunks_exact(raw.cols());
        for ((_, run), moments) in runs.iter().zip(&mut moments) {
            summaries.by_ref().take(fitted_rows(run, pass).len()).for_each(|summary| moments.add(summary));
        }
    }
    runs.par_iter().enumerate().try_for_each(|(place, &(number, _))| {
        let fetched = on_gpu.as_ref().map(|own| own.of_run(place)).transpose()?;
        let moments = fetched.as_ref().unwrap_or_else(|| &moments[place]);
        weights.write_table(number, summary.op.table(), &summary.standardising_table(moments))
    })
}

/// A run takes a batch in each pass, so this needs less memory than its training will.
fn fitted_rows(run: &Run, pass: usize) -> impl ExactSizeIterator<Item = usize> {
    let (all, batch) = (run.split.train(), run.settings.batch);
    let fitted = all.len().min(FITTED_ROWS);
    // An even stride would meet only one class if the classes take turns.
    let row = move |place: usize| all[place * all.len() / fitted + place % (all.len() / fitted)];
    (pass * batch..fitted.min((pass + 1) * batch)).map(row)
}
