//! The work on which `ppe doctor` holds each GPU against the CPU.

use crate::device::diagnosis::Diagnosis;
use crate::ops::{Attention, Extent, Parameters, Precision, Rows, Weights};
use crate::tape::Tape;
use crate::{Device, Diagrams, Result, Trainer};

/// The report of `ppe doctor`: [`Diagnosis::run`], and on each GPU the check of the kernels of the
/// default shape, of the paper's shape, and of attention on long sets.
///
/// ```
/// println!("{}", ppe::doctor());
/// ```
pub fn doctor() -> Diagnosis {
    Diagnosis::with_checks(&[
        ("the default shape", |device| train_and_predict(device, "default")),
        ("the paper's shape", |device| train_and_predict(device, "paper")),
        ("attention on long sets", attend),
    ])
}

fn train_and_predict(device: &Device, recipe: &str) -> Result<()> {
    let diagram = |row: u16| [0, 1].map(|channel| (channel, 0.0, f64::from(1 + row + channel)));
    let data = Diagrams::from_diagrams((0..2).map(diagram))?.with_labels(["short", "long"])?;
    let config = format!("recipe = '{recipe}'\nepochs = 1\nmembers = 1\nvalidation = 0.0").parse()?;
    Trainer::new(device.clone()).fit(&data, &config)?.model.predict(&data).map(drop)
}

fn attend(device: &Device) -> Result<()> {
    let parameters = Parameters::new();
    let mut tape = Tape::training(&parameters);
    let qkv = tape.input(Rows::Tokens, 3 * 128, Precision::Half)?;
    let y = tape.apply(Attention::within(qkv, 8).dropout(true))?;
    tape.backward_from(y)?;
    tape.gradient(qkv)?;
    tape.compile(&Weights::frozen(device, &parameters, 1)?)?.reserve(&Extent::of_draws(&[1000], 1, 1))
}
