//! The parts that networks share, each with PyTorch's names and first values.

use super::Architecture;
use super::layout::{Axis, Start, TensorLayout};
use crate::Result;
use crate::ops::{Affine, COLUMN_MULTIPLE, Linear, Param, Parameters, SetValues, Var};
use crate::tape::Tape;

/// Adds each parameter together with the named tensors that lie in it.
pub(crate) struct Builder {
    /// Gives the width and the heads.
    pub architecture: Architecture,
    pub parameters: Parameters,
    pub layout: TensorLayout,
}

impl Builder {
    pub fn new(architecture: Architecture) -> Self {
        Self { architecture, parameters: Parameters::new(), layout: TensorLayout::default() }
    }

    /// One product that gives these parts of an attention side by side.
    pub fn projection(&mut self, name: &str, parts: &[&str]) -> Result<Affine> {
        let (width, (inner, heads)) = (self.architecture.width, self.heads());
        let affine = self.parameters.affine(parts.len() * inner, width)?;
        // Xavier's bound for all three parts as one matrix, as in `nn.MultiheadAttention`.
        let start = Start::Uniform((6.0 / (4 * width) as f32).sqrt());
        for (place, &part) in parts.iter().enumerate() {
            let (name, axes) = (format!("{name}.{part}"), [heads.times(width), Axis::plain(width)]);
            self.layout.add(format!("{name}.weight"), affine.weight, place * inner * width, &axes, start);
            if part != "key" {
                let zero = Start::Constant(0.0);
                self.layout.add(format!("{name}.bias"), affine.bias, place * inner, &[heads], zero);
            }
        }
        Ok(affine)
    }

    /// The product that follows an attention, as `NAME.out`.
    pub fn attention_out(&mut self, name: &str) -> Result<Affine> {
        let width = self.architecture.width;
        let (inner, heads) = self.heads();
        let out = self.parameters.affine(width, inner)?;
        let axes = [Axis::plain(width).times(inner), heads];
        self.layout.add(format!("{name}.out.weight"), out.weight, 0, &axes, Start::fan_in(width));
        self.layout.add(format!("{name}.out.bias"), out.bias, 0, &[Axis::plain(width)], Start::Constant(0.0));
        Ok(out)
    }

    /// The width of all padded heads, and where the true values lie in it.
    pub fn heads(&self) -> (usize, Axis) {
        let (count, padded) = (self.architecture.heads, self.architecture.padded_head_size());
        (count * padded, Axis::blocks(count, self.architecture.head_size(), padded))
    }

    pub fn linear(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<Affine> {
        let [rows, cols] = [outputs, inputs].map(|size| size.next_multiple_of(COLUMN_MULTIPLE));
        let (affine, start) = (self.parameters.affine(rows, cols)?, Start::fan_in(inputs));
        let axes = [Axis::plain(outputs).times(cols), Axis::plain(inputs)];
        self.layout.add(format!("{name}.weight"), affine.weight, 0, &axes, start);
        self.layout.add(format!("{name}.bias"), affine.bias, 0, &[Axis::plain(outputs)], start);
        Ok(affine)
    }

    pub fn norm(&mut self, name: &str) -> Result<Param> {
        let width = self.architecture.width;
        let (table, axes) = (self.parameters.norm(width)?, [Axis::plain(width)]);
        self.layout.add(format!("{name}.weight"), table, 0, &axes, Start::Constant(1.0));
        self.layout.add(format!("{name}.bias"), table, width, &axes, Start::Constant(0.0));
        Ok(table)
    }
}

/// How many covariates there are, and their projection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Covariates(pub Option<(usize, Affine)>);

impl Covariates {
    pub fn add_to(self, tape: &mut Tape, x: Var) -> Result<Var> {
        let Some((count, projection)) = self.0 else { return Ok(x) };
        let values = tape.apply(SetValues::new(0..count).padded())?;
        tape.apply(Linear::new(values, projection).residual(x))
    }
}
