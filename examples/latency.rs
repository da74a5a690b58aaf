//! Times one diagram's way through a model, with and without a workspace.
//!
//! ```sh
//! cargo run --release --example latency -- ppe-demo.safetensors
//! ```

use std::env;
use std::hint::black_box;
use std::time::Instant;

use ppe::{Device, Diagrams, Model, Result};

const ROUNDS: usize = 1000;

fn main() -> Result<()> {
    let path = env::args().nth(1).unwrap_or_else(|| "ppe-demo.safetensors".into());
    let model = Model::load(path, Device::auto())?;
    println!(
        "{} members on {}, median microseconds\npoints     model  workspace",
        model.members(),
        model.device()
    );
    for points in [0, 30, 300] {
        let diagram = || (0..points).map(|place| (0, 0.0, 1e-4 * (1 + place) as f64));
        let (mut workspace, mut input) = (model.workspace(1, points)?, Diagrams::with_capacity(1, points));
        let plain =
            median(|| model.encode(&Diagrams::single(diagram())?).map(|vectors| drop(black_box(vectors))))?;
        let reused = median(|| {
            input.clear();
            input.push(diagram())?;
            black_box(workspace.encode(&input)?);
            Ok(())
        })?;
        println!("{points:>6}{plain:>10.1}{reused:>11.1}");
    }
    Ok(())
}

fn median(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        call().map(|()| 1e6 * start.elapsed().as_secs_f64())
    };
    let mut times = (0..ROUNDS).map(time).collect::<Result<Vec<_>>>()?;
    Ok(*times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1)
}
