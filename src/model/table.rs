//! Predictions as CSV.

use std::io::{self, Write};

use super::Predictions;
use crate::Diagrams;
use crate::spreadsheet::cell;

impl Predictions<'_> {
    /// Writes a header, then for each diagram its id in `diagrams`, and either its predicted class
    /// and one probability for each class, or one value for each target. Text that a spreadsheet
    /// would run as a formula gets a `'` first.
    pub fn write_csv(&self, diagrams: &Diagrams, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "id")?;
        self.write_header(out)?;
        for row in 0..self.values().rows() {
            write!(out, "{}", cell(&diagrams.id(row)))?;
            self.write_row(row, out)?;
        }
        Ok(())
    }

    /// Ends a line that has begun with other columns, as does [`Self::write_row`].
    pub(crate) fn write_header(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.targets() {
            [] | [_] => write!(out, ",prediction")?,
            targets => {
                targets.iter().try_for_each(|name| write!(out, ",{}", cell(&format!("prediction_{name}"))))?
            }
        }
        self.classes().iter().try_for_each(|class| write!(out, ",{}", cell(&format!("p_{class}"))))?;
        writeln!(out)
    }

    pub(crate) fn write_row(&self, row: usize, out: &mut dyn Write) -> io::Result<()> {
        if self.targets().is_empty() {
            write!(out, ",{}", cell(self.class(row)))?;
        }
        self.values().row(row).iter().try_for_each(|value| write!(out, ",{value:?}"))?;
        writeln!(out)
    }
}
