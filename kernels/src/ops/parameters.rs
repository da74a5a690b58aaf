//! Where each parameter of a model lies in one run's flat vector of weights.

use std::ops::Range;

use super::COLUMN_MULTIPLE;
use crate::{Error, Result};

/// Kernels index one run's weights and gradients with 32 bits.
const MAX_VALUES: usize = 1 << 30;

/// One parameter: a row-major f32 matrix inside a run's flat weights.
///
/// ```
/// use ppe_kernels::ops::Parameters;
///
/// let mut parameters = Parameters::new();
/// let gains = parameters.norm(32)?;
/// let mut flat = vec![0.0; parameters.len()];
/// flat[gains.range()][..gains.cols()].fill(1.0);
/// assert_eq!((gains.rows(), gains.cols()), (2, 32));
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    pub(crate) offset: usize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// Whether the device keeps copies of it that are laid out for matrix products.
    pub(crate) packed: bool,
    /// Whether one of those on a GPU is its transpose, which the gradient of a product's input needs.
    pub(crate) transposed: bool,
}

impl Param {
    /// Its place in a run's flat weights or gradient.
    pub fn range(self) -> Range<usize> {
        self.offset..self.offset + self.rows * self.cols
    }

    /// The number of rows.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn cols(self) -> usize {
        self.cols
    }

    /// Its length with the zeros that align the next parameter.
    pub(crate) fn padded_len(self) -> usize {
        (self.rows * self.cols).next_multiple_of(COLUMN_MULTIPLE)
    }
}

/// The parameters of `y = x weightᵀ + bias`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    /// `[outputs, inputs]`, from [`Parameters::matrix`].
    pub weight: Param,
    /// `[1, outputs]`, from [`Parameters::table`].
    pub bias: Param,
}

/// The parameters of a model, in order. Every run of a group has the same ones.
///
/// ```
/// use ppe_kernels::ops::Parameters;
///
/// let mut parameters = Parameters::new();
/// assert!(parameters.is_empty());
/// parameters.matrix(32, 64)?;
/// parameters.table(3, 5)?;
/// parameters.affine(32, 32)?;
/// let last = parameters.norm(32)?;
/// assert!(parameters.all().len() == 5 && last.range().end <= parameters.len());
/// # Ok::<(), ppe_kernels::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    all: Vec<Param>,
    len: usize,
}

impl Parameters {
    /// No parameters yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the `[outputs, inputs]` matrix of a product. Both sizes are multiples of 32.
    pub fn matrix(&mut self, outputs: usize, inputs: usize) -> Result<Param> {
        if !outputs.is_multiple_of(COLUMN_MULTIPLE) || !inputs.is_multiple_of(COLUMN_MULTIPLE) {
            return Err(Error::input(format!(
                "the sides of a {outputs} x {inputs} matrix are not multiples of {COLUMN_MULTIPLE}"
            ))
            .help("pad it with zeros"));
        }
        self.push(outputs, inputs, true)
    }

    /// Adds a parameter that is not multiplied on the tensor cores, of any size.
    pub fn table(&mut self, rows: usize, cols: usize) -> Result<Param> {
        self.push(rows, cols, false)
    }

    /// Adds a matrix and its bias.
    pub fn affine(&mut self, outputs: usize, inputs: usize) -> Result<Affine> {
        Ok(Affine { weight: self.matrix(outputs, inputs)?, bias: self.table(1, outputs)? })
    }

    /// As [`Self::affine`], for a [`Linear`](super::Linear) without a norm or dropout whose input depends
    /// on nothing that is learned, as a [`Summary`](super::Summary) does. A GPU's optimiser then writes
    /// one copy of the matrix less.
    pub fn affine_of_constants(&mut self, outputs: usize, inputs: usize) -> Result<Affine> {
        let affine = self.affine(outputs, inputs)?;
        Ok(Affine { weight: self.keep_transpose(affine.weight, false), ..affine })
    }

    /// Gives the matrix that takes the place of this one.
    pub(crate) fn keep_transpose(&mut self, matrix: Param, transposed: bool) -> Param {
        let changed = Param { transposed, ..matrix };
        self.all.iter_mut().filter(|own| **own == matrix).for_each(|own| *own = changed);
        changed
    }

    /// Adds a layer norm's `[2, width]` table: the gains, then the shifts.
    pub fn norm(&mut self, width: usize) -> Result<Param> {
        self.table(2, width)
    }

    /// The length of one run's flat weights. Gaps between parameters hold zeros.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no parameters.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Every parameter, in the order of the flat weights.
    pub fn all(&self) -> &[Param] {
        &self.all
    }

    fn push(&mut self, rows: usize, cols: usize, packed: bool) -> Result<Param> {
        if !(1..=MAX_VALUES.saturating_sub(self.len)).contains(&rows.saturating_mul(cols)) {
            return Err(Error::input(format!(
                "a {rows} x {cols} parameter is empty or takes the model past {MAX_VALUES} weights"
            )));
        }
        let param = Param { offset: self.len, rows, cols, packed, transposed: packed };
        self.len += param.padded_len();
        self.all.push(param);
        Ok(param)
    }
}
