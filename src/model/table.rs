//! Predictions as CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use super::Predictions;
use crate::Diagrams;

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

fn cell(text: &str) -> Cow<'_, str> {
    // A number such as the class -1 is no formula, and has to read back as it was written.
    let is_formula = (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']))
        && !text.parse::<f64>().is_ok_and(f64::is_finite);
    let guard = if is_formula { "'" } else { "" };
    // Some locales split cells at semicolons or tabs.
    if text.contains([',', ';', '"', '\t', '\r', '\n']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\"")).into()
    } else if is_formula {
        format!("{guard}{text}").into()
    } else {
        text.into()
    }
}
