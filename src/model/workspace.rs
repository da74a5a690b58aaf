//! One thread's memory for calling a model again and again.

use std::fmt;
use std::ops::ControlFlow;

use super::inference::{Output, Runners};
use super::{Matrix, Model, Predictions};
use crate::diagram::Preparation;
use crate::{Diagrams, Error, Result};

/// All the memory of a model's calls, results included, so that a call allocates nothing.
///
/// It does its work on the calling thread, so give each of a service's threads its own. For one
/// large call on all cores, use [`Model::encode`].
///
/// ```
/// use ppe::{Device, Diagrams, Model};
///
/// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
/// let (mut workspace, mut request) = (model.workspace(1, 100)?, Diagrams::new());
/// for death in [0.5, 0.9] {
///     request.clear();
///     request.push([(0, 0.0, 0.3), (1, 0.4, death)])?;
///     assert_eq!(workspace.encode(&request)?, &model.encode(&request)?);
///     assert_eq!(workspace.predict(&request)?.class(0), model.predict(&request)?.class(0));
/// }
/// # Ok::<(), ppe::Error>(())
/// ```
pub struct Workspace<'model> {
    model: &'model Model,
    runners: Runners,
    encodings: Matrix,
    predictions: Predictions<'model>,
}

impl Model {
    /// A [`Workspace`] with room for calls on up to `diagrams` diagrams of up to `points` points
    /// each. A larger call makes it grow. On a GPU this compiles the kernels.
    ///
    /// ```
    /// use ppe::{Device, Diagrams, Model};
    ///
    /// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
    /// let diagrams = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
    /// assert_eq!(model.workspace(1, 100)?.encode(&diagrams)?.rows(), 1);
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn workspace(&self, diagrams: usize, points: usize) -> Result<Workspace<'_>> {
        let refusal = || {
            Error::input(format!("cannot make room for {diagrams} diagrams of {points} points")).help(
                format!(
                    "ask for at least one diagram and as many as fit in memory, of up to {} points",
                    Preparation::MAX_POINTS
                ),
            )
        };
        if diagrams == 0 || points > Preparation::MAX_POINTS {
            return Err(refusal());
        }
        let results = |output| {
            let (mut values, columns) = (Vec::new(), self.columns(output));
            values.try_reserve_exact(diagrams.saturating_mul(columns)).map_err(|_| refusal())?;
            Ok::<_, Error>(Matrix::new(values, columns))
        };
        let (encodings, mut predictions) =
            (results(Output::Encoding)?, self.predictions(results(Output::Logits)?));
        predictions.novelty.try_reserve_exact(diagrams).map_err(|_| refusal())?;
        Ok(Workspace {
            model: self,
            runners: self.device().or_on_cpu(|| Runners::reserved(self, diagrams, points))?,
            encodings,
            predictions,
        })
    }
}

impl<'model> Workspace<'model> {
    /// As [`Model::encode`].
    pub fn encode(&mut self, diagrams: &Diagrams) -> Result<&Matrix> {
        let values = [self.encodings.values_mut(), &mut Vec::new()];
        self.runners.infer((self.model, Output::Encoding), diagrams, values, &mut go_on)?;
        Ok(&self.encodings)
    }

    /// As [`Model::predict`].
    pub fn predict(&mut self, diagrams: &Diagrams) -> Result<&Predictions<'model>> {
        let values = self.predictions.results();
        self.runners.infer((self.model, Output::Logits), diagrams, values, &mut go_on)?;
        Ok(&self.predictions)
    }
}

pub(super) fn go_on(_: f64) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

impl fmt::Debug for Workspace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("model", self.model).finish_non_exhaustive()
    }
}
