//! The attention kernel alone, on a padded and masked batch, forward and backward.
//!
//! ```sh
//! cargo run --release --example attention
//! ```

use ppe::ops::{Attention, Batch, Parameters, Precision, Rows, Set, Step, Weights};
use ppe::tape::Tape;
use ppe::{Device, Result};

const HEADS: usize = 2;
const HEAD_SIZE: usize = 16;
const WIDTH: usize = HEADS * HEAD_SIZE;
const PADDED: usize = 12;
const LENGTHS: [usize; 3] = [12, 5, 1];

fn main() -> Result<()> {
    let parameters = Parameters::new();
    let mut tape = Tape::training(&parameters);
    let qkv = tape.input(Rows::Tokens, 3 * WIDTH, Precision::Half)?;
    let mask = tape.input(Rows::Tokens, 1, Precision::Full)?;
    let y = tape.apply(Attention::within(qkv, HEADS).weights(mask))?;
    tape.output(y)?;
    let (dy, d_qkv) = (tape.backward_from(y)?, tape.gradient(qkv)?);
    let device = Device::auto();
    let mut program = tape.compile(&Weights::trainable(&device, &parameters, 1)?)?;

    // [sets, PADDED, 3 x WIDTH]. The padding is never read, so it may hold anything.
    let is_live = |row: usize| row % PADDED < LENGTHS[row / PADDED];
    let rows = LENGTHS.len() * PADDED;
    let value = |place: usize| if is_live(place / (3 * WIDTH)) { (place as f32).sin() } else { f32::NAN };
    let values: Vec<_> = (0..rows * 3 * WIDTH).map(value).collect();
    let mut batch = Batch::new();
    batch.push_run(0, Step::default(), LENGTHS.map(|_| Set::of_rows(PADDED)));
    program.load(&batch)?;
    program.write(qkv, &values)?;
    program.write(mask, &(0..rows).map(|row| f32::from(is_live(row))).collect::<Vec<_>>())?;
    program.write(dy, &vec![1.0; rows * WIDTH])?;
    program.run()?;

    let (found, gradient) = (program.read(y)?, program.read(d_qkv)?);
    let errors = found.iter().enumerate().map(|(place, found)| {
        let (row, column) = (place / WIDTH, place % WIDTH);
        (found - if is_live(row) { plain(&values, row, column) } else { 0.0 }).abs()
    });
    let error = errors.max_by(f32::total_cmp).unwrap_or_default();
    println!("on {device}, the result is within {error:.1e} of plain attention");
    assert!(error < 0.02 && gradient.iter().all(|value| value.is_finite()));
    Ok(())
}

/// One value of the result, from the live keys alone.
fn plain(qkv: &[f32], row: usize, column: usize) -> f32 {
    let (set, head) = (row / PADDED, column / HEAD_SIZE);
    let part = |row: usize, part: usize| &qkv[(3 * row + part) * WIDTH + head * HEAD_SIZE..][..HEAD_SIZE];
    let keys = set * PADDED..set * PADDED + LENGTHS[set];
    let weight = |key: usize| {
        let score: f32 = part(row, 0).iter().zip(part(key, 1)).map(|(q, k)| q * k).sum();
        (score / (HEAD_SIZE as f32).sqrt()).exp()
    };
    let sum: f32 = keys.clone().map(|key| weight(key) * part(key, 2)[column % HEAD_SIZE]).sum();
    sum / keys.map(weight).sum::<f32>()
}
