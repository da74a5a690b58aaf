//! Predictions as CSV.

use std::io::{self, Write};

use super::{Conformal, Predictions};
use crate::Diagrams;
use crate::spreadsheet::cell;
use crate::task::Task;

impl Predictions<'_> {
    /// Writes a header, then for each diagram its id in `diagrams`, either its predicted class and one
    /// probability for each class or one value for each target or label, and any novelty. Text that a
    /// spreadsheet would run as a formula gets a `'` first.
    pub fn write_csv(&self, diagrams: &Diagrams, out: &mut dyn Write) -> io::Result<()> {
        self.write_table(diagrams, None, out)
    }

    fn write_table(
        &self,
        diagrams: &Diagrams,
        conformal: Option<&Conformal>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        write!(out, "id")?;
        self.write_header(out)?;
        conformal.map_or(Ok(()), |_| self.write_conformal_header(out))?;
        writeln!(out, "{}", self.novelty().map_or("", |_| ",novelty"))?;
        for (row, own) in self.values().iter().enumerate() {
            write!(out, "{}", cell(&diagrams.id(row)))?;
            self.write_row(row, out)?;
            conformal.map_or(Ok(()), |conformal| self.write_conformal(conformal, own, out))?;
            self.novelty().map_or(Ok(()), |each| write!(out, ",{:.3}", each[row]))?;
            writeln!(out)?;
        }
        Ok(())
    }

    /// Adds to a line that has begun with other columns, as does [`Self::write_row`].
    pub(crate) fn write_header(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.targets() {
            labels if self.task == Task::Multilabel => write_names(&["p"], labels, out)?,
            [] | [_] => write!(out, ",prediction")?,
            targets => write_names(&["prediction"], targets, out)?,
        }
        write_names(&["p"], self.classes(), out)
    }

    pub(crate) fn write_row(&self, row: usize, out: &mut dyn Write) -> io::Result<()> {
        if self.targets().is_empty() {
            write!(out, ",{}", cell(self.class(row)))?;
        }
        self.values().row(row).iter().try_for_each(|value| write!(out, ",{value:?}"))
    }

    fn write_conformal_header(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.targets() {
            [] => write!(out, ",set"),
            labels if self.task == Task::Multilabel => write_names(&["set"], labels, out),
            [_] => write!(out, ",lower,upper"),
            targets => write_names(&["lower", "upper"], targets, out),
        }
    }

    fn write_conformal(
        &self,
        conformal: &Conformal,
        prediction: &[f32],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        conformal.intervals(prediction).as_flattened().iter().try_for_each(|end| write!(out, ",{end:?}"))?;
        let name = |place: usize| {
            self.classes().get(place).map_or_else(|| place.to_string(), |own| own.replace('|', "\\|"))
        };
        for set in conformal.set(prediction).chunks(self.classes().len().max(2)) {
            let names = Vec::from_iter((0..set.len()).filter(|&place| set[place]).map(name));
            write!(out, ",{}", cell(&names.join("|")))?;
        }
        Ok(())
    }
}

impl Conformal {
    /// Writes the table of [`Predictions::write_csv`], with the ends of each interval, or with each set as
    /// its members between bars.
    pub fn write_csv(
        &self,
        predictions: &Predictions,
        diagrams: &Diagrams,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        predictions.write_table(diagrams, Some(self), out)
    }
}

/// Writes a column's heading for each of `names` and `words`.
pub(crate) fn write_names(words: &[&str], names: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut headings = names.iter().flat_map(|name| words.iter().map(move |word| format!("{word}_{name}")));
    headings.try_for_each(|heading| write!(out, ",{}", cell(&heading)))
}
