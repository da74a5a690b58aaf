//! Predictions as CSV.

use std::io::{self, Write};

use super::Predictions;
use crate::Diagrams;
use crate::spreadsheet::cell;

impl Predictions<'_> {
    /// Writes a header, then for each diagram its id in `diagrams`, its predicted class, and one
    /// probability for each class. Text that a spreadsheet would run as a formula gets a `'` first.
    pub fn write_csv(&self, diagrams: &Diagrams, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "id,prediction")?;
        self.classes().iter().try_for_each(|class| write!(out, ",{}", cell(&format!("p_{class}"))))?;
        for (row, probabilities) in self.probabilities().iter().enumerate() {
            write!(out, "\n{},{}", cell(&diagrams.id(row)), cell(self.class(row)))?;
            probabilities.iter().try_for_each(|probability| write!(out, ",{probability:?}"))?;
        }
        writeln!(out)
    }
}
