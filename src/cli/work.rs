//! What `train`, `cv`, `search` and `compare` share: the checks before their work, and its report and result.

use std::path::{self, Path, PathBuf};
use std::time::Instant;

use ppe::study::Report;
use ppe::{Config, Diagrams, Error, Message, Result};
use serde_json::Value;

use super::data::Data;
use super::job::{JobOptions, JobRunner};
use super::options::TrainingOptions;
use super::{ARGUMENTS, console};

#[derive(Debug, clap::Args)]
pub struct WorkOptions {
    /// Write report.html and report.json in this folder
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    #[command(flatten)]
    job: JobOptions,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingOptions,
}

pub struct Work<'a> {
    pub config: Config,
    pub data: Diagrams,
    pub job: JobRunner,
    options: &'a WorkOptions,
    source: &'a Data,
    start: Instant,
}

impl WorkOptions {
    /// Fails now if the report or one of `outputs` could not be written later, or would replace an input.
    pub fn begin<'a>(&'a self, source: &'a Data, outputs: &[&PathBuf]) -> Result<Work<'a>> {
        let start = Instant::now();
        outputs.iter().try_for_each(|output| source.check_output(output, self.training.file()))?;
        if let Some(folder) = &self.report {
            Report::check(folder)?.iter().try_for_each(|file| source.check_output(file, None))?;
            let whole = |path: &Path| path::absolute(path).unwrap_or_default();
            let files = Report::FILES.map(|name| whole(&folder.join(name)));
            if let Some(output) =
                outputs.iter().find(|own| files.iter().any(|file| file.starts_with(whole(own))))
            {
                return Err(Error::input(format!("the report needs {} for itself", output.display()))
                    .help("give the other output another name"));
            }
        }
        let (config, data) = (self.training.config()?, source.load()?);
        Ok(Work { config, data, job: self.job.open()?, options: self, source, start })
    }
}

impl Work<'_> {
    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Prints whichever was asked for.
    pub fn print(&self, json: Value, text: String) -> Result<()> {
        console::result(if self.options.json { self.job.json(json, self.seconds()) } else { text })
    }

    /// The result is printed even if a file was not `written`, but then the checkpoints stay.
    pub fn finish(
        &self,
        warnings: &[Message],
        written: Result<()>,
        report: impl FnOnce() -> Result<Report>,
        (json, text): (Value, String),
    ) -> Result<()> {
        console::warn(warnings);
        let reported = self.options.report.as_ref().map_or(Ok(()), |folder| self.save(report()?, folder));
        self.print(json, text).and(written).and(reported).inspect(|()| self.job.finish())
    }

    fn save(&self, report: Report, folder: &Path) -> Result<()> {
        let arguments =
            ARGUMENTS.get().into_iter().flatten().skip(1).map(|word| word.to_string_lossy().into_owned());
        let report = report.data_name(self.source.to_string()).device(&self.job).time(self.start.elapsed());
        report.command(["ppe".to_owned()].into_iter().chain(arguments)).save(folder)?;
        console::note(format_args!("report: {}", folder.join(Report::FILES[0]).display()));
        Ok(())
    }
}
