//! One task for each set.

use std::cell::Cell;
use std::slice;

use super::{EachSet, MAX_OPERANDS, View, ViewMut};
use crate::ops::cpu::{Pass, RunView};
use crate::ops::{Rows, Var};

/// The values that set `index` of the run has in `var`, and their number of rows.
fn of_set<'a>(run: &'a RunView, var: Var, index: usize) -> (&'a [Cell<f32>], usize) {
    let set = &run.sets()[index];
    let (first, rows) = match var.rows {
        Rows::Tokens => (run.first_token(set), set.rows as usize),
        Rows::Sets => (index, 1),
    };
    // SAFETY: only this set's task uses its rows.
    (&unsafe { run.tensor(var) }.cells()[first * var.cols..][..rows * var.cols], rows)
}

/// # Safety
/// Nothing may write `cells` while the view lives.
unsafe fn view(cells: &[Cell<f32>], rows: usize, cols: usize) -> View<'_> {
    let cells = &cells[..rows * cols];
    // SAFETY: a cell has the layout of its value.
    View { values: unsafe { slice::from_raw_parts(cells.as_ptr().cast(), cells.len()) }, rows, cols }
}

impl Pass for EachSet {
    fn compute(&self, run: &RunView) {
        run.spread(run.sets().len(), &|set| {
            let weights = run.weights();
            let read = |var: Var| {
                let (cells, rows) = of_set(run, var, set);
                // SAFETY: this pass writes other tensors.
                unsafe { view(cells, rows, var.cols) }
            };
            // SAFETY: the weights are locked for reading.
            let params = self
                .params
                .iter()
                .map(|&param| unsafe { view(weights.padded(param), param.rows, param.cols) });
            let mut given = self.reads[..self.inputs].iter().map(|&var| read(var)).chain(params);
            let operands: [View; MAX_OPERANDS] = std::array::from_fn(|_| given.next().unwrap_or_default());
            let operands = &operands[..self.inputs + self.params.len()];

            let mut written: [ViewMut; MAX_OPERANDS] = Default::default();
            for (index, &var) in self.writes.iter().enumerate() {
                let (cells, rows) = of_set(run, var, set);
                // SAFETY: cells may be written through a shared reference, and have the layout of their
                // values. Each of `writes` has a buffer of its own, which nothing else uses meanwhile.
                let values = unsafe {
                    slice::from_raw_parts_mut(cells.as_ptr().cast::<f32>().cast_mut(), cells.len())
                };
                values.fill(0.0);
                let (rows, cols) =
                    self.param_of(index).map_or((rows, var.cols), |param| (param.rows, param.cols));
                written[index] = ViewMut { values: &mut values[..rows * cols], rows, cols };
            }
            match self.reads[self.inputs..] {
                [y, dy] => self.op.backward(operands, read(y), read(dy), &mut written[..operands.len()]),
                _ => self.op.forward(operands, std::mem::take(&mut written[0])),
            }
        });
    }

    fn label(&self) -> String {
        format!("{} {}", self.op.name(), if self.is_backward() { "backward" } else { "forward" })
    }
}
