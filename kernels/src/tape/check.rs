//! The check on first use: a program's own kernels run a few made-up sets, and must agree with the CPU.
//!
//! The weights and inputs are made up too. So the caller's are never touched, and the verdict holds
//! for every program with these kernels, however large its weights grow.

use super::schedule::Schedule;
use super::{Program, cuda};
use crate::ops::plan::SHORT_SET;
use crate::ops::{Batch, Extent, Parameters, Point, Rows, Set, Step, Var, Weights};
use crate::{Device, Error, Result};

/// The rows of the short sets and of the long one. None fills its last tile, and the largest of
/// each kind takes two of attention's spans.
const SET_ROWS: [&[usize]; 2] = [&[1, 3, 6, 13, 37], &[2 * SHORT_SET + 7]];
/// A GPU's error may be this share of the norm of an op's result, and of any other result. On the
/// emulator a sound card stays near a tenth of these, and a wrong instruction mostly passes twice them.
const FORWARD_TOLERANCE: f64 = 0.02;
const BACKWARD_TOLERANCE: f64 = 0.06;
/// For a result that magnifies rounding, this many times the noise is added: the change that a
/// shake of the weights and inputs by the last place of a bf16 makes on the CPU.
const NOISE_FACTOR: f64 = 5.0;
const SHAKE: f32 = 1.0 / 256.0;
const SHAKES: u64 = 3;
/// A result with more noise says nothing about a card, so smaller weights are tried.
const MOST_NOISE: f64 = 0.03;
/// The scale of the weights: at first large enough for attention to tell its keys apart.
const FIRST_GAIN: f32 = 1.25;
const LEAST_GAIN: f32 = 0.25;

/// Fails unless the kernels that `schedule` has at this capacity agree with the CPU.
pub(super) fn check(schedule: &Schedule, weights: &Weights, capacity: &Extent) -> Result<()> {
    // Attention is compiled only for the kinds of set that the capacity has room for.
    let kinds = capacity.spans.map(|spans| spans > 0);
    let batch = batch(kinds, capacity.values_per_set);
    // No batch of the caller's can run before the program has grown, either.
    if batch.is_empty() || schedule.checks.iter().any(|check| check(&batch).is_err()) {
        return Ok(());
    }
    let card = (weights.device.require_gpu()?.multiprocessors(), weights.device.tuning(), weights.runs);
    let (kernels, _) = cuda::dry_run((&schedule.work, &schedule.slots), &weights.parameters, card, capacity)?;
    let sources: Vec<_> = kernels.into_iter().map(|kernel| kernel.source).collect();
    weights.device.check((sources, kinds), |gpu| {
        Trial { schedule: exposed(schedule), parameters: &weights.parameters, capacity, batch }.judge(gpu)
    })
}

/// The same work, with every op's result kept. Later ops would dilute an error, above all attention's.
fn exposed(schedule: &Schedule) -> Schedule {
    let mut exposed = schedule.clone();
    let Schedule { slots, kept, results, .. } = &mut exposed;
    for &(var, _) in results.iter() {
        if !kept.contains(&var) {
            kept.push(var);
            (slots.of_tensor[var.id], slots.tile_local[var.id]) = (slots.shapes.len(), false);
            slots.shapes.push(var);
            slots.kept.push(true);
        }
    }
    // No buffer is the caller's here.
    slots.bound = vec![false; slots.shapes.len()];
    slots.in_table.clone_from(&slots.bound);
    exposed
}

