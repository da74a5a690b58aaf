//! `--report DIR`, which `train`, `cv`, `search` and `compare` share.

use std::fmt::Display;
use std::path::{self, Path, PathBuf};
use std::time::Instant;

use ppe::study::Report;
use ppe::{Error, ErrorKind, Result};

use super::data::Data;
use super::{ARGUMENTS, console};

#[derive(Debug, clap::Args)]
pub struct ReportOptions {
    /// Write report.html and report.json in this folder
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
}

impl ReportOptions {
    /// Fails now if the report could not be written later, or would clash with the data or with
    /// one of the command's `outputs`.
    pub fn check<'a>(&self, data: &Data, outputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let Some(folder) = &self.report else { return Ok(()) };
        Report::check(folder)?.iter().try_for_each(|file| data.check_output(file, None))?;
        let whole = |path: &Path| path::absolute(path).unwrap_or_default();
        let files = Report::FILES.map(|name| whole(&folder.join(name)));
        match outputs.into_iter().find(|output| files.iter().any(|file| file.starts_with(whole(output)))) {
            Some(output) => {
                Err(Error::new(ErrorKind::Input, format!("the report needs {} for itself", output.display()))
                    .help("give the other output another name"))
            }
            None => Ok(()),
        }
    }

    /// Calls `make` only if a report was asked for.
    pub fn write(
        &self,
        data: &Data,
        device: impl Display,
        start: Instant,
        make: impl FnOnce() -> Result<Report>,
    ) -> Result<()> {
        let Some(folder) = &self.report else { return Ok(()) };
        let arguments =
            ARGUMENTS.get().into_iter().flatten().skip(1).map(|word| word.to_string_lossy().into_owned());
        let report = make()?.data_name(data.to_string()).device(device).time(start.elapsed());
        report.command(["ppe".to_owned()].into_iter().chain(arguments)).save(folder)?;
        console::note(format_args!("report: {}", folder.join(Report::FILES[0]).display()));
        Ok(())
    }
}
