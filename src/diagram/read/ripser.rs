//! What the Ripser program prints.

use std::io::{BufRead, BufReader};

use super::cell::{self, quoted};
use super::collector::Collector;
use super::rows::{TextFile, unreadable};
use crate::{Error, Result};

const SECTION: &str = " intervals in dim";

pub(super) fn is_output(head: &str) -> bool {
    head.split(['\r', '\n']).any(|line| section(line).is_some())
}

pub(super) fn read(file: &TextFile, into: &mut Collector) -> Result<()> {
    into.log.note("Ripser's output; an interval with no end is essential");
    let diagram = into.new_diagram()?;
    let (mut channel, mut seen) = (None, Vec::new());
    let mut take = |line: &str| {
        let line = line.trim();
        if let Some(dim) = section(line) {
            if seen.contains(&dim) {
                return Err(Error::input(format!("dimension {dim} starts again"))
                    .help("keep the output of each run in a file of its own"));
            }
            seen.push(dim);
            channel = Some(into.channel(None, Some(dim))?);
        } else if let Some(channel) = channel.filter(|_| !line.is_empty() && !line.starts_with('#')) {
            let (birth, death) = interval(line).ok_or_else(|| {
                Error::input(format!("{} is not an interval such as [0.5,1.25) or [0, )", quoted(line)))
                    .help("save Ripser's standard output alone, and whole")
            })?;
            into.spelled_point(diagram, channel, birth, death)?;
        }
        Ok(())
    };
    for (number, line) in (1..).zip(BufReader::new(file.bytes()?).split(b'\n')) {
        let line = line.map_err(unreadable)?;
        String::from_utf8_lossy(&line)
            .split('\r')
            .try_for_each(&mut take)
            .map_err(|error| error.at(format_args!("line {number}")))?;
    }
    Ok(())
}

fn section(line: &str) -> Option<u16> {
    let line = line.trim().strip_prefix(['p', 'P'])?.to_ascii_lowercase();
    line.split_once(SECTION)?.1.trim_start_matches("ension").trim_end_matches(':').trim().parse().ok()
}

/// A representative cycle may follow the interval.
fn interval(line: &str) -> Option<(f64, f64)> {
    let (birth, death) = line.strip_prefix('[')?.split_once(')')?.0.split_once(',')?;
    Some((cell::number(birth)?, if death.trim().is_empty() { f64::INFINITY } else { cell::number(death)? }))
}