fn batch(kinds: [bool; 2], values_per_set: usize) -> Batch {
    let (mut batch, mut random) = (Batch::new(), Random(1));
    let rows = SET_ROWS.into_iter().zip(kinds).filter(|&(_, is_wanted)| is_wanted).flat_map(|(rows, _)| rows);
    // Read as sparse tokens, these channels give most of them an entry among the points before the set.
    let mut point =
        |at: usize| Point { birth: random.next(), death: random.next(), channel: 3 - at as u32 % 4 };
    batch.carried.extend((0..4).map(&mut point));
    let mut sets = Vec::new();
    for &rows in rows {
        let first = batch.carried.len();
        batch.carried.extend((0..rows).map(&mut point));
        // The last point has no token, so only a summary reads it.
        sets.push(Set::of_points(first..first + rows).with_tokens(rows - 1));
    }
    batch.values.extend((0..sets.len() * values_per_set).map(|_| random.next()));
    let step = Step {
        number: 1000,
        dropout: 0.1,
        rate: 0.01,
        decay: 0.1,
        clip: 1.0,
        smoothing: 0.1,
        ..Step::default()
    };
    batch.push_run(0, step, sets);
    // A rayon worker that waited here would run other jobs, which may need a lock that its caller holds.
    batch.on_calling_thread = true;
    batch
}

struct Trial<'a> {
    schedule: Schedule,
    parameters: &'a Parameters,
    capacity: &'a Extent,
    batch: Batch,
}

