//! The sum of two tensors.

mod cpu;
mod cuda;

use super::work::stage;
use super::{Op, Precision, Recording, Var};
use crate::Result;

/// `a + b`, for tensors of one shape and precision.
///
/// ```
/// use ppe_kernels::ops::{Add, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// # use ppe_kernels::ops::{Batch, Set, Step, Weights};
/// # use ppe_kernels::Device;
/// let parameters = Parameters::new();
/// let mut tape = Tape::inference(&parameters);
/// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
/// let y = tape.apply(Add(x, x))?;
/// # tape.output(y)?;
/// # let mut program = tape.compile(&Weights::frozen(&Device::cpu(), &parameters, 1)?)?;
/// # let mut batch = Batch::new();
/// # batch.push_run(0, Step::default(), [Set::of_rows(1)]);
/// # program.load(&batch)?;
/// # program.write(x, &[1.5; 32])?;
/// # program.run()?;
/// // With 1.5 in every column of x:
/// assert_eq!(program.read(y)?, [3.0; 32]);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Add(pub Var, pub Var);

/// `y = a + b`, or a copy of `a` in the precision of `y`. `b` has that precision, and may be `y`.
/// Any width will do, but one that is not whole slabs is slow.
pub(crate) struct Sum {
    pub a: Var,
    pub b: Option<Var>,
    pub y: Var,
}

/// `x` as the tensor cores take it, in a tensor that later gradients leave alone.
pub(crate) fn half_copy(recording: &mut Recording, x: Var) -> Var {
    let y = recording.tensor(x.rows, x.cols, Precision::Half);
    recording.stage(Sum { a: x, b: None, y });
    y
}

impl Op for Add {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self(a, b) = self;
        recording.expect_own("add", [a, b])?;
        a.expect_slabs("add's first operand")?;
        b.expect("add's second operand", a.rows, a.cols, a.precision)?;
        let y = recording.like(a);
        recording.stage(Sum { a, b: Some(b), y });
        Ok(recording.rule(y, move |recording, dy| {
            if !recording.is_constant(a) {
                recording.contribute(a, dy);
            }
            recording.hand_over(b, dy);
        }))
    }
}

stage!(Sum: y, a, b);
