//! A model of your own on the tape: Fourier tokens, one attention pooling, and a linear head. Two
//! learning rates train as one group.
//!
//! ```sh
//! cargo run --release --example custom_model
//! ```

use ppe::ops::{
    Affine, Attention, Batch, CrossEntropy, Embed, FirstRows, Linear, Parameters, Point, Set, Step, Var,
    Weights,
};
use ppe::tape::Tape;
use ppe::{Device, Result};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

const WIDTH: usize = 32;
const RATES: [f32; 2] = [1e-3, 1e-2];
const STEPS: u32 = 150;
const BATCH: usize = 32;

struct Pooler {
    embed: Embed,
    query: Affine,
    keys_and_values: Affine,
    head: Affine,
}

impl Pooler {
    fn new(parameters: &mut Parameters) -> Result<Self> {
        Ok(Self {
            embed: Embed::new(parameters, WIDTH, 16, 1)?,
            query: parameters.affine(WIDTH, WIDTH)?,
            keys_and_values: parameters.affine(2 * WIDTH, WIDTH)?,
            // Products have widths in multiples of 32; the loss reads only the classes' columns.
            head: parameters.affine(32, WIDTH)?,
        })
    }

    fn logits(&self, tape: &mut Tape) -> Result<Var> {
        let tokens = tape.apply(self.embed)?;
        let cls = tape.apply(FirstRows(tokens))?;
        let query = tape.apply(Linear::new(cls, self.query))?;
        let keys_and_values = tape.apply(Linear::new(tokens, self.keys_and_values))?;
        let pooled = tape.apply(Attention::readout(query, keys_and_values, 2))?;
        tape.apply(Linear::new(pooled, self.head).full_precision())
    }
}

fn main() -> Result<()> {
    let (mut parameters, mut random) = (Parameters::new(), Pcg64Mcg::seed_from_u64(0));
    let model = Pooler::new(&mut parameters)?;
    let weights = Weights::trainable(&Device::auto(), &parameters, RATES.len())?;
    let mut first = vec![0.0; parameters.len()];
    for &param in parameters.all() {
        let bound = if param == model.embed.frequencies() { 2.0 } else { 0.2 };
        first[param.range()].fill_with(|| random.random_range(-bound..bound));
    }
    (0..RATES.len()).try_for_each(|run| weights.write(run, &first))?;

    let mut tape = Tape::training(&parameters);
    let logits = model.logits(&mut tape)?;
    let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
    tape.minimise(loss)?;
    let (mut program, mut batch, mut losses) = (tape.compile(&weights)?, Batch::new(), Vec::new());
    for number in 1..=STEPS {
        batch.clear();
        let sets: Vec<_> = (0..BATCH).map(|_| diagram(&mut random, batch.points_mut())).collect();
        for (run, rate) in RATES.into_iter().enumerate() {
            batch.push_run(run, Step { number, rate, ..Step::default() }, sets.iter().copied());
        }
        program.load(&batch)?;
        program.run()?;
        if number % 50 == 0 {
            losses = weights.take_progress()?.iter().filter_map(|run| run.mean_loss()).collect();
            println!("step {number}: losses {losses:.3?} at rates {RATES:?}");
        }
    }
    assert!(losses.iter().any(|&loss| loss < 0.1), "the model has not learnt");
    Ok(())
}

/// Short-lived noise, and in class 1 one long-lived point among it.
fn diagram(random: &mut Pcg64Mcg, points: &mut Vec<Point>) -> Set {
    let (start, label) = (points.len(), random.random_range(0..2));
    for place in 0..random.random_range(5..20) {
        let (birth, life) = (random.random_range(0.0..0.4), random.random_range(0.0..0.1));
        let death = birth + life + if place == 0 && label == 1 { 0.5 } else { 0.0 };
        points.push(Point { birth, death, channel: 0 });
    }
    Set::of_points(start..points.len()).label(label)
}
