//! Encoding in a service: one model, and threads that each answer requests without allocating.
//!
//! ```sh
//! cargo run --release -- demo
//! cargo run --release --example embed -- ppe-demo.safetensors
//! ```

use std::time::Instant;
use std::{env, thread};

use ppe::diagram::Orbits;
use ppe::{Device, Diagrams, Model, Result};

const THREADS: usize = 2;
/// A larger request is served too, once the memory has grown.
const USUAL_POINTS: usize = 2000;

fn main() -> Result<()> {
    let path = env::args().nth(1).unwrap_or_else(|| "ppe-demo.safetensors".into());
    let model = &Model::load(path, Device::auto())?;
    // These stand for what clients would send.
    let requests = &Orbits::new(2, 500, 1)?.diagrams(|| ())?;
    thread::scope(|scope| {
        let threads: [_; THREADS] =
            std::array::from_fn(|first| scope.spawn(move || serve(model, requests, first)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("serving does not panic"))
    })
}

fn serve(model: &Model, requests: &Diagrams, first: usize) -> Result<()> {
    let mut workspace = model.workspace(1, USUAL_POINTS)?;
    let mut input = Diagrams::with_capacity(1, USUAL_POINTS);
    for (number, request) in requests.iter().enumerate().skip(first).step_by(THREADS) {
        let start = Instant::now();
        input.clear();
        // A diagram is any list of (channel, birth, death).
        input.push(request.iter())?;
        let vector = workspace.encode(&input)?.row(0);
        println!(
            "request {number}: {} points gave {:.2?}... in {:.1?}",
            request.len(),
            &vector[..4],
            start.elapsed()
        );
    }
    Ok(())
}
