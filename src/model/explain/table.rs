//! Explanations as CSV.

use std::io::{self, Write};

use super::Explanations;
use crate::spreadsheet::cell;

impl Explanations<'_> {
    /// Writes a header, then a line for each point, with the ids, order and coordinates of the
    /// diagrams. Text that a spreadsheet would run as a formula gets a `'` first.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "id,point,channel,birth,death,score,rank,shared,dropped,output,value,baseline")?;
        for one in &self.each {
            let id = cell(&self.diagrams.id(one.row)).into_owned();
            let ending = format!("{},{:?},{:?}", cell(&one.output), one.value as f32, one.baseline as f32);
            let points = self.diagrams.diagram(one.row).iter().zip(&one.points);
            for (place, ((channel, birth, death), own)) in points.enumerate() {
                let (channel, death) = (self.diagrams.channel_label(channel), format!("{death:?}"));
                write!(
                    out,
                    "{id},{place},{},{birth:?},{},{:?},",
                    cell(&channel),
                    cell(&death),
                    own.score as f32
                )?;
                match own.dropped {
                    None => writeln!(out, "{},{},,{ending}", own.rank.unwrap_or_default(), own.shared)?,
                    Some(reason) => writeln!(out, ",,{reason},{ending}")?,
                }
            }
        }
        Ok(())
    }
}
