//! The direct calls. Each call gives all that it depends on, so a plan may serve others between a
//! forward pass and its backward pass.

use ppe::direct::{self, EmbedGradients, FourierEmbed, RawBuffer, Readable, SetAttention, Writable};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::dlpack::Tensor;
use super::{Guarded, Queue};

fn buffers(tensors: &[Tensor]) -> Vec<RawBuffer> {
    tensors.iter().map(|tensor| tensor.buffer).collect()
}

fn optional(tensor: &Option<Tensor>) -> Option<RawBuffer> {
    tensor.as_ref().map(|tensor| tensor.buffer)
}

fn readable(buffer: &RawBuffer) -> &dyn Readable {
    buffer
}

fn writable(buffer: &mut RawBuffer) -> &mut dyn Writable {
    buffer
}

#[pyclass(frozen, module = "ppe._native")]
pub struct SetLengths(Vec<usize>);

#[pymethods]
impl SetLengths {
    #[staticmethod]
    fn padded(sets: usize, length: usize) -> Self {
        Self(vec![length; if length == 0 { 0 } else { sets }])
    }

    #[staticmethod]
    fn between(offsets: Vec<i64>, tokens: i64) -> PyResult<Self> {
        let fault = match (
            offsets.first().zip(offsets.last()),
            offsets.windows(2).position(|pair| pair[0] > pair[1]),
        ) {
            (None, _) => "is empty".into(),
            (_, Some(place)) => {
                format!("falls from {} to {} at entry {}", offsets[place], offsets[place + 1], place + 1)
            }
            (Some((&first, &last)), _) if (first, last) != (0, tokens) => {
                format!("runs from {first} to {last}")
            }
            _ => return Ok(Self(offsets.windows(2).map(|pair| (pair[1] - pair[0]) as usize).collect())),
        };
        let help =
            format!("give the row at which each set starts, from 0, and then the number of tokens, {tokens}");
        Err(PyValueError::new_err(format!("`offsets` {fault}\nhelp: {help}")))
    }
}

/// The sets, the share of probabilities to drop, and the seed for that.
type Sets<'py> = (Bound<'py, SetLengths>, f32, u64);

#[pyclass(frozen, module = "ppe._native")]
pub struct AttentionPlan(Guarded<direct::AttentionPlan>);

#[pymethods]
impl AttentionPlan {
    /// `shape` is the heads, their size and the scale; `options` are joined, masked, dropout and backward.
    #[new]
    fn new(
        py: Python,
        queue: &Queue,
        shape: (usize, usize, f32),
        options: [bool; 4],
        first: Sets,
    ) -> PyResult<Self> {
        let ((heads, size, scale), [joined, masked, dropout, backward]) = (shape, options);
        let attention = SetAttention::new(heads, size).scale(scale).joined(joined).masked(masked);
        let (device, lengths) = (queue.device(py)?, &first.0.get().0);
        Guarded::new(py, || attention.dropout(dropout).backward(backward).plan(&device, lengths)).map(Self)
    }

    fn forward(
        &self,
        sets: Sets,
        qkv: Vec<Tensor>,
        mask: Option<Tensor>,
        y: Tensor,
        log_sums: Option<Tensor>,
    ) -> PyResult<()> {
        let (lengths, dropout, seed) = (&sets.0.get().0, sets.1, sets.2);
        let (qkv, mask, mut y, mut log_sums) =
            (buffers(&qkv), optional(&mask), y.buffer, optional(&log_sums));
        self.0.with(sets.0.py(), |plan| {
            plan.set_lengths_and_dropout(lengths, dropout, seed)?;
            let qkv: Vec<_> = qkv.iter().map(readable).collect();
            plan.forward(&qkv, mask.as_ref().map(readable), &mut y, log_sums.as_mut().map(writable))
        })
    }

    /// `results` are y, log_sums and the gradient of y.
    fn backward(
        &self,
        sets: Sets,
        qkv: Vec<Tensor>,
        mask: Option<Tensor>,
        results: [Tensor; 3],
        gradients: Vec<Tensor>,
    ) -> PyResult<()> {
        let (lengths, dropout, seed) = (&sets.0.get().0, sets.1, sets.2);
        let (qkv, mask, results) = (buffers(&qkv), optional(&mask), results.each_ref().map(|own| own.buffer));
        let mut gradients = buffers(&gradients);
        self.0.with(sets.0.py(), |plan| {
            plan.set_lengths_and_dropout(lengths, dropout, seed)?;
            let qkv: Vec<_> = qkv.iter().map(readable).collect();
            let mut gradients: Vec<_> = gradients.iter_mut().map(writable).collect();
            plan.backward(&qkv, mask.as_ref().map(readable), results.each_ref().map(readable), &mut gradients)
        })
    }
}

/// The points, the frequencies, the weight and the bias.
type Operands<'py> = (Tensor<'py>, Tensor<'py>, Tensor<'py>, Option<Tensor<'py>>);

#[pyclass(frozen, module = "ppe._native")]
pub struct EmbedPlan(Guarded<direct::EmbedPlan>);

impl EmbedPlan {
    fn run(
        &self,
        py: Python,
        count: usize,
        (points, frequencies, weight, bias): &Operands,
        work: impl FnOnce(&mut direct::EmbedPlan, &RawBuffer) -> ppe::Result<()> + Send,
    ) -> PyResult<()> {
        let ([points, frequencies, weight], bias) =
            ([points, frequencies, weight].map(|own| own.buffer), optional(bias));
        self.0.with(py, |plan| {
            plan.set_points(count)?;
            plan.set_weights(&frequencies, &weight, bias.as_ref().map(readable))?;
            work(plan, &points)
        })
    }
}

#[pymethods]
impl EmbedPlan {
    /// `shape` is the frequencies and the width; `options` are backward and fixed features.
    #[new]
    fn new(py: Python, queue: &Queue, shape: [usize; 2], options: [bool; 2], first: usize) -> PyResult<Self> {
        let embed = FourierEmbed::new(shape[0], shape[1]).backward(options[0]).fixed_features(options[1]);
        let device = queue.device(py)?;
        Guarded::new(py, || embed.plan(&device, first)).map(Self)
    }

    fn forward(&self, py: Python, count: usize, operands: Operands, y: Tensor) -> PyResult<()> {
        let mut y = y.buffer;
        self.run(py, count, &operands, |plan, points| plan.forward(points, &mut y))
    }

    fn backward(
        &self,
        py: Python,
        count: usize,
        operands: Operands,
        dy: Tensor,
        gradients: [Option<Tensor>; 4],
    ) -> PyResult<()> {
        let (dy, mut gradients) = (dy.buffer, gradients.each_ref().map(optional));
        self.run(py, count, &operands, |plan, x| {
            let [points, frequencies, weight, bias] =
                gradients.each_mut().map(|own| own.as_mut().map(writable));
            plan.backward(x, &dy, EmbedGradients { points, frequencies, weight, bias })
        })
    }
}
