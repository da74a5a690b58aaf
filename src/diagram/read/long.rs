//! The long CSV: one row for each point, from which the reader gets back the same data set.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use super::case::has_twins;
use super::cell::Cell;
use super::columns::Role;
use super::facts;
use super::table::FEWEST_LONE_POINTS;
use crate::diagram::Categories;
use crate::{Diagrams, Result, output, spreadsheet};

impl Diagrams {
    /// Writes a CSV file with one row for each point, which [`Reader`](crate::diagram::Reader) reads without loss.
    ///
    /// An empty diagram is a row with no birth or death. Text that a spreadsheet would run as a
    /// formula gets a `'` first.
    ///
    /// ```
    /// use ppe::diagram::Reader;
    /// use ppe::Diagrams;
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// let (diagrams, file) = (Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?, folder.join("points.csv"));
    /// diagrams.save_csv(&file)?;
    /// assert_eq!(Reader::new().read(&[file])?.diagrams.points(), diagrams.points());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save_csv(&self, path: impl AsRef<Path>) -> Result<()> {
        output::write(path.as_ref(), |out| self.write_csv(out))
    }

    fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let tags: Vec<_> = facts::categories(self).collect();
        let cells = |column: &Categories| {
            let cell = if has_twins(column) { in_single_quotes } else { exact };
            column.names().iter().map(|name| cell(name).into_owned()).collect::<Vec<_>>()
        };
        let tag_cells: Vec<_> = tags.iter().map(|(_, column)| (column.codes(), cells(column))).collect();
        let names: Vec<_> = self.channel_names().unwrap_or_default().iter().map(|name| exact(name)).collect();
        write!(out, "id")?;
        tags.iter().try_for_each(|(role, _)| write!(out, ",{role}"))?;
        let variables: Vec<_> = facts::variables(self).collect();
        for (word, own) in &variables {
            own.names()
                .iter()
                .try_for_each(|name| write!(out, ",{}", spreadsheet::cell(&format!("{word}:{name}"))))?;
        }
        self.weights().iter().try_for_each(|_| write!(out, ",{}", Role::Weight))?;
        let (channel_header, no_channel) =
            if names.is_empty() { ("dim", "") } else { ("channel,channel_name", ",") };
        writeln!(
            out,
            ",{channel_header},birth,death{}",
            if self.origin().is_some() { ",origin" } else { "" }
        )?;

        let mut origin = self.origin().map(|origin| format!(",{}", exact(origin))).unwrap_or_default();
        let mut unused = vec![true; names.len()];
        self.channels()
            .iter()
            .filter(|_| !names.is_empty())
            .for_each(|&channel| unused[usize::from(channel)] = false);
        let channel = |number: usize| {
            names.get(number).map_or_else(|| number.to_string(), |name| format!("{number},{name}"))
        };
        let channels: Vec<_> = (0..self.channel_span().max(names.len())).map(channel).collect();
        // Quotes say that the ids of lone points do not just number the rows.
        let are_lone = self.len() >= FEWEST_LONE_POINTS && self.iter().all(|diagram| diagram.len() <= 1);
        let id = if are_lone { in_single_quotes } else { exact };
        for (row, diagram) in self.iter().enumerate() {
            let mut start = id(&self.id(row)).into_owned();
            tag_cells.iter().for_each(|(codes, cells)| start.extend([",", &cells[codes[row] as usize]]));
            let numbers = variables.iter().flat_map(|(_, own)| own.row(row));
            for &value in numbers.chain(self.weights().map(|weights| &weights[row])) {
                start.extend([",", &spreadsheet::number(value)]);
            }
            let mut line = |rest: std::fmt::Arguments| {
                writeln!(out, "{start},{rest}{origin}")?;
                origin.truncate(1);
                io::Result::Ok(())
            };
            for (channel, birth, death) in diagram.iter() {
                line(format_args!("{},{birth:?},{death:?}", channels[usize::from(channel)]))?;
            }
            if diagram.is_empty() {
                line(format_args!("{no_channel},,"))?;
            }
            // A channel with no points keeps its name in the same way.
            for (channel, _) in channels.iter().zip(std::mem::take(&mut unused)).filter(|(_, unused)| *unused)
            {
                line(format_args!("{channel},,"))?;
            }
        }
        Ok(())
    }
}

/// A CSV cell from which the reader gets back exactly `value`.
fn exact(value: &str) -> Cow<'_, str> {
    match Cell::Raw(spreadsheet::guarded(value).as_bytes()).category() {
        Ok(Some(read)) if read == value => spreadsheet::cell(value),
        _ => in_single_quotes(value),
    }
}

fn in_single_quotes(value: &str) -> Cow<'_, str> {
    spreadsheet::cell(&format!("'{value}'")).into_owned().into()
}
