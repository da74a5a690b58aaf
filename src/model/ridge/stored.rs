//! The head's tensors in a model file.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::Ridge;
use super::coder::Ranks;
use super::distance::LINE_BYTES;
use crate::{Error, Result};

const LANDMARKS: &str = "ridge.landmarks";
const WEIGHTS: &str = "ridge.weights";
const GAINS: &str = "ridge.gains";
const RANKS: &str = "ridge.ranks";
const RANKS_VALUES: usize = size_of::<Ranks>() / size_of::<f32>();

impl Ridge {
    pub const TENSORS: [&str; 4] = [LANDMARKS, WEIGHTS, GAINS, RANKS];
    /// More than those can take.
    pub const MAX_BYTES: usize = super::fit::MAX_BYTES + (1 << 20);

    /// The name, type, shape and bytes of each.
    pub fn tensors(&self) -> [(&'static str, Dtype, Vec<usize>, &[u8]); 4] {
        let count = self.landmarks().len();
        [
            (LANDMARKS, Dtype::U8, vec![count, self.coder.width() * LINE_BYTES], cast_slice(&self.landmarks)),
            (WEIGHTS, Dtype::F32, vec![count, self.outputs()], cast_slice(&self.weights)),
            (GAINS, Dtype::F32, vec![self.coder.gains.len(), 2], cast_slice(&self.coder.gains)),
            (RANKS, Dtype::F32, vec![self.coder.ranks.len(), RANKS_VALUES], cast_slice(&self.coder.ranks)),
        ]
    }

    /// Completes a head that was read from the metadata, and checks all its sizes.
    pub fn read_tensors(&mut self, tensors: &[(String, TensorView)], outputs: usize) -> Result<()> {
        let unsound =
            || Error::input("the ridge head's sizes do not go together, or its numbers are not finite");
        if !self.views.is_sound() || !self.scales.iter().all(|scale| (0.0..f32::INFINITY).contains(scale)) {
            return Err(unsound());
        }
        let count =
            tensors.iter().find(|(name, _)| name == WEIGHTS).and_then(|(_, view)| view.shape().first());
        let [sums, counts, statistics] = self.views.owners().map(|own| own.len());
        let lengths = [sums, counts, statistics, self.input.scaling.covariates.len()];
        let count = *count.filter(|&&count| count > 0 && self.coder.suits(lengths)).ok_or_else(unsound)?;
        let [sums, counts, statistics, covariates] = self.coder.columns.each_ref().map(Vec::len);
        self.landmarks = read(tensors, LANDMARKS, Dtype::U8, &[count, self.coder.width() * LINE_BYTES])?;
        self.weights = read(tensors, WEIGHTS, Dtype::F32, &[count, outputs])?;
        self.coder.gains = read(tensors, GAINS, Dtype::F32, &[sums + counts, 2])?;
        self.coder.ranks = read(tensors, RANKS, Dtype::F32, &[statistics + covariates, RANKS_VALUES])?;
        let values = [&self.weights[..], cast_slice(&self.coder.gains), cast_slice(&self.coder.ranks)];
        values.into_iter().flatten().all(|value| value.is_finite()).then_some(()).ok_or_else(unsound)
    }
}

fn read<T: Pod>(
    tensors: &[(String, TensorView)],
    name: &str,
    dtype: Dtype,
    shape: &[usize],
) -> Result<Vec<T>> {
    let fits =
        |(own, view): &&(String, TensorView)| own == name && view.dtype() == dtype && view.shape() == shape;
    let (_, view) = (tensors.iter().find(fits))
        .ok_or_else(|| Error::input(format!("there is no {dtype} tensor {name:?} of shape {shape:?}")))?;
    Ok(pod_collect_to_vec(view.data()))
}