impl Trial<'_> {
    fn judge(&self, gpu: &Device) -> Result<()> {
        let (mut gain, mut has_failed) = (FIRST_GAIN, false);
        for draw in 0.. {
            let wanted = self.results(&Device::cpu(), (draw, gain), 0)?;
            let distances = |device: &Device, shake| -> Result<Vec<_>> {
                Ok(wanted
                    .iter()
                    .zip(self.results(device, (draw, gain), shake)?)
                    .map(|(own, other)| own.distance(&other))
                    .collect())
            };
            let (errors, mut noises) = (distances(gpu, 0)?, vec![0.0_f64; wanted.len()]);
            let limit = |place: usize, noises: &[f64]| match noises[place] {
                ..=MOST_NOISE => wanted[place].tolerance + NOISE_FACTOR * noises[place],
                _ => f64::INFINITY,
            };
            let excess =
                |noises: &[f64]| (0..wanted.len()).find(|&place| errors[place] > limit(place, noises));
            for shake in 1..=SHAKES {
                if excess(&noises).is_some() {
                    noises
                        .iter_mut()
                        .zip(distances(&Device::cpu(), shake)?)
                        .for_each(|(most, new)| *most = most.max(new));
                }
            }
            if noises.iter().any(|&noise| noise > MOST_NOISE) && gain > LEAST_GAIN {
                gain *= 0.4;
                continue;
            }
            let Some(place) = excess(&noises) else { break };
            // Rounding may tip a near tie that no shake did. A fault shows with other weights too.
            if !std::mem::replace(&mut has_failed, true) {
                continue;
            }
            let [error, limit] = [errors[place], limit(place, &noises)].map(|share| 100.0 * share);
            let has_custom_op = self.schedule.results.iter().any(|(_, op)| !op.starts_with("ppe_kernels::"));
            let hint = if has_custom_op { "; a custom op's CUDA and CPU bodies may differ" } else { "" };
            return Err(Error::device(format!(
                "{} differs from the CPU's by {error:.1}%, and rounding explains {limit:.1}%{hint}",
                wanted[place].name
            )));
        }
        Ok(())
    }

    /// All that the program gives on `device`. Each `shake` but 0 changes the weights and inputs a little.
    fn results(&self, device: &Device, (draw, gain): (u64, f32), shake: u64) -> Result<Vec<Values>> {
        let Self { schedule, parameters, capacity, batch } = self;
        let (mut random, mut noise) = (Random(2 + draw), Random(!shake));
        let mut shaken = |value: f32| value * (1.0 + if shake > 0 { SHAKE * noise.next() } else { 0.0 });
        let mut first = vec![0.0; parameters.len()];
        for param in parameters.all() {
            let bound = if param.packed { 2.0 / (param.cols as f32).sqrt() } else { 1.0 };
            first[param.range()].fill_with(|| shaken(gain * bound * random.next()));
        }
        let weights =
            if schedule.learns { Weights::trainable } else { Weights::frozen }(device, parameters, 1)?;
        weights.write(0, &first)?;
        if schedule.learns {
            // From zero moments, Adam would turn the least gradient into a whole step.
            let mut state = weights.state(0)?;
            let (means, squares) = state.moments.split_at_mut(first.len());
            parameters.all().iter().for_each(|param| means[param.range()].fill_with(|| random.next()));
            squares.fill(1.0);
            weights.set_state(0, &state)?;
        }

        let mut program = Program::standing_in(schedule.clone(), &weights, capacity);
        program.load(batch)?;
        let tokens = batch.sets.iter().map(|set| set.rows()).sum();
        for &input in &schedule.inputs {
            // One column may be attention's key weights, which are not negative.
            let middle = if input.cols == 1 { 1.0 } else { 0.0 };
            let len = input.cols * if input.rows == Rows::Tokens { tokens } else { batch.sets.len() };
            program.write(input, &(0..len).map(|_| shaken(middle + random.next())).collect::<Vec<_>>())?;
        }
        // The second step reads the copies of the weights that the first has made.
        (0..=usize::from(schedule.learns)).try_for_each(|_| program.run())?;

        let mut results = Vec::new();
        let mut add =
            |name, values, tolerance, least| results.push(Values { name, values, tolerance, least });
        for (place, &(var, op)) in schedule.results.iter().enumerate() {
            let name = format!("the result of op {place} ({})", op.rsplit("::").next().unwrap_or(op));
            add(name, program.read(var)?, FORWARD_TOLERANCE, 0.0);
        }
        let is_result = |var: &Var| schedule.results.iter().any(|(own, _)| own == var);
        for &var in schedule.kept.iter().filter(|var| !schedule.inputs.contains(var) && !is_result(var)) {
            add(format!("an output of {} columns", var.cols), program.read(var)?, BACKWARD_TOLERANCE, 0.0);
        }
        if schedule.gradients.is_some() {
            let gradient = program.gradient(0)?;
            // One that nearly cancels out, as a query's may, is mostly rounding. So none counts as
            // smaller than the median one.
            let sizes = parameters.all().iter().map(|param| size(gradient[param.range()].iter().copied()));
            let mut sizes: Vec<_> = sizes.filter(|&size| size > 0.0).collect();
            sizes.sort_by(f64::total_cmp);
            let median = sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
            for (place, param) in parameters.all().iter().enumerate() {
                let name = format!("the gradient of parameter {place} ({} x {})", param.rows, param.cols);
                add(name, gradient[param.range()].into(), BACKWARD_TOLERANCE, median);
            }
        }
        if schedule.learns {
            let step = weights.read(0)?.iter().zip(first).map(|(last, first)| last - first).collect();
            add("the optimiser's step".into(), step, BACKWARD_TOLERANCE, 0.0);
        }
        Ok(results)
    }
}

struct Values {
    name: String,
    values: Vec<f32>,
    tolerance: f64,
    /// The least size that they are judged by.
    least: f64,
}

impl Values {
    /// As a share of their size. Where these are not finite, as outside an op's domain, `other` is free.
    fn distance(&self, other: &Self) -> f64 {
        let pairs = || self.values.iter().zip(&other.values).filter(|(own, _)| own.is_finite());
        let scale = size(pairs().map(|(&own, _)| own)).max(self.least).max(f64::MIN_POSITIVE);
        let distance = size(pairs().map(|(own, other)| own - other)) / scale;
        if distance.is_nan() { f64::INFINITY } else { distance }
    }
}

/// The root mean square.
fn size(values: impl Iterator<Item = f32>) -> f64 {
    let (sum, count) =
        values.fold((0.0, 0), |(sum, count), value| (sum + f64::from(value).powi(2), count + 1));
    (sum / f64::from(count.max(1))).sqrt()
}

/// Knuth's linear congruential generator.
struct Random(u64);

impl Random {
    /// From -1 to 1.
    fn next(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 40) as f32 / (1 << 23) as f32 - 1.0
    }
}
