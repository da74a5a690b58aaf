//! The first token of each set, which is CLS after an embedding.

mod cpu;
mod cuda;

use super::work::{Target, stage};
use super::{Op, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// From tokens to sets, in full precision: each set's first row. No set may be without rows.
///
/// ```
/// use ppe_kernels::ops::{FirstRows, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// # use ppe_kernels::ops::{Batch, Set, Step, Weights};
/// # use ppe_kernels::Device;
/// let parameters = Parameters::new();
/// let mut tape = Tape::inference(&parameters);
/// let x = tape.input(Rows::Tokens, 32, Precision::Full)?;
/// let y = tape.apply(FirstRows(x))?;
/// # tape.output(y)?;
/// # let mut program = tape.compile(&Weights::frozen(&Device::cpu(), &parameters, 1)?)?;
/// # let mut batch = Batch::new();
/// # batch.push_run(0, Step::default(), [Set::of_rows(2)]);
/// # program.load(&batch)?;
/// # program.write(x, &[[1.0; 32], [2.0; 32]].concat())?;
/// # program.run()?;
/// // With one set, whose rows are ones and twos:
/// assert_eq!(program.read(y)?, [1.0; 32]);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FirstRows(pub Var);

/// Tiled over the tokens: a tile writes the sets that start in it.
struct Forward {
    x: Var,
    y: Var,
}

/// Tiled over the tokens. The gradient of the other rows is zero.
struct Backward {
    dy: Var,
    dx: Target,
}

impl Op for FirstRows {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self(x) = self;
        recording.expect_input("first rows", x, Rows::Tokens, Precision::Full)?;
        recording.check(|batch| match batch.sets.iter().position(|set| set.rows == 0) {
            Some(set) => Err(Error::input(format!("set {set} has no rows, so it has no first row"))),
            None => Ok(()),
        });
        let y = recording.tensor(Rows::Sets, x.cols, Precision::Full);
        recording.stage(Forward { x, y });
        Ok(recording.rule(y, move |recording, dy| {
            let dx = recording.target(x);
            recording.stage(Backward { dy, dx });
        }))
    }
}

stage!(Forward: x, y);
stage!(Backward: dx.var, dy);
