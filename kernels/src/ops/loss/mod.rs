//! Losses. Each gives one column: every set's loss times its share of the run's weight, so that a
//! run's rows sum to its weighted mean loss.

mod cpu;
mod cuda;

use super::work::{Target, stage};
use super::{Op, Precision, Recording, Rows, Var};
use crate::{Error, Result};

/// Softmax cross-entropy against each set's label, with the step's label smoothing.
///
/// ```
/// use ppe_kernels::ops::{CrossEntropy, Parameters, Precision, Rows};
/// use ppe_kernels::tape::Tape;
///
/// # use ppe_kernels::ops::{Batch, Set, Step, Weights};
/// # use ppe_kernels::Device;
/// let parameters = Parameters::new();
/// let mut tape = Tape::inference(&parameters);
/// let logits = tape.input(Rows::Sets, 32, Precision::Full)?;
/// let y = tape.apply(CrossEntropy { logits, classes: 4 })?;
/// # tape.output(y)?;
/// # let mut program = tape.compile(&Weights::frozen(&Device::cpu(), &parameters, 1)?)?;
/// # let mut batch = Batch::new();
/// # batch.push_run(0, Step::default(), [Set::of_rows(1).label(3)]);
/// # program.load(&batch)?;
/// # program.write(logits, &[0.0; 32])?;
/// # program.run()?;
/// // With equal logits:
/// assert!((program.read(y)?[0] - 4_f32.ln()).abs() < 1e-5);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropy {
    /// One row for each set, in full precision.
    pub logits: Var,
    /// How many of its columns are classes; the others are padding.
    pub classes: usize,
}

/// The mean over outputs of each one's logistic loss against its target, with the step's label smoothing.
/// A target of NaN is a gap: its output adds zero to the mean, and gets no gradient.
///
/// ```
/// use ppe_kernels::ops::{BinaryCrossEntropy, Parameters, Precision, Rows, SetValues};
/// use ppe_kernels::tape::Tape;
///
/// let mut tape = Tape::inference(&Parameters::new());
/// let logits = tape.input(Rows::Sets, 32, Precision::Full)?;
/// let targets = tape.apply(SetValues::new(0..12))?;
/// assert_eq!(tape.apply(BinaryCrossEntropy { logits, targets })?.cols(), 1);
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BinaryCrossEntropy {
    /// One row for each set, in full precision.
    pub logits: Var,
    /// From 0 to 1, and otherwise as [`SquaredError::targets`].
    pub targets: Var,
}

/// The mean over outputs of `(predictions - targets)²`. A target of NaN is a gap, as in [`BinaryCrossEntropy`].
///
/// ```
/// use ppe_kernels::ops::{Linear, Parameters, Precision, Rows, SetValues, SquaredError};
/// use ppe_kernels::tape::Tape;
///
/// let mut parameters = Parameters::new();
/// let head = parameters.affine(32, 32)?;
/// let mut tape = Tape::training(&parameters);
/// let x = tape.input(Rows::Sets, 32, Precision::Full)?;
/// let predictions = tape.apply(Linear::new(x, head).full_precision())?;
/// let targets = tape.apply(SetValues::new(0..2))?;
/// let loss = tape.apply(SquaredError { predictions, targets })?;
/// tape.minimise(loss)?;
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SquaredError {
    /// One row for each set, in full precision.
    pub predictions: Var,
    /// One row for each set and one column for each output, in full precision. Further columns of
    /// `predictions` are padding. It gets no gradient.
    pub targets: Var,
}

/// As `loss.cu` names them.
#[derive(Clone, Copy, Debug)]
enum Kind {
    CrossEntropy,
    BinaryCrossEntropy,
    SquaredError,
}

#[derive(Clone, Copy)]
struct Loss {
    x: Var,
    /// The columns of `x` that are not padding.
    outputs: usize,
    kind: Kind,
    /// Absent for the cross-entropy, which reads the sets' labels.
    targets: Option<Var>,
}

struct Forward {
    loss: Loss,
    y: Var,
}

/// The gradient of the padding is zero.
struct Backward {
    loss: Loss,
    /// Absent when the loss itself is minimised, which stands for ones.
    dy: Option<Var>,
    dx: Target,
}

impl Loss {
    fn against(kind: Kind, x: Var, targets: Var) -> Result<Self> {
        targets.expect("the loss's target", Rows::Sets, targets.cols, Precision::Full)?;
        Ok(Self { x, outputs: targets.cols, kind, targets: Some(targets) })
    }

    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { x, outputs, targets, .. } = self;
        recording.expect_own("the loss", [x].into_iter().chain(targets))?;
        x.expect("the loss's input", Rows::Sets, x.cols, Precision::Full)?;
        x.expect_slabs("the loss's input")?;
        if !(1..=x.cols).contains(&outputs) {
            return Err(Error::input(format!("a loss over {outputs} outputs was given {} columns", x.cols)));
        }
        let y = recording.tensor(Rows::Sets, 1, Precision::Full);
        recording.stage(Forward { loss: self, y });
        recording.losses.push(y);
        Ok(recording.rule(y, move |recording, dy| {
            let dx = recording.target(x);
            recording.stage(Backward { loss: self, dy: (dy != y).then_some(dy), dx });
        }))
    }
}

impl Op for CrossEntropy {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        let Self { logits, classes } = self;
        let y = Loss { x: logits, outputs: classes, kind: Kind::CrossEntropy, targets: None }
            .record(recording)?;
        recording.check(move |batch| {
            match batch.sets.iter().enumerate().find(|(_, set)| set.label as usize >= classes) {
                Some((index, set)) => Err(Error::input(format!(
                    "set {index} has label {}, but there are {classes} classes",
                    set.label
                ))),
                None => Ok(()),
            }
        });
        Ok(y)
    }
}

impl Op for SquaredError {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        Loss::against(Kind::SquaredError, self.predictions, self.targets)?.record(recording)
    }
}

impl Op for BinaryCrossEntropy {
    fn record(self, recording: &mut Recording) -> Result<Var> {
        Loss::against(Kind::BinaryCrossEntropy, self.logits, self.targets)?.record(recording)
    }
}

stage!(Forward: y, loss.x, loss.targets);
stage!(Backward: dx.var, dy, loss.x, loss.targets);
