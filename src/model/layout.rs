//! Where each named, unpadded tensor lies in a run's flat, padded weights.

use std::collections::{BTreeMap, HashSet};

use rand::Rng;
use rand_distr::StandardNormal;

use crate::ops::Param;
use crate::{Error, Result};

/// A vector or a row-major matrix of weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// Its length, or its rows and columns.
    pub shape: Vec<usize>,
    /// Its values, row after row.
    pub values: Vec<f32>,
}

/// The flat offsets along one side of a tensor: `count` blocks of `size` entries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    count: usize,
    size: usize,
    block_stride: usize,
    stride: usize,
}

impl Axis {
    pub fn plain(len: usize) -> Self {
        Self::blocks(1, len, 0)
    }

    /// Blocks that are each padded to `pitch`.
    pub fn blocks(count: usize, size: usize, pitch: usize) -> Self {
        Self { count, size, block_stride: pitch, stride: 1 }
    }

    /// The first half on the even offsets and the second on the odd ones.
    pub fn interleaved_halves(half: usize) -> Self {
        Self { count: 2, size: half, block_stride: 1, stride: 2 }
    }

    /// The same entries, `pitch` times as far apart.
    pub fn times(self, pitch: usize) -> Self {
        Self { block_stride: self.block_stride * pitch, stride: self.stride * pitch, ..self }
    }

    fn len(self) -> usize {
        self.count * self.size
    }

    #[inline]
    fn visit(self, first: usize, mut visit: impl FnMut(usize)) {
        for block in 0..self.count {
            (0..self.size).for_each(|entry| visit(first + block * self.block_stride + entry * self.stride));
        }
    }
}

/// The distribution of a tensor's first values.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Constant(f32),
    /// Within this distance of zero.
    Uniform(f32),
    /// With this deviation.
    Normal(f32),
}

impl Start {
    /// That of `nn.Linear`.
    pub fn fan_in(inputs: usize) -> Self {
        Self::Uniform((inputs as f32).sqrt().recip())
    }
}

#[derive(Clone, Debug)]
struct NamedTensor {
    name: String,
    first: usize,
    axes: Vec<Axis>,
    start: Start,
}

impl NamedTensor {
    fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len()).collect()
    }

    /// Visits the flat offset of each value, row after row.
    #[inline]
    fn visit(&self, mut visit: impl FnMut(usize)) {
        match self.axes[..] {
            [rows, cols] => rows.visit(self.first, |row| cols.visit(row, &mut visit)),
            _ => self.axes[0].visit(self.first, visit),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TensorLayout(Vec<NamedTensor>);

impl TensorLayout {
    /// Adds a tensor of one or two axes that starts `offset` values into `param`.
    pub fn add(&mut self, name: impl Into<String>, param: Param, offset: usize, axes: &[Axis], start: Start) {
        self.0.push(NamedTensor {
            name: name.into(),
            first: param.range().start + offset,
            axes: axes.into(),
            start,
        });
    }

    /// Gives each tensor the start that `revise` returns. One that gets none is removed, and stays zeros.
    pub fn revise(&mut self, revise: impl Fn(&str, Start) -> Option<Start>) {
        self.0
            .retain_mut(|entry| revise(&entry.name, entry.start).map(|start| entry.start = start).is_some());
    }

    pub fn draw(&self, random: &mut impl Rng, flat: &mut [f32]) {
        for entry in &self.0 {
            match entry.start {
                Start::Constant(value) => entry.visit(|at| flat[at] = value),
                Start::Uniform(bound) => {
                    entry.visit(|at| flat[at] = bound * (2.0 * random.random::<f32>() - 1.0))
                }
                Start::Normal(deviation) => {
                    entry.visit(|at| flat[at] = deviation * random.sample::<f32, _>(StandardNormal));
                }
            }
        }
    }

    pub fn gather(&self, flat: &[f32]) -> BTreeMap<String, Tensor> {
        let tensor = |entry: &NamedTensor| {
            let shape = entry.shape();
            let mut values = Vec::with_capacity(shape.iter().product());
            entry.visit(|at| values.push(flat[at]));
            (entry.name.clone(), Tensor { shape, values })
        };
        self.0.iter().map(tensor).collect()
    }

    pub fn scatter(&self, tensors: &BTreeMap<String, Tensor>, len: usize) -> Result<Vec<f32>> {
        // The checks come first, so that a false size in a file cannot cause a large allocation.
        for entry in &self.0 {
            let (name, wanted) = (&entry.name, entry.shape());
            let Tensor { shape, values } =
                tensors.get(name).ok_or_else(|| Error::input(format!("the tensor {name:?} is missing")))?;
            if *shape != wanted || values.len() != wanted.iter().product::<usize>() {
                return Err(Error::input(format!(
                    "the tensor {name:?} has shape {shape:?} and {} values, but its shape must be {wanted:?}",
                    values.len()
                )));
            }
        }
        let names: HashSet<_> = self.0.iter().map(|entry| &entry.name).collect();
        if let Some(name) = tensors.keys().find(|name| !names.contains(name)) {
            return Err(Error::input(format!("the network has no tensor {name:?}")));
        }
        let mut flat = vec![0.0; len];
        for entry in &self.0 {
            let mut values = tensors[&entry.name].values.iter().copied();
            entry.visit(|at| flat[at] = values.next().unwrap_or_default());
        }
        Ok(flat)
    }
}
