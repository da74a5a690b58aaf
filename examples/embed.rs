//! Embeds a trained encoder: one model, shared by threads that each encode their own diagram.
//!
//! ```sh
//! cargo run --release -- demo
//! cargo run --release --example embed -- ppe-demo.safetensors
//! ```

use std::{env, thread};

use ppe::diagram::alpha_persistence;
use ppe::{Device, Diagrams, Model, Result};

fn main() -> Result<()> {
    let path = env::args().nth(1).unwrap_or_else(|| "ppe-demo.safetensors".into());
    let model = &Model::load(path, Device::auto())?;
    thread::scope(|scope| {
        let requests = [2.5, 4.3].map(|rate| scope.spawn(move || describe(model, rate)));
        requests.into_iter().try_for_each(|request| request.join().expect("the request does not panic"))
    })
}

fn describe(model: &Model, rate: f64) -> Result<()> {
    // A diagram is any list of (channel, birth, death).
    let diagram = Diagrams::single(alpha_persistence(&orbit(rate))?)?;
    let (vectors, predictions) = (model.encode(&diagram)?, model.predict(&diagram)?);
    let (class, vector) = (predictions.class(0), vectors.row(0));
    println!("rate {rate}: class {class}; {} values, starting {:.2?}", vector.len(), &vector[..4]);
    Ok(())
}

/// Points like those that the demo trains on.
fn orbit(rate: f64) -> Vec<[f64; 2]> {
    let (mut x, mut y) = (0.2_f64, 0.7_f64);
    let step = |_| {
        x = (x + rate * y * (1.0 - y)).fract();
        y = (y + rate * x * (1.0 - x)).fract();
        [x, y]
    };
    (0..500).map(step).collect()
}
